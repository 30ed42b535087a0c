// The gate as a Python module.

#include "override.hpp"

namespace tritonops {
namespace {

using Names = std::vector<std::pair<std::string, std::string>>;

template <class... Overloads>
void offer_typed_entries(Override& candidate) {
  (Typed<Overloads>::offer_to(candidate), ...);
}

void override_op(Gate& gate, const std::string& name, const Names& overloads, bool patient,
                 py::object answer, py::object compare) {
  auto& op = gate.ops[name];
  if (op.overloads.empty()) {
    op.name = py::str(name);
    op.patient = patient;
    op.answer = std::move(answer);
    op.compare = std::move(compare);
    op.accelerated = gate.counter(op.name, py::none());
    for (size_t at = 0; at < kReasons; ++at)
      op.declined[at] = gate.counter(op.name, gate.reasons[at]);
    for (const auto& [base, form] : overloads) {
      const auto handle =
          c10::Dispatcher::singleton().findSchemaOrThrow(base.c_str(), form.c_str());
      auto overload = std::make_unique<Override>(gate, op, handle);
      offer_typed_entries<TRITONOPS_OVERLOADS>(*overload);  // the build lists the op records'
      op.overloads.push_back(std::move(overload));
    }
  }
  for (const auto& overload : op.overloads) overload->enter();
}

void withdraw(Gate& gate) {
  for (const auto& [_, op] : gate.ops) {
    for (const auto& overload : op.overloads) overload->leave();
  }
}

void obey(Gate& gate, const py::frozenset& names, bool force, bool compile, bool verify) {
  for (auto& [_, op] : gate.ops) op.setting = {names.contains(op.name), force, compile, verify};
}

py::dict tally(Gate& gate) {
  py::dict calls;
  auto counter = gate.counters.begin();
  for (const auto& [label, _] : gate.labels) {
    if (const int64_t count = *counter++) calls[label] = count;
  }
  return calls;
}

void forget_plans(Gate& gate) {
  gate.cache.clear();
  gate.patience.clear();
}

size_t add_python_kernel(Gate& gate, std::vector<int64_t> pointers, py::object launcher) {
  return gate.add({std::move(pointers), std::move(launcher)});
}

size_t add_driver_kernel(Gate& gate, std::vector<int64_t> pointers, uintptr_t function,
                         unsigned threads, unsigned shared_bytes) {
  return gate.add(
      {std::move(pointers), {}, reinterpret_cast<void*>(function), threads, shared_bytes});
}

}  // namespace

PYBIND11_MODULE(tritonops_gate, module) {
  py::class_<Gate, std::unique_ptr<Gate, py::nodelete>>(module, "Gate")
      .def(py::init<std::string, size_t, py::object, py::tuple>())
      .def("override", override_op)
      .def("withdraw", withdraw)
      .def("obey", obey)
      .def("tally", tally)
      .def("add_python_kernel", add_python_kernel)
      .def("add_driver_kernel", add_driver_kernel)
      .def("cached_plans", [](Gate& gate) { return gate.cache.size(); })
      .def("forget_plans", forget_plans);
}

}  // namespace tritonops
