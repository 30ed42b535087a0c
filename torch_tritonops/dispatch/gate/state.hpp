// What all calls share. It is never destroyed, since ops may be called until the process ends.
#pragma once

#include <map>

#include "cache.hpp"
#include "executor.hpp"
#include "prefilter.hpp"
#include "registration.hpp"

namespace tritonops {

using Counter = std::atomic<int64_t>;

struct alignas(4) Setting {
  bool on, force, compile, verify;
};

struct Answer {
  Counter* counter;                    // none for a function
  std::shared_ptr<const Plan> plan{};  // none for a decline
  // A decline made with compiling off holds only while it stays off and no kernel is added.
  std::optional<size_t> kernels_then{};
};

struct Op {
  std::atomic<Setting> setting{};
  py::object name, compare;
  bool needs_admission;
  Counter* accelerated;
  std::array<Counter*, kReasons> declined;
  std::vector<std::unique_ptr<Registration>> overloads;
};

// Sends this thread's calls to the native kernels: those of one op, or with none given, all.
class Bypass {
 public:
  explicit Bypass(const Op* op = nullptr) : current_(innermost_), outer_(current_), op_(op) {
    current_ = this;
  }
  ~Bypass() { current_ = outer_; }

  static bool covers(const Op& op) {
    const Bypass* bypass = innermost_;
    return bypass && (!bypass->op_ || bypass->op_ == &op);
  }

 private:
  static inline thread_local const Bypass* innermost_ = nullptr;
  const Bypass*& current_;
  const Bypass* outer_;
  const Op* op_;
};

struct Gate {
  Gate(const std::string& device_type, size_t capacity, py::object describe, py::tuple reasons)
      : key(device_type == "cuda" ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU),
        cache(capacity),
        describe(std::move(describe)),
        reasons(std::move(reasons)) {}

  // `planner` is the Python function that answers for an entry, and so stands for it in a key.
  void begin(Call& call, py::handle planner, bool force) const {
    call.push(reinterpret_cast<int64_t>(planner.ptr()), force, context.deterministicAlgorithms());
  }

  // Has Python plan a call, and caches the answer. `op` is null for a function.
  C10_NOINLINE Answer ask(const Call& call, bool compile, const Op* op) {
    const Bypass planning_copies_too;
    const py::gil_scoped_acquire gil;
    const size_t kernels_before = kernel_count;
    KeyReader reader{&call.words[kArguments], describe()};
    py::list arguments;
    while (reader.next != call.words.end()) arguments.append(reader.read());
    const py::handle planner(reinterpret_cast<PyObject*>(call.words[kEntry]));
    const bool force = call.words[kForce], deterministic = call.words[kDeterministic];
    const auto reply =
        planner(reader.description, py::tuple(arguments), force, deterministic, compile);
    Answer answer{op ? op->accelerated : nullptr};
    if (py::isinstance<py::str>(reply)) {
      if (op) answer.counter = counter(op->name, reply);
      if (!compile) answer.kernels_then = kernels_before;
    } else {
      answer.plan = read_plan(reply);
    }
    cache.put(call.words, answer);
    return answer;
  }

  // This and the next need the GIL.
  Counter* counter(py::handle op, py::handle reason) {
    const auto label = py::make_tuple(op, reason);
    if (!labels.contains(label)) {
      labels[label] = counters.size();
      counters.emplace_back(0);
    }
    return &counters[labels[label].cast<size_t>()];
  }

  std::shared_ptr<const Plan> read_plan(py::handle reply) const {
    auto plan = std::make_shared<Plan>();
    std::vector<std::pair<std::string, py::object>> steps;
    std::tie(plan->allocations, plan->scalars, steps, plan->results, plan->written, plan->spans) =
        reply.cast<std::tuple<decltype(plan->allocations), decltype(plan->scalars), decltype(steps),
                              decltype(plan->results), Row, Row>>();
    for (const auto& [kind, fields] : steps) {
      if (kind == "Launch") {
        auto [kernel, programs, values] = fields.cast<std::tuple<size_t, unsigned, Row>>();
        plan->steps.push_back(Launch{&kernels.at(kernel), programs, std::move(values)});
      } else if (kind == "Sort") {
        const auto [keys, sorted_keys, order] = fields.cast<std::tuple<size_t, size_t, size_t>>();
        plan->steps.push_back(Sort{keys, sorted_keys, order});
      } else {
        TORCH_CHECK(kind == "Fill", "the gate knows no step of the kind ", kind);
        const auto [slot, value] = fields.cast<std::tuple<size_t, double>>();
        plan->steps.push_back(Fill{slot, value});
      }
    }
    return plan;
  }

  const c10::DispatchKey key;
  const at::Context& context = at::globalContext();
  Cache<Answer> cache;
  Admission admission;
  const py::object describe;
  const py::tuple reasons;  // in words
  std::map<std::string, Op> ops;
  std::deque<Kernel> kernels;
  std::atomic<size_t> kernel_count = 0;  // to read without the GIL
  std::deque<Counter> counters;
  py::dict labels;  // each counter's number, by op and reason
};

}  // namespace tritonops
