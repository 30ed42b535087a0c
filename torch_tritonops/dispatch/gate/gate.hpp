// What all calls share. It is never destroyed, since ops may be called until the process ends.
#pragma once

#include <c10/core/DispatchKey.h>

#include <deque>

#include "admission.hpp"
#include "pace.hpp"

namespace tritonops {

// As in Python's `core/plan.py`.
enum class Coverage : uint8_t { kNone, kCorrections, kSameBits, kAll };

struct alignas(8) Setting {
  Coverage coverage;
  bool force;
  Compile compile;
  bool verify, admits_all;
  bool is_watched;  // the mode "max" would take the op, so its native calls are counted
  bool fuses;

  bool is_on() const { return coverage != Coverage::kNone; }
  bool compiles_in_background() const { return compile >= Compile::kBackground; }
};

class Registration;

struct Overload {
  std::string name, form;
  PythonObject planner;
  size_t outs;
  Row scalars;
};

struct Op {
  std::atomic<Setting> setting{};
  PythonObject name, verifier;
  size_t free_plans;     // for each class, before admission begins
  bool needs_same_path;  // in deterministic mode, since its bits may differ from ATen's
  bool is_exact_if_held, may_correct;
  bool is_elementwise, follows_cudnn;
  const Op* delegate;  // which its native kernel may call to do the work
  Counter *accelerated, *bytes_moved, *left_to_max, *fused;
  std::array<Counter*, kReasons> declined;
  std::vector<Registration*> overloads;

  // In the dispatcher. Both need the GIL.
  void enter() const;
  void leave() const;
};

// Sends this thread's calls to the native kernels: those of one op and its delegate, or else all.
class Bypass {
 public:
  explicit Bypass(const Op* op = nullptr) : current_(innermost_), outer_(current_), op_(op) {
    current_ = this;
  }
  ~Bypass() { current_ = outer_; }

  static bool covers(const Op& op) {
    const Bypass* bypass = innermost_;
    return bypass && (!bypass->op_ || bypass->op_ == &op || bypass->op_->delegate == &op);
  }

  static bool covers_all() { return innermost_ && !innermost_->op_; }

  // While it lives, the bypasses around it have no effect.
  struct Lifted {
    const Bypass* const outer = std::exchange(innermost_, nullptr);
    ~Lifted() { innermost_ = outer; }
  };

 private:
  static inline thread_local const Bypass* innermost_ = nullptr;
  const Bypass*& current_;
  const Bypass* outer_;
  const Op* op_;
};

struct Gate {
  Gate(bool is_cuda, size_t capacity, PythonObject describe, std::vector<std::string> reasons);

  // `planner` is the Python function that answers for an entry, and so stands for it in a key.
  void begin(Call& call, PythonObject planner, Setting setting, bool follows_cudnn = false) const;

  // The answer to run, or none if the call is declined, which it then `counts`. `op` is
  // null for a function.
  SharedAnswer decide(Call& call, const Op* op, Setting setting, bool counts = true);

  // The steps of that, for the queue.
  std::variant<SharedAnswer, Reason> ask_python(Words key, const Op* op);
  void remember_as_waiting(Words key, const Op* op);
  std::optional<Reason> load_for(const Answer& answer, Call& call, Compile compile);

  // Whether a call runs natively when `pace` has no time for its plan or its trial.
  bool is_paced(Setting setting) const;

  // The label is a reason to decline, or names a total. It needs the GIL.
  Counter* counter(const std::string& op, const std::string& label);

  void add_overload(Op& op, const Overload& overload);
  void forget_plans();

  // Plans the latest calls that admission has put off, and asks for their kernels. It needs the
  // GIL.
  void admit_waiting_calls();

  const c10::DispatchKey key;
  const PythonObject describe;
  const std::vector<std::string> reasons;  // in words
  Cache<SharedAnswer> cache;
  ShapeClasses classes;
  Admission admission;
  Pace pace;
  std::atomic<bool> has_patience = true;  // so a call under `kAuto` waits for its kernel
  std::map<std::string, Op> ops;
  std::deque<Kernel> kernels;
  std::atomic<size_t> loads = 0;
  using Label = std::pair<std::string, std::string>;
  std::deque<std::pair<Counter, const Label*>> counters;  // side by side, as each block reads all
  Counter by_class = 0, by_python = 0, by_admission = 0;  // the calls whose key was not cached

 private:
  std::map<Label, Counter*> counters_by_label_;
  std::deque<std::pair<Row, const Op*>> waiting_calls_;  // each has its key

  std::variant<SharedAnswer, Reason> answer_new_key(const Call& call, const Op* op,
                                                    Setting setting);
  std::optional<Reason> load_all(const Answer& answer, Compile compile);
  std::optional<Reason> load(Kernel& kernel, Compile compile);
};

}  // namespace tritonops
