// The gate as a Python module.

#include "override.hpp"

namespace torch {
// As for `toPyObject`, its header is not worth parsing.
TORCH_PYTHON_API void translate_exception_to_python(const std::exception_ptr& error);
}  // namespace torch

namespace tritonops {
namespace {

// Its name and form, and then what `Override` takes.
using Overload = std::tuple<std::string, std::string, py::object, size_t, Row>;

template <class... Overloads>
void offer_typed_entries(Override& candidate) {
  (Typed<Overloads>::offer_to(candidate), ...);
}

void override_op(Gate& gate, const std::string& name, const std::vector<Overload>& overloads,
                 bool needs_admission, py::object compare) {
  auto& op = gate.ops[name];
  if (op.overloads.empty()) {
    op.name = py::str(name);
    op.needs_admission = needs_admission;
    op.compare = std::move(compare);
    op.accelerated = gate.counter(op.name, py::none());
    for (size_t at = 0; at < kReasons; ++at)
      op.declined[at] = gate.counter(op.name, gate.reasons[at]);
    for (const auto& [base, form, planner, outs, scalars] : overloads) {
      const auto handle =
          c10::Dispatcher::singleton().findSchemaOrThrow(base.c_str(), form.c_str());
      auto overload = std::make_unique<Override>(gate, op, handle, planner, outs, scalars);
      offer_typed_entries<TRITONOPS_OVERLOADS>(*overload);  // the build lists the op records'
      op.overloads.push_back(std::move(overload));
    }
  }
  for (const auto& overload : op.overloads) overload->enter();
}

// A call of a function by name: its result or a tuple of several, or None for a decline.
py::object call_function(Gate& gate, py::handle planner, const py::tuple& arguments) try {
  Call call;
  gate.begin(call, planner, /*force=*/true);
  for (const py::handle argument : arguments) call.write(argument);
  if (call.is_opaque) return py::none();
  auto answer = gate.cache.find(call.words);
  const auto plan = (answer ? *answer : gate.ask(call, /*compile=*/true, nullptr)).plan;
  if (!plan || plan->prepare(call)) return py::none();
  const auto results = [&] {
    const py::gil_scoped_release others_may_run;  // a launch waits if the GPU's queue is full
    return plan->run(call);
  }();
  if (results.size() == 1) return py::cast(results[0]);
  return py::tuple(py::cast(std::vector(results.begin(), results.end())));
} catch (const c10::Error&) {
  torch::translate_exception_to_python(std::current_exception());
  throw py::error_already_set();
}

py::cpp_function function(Gate& gate, py::object planner) {
  // Never freed, or another could take its address, and with that its plans.
  return py::cpp_function([&gate, kept = planner.release()](const py::tuple& arguments) {
    return call_function(gate, kept, arguments);
  });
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
  gate.admission.clear();
}

size_t add_kernel(Gate& gate, Row pointers, Row scalars, py::object launcher, uintptr_t function,
                  unsigned threads, unsigned shared_bytes) {
  gate.kernels.push_back({pointers, scalars, launcher, function, threads, shared_bytes});
  return gate.kernel_count++;
}

}  // namespace

PYBIND11_MODULE(tritonops_gate, module) {
  py::class_<Gate, std::unique_ptr<Gate, py::nodelete>>(module, "Gate")
      .def(py::init<std::string, size_t, py::object, py::tuple>())
      .def("override", override_op)
      .def("function", function)
      .def("withdraw", withdraw)
      .def("obey", obey)
      .def("tally", tally)
      .def("add_kernel", add_kernel)
      .def("cached_plans", [](Gate& gate) { return gate.cache.size(); })
      .def("forget_plans", forget_plans);
}

}  // namespace tritonops
