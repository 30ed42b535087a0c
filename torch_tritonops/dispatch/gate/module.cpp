// The gate as a Python module.

#include <pybind11/pybind11.h>

#include <set>

#include "barrier.hpp"
#include "bridge.hpp"
#include "gil.hpp"
#include "values.hpp"

namespace py = pybind11;

namespace tritonops {
namespace {

PythonObject kept(py::handle object) { return object.inc_ref().ptr(); }

Gate* make_gate(bool is_cuda, size_t capacity, py::handle describe, py::handle reasons) {
  std::vector<std::string> words;
  for (const auto each : reasons) words.push_back(py::str(each));
  return new Gate(is_cuda, capacity, kept(describe), words);
}

// It has its name, its form, its planner and its `Entry`.
Overload read_overload(py::handle overload) {
  const auto field = [&](int at) -> py::object { return overload[py::int_(at)]; };
  return {py::str(field(0)), py::str(field(1)), kept(field(2)),
          field(3).attr("outs").cast<size_t>(), row_of(field(3).attr("scalars").ptr())};
}

// `record` is an `Op` of Python's.
void add_op(Gate& gate, py::handle record, py::handle overloads, py::handle verifier) {
  const std::string name = py::str(record.attr("name"));
  auto& op = gate.ops[name];
  if (!op.overloads.empty()) return;
  op.name = kept(record.attr("name"));
  op.verifier = kept(verifier);
  // Only its plan shows whether a call needs correcting, and then it must not be left waiting.
  op.may_correct = !record.attr("reference").is_none();
  op.free_plans = op.may_correct ? SIZE_MAX : record.attr("free_plans").cast<size_t>();
  op.needs_same_path = !record.attr("tolerance").is_none();
  op.is_exact_if_held = record.attr("is_exact_if_held").cast<bool>();
  op.is_elementwise = record.attr("is_elementwise").cast<bool>();
  op.follows_cudnn = record.attr("follows_cudnn").cast<bool>();
  const py::object delegate = record.attr("delegate");
  op.delegate = delegate.is_none() ? nullptr : &gate.ops[py::str(delegate)];
  op.accelerated = gate.counter(name, "accelerated");
  op.bytes_moved = gate.counter(name, "bytes");
  op.left_to_max = gate.counter(name, "left to max");
  op.fused = gate.counter(name, "fused");
  for (size_t at = 0; at < kReasons; ++at) op.declined[at] = gate.counter(name, gate.reasons[at]);
  for (const auto overload : overloads) gate.add_overload(op, read_overload(overload));
}

void enter(Gate& gate, py::handle name) { gate.ops.at(py::str(name)).enter(); }

py::cpp_function function(Gate& gate, py::handle planner) {
  // Never freed, or another could take its address, and with that its plans.
  return py::cpp_function([&gate, planner = kept(planner)](py::handle arguments) {
    PyObject* result = call_function(gate, planner, arguments.ptr());
    return result ? py::reinterpret_steal<py::object>(result) : throw py::error_already_set();
  });
}

void withdraw(Gate& gate) {
  for (const auto& [_, op] : gate.ops) op.leave();
}

void obey(Gate& gate, py::dict coverages, py::handle watched, bool force, int compile, bool verify,
          bool admits_all, bool fuses) {
  for (auto& [_, op] : gate.ops) {
    if (!op.name) continue;  // a delegate that is not registered yet
    PyObject* number = PyDict_GetItem(coverages.ptr(), op.name);
    const auto coverage = Coverage(number ? PyLong_AsLong(number) : 0);
    const bool is_watched = PySet_Contains(watched.ptr(), op.name) == 1;
    op.setting = {coverage, force, Compile(compile), verify, admits_all, is_watched, fuses};
  }
}

py::object tally(Gate& gate) {
  py::list calls;
  for (const auto& [counter, label] : gate.counters) {
    if (const int64_t count = counter)
      calls.append(py::make_tuple(label->first, label->second, count));
  }
  return calls;
}

py::object statistics(Gate& gate) {
  return py::make_tuple(gate.cache.size(), gate.by_class.load(), gate.by_admission.load(),
                        gate.by_python.load());
}

size_t add_kernel(Gate& gate, py::handle pointers, py::handle scalars, py::handle load) {
  gate.kernels.emplace_back(row_of(pointers.ptr()), row_of(scalars.ptr()), kept(load));
  return gate.kernels.size() - 1;
}

void forget_shapes(Gate& gate) { gate.cache.clear(); }

void forget_plans(Gate& gate) { gate.forget_plans(); }

void admit_waiting_calls(Gate& gate) { gate.admit_waiting_calls(); }

void forget_refusals(Gate& gate) { ++gate.loads; }

void raising_as_torch(const std::function<void()>& function) {
  if (!run_as_torch_does(function)) throw py::error_already_set();
}

void set_up_fusion(Gate& gate, py::handle planner) {
  raising_as_torch([&] { set_up_barrier(gate, kept(planner)); });
}

void add_held_op(Gate& gate, py::handle name, py::handle overload, size_t number) {
  add_holdable(gate, gate.ops.at(py::str(name)), read_overload(overload), number);
}

void stop(Gate&) { raising_as_torch(stop_fusing); }

void flush(Gate&, py::handle reason) {
  static auto* const reasons = new std::set<std::string>;
  raising_as_torch([&] { flush_queue(reasons->insert(py::str(reason)).first->c_str()); });
}

py::object chains(Gate&) {
  py::list counts;
  for (const auto& [name, ended_by, count] : chain_counts()) {
    counts.append(py::make_tuple(name, ended_by, count));
  }
  return counts;
}

void close(Gate&) {
  close_python();
  const py::gil_scoped_release others_may_finish;
  wait_for_leases();
}

}  // namespace

PYBIND11_MODULE(tritonops_gate, module) {
  module.def("number_of", [](py::handle dtype) { return number_of(dtype.ptr()); });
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
      .def("admit_waiting_calls", admit_waiting_calls)
      .def("set_up_fusion", set_up_fusion)
      .def("add_held_op", add_held_op)
      .def("start_fusing", start_fusing)
      .def("stop_fusing", stop)
      .def("join", [](Gate&) { join_the_barrier(); })
      .def("set_updating", [](Gate&, bool on) { raising_as_torch([=] { set_updating(on); }); })
      .def("lose_patience", [](Gate& gate) { gate.has_patience = false; })
      .def("flush", flush)
      .def("note_export", [](Gate&, py::handle tensor) { note_export_of(tensor.ptr()); })
      .def("chains", chains)
      .def("close", close);
}

}  // namespace tritonops
