// One overload's place in the dispatcher, and the way back to the kernel that was there before.
//
// torch has no public way to pair a boxed kernel with a typed entry, or to call a captured kernel
// unboxed. This file alone reaches into private members for that (-fno-access-control).
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

#include <deque>

namespace tritonops {

struct TypedEntry {
  void* function = nullptr;
  bool takes_symint = false;
};

// `enter` and `leave` need the GIL, which is the lock for whatever is rare.
class Registration {
 public:
  Registration(c10::OperatorHandle handle, c10::DispatchKey key)
      : handle(handle),
        boxed(c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Entry>(this))),
        key_(key) {}

  virtual ~Registration() = default;

  virtual void call_boxed(c10::DispatchKeySet keys, c10::Stack& stack) = 0;

  void enter() {
    if (library_) return;
    native_ = &natives_.emplace_back(handle.getComputedKernelForDispatchKey(key_));
    torch::CppFunction kernel(boxed, std::nullopt, nullptr);
    auto& table = kernel.func_;
    (typed.takes_symint ? table.sym_unboxed_kernel_func_ : table.unboxed_kernel_func_) =
        typed.function;
    Silence silence;
    const c10::WarningUtils::WarningHandlerGuard overriding_is_meant(&silence);
    library_.emplace(torch::Library::IMPL, "aten", key_, "torch_tritonops", 0);
    library_->impl(c10::toString(handle.operator_name()).c_str(), std::move(kernel));
  }

  void leave() { library_.reset(); }

  const c10::KernelFunction& native() {
    if (!native_.load()->token_->isValid()) renew();
    return native_.load()->kernel_;
  }

  const c10::OperatorHandle handle;
  const c10::KernelFunction boxed;  // leads to `call_boxed`
  TypedEntry typed;

 private:
  struct Entry : c10::OperatorKernel {
    explicit Entry(Registration* owner) : owner(owner) {}
    void operator()(const c10::OperatorHandle&, c10::DispatchKeySet keys, c10::Stack* stack) {
      owner->call_boxed(keys, *stack);
    }
    Registration* owner;
  };

  struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  };

  // Another library removed its override from beneath ours, and with it our way back. The
  // dispatcher shows only its topmost kernel, so ours has to step aside for a moment.
  C10_NOINLINE void renew() {
    const py::gil_scoped_acquire gil;
    if (native_.load()->token_->isValid()) return;
    leave();
    enter();
  }

  const c10::DispatchKey key_;
  std::optional<torch::Library> library_;
  std::atomic<const c10::SafeKernelFunction*> native_;
  std::deque<c10::SafeKernelFunction> natives_;  // a call may still be inside any of them
};

}  // namespace tritonops
