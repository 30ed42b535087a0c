// A call as a row of integers: all that its plan may depend on.
#pragma once

#include <c10/util/ArrayRef.h>

// ATen's tensor takes seconds to parse, so only the parts that handle one include it.
namespace at {
class Tensor;
}

namespace tritonops {

struct Call;

using Words = c10::ArrayRef<int64_t>;

constexpr int64_t kVectorBytes = 16;

// A product with this spreads a word over its high bits.
constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

// Those for which the gate declines by itself.
enum Reason {
  kOverlap,
  kUnfit,
  kBulkRows,
  kMiscounted,
  kOpaque,
  kRare,
  kRareInItsClass,
  kBusy,
  kPaced,
  kUnplanned,
  kUntried,
  kDiffers,
  kTransfer,
  kDense,
  kMany,
  kLaidOutAlike,
  kDenseOperands,
  kNotLoaded,
  kCompiling,
  kFailed,
  kReasons,
};

// Each value starts with its kind, so 1, 1.0 and True differ, and no key is a prefix of another.
enum Kind : int64_t { kNone, kInt, kBool, kDouble, kComplex, kString, kList, kTensor, kScalar };

// After `kScalar` comes the dtype of the tensor that held it, or else this.
constexpr int64_t kNoDtype = -1;

// A key starts with its entry and the fields of Python's `Policy`, and goes on with the arguments.
enum Header { kEntry, kCoverage, kForce, kDeterministic, kWarnsOnly, kCudnn, kTf32, kArguments };

// The words of a tensor before its sizes and strides. The last is its rank.
constexpr size_t kTensorFields = 6;

// A size or a stride of 0 or 1 is part of a shape's class. Any other varies within it.
constexpr int64_t kLeastTraced = 2;

inline std::string_view bytes_of(Words key) {
  return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)};
}

}  // namespace tritonops
