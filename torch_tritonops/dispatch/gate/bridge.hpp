// All that the gate asks of Python. Only bridge.cpp and module.cpp have to parse pybind11.
#pragma once

#include "gate.hpp"

namespace tritonops {

// These two need the GIL. The first also adds the planner's trace to the key's class.
Answer plan_in_python(Gate& gate, Words key, const Op* op);

// Sets the kernel's launcher, or else the refusal's reason and its end.
bool load_in_python(Kernel& kernel, Refusal& refusal);

// These two take the GIL, so they need a lease.
void launch_in_python(PythonObject launcher, unsigned programs, Words arguments);

using Values = c10::ArrayRef<c10::IValue>;
void compare_in_python(const Op& op, Values inputs, Values ours, Values native);

}  // namespace tritonops
