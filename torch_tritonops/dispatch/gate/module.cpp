// The gate as a Python module.

#include <pybind11/pybind11.h>

#include "gate.hpp"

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

PythonObject kept(py::handle object) { return object.inc_ref().ptr(); }

Row row_of(py::handle integers) {
  Row row;
  for (const auto each : integers) row.push_back(each.cast<int64_t>());
  return row;
}

Gate* make_gate(bool is_cuda, size_t capacity, py::handle describe, py::handle reasons) {
  std::vector<std::string> words;
  for (const auto each : reasons) words.push_back(py::str(each));
  return new Gate(is_cuda, capacity, kept(describe), words);
}

// `record` is an `Op` of Python's, and each overload has its name, form, planner and `Entry`.
void add_op(Gate& gate, py::handle record, py::handle overloads, py::handle compare) {
  const std::string name = py::str(record.attr("name"));
  auto& op = gate.ops[name];
  if (!op.overloads.empty()) return;
  op.name = name;
  op.compare = kept(compare);
  op.free_plans = record.attr("free_plans").cast<size_t>();
  op.needs_same_path = !record.attr("tolerance").is_none();
  const py::object delegate = record.attr("delegate");
  op.delegate = delegate.is_none() ? nullptr : &gate.ops[py::str(delegate)];
  op.accelerated = gate.counter(name, "");
  for (size_t at = 0; at < kReasons; ++at) op.declined[at] = gate.counter(name, gate.reasons[at]);
  for (const auto overload : overloads) {
    const auto field = [&](int at) -> py::object { return overload[py::int_(at)]; };
    gate.add_overload(op, {py::str(field(0)), py::str(field(1)), kept(field(2)),
                           field(3).attr("outs").cast<size_t>(), row_of(field(3).attr("scalars"))});
  }
}

void enter(Gate& gate, py::handle name) { gate.ops.at(py::str(name)).enter(); }

// An argument of a function that Python calls by name.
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
    call.write(py::handle(object).cast<std::string_view>());
  } else if (PyBool_Check(object)) {
    call.push(kBool, object == Py_True);
  } else if (PyFloat_CheckExact(object)) {
    call.write(PyFloat_AS_DOUBLE(object));
  } else {
    call.push(kNone);
    call.is_opaque |= object != Py_None;
  }
}

// Its result or a tuple of several, or None for a decline.
py::object call_function(Gate& gate, PythonObject planner, py::handle arguments) try {
  Call call;
  gate.begin(call, planner, /*force=*/true);
  write(call, arguments.ptr(), 0);
  const auto answer = gate.decide(call, nullptr, {.compile = Compile::kWait});
  if (!answer) return py::none();
  const auto results = [&] {
    const py::gil_scoped_release others_may_run;  // a launch waits if the GPU's queue is full
    return answer->run(call);
  }();
  if (results.size() == 1) return torch::jit::toPyObject(results[0]);
  py::list several;
  for (const auto& each : results) several.append(torch::jit::toPyObject(each));
  return py::tuple(several);
} catch (const c10::Error&) {
  torch::translate_exception_to_python(std::current_exception());
  throw py::error_already_set();
}

py::cpp_function function(Gate& gate, py::handle planner) {
  // Never freed, or another could take its address, and with that its plans.
  return py::cpp_function([&gate, planner = kept(planner)](py::handle arguments) {
    return call_function(gate, planner, arguments);
  });
}

void withdraw(Gate& gate) {
  for (const auto& [_, op] : gate.ops) op.leave();
}

void obey(Gate& gate, py::handle names, bool force, int compile, bool verify) {
  for (auto& [name, op] : gate.ops) {
    op.setting = {names.contains(name), force, Compile(compile), verify};
  }
}

py::object tally(Gate& gate) {
  py::list calls;
  for (const auto& [label, counter] : gate.counters) {
    if (const int64_t count = counter)
      calls.append(py::make_tuple(label.first, label.second, count));
  }
  return calls;
}

py::object statistics(Gate& gate) {
  return py::make_tuple(gate.cache.size(), gate.by_class.load(), gate.by_admission.load(),
                        gate.by_python.load());
}

size_t add_kernel(Gate& gate, py::handle pointers, py::handle scalars, py::handle load) {
  gate.kernels.emplace_back(row_of(pointers), row_of(scalars), kept(load));
  return gate.kernels.size() - 1;
}

void forget_shapes(Gate& gate) { gate.cache.clear(); }

void forget_plans(Gate& gate) { gate.forget_plans(); }

void forget_refusals(Gate& gate) { ++gate.loads; }

int number_of(py::handle dtype) {
  return torch::jit::toIValue(dtype, c10::IntType::get(), std::nullopt).toInt();
}

void close(Gate&) {
  const py::gil_scoped_release others_may_finish;
  close_python();
}

}  // namespace

PYBIND11_MODULE(tritonops_gate, module) {
  module.def("number_of", number_of);
  py::class_<Gate, std::unique_ptr<Gate, py::nodelete>>(module, "Gate")
      .def(py::init(&make_gate))
      .def("add_op", add_op)
      .def("enter", enter)
      .def("function", function)
      .def("withdraw", withdraw)
      .def("obey", obey)
      .def("tally", tally)
      .def("statistics", statistics)
      .def("add_kernel", add_kernel)
      .def("forget_shapes", forget_shapes)
      .def("forget_plans", forget_plans)
      .def("forget_refusals", forget_refusals)
      .def("close", close);
}

}  // namespace tritonops
