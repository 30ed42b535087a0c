// torch has no public way to pair a boxed kernel with a typed entry, to see beneath the topmost
// kernel, or to call a captured one unboxed. This file alone reaches into private members for that
// (-fno-access-control).

#include "registration.hpp"

#include <torch/library.h>

namespace tritonops {
namespace {

// Those that stood in while the gate was being built stay registered, and have nothing more to do.
bool is_from_python_path(const c10::impl::AnnotatedKernel& kernel) {
  return kernel.debug.find("torch_tritonops/dispatch/python_path.py") != std::string::npos;
}

}  // namespace

Registration::Registration(c10::OperatorHandle handle, c10::DispatchKey key)
    : handle(handle), older_(newest_beside(handle)), key_(key) {
  newest_beside(handle) = this;
}

std::atomic<Registration*>& Registration::newest_beside(const c10::OperatorHandle& handle) {
  constexpr size_t kBuckets = 2039;  // a prime, since the hash is an address
  static std::array<std::atomic<Registration*>, kBuckets> buckets;
  return buckets[std::hash<c10::OperatorHandle>{}(handle) % kBuckets];
}

void Registration::call_owner(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                              c10::Stack* stack) {
  Registration* owner = newest_beside(handle);
  while (owner->handle != handle) owner = owner->older_;
  owner->call_boxed(keys, *stack);
}

// In the order in which the dispatcher would turn to them.
Registration::Kernels Registration::kernels_now() const {
  using enum c10::DispatchKey;
  const auto& by_key = handle.operatorDef_->op.kernels_;
  Kernels kernels;
  for (const auto key : {key_, CompositeExplicitAutogradNonFunctional, CompositeExplicitAutograd,
                         CompositeImplicitAutograd}) {
    const auto found = by_key.find(key);
    if (found == by_key.end()) continue;
    for (const auto& each : found->second) {
      if (!is_from_python_path(each)) kernels.emplace_back(&each.kernel, each.debug, nullptr);
    }
  }
  return kernels;
}

void Registration::enter() {
  if (library_) return;
  beneath_ = &kept_.emplace_back(kernels_now());
  auto kernel = torch::CppFunction::makeFromBoxedFunction<&call_owner>();
  auto& entry = kernel.func_;
  entry_ = entry.boxed_kernel_func_.boxed_kernel_func_;
  (typed.takes_symint ? entry.sym_unboxed_kernel_func_ : entry.unboxed_kernel_func_) =
      typed.function;
  // torch rewrites its table without a lock, so another thread may pair the old function with the
  // new functor. Ours needs no functor, and keeping the old one makes every such pair valid.
  entry.boxed_kernel_func_.functor_ =
      handle.getComputedKernelForDispatchKey(key_).kernel_.boxed_kernel_func_.functor_;
  SilentOverride silent;
  library_ = new torch::Library(torch::Library::IMPL, "aten", key_, "torch_tritonops", 0);
  library_->impl(c10::toString(handle.operator_name()).c_str(), std::move(kernel));
}

bool Registration::is_topmost() const {
  const auto& kernel =
      handle.operatorDef_->op.dispatchTable_[c10::getDispatchTableIndexForDispatchKey(key_)];
  return kernel.boxed_kernel_func_.boxed_kernel_func_ == entry_;
}

void Registration::leave() { delete std::exchange(library_, nullptr); }

const c10::KernelFunction& Registration::native() const {
  for (const auto& each : *beneath_.load()) {
    if (each.token_->isValid()) return each.kernel_;
  }
  TORCH_CHECK(false, handle.operator_name(), " has no kernel left beneath torch_tritonops");
}

UnboxedKernel Registration::native_unboxed() const {
  const auto& kernel = native();
  auto* functor = kernel.boxed_kernel_func_.getFunctor();
  if (!typed.takes_symint) return {kernel.unboxed_kernel_func_, nullptr, functor};
  return {kernel.sym_unboxed_kernel_func_, kernel.unboxed_kernel_func_, functor};
}

}  // namespace tritonops
