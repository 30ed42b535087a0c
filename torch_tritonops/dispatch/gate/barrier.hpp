// The queue's place in the dispatcher: a key that every op of a fusing thread passes on its way.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include "gate.hpp"

namespace tritonops {

// PyTorch has no kernels of its own for this key. `dispatch/fusion/barrier.py` names it too.
constexpr auto kBarrier = c10::DispatchKey::Fake;

struct ChainCount {
  std::string name;
  const char* ended_by;
  int64_t count;
};

// Creates the queue, and stands it in the dispatcher. Raises if a hook cannot be had.
void set_up_barrier(Gate& gate, PythonObject planner);

// `overload.planner` describes its calls, and `number` is how the planner of chains knows it.
void add_holdable(Gate& gate, const Op& op, const Overload& overload, size_t number);

// Each applies to all threads, and has this one join or leave. `start` returns whether it could.
bool start_fusing(const Gate& gate);
void stop_fusing();

// From now on this thread's ops pass the barrier, if fusion is on.
void join_the_barrier();

// Has the main thread join at its next line of Python. Inside an op that would not be safe.
void invite_to_the_barrier();

// Says whether this thread is inside an optimizer's update, whose calls may then be held.
void set_updating(bool is_updating);

void flush_queue(const char* reason);
void note_export(const at::Tensor& tensor);
std::vector<ChainCount> chain_counts();

// While it lives, this thread's ops go straight to their kernels, whatever it was in the midst of.
class BeneathTheBarrier {
 public:
  BeneathTheBarrier();

 private:
  const c10::impl::ForceDispatchKeyGuard keys_;
  const Bypass::Lifted lifted_;
};

}  // namespace tritonops
