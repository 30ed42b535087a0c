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

// Runs a function for Python, and turns an error of torch's into its Python exception.
// Returns whether it succeeded.
bool run_as_torch_does(const std::function<void()>& function);

void note_export_of(PythonObject tensor);

// The dtype's number in a key.
int number_of(PythonObject dtype);

using Values = c10::ArrayRef<c10::IValue>;

// Returns a new reference to the arguments of `Examiner.examine`, or null. It needs the GIL.
PythonObject examined_values(Values inputs, Values ours, Values native);

}  // namespace tritonops
