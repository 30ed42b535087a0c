// With all of pybind11 beside ATen, this would be the build's longest part by half.

#include "values.hpp"

#include <pybind11/pytypes.h>

#include "barrier.hpp"
#include "bridge.hpp"
#include "call.hpp"

namespace py = pybind11;

// Their headers would bring in all of autograd and TorchScript, for the build to parse.
#pragma GCC visibility push(default)
extern PyObject* THPVariableClass;
namespace torch {
void translate_exception_to_python(const std::exception_ptr& error);
}
#pragma GCC visibility pop

namespace torch::jit {
py::object toPyObject(c10::IValue value);
c10::IValue toIValue(py::handle object, const c10::TypePtr& type, std::optional<int32_t> length);
}  // namespace torch::jit

namespace tritonops {
namespace {

void write(Call& call, PyObject* object, int depth) {
  int overflows = 0;
  if (PyLong_CheckExact(object)) {
    call.push(kInt, PyLong_AsLongLongAndOverflow(object, &overflows));
    call.is_opaque |= overflows != 0;
  } else if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass))) {
    call.write(torch::jit::toIValue(object, c10::getTypePtrCopy<at::Tensor>(), std::nullopt));
  } else if ((PyTuple_Check(object) || PyList_Check(object)) && depth < 5) {
    if (depth) call.push(kList, Py_SIZE(object));
    for (const auto item : c10::ArrayRef(PySequence_Fast_ITEMS(object), Py_SIZE(object))) {
      write(call, item, depth + 1);
    }
  } else if (PyUnicode_CheckExact(object) && PyUnicode_IS_ASCII(object)) {
    call.write(std::string_view(PyUnicode_AsUTF8(object), PyUnicode_GET_LENGTH(object)));
  } else if (PyBool_Check(object)) {
    call.push(kBool, object == Py_True);
  } else if (PyFloat_CheckExact(object)) {
    call.write(PyFloat_AS_DOUBLE(object));
  } else {
    call.push(kNone);
    call.is_opaque |= object != Py_None;
  }
}

// Null if there is no memory.
PyObject* tuple_of(const auto& values) {
  PyObject* tuple = PyTuple_New(values.size());
  for (size_t at = 0; tuple && at < values.size(); ++at) {
    PyTuple_SET_ITEM(tuple, at, torch::jit::toPyObject(values[at]).release().ptr());
  }
  return tuple;
}

}  // namespace

PythonObject call_function(Gate& gate, PythonObject planner, PythonObject arguments) try {
  Call call;
  const Setting setting{Coverage::kAll, /*force=*/true, Compile::kWait};
  gate.begin(call, planner, setting);
  write(call, arguments, 0);
  const auto answer = gate.decide(call, nullptr, setting);
  if (!answer) Py_RETURN_NONE;
  const auto results = [&] {
    // A launch waits if the GPU's queue is full.
    const std::unique_ptr<PyThreadState, void (*)(PyThreadState*)> others_may_run(
        PyEval_SaveThread(), PyEval_RestoreThread);
    return answer->run(call);
  }();
  if (results.size() > 1) return tuple_of(results);
  return torch::jit::toPyObject(results[0]).release().ptr();
} catch (const c10::Error&) {
  torch::translate_exception_to_python(std::current_exception());
  return nullptr;
}

bool run_as_torch_does(const std::function<void()>& function) try {
  return function(), true;
} catch (const c10::Error&) {
  torch::translate_exception_to_python(std::current_exception());
  return false;
}

void note_export_of(PythonObject tensor) {
  note_export(torch::jit::toIValue(tensor, c10::getTypePtrCopy<at::Tensor>(), {}).toTensor());
}

int number_of(PythonObject dtype) {
  return torch::jit::toIValue(dtype, c10::IntType::get(), std::nullopt).toInt();
}

PythonObject examined_values(Values inputs, Values ours, Values native) {
  PyObject* theirs = native.empty() ? Py_NewRef(Py_None) : tuple_of(native);
  return Py_BuildValue("NNN", tuple_of(inputs), tuple_of(ours), theirs);
}

}  // namespace tritonops
