// A record of arithmetic and of the decisions that hang on it, simplified as it is written.
#pragma once

#include <optional>
#include <unordered_map>

#include "expression.hpp"

namespace tritonops {

class Tape {
 public:
  using Id = uint32_t;
  static constexpr int64_t kUnbounded = INT64_MIN;

  struct Node {
    Operation operation;
    bool is_real;
    Id left, right;
    int64_t value;                   // in the call that is being recorded
    int64_t lowest;                  // in any call that has passed the guards so far
    Id same_as;                      // itself, unless a guard has shown it to equal a simpler node
    std::optional<uint16_t> slot{};  // its register, once it is in the code
  };

  const Node& operator[](Id id) const { return nodes_[resolved(id)]; }
  bool is_constant(Id id) const { return (*this)[id].operation == Operation::kConstant; }

  Id input(size_t word, int64_t value, int64_t lowest) {
    return add(Operation::kInput, false, word, 0, value, lowest);
  }

  Id constant(int64_t value, bool is_real = false) {
    const auto [found, is_new] = constants_[is_real].try_emplace(value, nodes_.size());
    if (is_new) add(Operation::kConstant, is_real, 0, 0, value, is_real ? kUnbounded : value);
    return found->second;
  }

  // None if it fails for this call. An operation with one operand takes it twice.
  std::optional<Id> compute(Operation operation, Id left, Id right) {
    using enum Operation;
    left = resolved(left), right = resolved(right);
    int64_t value;
    if (!apply(operation, nodes_[left].value, nodes_[right].value, value)) return std::nullopt;
    const bool is_real = kToReal <= operation && operation < kRealLess;
    if (is_constant(left) && is_constant(right)) return constant(value, is_real);
    // One order for each pair: a constant, which may be an alignment, comes first.
    const bool swaps = is_constant(right) || (!is_constant(left) && left > right);
    if (commutes(operation) && swaps) std::swap(left, right);
    if (const auto simpler = simplified(operation, left, right)) return simpler;
    const uint64_t key = uint64_t(operation) << 56 | uint64_t{left} << 28 | right;
    const auto [found, is_new] = computed_.try_emplace(key, nodes_.size());
    if (is_new) add(operation, is_real, left, right, value, lowest(operation, left, right));
    return found->second;
  }

  // Its value, to which a guard holds every call from here on.
  int64_t fix(Id id) {
    const Node node = (*this)[id];
    if (is_constant(id)) return node.value;
    if (node.slot || node.operation == Operation::kInput) {
      const auto slot = emit(id);
      code_.push_back({Operation::kCopy, true, slot, slot, node.value});
    } else {
      const auto left = emit(node.left), right = emit(node.right);
      code_.push_back({node.operation, true, left, right, node.value});
    }
    if (node.operation == Operation::kEqual && node.value) unify(node.left, node.right);
    unify(id, constant(node.value, node.is_real));
    return node.value;
  }

  // Its register. Only what a guard or a result needs is ever in the code.
  uint16_t emit(Id id) {
    Node& node = nodes_[resolved(id)];
    if (node.slot) return *node.slot;
    Instruction instruction{node.operation, false, static_cast<uint16_t>(node.left), 0, 0};
    if (node.operation == Operation::kConstant) {
      instruction.value = node.value;
    } else if (node.operation != Operation::kInput) {
      instruction.left = emit(node.left);
      instruction.right = emit(node.right);
    }
    code_.push_back(instruction);
    return *(node.slot = code_.size() - 1);
  }

  // Of no use if it is longer than `kLongestCode`.
  const Code& code() const { return code_; }

 private:
  Id add(Operation operation, bool is_real, Id left, Id right, int64_t value, int64_t lowest) {
    nodes_.push_back({operation, is_real, left, right, value, lowest, Id(nodes_.size())});
    return nodes_.size() - 1;
  }

