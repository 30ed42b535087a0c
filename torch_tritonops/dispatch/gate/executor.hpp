// Running a plan: check what no key can hold, allocate, and take its steps.
#pragma once

#include <c10/core/ScalarType.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <variant>

#include "key.hpp"

struct _object;

namespace tritonops {

using Row = std::vector<int64_t>;
using Tensors = c10::SmallVector<at::Tensor, 8>;
using Counter = std::atomic<int64_t>;

// The gate keeps a reference to each for good.
using PythonObject = _object*;

// What a call does whose kernel is not loaded.
enum class Compile : uint8_t { kNever, kWait, kBackground, kAuto };

struct Launcher {
  PythonObject in_python;  // the interpreter or Triton's own; with none the driver launches it
  uintptr_t function;
  unsigned threads, shared_bytes;
};

// Why a kernel was not loaded. It is kept, so that the next call need not ask again.
struct Refusal {
  Reason reason;
  Compile compile;
  size_t loads;  // it lapses when any other load ends
  std::chrono::steady_clock::time_point until;
};

struct Kernel {
  Row pointers, scalars;  // which of its arguments are slots, and which are words of scalars
  PythonObject load;
  Launcher launcher{};
  std::atomic<bool> is_loaded = false;
  Counter missed_bytes = 0;  // of the calls that have needed it since Python was last asked
  std::optional<Refusal> refusal{};
};

struct Allocation {
  size_t rank;
  c10::ScalarType dtype;
};

struct Launch {
  Kernel* kernel;
  size_t arguments;
  bool overlaps;
};

struct Sort {
  size_t keys, sorted_keys, order;
};

struct Fill {
  size_t slot;
  double value;
};

struct Upload {
  size_t source, target;
};

struct Resize {
  size_t count, slot, dim;
};

struct Expect {
  size_t count, slot, dim;
};

enum Adjustment { kNegate = -1, kInvert = -2, kDeclineNan = -3, kDeclineOne = -4 };

// As in Python's `dispatch/examiner.py`.
enum class Standing : uint8_t { kDue, kPostponed, kPassed, kFailed };

// As `Plan` in Python, less its numbers, so that all the shapes on one path share it.
struct Plan {
  std::vector<Allocation> allocations;
  std::vector<std::pair<int64_t, Row>> scalars;  // each conversion is a dtype or an `Adjustment`
  std::vector<std::variant<Launch, Sort, Fill, Upload, Resize, Expect>> steps;
  std::vector<std::optional<size_t>> results;
  Row left_to_aten, written, aliases;
  bool corrects;                           // so ATen's kernel is no fallback and no judge
  PythonObject trial;                      // the examiner that it must pass, if there is one
  mutable std::atomic<Standing> standing;  // due until that has given a verdict

  // Only a chain's plan has these: the ops that it stands for, and what examines it in a verified
  // run.
  Row group;
  PythonObject verifier;
  mutable const std::string* name;  // from its first launch
};

struct Answer {
  Counter* counter{};                  // of an op's decline
  std::shared_ptr<const Plan> plan{};  // none for a decline
  // In order: the bytes that it moves, each slot's span if any is written, each allocation's sizes
  // and strides, and each launch's number of programs and its arguments.
  Row numbers{};

  std::optional<Reason> convert_scalars(Call& call) const;

  // Any reason to decline this very call. Nothing has been written yet.
  std::optional<Reason> prepare(Call& call) const;

  // None if an `Expect` has failed.
  Tensors run(Call& call) const;

  int64_t bytes_moved() const { return numbers[0]; }
};

using SharedAnswer = std::shared_ptr<const Answer>;

}  // namespace tritonops
