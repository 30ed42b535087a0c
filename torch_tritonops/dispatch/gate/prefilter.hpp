// Declines that need no key. Some ops lie under nearly all others, and most of their calls have
// nothing to gain, so they must cost next to nothing.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat_ops.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/masked_fill_ops.h>
#include <ATen/ops/where_ops.h>
#include <c10/util/accumulate.h>

#include "call.hpp"
#include "recurrence.hpp"

namespace tritonops {

template <class Record, class... Records>
concept one_of = (std::same_as<Record, Records> || ...);

// Overloads are grouped by their prefilter, so that those of one signature share their code.
struct Copy {};
struct Cat {};
struct Masked {};  // elementwise, and ATen reads its mask in vectors beside any dtype
struct Other {};

template <class Record>
auto kind_of() {
  using namespace at::_ops;
  if constexpr (one_of<Record, copy_>) {
    return Copy{};
  } else if constexpr (one_of<Record, cat, cat_out>) {
    return Cat{};
  } else if constexpr (one_of<Record, where_self, where_self_out, masked_fill__Scalar,
                              masked_fill__Tensor>) {
    return Masked{};
  } else {
    return Other{};
  }
}

inline bool are_dense_alike(const c10::TensorImpl& a, const c10::TensorImpl& b) {
  return a.sizes() == b.sizes() &&
         ((a.is_contiguous() && b.is_contiguous()) ||
          (a.strides() == b.strides() && a.is_non_overlapping_and_dense()));
}

// Looks at an elementwise call's arguments in turn. Any that is a number does not count.
struct DenseOperands {
  bool allows_a_mask;
  const c10::TensorImpl *first = nullptr, *typed = nullptr;

  bool include(const auto&) { return true; }
  bool include(const std::optional<at::Tensor>& each) { return !each || include(*each); }
  bool include(const at::Tensor& each) {
    if (!each.defined()) return true;
    const auto& tensor = *each.unsafeGetTensorImpl();
    if (!is_bare(tensor)) return false;
    if (tensor.is_cpu() && !tensor.dim()) return true;
    if (!first) first = &tensor;
    if (!are_dense_alike(*first, tensor)) return false;
    if (allows_a_mask && each.scalar_type() == at::kBool) return true;
    if (!typed) typed = &tensor;
    return typed->dtype() == tensor.dtype();
  }
};

// Whether ATen makes the call for itself and moves no tensor by it, so that it is not counted.
bool is_internal(auto, const auto&...) { return false; }

// It casts the 1 of `x + 1`.
inline bool is_internal(Copy, const at::Tensor&, const at::Tensor& source, bool) {
  return source.unsafeGetTensorImpl()->is_wrapped_number();
}

// A reason to decline that shows without a key. The op's record has the whole rule.
template <one_of<Masked, Other> Kind>
std::optional<Reason> prefilter(Kind, const Op& op, Recurrence& recurrence,
                                const auto&... arguments) {
  DenseOperands operands{std::same_as<Kind, Masked>};
  const bool dense = op.is_elementwise && (operands.include(arguments) && ...);
  if (!dense) return std::nullopt;
  const int64_t elements = operands.first ? operands.first->numel() : 1;
  if (elements > kLaunchBoundElements) return kDenseOperands;
  return recurrence.count(op, elements) ? std::nullopt : std::optional(kRare);
}

inline std::optional<Reason> prefilter(Copy, const Op&, Recurrence&, const at::Tensor& self,
                                       const at::Tensor& source, bool) {
  const auto &to = *self.unsafeGetTensorImpl(), &from = *source.unsafeGetTensorImpl();
  if (!is_plain(to) || !is_plain(from)) return std::nullopt;
  if (to.device() != from.device()) return kTransfer;
  return to.dtype() == from.dtype() && are_dense_alike(to, from) ? std::optional(kDense)
                                                                 : std::nullopt;
}

std::optional<Reason> prefilter(Cat, const Op&, Recurrence&, const at::ITensorListRef& tensors,
                                int64_t dim, const auto&...) {
  if (tensors.size() > 128) return kMany;
  // A cache that grows by `cat` has a new shape at every step.
  for (const auto& each : tensors) {
    const auto& tensor = *each.unsafeGetTensorImpl();
    if (!is_plain(tensor) || !tensor.is_contiguous()) return std::nullopt;
    const auto rank = tensor.dim();
    if (rank != tensors.front().dim()) return std::nullopt;  // beside an empty vector
    if (rank > 4 || dim < -rank || dim >= rank || each.dtype() != tensors.front().dtype()) {
      return std::nullopt;
    }
    const auto slice = c10::multiply_integers(tensor.sizes().slice((dim + rank) % rank));
    if (slice == 1 && tensor.numel() > 1) return std::nullopt;  // an interleaving
  }
  return kLaidOutAlike;
}

}  // namespace tritonops
