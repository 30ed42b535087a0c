// What the overrides share. It is never destroyed, since ops may be called until the process ends.
#pragma once

#include <map>

#include "cache.hpp"
#include "launch.hpp"
#include "registration.hpp"
#include "screen.hpp"

namespace tritonops {

using Counter = std::atomic<int64_t>;

struct alignas(4) Setting {
  bool on, force, compile, verify;
};

struct Answer {
  Counter* counter;
  std::shared_ptr<const Plan> plan{};  // none for a decline
  // A decline made with compiling off holds only while it stays off and no kernel is added.
  std::optional<size_t> kernels_then{};
};

struct Op {
  std::atomic<Setting> setting{};
  py::object name, answer, compare;
  bool patient;
  Counter* accelerated;
  std::array<Counter*, kReasons> declined;
  std::vector<std::unique_ptr<Registration>> overloads;
};

// Its methods need the GIL.
struct Gate {
  Gate(const std::string& device_type, size_t capacity, py::object make_operand, py::tuple reasons)
      : key(device_type == "cuda" ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU),
        cache(capacity),
        make_operand(std::move(make_operand)),
        reasons(std::move(reasons)) {}

  Counter* counter(py::handle op, py::handle reason) {
    const auto label = py::make_tuple(op, reason);
    if (!labels.contains(label)) {
      labels[label] = counters.size();
      counters.emplace_back(0);
    }
    return &counters[labels[label].cast<size_t>()];
  }

  size_t add(Kernel kernel) {
    kernels.push_back(std::move(kernel));
    return kernel_count++;
  }

  std::shared_ptr<const Plan> read_plan(py::handle reply) const {
    using Row = std::vector<int64_t>;
    using Launches = std::vector<std::tuple<size_t, unsigned, Row>>;
    using Reply = std::tuple<Row, Row, at::ScalarType, Row, Launches, std::vector<Scratch>, size_t>;
    auto [sizes, strides, dtype, spans, launches, scratch, sort_after] = reply.cast<Reply>();
    Plan plan{std::move(sizes),   std::move(strides), dtype, std::move(spans), {},
              std::move(scratch), sort_after};
    for (auto& [kernel, programs, values] : launches) {
      plan.launches.push_back({&kernels.at(kernel), programs, std::move(values)});
    }
    return std::make_shared<Plan>(std::move(plan));
  }

  const c10::DispatchKey key;
  const at::Context& context = at::globalContext();
  Cache<Answer> cache;
  Patience patience;
  const py::object make_operand;
  const py::tuple reasons;  // in words
  std::map<std::string, Op> ops;
  std::deque<Kernel> kernels;
  std::atomic<size_t> kernel_count = 0;  // to read without the GIL
  std::deque<Counter> counters;
  py::dict labels;  // each counter's number, by op and reason
};

}  // namespace tritonops
