// What the gate asks of Python: plans, kernels and comparisons. All but the last need the GIL.
#pragma once

#include "gate.hpp"

namespace tritonops {

Row row_of(PythonObject integers);

// It also adds the planner's trace to the key's class. It returns null, and remembers nothing, if
// planning failed for a reason that may pass, such as a lack of memory.
SharedAnswer plan_in_python(Gate& gate, Words key, const Op* op);

// Sets the kernel's launcher, or else the refusal's reason and its end.
bool load_in_python(Kernel& kernel, Refusal& refusal);

// The two methods of an `Examiner`. `arguments` is a new reference to a tuple, or null for an
// error.
Standing standing_in_python(PythonObject examiner, int64_t bytes_moved);
Standing examine_in_python(PythonObject examiner, PythonObject arguments,
                           const std::atomic<bool>& is_awaited);

// It takes the GIL, so it needs a lease.
void launch_in_python(PythonObject launcher, unsigned programs, Words arguments);

}  // namespace tritonops