  Id resolved(Id id) const {
    while (nodes_[id].same_as != id) id = nodes_[id].same_as;
    return id;
  }

  // A constant stands for both, or else the earlier, so that no node comes to depend on itself.
  void unify(Id a, Id b) {
    a = resolved(a), b = resolved(b);
    if (is_constant(b) || (!is_constant(a) && b < a)) std::swap(a, b);
    nodes_[b].same_as = a;
    nodes_[a].lowest = std::max(nodes_[a].lowest, nodes_[b].lowest);
  }

  static bool commutes(Operation operation) {
    using enum Operation;
    return operation == kAdd || operation == kMultiply || operation == kEqual ||
           (kAnd <= operation && operation <= kGcd);
  }

  std::optional<Id> simplified(Operation operation, Id left, Id right) {
    using enum Operation;
    const Node a = nodes_[left], b = nodes_[right];
    const auto is = [&](Id id, int64_t value) {
      return is_constant(id) && nodes_[id].value == value;
    };
    const bool by_power_of_two = is_constant(right) && b.value > 0 && !(b.value & (b.value - 1));
    const bool is_no_more = is_constant(left) && a.value <= b.lowest;
    const bool is_less = is_constant(left) && a.value < b.lowest;
    const auto when = [](bool holds, Id id) { return holds ? std::optional(id) : std::nullopt; };
    switch (operation) {
      case kAdd: return when(is(left, 0), right);
      case kSubtract: return left == right ? constant(0) : when(is(right, 0), left);
      case kMultiply: return is(left, 0) ? left : when(is(left, 1), right);
      case kFloorDivide:
        if (!by_power_of_two) return when(is(left, 0) && b.lowest > 0, left);
        return compute(kShiftRight, left, constant(std::countr_zero<uint64_t>(b.value)));
      case kModulo:
        return by_power_of_two ? compute(kAnd, left, constant(b.value - 1)) : std::nullopt;
      case kShiftRight: return when(is(right, 0), left);
      case kAnd: return when(is(left, 0), left);
      case kMinimum: return when(left == right || is_no_more, left);
      case kMaximum: return when(left == right || is_no_more, right);
      case kGcd: return is(left, 1) ? left : when(is(left, 0) && b.lowest >= 0, right);
      case kLess:
        if (left == right || (is_constant(right) && b.value <= a.lowest)) return constant(0);
        return when(is_less, constant(1));
      case kEqual: return left == right ? constant(1) : when(is_less, constant(0));
      default: return std::nullopt;
    }
  }

  // That sizes are at least 2 settles most of a planner's questions, which then need no guard.
  int64_t lowest(Operation operation, Id left, Id right) const {
    using enum Operation;
    const auto a = nodes_[left].lowest, b = nodes_[right].lowest;
    const bool are_natural = a >= 0 && b >= 0;
    bool is_monotonic = false;
    switch (operation) {
      case kMinimum: return std::min(a, b);
      case kMaximum: return std::max(a, b);
      case kGcd: return a > 0 || b > 0;
      case kBitLength: return a > 0;
      case kAdd: is_monotonic = a != kUnbounded && b != kUnbounded; break;
      case kSubtract: is_monotonic = a != kUnbounded && is_constant(right); break;
      case kMultiply:
      case kShiftLeft: is_monotonic = are_natural; break;
      case kFloorDivide:
      case kShiftRight: is_monotonic = are_natural && is_constant(right); break;
      case kModulo:
      case kAnd:
      case kOr: break;
      default: return kUnbounded;
    }
    int64_t bound;
    if (is_monotonic && apply(operation, a, b, bound)) return bound;
    return are_natural && operation != kSubtract ? 0 : kUnbounded;
  }

  std::vector<Node> nodes_;
  std::unordered_map<int64_t, Id> constants_[2];  // integers and reals
  std::unordered_map<uint64_t, Id> computed_;
  Code code_;
};

}  // namespace tritonops
