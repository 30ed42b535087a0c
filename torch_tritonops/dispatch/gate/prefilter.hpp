// Declines that need no key. Some ops lie under nearly all others, and most of their calls have
// nothing to gain, so they must cost next to nothing.
#pragma once

#include <c10/util/accumulate.h>

#include "call.hpp"
#include "recurrence.hpp"
#include "typed.hpp"

namespace tritonops {

inline bool are_dense_alike(const c10::TensorImpl& a, const c10::TensorImpl& b) {
  return a.sizes() == b.sizes() &&
         ((a.is_contiguous() && b.is_contiguous()) ||
          (a.strides() == b.strides() && a.is_non_overlapping_and_dense()));
}

// It has the reasons to decline that show without a key. The op's record has the whole rule, and
// `compilation.py` passes on its limits.
class Prefilter {
 public:
  // `name` is the overload's, such as "aten::copy_".
  Prefilter(const Op& op, std::string_view name)
      : op_(op),
        is_copy_(name == "aten::copy_"),
        is_cat_(name == "aten::cat"),
        allows_a_mask_(name == "aten::where" || name == "aten::masked_fill_" ||
                       name == "aten::native_dropout_backward") {}

  // Whether ATen makes the call for itself, as it casts the 1 of `x + 1`, so that it is not
  // counted.
  bool is_internal(TypedArguments arguments) const {
    return is_copy_ && arguments[1].as<at::Tensor>().unsafeGetTensorImpl()->is_wrapped_number();
  }

  std::optional<Reason> reason_for(TypedArguments arguments, Recurrence& recurrence) const {
    if (is_copy_) return for_a_copy(arguments[0].as<at::Tensor>(), arguments[1].as<at::Tensor>());
    if (is_cat_)
      return for_a_cat(arguments[0].as<at::ITensorListRef>(), arguments[1].as<int64_t>());
    const auto elements = op_.is_elementwise ? dense_elements(arguments) : std::nullopt;
    if (!elements) return std::nullopt;
    if (*elements > LAUNCH_BOUND_ITERATIONS) return kDenseOperands;
    return recurrence.count(op_, *elements) ? std::nullopt : std::optional(kRare);
  }

 private:
  // The size of an elementwise call whose tensors are dense, laid out alike and of one dtype.
  std::optional<int64_t> dense_elements(TypedArguments arguments) const {
    const c10::TensorImpl *first = nullptr, *typed = nullptr;
    for (const auto& argument : arguments) {
      const at::Tensor* each = argument.tensor();
      if (!each || !each->defined()) continue;
      const auto& tensor = *each->unsafeGetTensorImpl();
      if (!is_bare(tensor)) return std::nullopt;
      if (tensor.is_cpu() && !tensor.dim()) continue;  // a number
      if (!first) first = &tensor;
      if (!are_dense_alike(*first, tensor)) return std::nullopt;
      if (allows_a_mask_ && each->scalar_type() == at::kBool) continue;
      if (!typed) typed = &tensor;
      if (typed->dtype() != tensor.dtype()) return std::nullopt;
    }
    return first ? first->numel() : 1;
  }

  static std::optional<Reason> for_a_copy(const at::Tensor& self, const at::Tensor& source) {
    const auto &to = *self.unsafeGetTensorImpl(), &from = *source.unsafeGetTensorImpl();
    if (!is_plain(to) || !is_plain(from)) return std::nullopt;
    if (to.device() != from.device()) return kTransfer;
    if (to.dtype() == from.dtype() && are_dense_alike(to, from)) return kDense;
    return std::nullopt;
  }

  static std::optional<Reason> for_a_cat(const at::ITensorListRef& tensors, int64_t dim) {
    if (tensors.size() > MOST_CAT_INPUTS) return kMany;
    // A cache that grows by `cat` has a new shape at every step.
    for (const auto& each : tensors) {
      const auto& tensor = *each.unsafeGetTensorImpl();
      if (!is_plain(tensor) || !tensor.is_contiguous()) return std::nullopt;
      const auto rank = tensor.dim();
      if (rank != tensors.front().dim()) return std::nullopt;  // beside an empty vector
      if (rank > MOST_DIMS_IN_ONE_KERNEL) return std::nullopt;
      if (dim < -rank || dim >= rank || each.dtype() != tensors.front().dtype()) {
        return std::nullopt;
      }
      const auto slice = c10::multiply_integers(tensor.sizes().slice((dim + rank) % rank));
      if (slice == 1 && tensor.numel() > 1) return std::nullopt;  // an interleaving
      const bool is_large = tensor.numel() * tensors.size() >= LEAST_THIN_ELEMENTS;
      if (is_large && slice * tensor.itemsize() < THIN_BYTES) return std::nullopt;
    }
    return kLaidOutAlike;
  }

  const Op& op_;
  const bool is_copy_, is_cat_;
  const bool allows_a_mask_;  // ATen reads it in vectors beside any dtype
};

}  // namespace tritonops
