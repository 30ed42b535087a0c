// The ops that have been held back, and when they run. It is never destroyed.
#pragma once

#include <c10/core/Stream.h>

#include <list>

#include "chain.hpp"
#include "fuser.hpp"

namespace tritonops {

class Queue {
 public:
  // It guards the queue and its buffers. A thread that has it sees held tensors as they are, and so
  // does one that is planning or comparing, for which the owner may be waiting.
  class Lock {
   public:
    Lock();
    ~Lock();
    static bool is_held() { return depth_ || Bypass::covers_all(); }
    const bool is_outermost = !is_held();

   private:
    static inline thread_local int depth_ = 0;
  };

  // While one lives nothing is held, since the marks of an older torch are not safe beside kernels
  // on other threads.
  struct RunningOp {
    RunningOp() { ++running_ops_; }
    ~RunningOp() { --running_ops_; }
  };

  Queue(Gate& gate, PythonObject planner);

  // There is one, from when fusion is first asked for.
  static Queue& get() { return *instance_; }
  static bool is_on() { return is_on_; }
  static bool is_pending() { return is_pending_; }
  static bool is_flushing() { return is_flushing_; }

  // This returns false if the trace has another owner.
  bool start();
  void stop();

  // Replaces the call's arguments by its results, or else returns false.
  bool hold(const Holdable& holdable, c10::Stack& stack);

  // Flushes what must come before an op of ATen's that is not held.
  void make_way_for(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

  // Each `reason` lasts for good. This returns whether anything was held.
  bool flush(const char* reason);
  void flush_chain_of(const c10::StorageImpl& storage, const char* reason);

  // The same, for a caller that has the lock.
  void run_chain_of(const c10::StorageImpl& storage, const char* reason);

  // No later op on this storage is held, since others may write it by a pointer.
  void note_export(const at::Tensor& tensor);

  Fuser fuser;

 private:
  bool try_to_hold(const Holdable& holdable, c10::Stack& stack);
  bool describe(Held& held, Setting setting, c10::ArrayRef<c10::IValue> arguments,
                at::Tensor& phantom);
  bool can_watch(const c10::StorageImpl* storage) const;
  bool can_write(const Held& held) const;
  bool use_stream(c10::Device device);
  Chain& chain_for(const Held& held);
  void run(Chain& chain, const char* reason, size_t most_left = 0);
  void run_all(const char* reason);

  static inline Queue* instance_ = nullptr;
  static inline std::atomic<bool> is_on_ = false, is_pending_ = false, is_flushing_ = false;
  static inline std::atomic<int> running_ops_ = 0;

  Gate& gate_;
  std::list<Chain> chains_;  // the oldest first
  Sites sites_;
  std::optional<c10::Stream> stream_;
  std::unordered_map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>> exported_;
};

}  // namespace tritonops
