#include "bridge.hpp"

#include "tracer.hpp"
// After Python.h.
#include <pybind11/pybind11.h>

namespace py = pybind11;

namespace tritonops {
namespace {

// The planner is shown the key and not the call, so it cannot depend on what the key leaves out.
struct KeyReader {
  Words key;
  Tracer& tracer;
  py::object description;
  size_t next = kArguments;

  py::object read() {
    switch (key[next++]) {
      case kInt: return read_traced(Tape::kUnbounded);
      case kBool: return py::bool_(key[next++] != 0);
      case kDouble: return py::float_(read_double());
      case kComplex: {
        const double real = read_double(), imaginary = read_double();
        return py::reinterpret_steal<py::object>(PyComplex_FromDoubles(real, imaginary));
      }
      case kString: {
        const auto letters = key.slice(next + 1, key[next]);
        next += 1 + letters.size();
        return py::str(std::string(letters.begin(), letters.end()));
      }
      case kList: return read_tuple(key[next++], &KeyReader::read);
      case kTensor: return read_operand();
      case kScalar: {
        const auto dtype = key[next++];
        return description.attr("numbered_scalar")(read().attr("__class__"), dtype);
      }
      default: return py::none();
    }
  }

  py::object read_traced(int64_t lowest) {
    const auto word = next++;
    return py::reinterpret_steal<py::object>(tracer.input(word, key[word], lowest));
  }

  py::object read_extent() {
    return key[next] < kLeastTraced ? py::int_(key[next++]) : read_traced(kLeastTraced);
  }

  double read_double() { return std::bit_cast<double>(key[next++]); }

  py::tuple read_tuple(int64_t length, py::object (KeyReader::*read_item)()) {
    py::tuple items(length);
    for (int64_t at = 0; at < length; ++at) items[at] = (this->*read_item)();
    return items;
  }

