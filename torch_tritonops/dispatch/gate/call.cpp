#include "call.hpp"

#include <ATen/Dispatch.h>
#include <c10/util/Load.h>

namespace tritonops {

std::optional<c10::Scalar> number_in(const c10::TensorImpl& tensor) {
  const auto dtype = c10::typeMetaToScalarType(tensor.dtype());
  const bool is_known = (dtype <= at::kBool && dtype != at::kComplexHalf) || dtype == at::kBFloat16;
  if (!is_known || !is_bare(tensor) || tensor.dim() || !address_of(tensor)) return std::nullopt;
  return AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND3(
      at::kBool, at::kHalf, at::kBFloat16, dtype, "number", [&] {
        return c10::Scalar(c10::load<scalar_t>(reinterpret_cast<const void*>(address_of(tensor))));
      });
}

}  // namespace tritonops
