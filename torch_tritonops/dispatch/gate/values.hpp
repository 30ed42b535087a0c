// Where torch's values pass between C++ and Python.
#pragma once

#include "gate.hpp"

namespace c10 {
struct IValue;
}

namespace tritonops {

// For a function that Python calls by name: a new reference to its result, to a tuple of several,
// or to None for a decline. Null if it has raised.
PythonObject call_function(Gate& gate, PythonObject planner, PythonObject arguments);

// The dtype's number in a key.
int number_of(PythonObject dtype);

using Values = c10::ArrayRef<c10::IValue>;

// It takes the GIL, so it needs a lease.
void compare_in_python(const Op& op, Values inputs, Values ours, Values native);

}  // namespace tritonops
