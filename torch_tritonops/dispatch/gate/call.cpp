#include "call.hpp"

#include <ATen/Dispatch.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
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

c10::Device with_index(c10::Device device) {
  const bool lacks_one = device.is_cuda() && !device.has_index();
  return lacks_one ? c10::impl::getDeviceGuardImpl(device.type())->getDevice() : device;
}

c10::Allocator* allocator_of(c10::Device device) {
  return device.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                          : c10::GetAllocator(device.type());
}

}  // namespace tritonops