  py::object read_operand() {
    const auto fields = key.slice(next, kTensorFields);
    next += kTensorFields;
    const auto rank = fields.back();
    const auto sizes = read_tuple(rank, &KeyReader::read_extent);
    const auto strides = read_tuple(rank, &KeyReader::read_extent);
    const auto describe = description.attr("numbered_tensor");
    return describe(sizes, strides, fields[0], fields[1], fields[2], fields[3], fields[4] != 0);
  }
};

int64_t integer(py::handle number) { return number.cast<int64_t>(); }

template <size_t count>
std::array<py::object, count> fields_of(py::handle tuple) {
  std::array<py::object, count> fields;
  for (size_t at = 0; at < count; ++at) fields[at] = tuple[py::int_(at)];
  return fields;
}

c10::ScalarType dtype_of(py::handle number) { return c10::ScalarType(integer(number)); }

// `form` is as `_form_of` in binding.py makes it.
std::shared_ptr<const Plan> read_plan(Gate& gate, py::handle form, py::handle trial,
                                      py::handle verifier) {
  const auto [allocations, scalars, steps, results, left, written, aliases, group, corrects] =
      fields_of<9>(form);
  auto plan = std::make_shared<Plan>();
  for (const auto allocation : allocations) {
    const auto [rank, dtype] = fields_of<2>(allocation);
    plan->allocations.push_back({size_t(integer(rank)), dtype_of(dtype)});
  }
  for (const auto scalar : scalars) {
    const auto [number, conversions] = fields_of<2>(scalar);
    plan->scalars.emplace_back(integer(number), row_of(conversions.ptr()));
  }
  for (const auto step : steps) {
    const auto [tag, fields] = fields_of<2>(step);
    const auto field = [&fields = fields](int at) -> size_t {
      return integer(fields[py::int_(at)]);
    };
    const std::string kind = py::str(tag);
    if (kind == "Launch") {
      plan->steps.push_back(Launch{&gate.kernels.at(field(0)), field(1), field(2) != 0});
    } else if (kind == "Sort") {
      plan->steps.push_back(Sort{field(0), field(1), field(2)});
    } else if (kind == "Upload") {
      plan->steps.push_back(Upload{field(0), field(1)});
    } else if (kind == "Resize") {
      plan->steps.push_back(Resize{field(0), field(1), field(2)});
    } else if (kind == "Expect") {
      plan->steps.push_back(Expect{field(0), field(1), field(2)});
    } else {
      TORCH_CHECK(kind == "Fill", "the gate knows no step of the kind ", kind);
      plan->steps.push_back(Fill{field(0), fields[py::int_(1)].cast<double>()});
    }
  }
  for (const auto slot : results) {
    plan->results.push_back(slot.is_none() ? std::optional<size_t>() : integer(slot));
  }
  plan->written = row_of(written.ptr()), plan->aliases = row_of(aliases.ptr());
  plan->left_to_aten = row_of(left.ptr());
  plan->group = row_of(group.ptr());
  plan->verifier = verifier.is_none() ? nullptr : verifier.inc_ref().ptr();
  plan->corrects = corrects.cast<bool>();
  plan->trial = trial.is_none() ? nullptr : trial.inc_ref().ptr();
  plan->standing = plan->trial ? Standing::kDue : Standing::kPassed;
  return plan;
}

}  // namespace

Row row_of(PythonObject integers) {
  Row row;
  for (const auto each : py::handle(integers)) row.push_back(integer(each));
  return row;
}

SharedAnswer plan_in_python(Gate& gate, Words key, const Op* op) try {
  Tracer tracer;
  KeyReader reader{key, tracer, py::handle(gate.describe)()};
  py::list arguments;
  while (reader.next != key.size()) arguments.append(reader.read());
  const py::handle planner(reinterpret_cast<PyObject*>(key[kEntry]));
  const auto reply =
      planner(reader.description, py::tuple(arguments), key[kCoverage], key[kForce] != 0,
              key[kDeterministic] != 0, key[kWarnsOnly] != 0, key[kCudnn] != 0, key[kTf32] != 0);

  Answer answer;
  Row registers;
  if (py::isinstance<py::str>(reply)) {
    if (op) answer.counter = gate.counter(py::str(op->name), py::str(reply));
  } else {
    const auto [form, numbers, trial, verifier] = fields_of<4>(reply);
    answer.plan = read_plan(gate, form, trial, verifier);
    for (const auto number : numbers) {
      const auto node = tracer.node_of(number.ptr());
      TORCH_CHECK(node && !tracer.tape[*node].is_real, "a plan has a number that is no int64");
      answer.numbers.push_back(tracer.tape[*node].value);
      registers.push_back(tracer.tape.emit(*node));
    }
  }
  gate.classes.insert(key, tracer.tape.code(), {answer.counter, answer.plan, registers});
  return std::make_shared<Answer>(std::move(answer));
} catch (const py::error_already_set& error) {
  if (!error.matches(PyExc_Exception)) throw;  // the user's Ctrl-C
  return nullptr;
} catch (const std::exception&) {
  return nullptr;
}

bool load_in_python(Kernel& kernel, Refusal& refusal) {
  const auto reply = py::handle(kernel.load)(int(refusal.compile), kernel.missed_bytes.exchange(0));
  const auto [first, second] = fields_of<2>(reply);
  if (py::isinstance<py::int_>(first)) {
    refusal.reason = Reason(integer(first));
    refusal.until = std::chrono::steady_clock::now() + std::chrono::milliseconds(integer(second));
    return false;
  }
  if (kernel.is_loaded) return true;  // by another thread, which may be launching it
  const auto [function, threads, shared_bytes] = fields_of<3>(second);
  kernel.launcher = {first.is_none() ? nullptr : first.inc_ref().ptr(), function.cast<uintptr_t>(),
                     unsigned(integer(threads)), unsigned(integer(shared_bytes))};
  return kernel.is_loaded = true;
}

Standing standing_in_python(PythonObject examiner, int64_t bytes_moved) {
  return Standing(integer(py::handle(examiner).attr("standing")(bytes_moved)));
}

Standing examine_in_python(PythonObject examiner, PythonObject arguments,
                           const std::atomic<bool>& is_awaited) {
  const auto tuple = py::reinterpret_steal<py::tuple>(arguments);
  if (!tuple) throw py::error_already_set();
  const auto conclude = py::handle(examiner).attr("examine")(*tuple);
  return is_awaited ? Standing(integer(conclude())) : Standing::kPostponed;
}

void launch_in_python(PythonObject launcher, unsigned programs, Words arguments) {
  const py::gil_scoped_acquire gil;
  py::list words;
  for (const auto word : arguments) words.append(word);
  py::handle{launcher}(programs, words);
}

}  // namespace tritonops
