// A call whose caller has its arguments unboxed, as nearly all do. Boxing a list allocates, which
// would add microseconds even to a call that is switched off.
#pragma once

#include <ATen/core/Tensor.h>

#include "gate.hpp"

namespace c10 {
class OperatorKernel;
}

namespace tritonops {

class Override;

// What the gate can do with an argument of one C++ type, given its address.
struct ArgumentType {
  void (*write)(const void*, Call&);
  c10::IValue (*box)(const void*);
  const at::Tensor* (*tensor)(const void*);  // null unless it is a single tensor
};

struct Argument {
  const void* value;
  const ArgumentType* type;

  const at::Tensor* tensor() const { return type->tensor(value); }

  template <class Value>
  const Value& as() const {
    return *static_cast<const Value*>(value);
  }
};

using TypedArguments = c10::ArrayRef<Argument>;

struct TypedEntry {
  void* function = nullptr;
  bool takes_symint = false;
};

// How to call a kernel without boxing. It has one of the two functions, or neither.
struct UnboxedKernel {
  void* function = nullptr;              // with the entry's own signature
  void* function_of_integers = nullptr;  // with a plain integer for each symbolic one
  c10::OperatorKernel* functor = nullptr;
};

// Making one serves the call, or else leaves the entry a native kernel to call.
struct TypedCall {
  TypedCall(Override& owner, c10::DispatchKeySet keys, TypedArguments arguments);
  ~TypedCall();

  UnboxedKernel native;
  std::optional<Bypass> bypass;  // for as long as that kernel runs
  Tensors results;
  const at::Tensor* written = nullptr;  // the argument that holds the result, if one does
};

// Returns an entry that leads to `owner`, or an empty one for an overload that the build lacked.
TypedEntry typed_entry_for(Override& owner, std::string_view name, std::string_view form);

}  // namespace tritonops
