// Dropout that is held back. It takes its place in the generator's stream when it is called, as
// ATen's does, and draws from that place when it runs.
#pragma once

#include <ATen/core/boxing/KernelFunction.h>

#include "call.hpp"

namespace tritonops::dropout {

// So many values follow the call's own arguments in its key: the most threads that ATen's kernel
// has on the device, and then the generator's seed and offset.
constexpr size_t kFurtherArguments = 3;

void write_further_arguments(Call& call);

// Moves the generator on as the call would, and notes its former state among the call's scalars.
// Returns false, having changed nothing, while a graph is captured or if this torch draws
// otherwise.
bool take_place(Call& call);

// Replaces the arguments by the results that ATen gives from the place that the call took.
void run(const Call& call, c10::Stack& stack);

}  // namespace tritonops::dropout
