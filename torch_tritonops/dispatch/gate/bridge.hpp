// What the gate asks of Python: plans and kernels.
#pragma once

#include <functional>

#include "gate.hpp"

namespace tritonops {

// It needs the GIL.
Row row_of(PythonObject integers);

// These two need the GIL. The first also adds the planner's trace to the key's class.
Answer plan_in_python(Gate& gate, Words key, const Op* op);

// Sets the kernel's launcher, or else the refusal's reason and its end.
bool load_in_python(Kernel& kernel, Refusal& refusal);

// These two take the GIL, so they need a lease. `arguments` makes a tuple, or fails with null.
void call_in_python(PythonObject function, const std::function<PythonObject()>& arguments);
void launch_in_python(PythonObject launcher, unsigned programs, Words arguments);

}  // namespace tritonops
