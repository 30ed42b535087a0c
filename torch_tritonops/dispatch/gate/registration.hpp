// One overload's place in the dispatcher, and the way down to the kernels that were there before.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <deque>

#include "typed.hpp"

namespace torch {
class Library;
}

namespace tritonops {

// While it lives, torch does not warn that a kernel is being overridden.
struct SilentOverride : c10::WarningHandler {
  void process(const c10::Warning&) override {}
  const c10::WarningUtils::WarningHandlerGuard guard{this};
};

// It is never destroyed. `enter` and `leave` need the GIL, which is the lock for whatever is rare.
class Registration {
 public:
  Registration(c10::OperatorHandle handle, c10::DispatchKey key);

  virtual void call_boxed(c10::DispatchKeySet keys, c10::Stack& stack) = 0;

  void enter();
  void leave();

  // Whether no other library has overridden the op since.
  bool is_topmost() const;

  // The topmost of those beneath ours that its library has not removed since.
  const c10::KernelFunction& native() const;
  UnboxedKernel native_unboxed() const;

  const c10::OperatorHandle handle;
  TypedEntry typed;

 private:
  using Kernels = std::vector<c10::SafeKernelFunction>;

  static void call_owner(const c10::OperatorHandle&, c10::DispatchKeySet, c10::Stack*);
  Kernels kernels_now() const;

  // A boxed call finds its owner in this hash table, which needs no lock since it only grows.
  static std::atomic<Registration*>& newest_beside(const c10::OperatorHandle& handle);

  Registration* const older_;  // in the same bucket
  const c10::DispatchKey key_;
  torch::Library* library_ = nullptr;
  c10::BoxedKernel::InternalBoxedKernelFunction* entry_ = nullptr;
  std::atomic<const Kernels*> beneath_;
  std::deque<Kernels> kept_;  // a call may still be inside any of them
};

}  // namespace tritonops
