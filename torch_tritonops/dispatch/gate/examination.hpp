// Asking one of Python's `Examiner`s, on a thread that may take the GIL.
#pragma once

#include <ATen/core/boxing/KernelFunction.h>

#include "gate.hpp"

namespace tritonops {

// Whether a call that moves so many bytes is to be compared now.
Standing standing_of(PythonObject examiner, c10::Device device, int64_t bytes_moved);

// The verdict on two sides' results. `native` is empty where ATen is no judge.
Standing verdict_of(PythonObject examiner, c10::Device device, c10::Stack inputs, c10::Stack ours,
                    c10::Stack native);

}  // namespace tritonops
