// Declines that need no key. Some ops lie under nearly all others, and most of their calls have
// nothing to gain, so they must cost next to nothing.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat_ops.h>
#include <ATen/ops/copy_ops.h>
#include <c10/util/accumulate.h>

#include "call.hpp"

namespace tritonops {

// Whether ATen makes the call for itself and moves no tensor by it, so that it is not counted.
bool is_internal(auto, const auto&...) { return false; }

// It casts the 1 of `x + 1`.
inline bool is_internal(at::_ops::copy_, const at::Tensor&, const at::Tensor& source, bool) {
  return source.unsafeGetTensorImpl()->is_wrapped_number();
}

// A reason to decline that shows without a key. The op's record has the whole rule.
std::optional<Reason> prefilter(auto, const auto&...) { return std::nullopt; }

inline std::optional<Reason> prefilter(at::_ops::copy_, const at::Tensor& self,
                                       const at::Tensor& source, bool) {
  const auto &to = *self.unsafeGetTensorImpl(), &from = *source.unsafeGetTensorImpl();
  if (!is_plain(to) || !is_plain(from)) return std::nullopt;
  if (to.device() != from.device()) return kTransfer;
  const bool alike = to.dtype() == from.dtype() && to.sizes() == from.sizes();
  const bool dense = (to.is_contiguous() && from.is_contiguous()) ||
                     (to.strides() == from.strides() && to.is_non_overlapping_and_dense());
  return alike && dense ? std::optional(kDense) : std::nullopt;
}

template <class Overload>
  requires std::same_as<Overload, at::_ops::cat> || std::same_as<Overload, at::_ops::cat_out>
std::optional<Reason> prefilter(Overload, const at::ITensorListRef& tensors, int64_t dim,
                                const auto&...) {
  if (tensors.size() > 16) return kMany;
  // A cache that grows by `cat` has a new shape at every step.
  for (const auto& each : tensors) {
    const auto& tensor = *each.unsafeGetTensorImpl();
    if (!is_plain(tensor) || !tensor.is_contiguous()) return std::nullopt;
    const auto rank = tensor.dim();
    if (rank > 4 || dim < -rank || dim >= rank || each.dtype() != tensors.front().dtype()) {
      return std::nullopt;
    }
    const auto slice = c10::multiply_integers(tensor.sizes().slice((dim + rank) % rank));
    if (slice == 1 && tensor.numel() > 1) return std::nullopt;  // an interleaving
  }
  return kLaidOutAlike;
}

}  // namespace tritonops
