// The arithmetic of a planner, as instructions that can be run again on other sizes.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

namespace tritonops {

enum class Operation : uint8_t {
  kInput,     // the key's word number `left`
  kConstant,  // `value`
  kCopy,
  kAdd,
  kSubtract,
  kMultiply,
  kFloorDivide,
  kModulo,
  kShiftLeft,
  kShiftRight,
  kAnd,
  kOr,
  kMinimum,
  kMaximum,
  kGcd,
  kBitLength,
  kLess,
  kEqual,
  // A real is held as the bits of a double.
  kToReal,
  kAddReals,
  kSubtractReals,
  kMultiplyReals,
  kDivideReals,
  kMinimumOfReals,
  kMaximumOfReals,
  kRealLess,
  kRealEqual,
};

// It writes the register with its own number. `left` and `right` are earlier registers.
struct Instruction {
  Operation operation;
  bool is_guard;  // what follows holds only if the result is `value`
  uint16_t left, right;
  int64_t value;
};

using Code = std::vector<Instruction>;

constexpr size_t kLongestCode = 1 << 14;

// Python's result, or false where that would be an error or would not fit.
[[gnu::always_inline]] inline bool apply(Operation operation, int64_t a, int64_t b, int64_t& out) {
  const auto x = std::bit_cast<double>(a), y = std::bit_cast<double>(b);
  const auto give = [&](int64_t result) { return out = result, true; };
  const auto real = [&](double result) { return give(std::bit_cast<int64_t>(result)); };
  const auto divides = [&] { return b != 0 && a != INT64_MIN; };
  const auto rounds_up = [&] { return (a ^ b) < 0 && a % b != 0; };
  switch (operation) {
    using enum Operation;
    case kAdd: return !__builtin_add_overflow(a, b, &out);
    case kSubtract: return !__builtin_sub_overflow(a, b, &out);
    case kMultiply: return !__builtin_mul_overflow(a, b, &out);
    case kFloorDivide: return divides() && give(a / b - rounds_up());
    case kModulo: return divides() && give(a % b + (rounds_up() ? b : 0));
    case kShiftLeft: return 0 <= b && b < 63 && !__builtin_mul_overflow(a, int64_t{1} << b, &out);
    case kShiftRight: return 0 <= b && give(a >> std::min<int64_t>(b, 63));
    case kAnd: return give(a & b);
    case kOr: return give(a | b);
    case kMinimum: return give(std::min(a, b));
    case kMaximum: return give(std::max(a, b));
    case kGcd:
      // Nearly all are of an alignment.
      if (a > 0 && !(a & (a - 1))) return give((a | b) & -(a | b));
      return a != INT64_MIN && b != INT64_MIN && give(std::gcd(a, b));
    case kBitLength: return a != INT64_MIN && give(std::bit_width<uint64_t>(std::abs(a)));
    case kLess: return give(a < b);
    case kEqual: return give(a == b);
    case kToReal: return -(int64_t{1} << 53) <= a && a <= int64_t{1} << 53 && real(a);
    case kAddReals: return real(x + y);
    case kSubtractReals: return real(x - y);
    case kMultiplyReals: return real(x * y);
    case kDivideReals: return y != 0 && real(x / y);
    case kMinimumOfReals: return real(std::min(x, y));
    case kMaximumOfReals: return real(std::max(x, y));
    case kRealLess: return give(x < y);
    case kRealEqual: return give(x == y);
    default: return give(a);
  }
}

}  // namespace tritonops
