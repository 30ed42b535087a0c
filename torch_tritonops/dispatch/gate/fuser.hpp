// Running a chain: each group of its ops as one kernel where that is ready, and else one by one.
#pragma once

#include <set>

#include "barrier.hpp"
#include "chain.hpp"
#include "examination.hpp"
#include "headroom.hpp"

namespace tritonops {

c10::Stack copies_of(const Tensors& tensors);

// Returns copies of the targets as `write` leaves them, and then puts their old values back.
c10::Stack written_on_the_side(const Tensors& targets, c10::function_ref<void()> write);

// The queue's lock guards it.
class Fuser {
 public:
  Fuser(Gate& gate, PythonObject planner) : gate_(gate), planner_(planner) {}

  // A kernel that stands for some calls. `examine` runs it on the side, and then the calls one by
  // one, whose results stand.
  struct Attempt {
    const Answer& answer;
    Call& call;
    c10::ArrayRef<const Holdable*> calls;
    c10::function_ref<void()> launch;
    c10::function_ref<Standing(PythonObject)> examine;
  };

  // Starts the key of a chain.
  void begin(Call& call) const { gate_.begin(call, planner_, {Coverage::kAll, /*force=*/true}); }

  // Returns whether the calls have been made.
  bool try_to_launch(const Attempt& attempt, const char* reason);

  // The answer to the key of a chain or of one op's description, or none if that has to wait.
  SharedAnswer answer_for(const Call& call, Setting setting, bool is_a_chain);

  // Runs ops until at most so many are left. If it raises, none are left.
  void run(Chain& chain, const char* reason, size_t most_left);

  std::vector<ChainCount> counts() const;

 private:
  using Group = c10::SmallVector<Held*, 16>;
  using Buffers = c10::ArrayRef<Buffer*>;

  // A kernel is about to run for these ops.
  struct Launching {
    const Answer& answer;
    Call& call;
    const Group& group;
    Buffers buffers;
  };

  void run_a_group(Chain& chain, const char* reason);
  bool try_to_fuse(Chain& chain, Launching launching, const char* reason);
  Standing examine(Chain& chain, Launching launching, PythonObject examiner);
  void run_alone(Chain& chain, Held& held);
  void finish_after_an_error(Chain& chain);

  Gate& gate_;
  const PythonObject planner_;
  Headroom headroom_;
  std::set<std::string> names_;
  std::map<std::pair<const std::string*, const char*>, int64_t> counts_;  // by name and by reason
};

}  // namespace tritonops
