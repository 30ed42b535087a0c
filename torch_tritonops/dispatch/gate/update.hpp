// An optimizer's update: `_foreach_*` calls on lists of tensors, held back until the update ends.
//
// They write to memory that no hook guards. So they are held only on a thread that is inside one of
// torch.optim's own functions, which look at tensors by ops alone.
#pragma once

#include "chain.hpp"

namespace tritonops {

// The calls on one group of tensors, which have one dtype and one device.
class Update {
 public:
  // Each of these applies to this thread alone.
  static void set_open(bool is_open);
  static void flush(const char* reason);

  // Flushes if an op of ATen's has any of the held calls' memory among its arguments.
  static void make_way_for(const char* op, c10::ArrayRef<c10::IValue> arguments);

  // Replaces the call's arguments by its results, or else returns false.
  static bool hold(const Holdable& holdable, c10::Stack& stack);

 private:
  // The tensors at one place of all the lists are a *lane*, and depend on no other.
  struct Lanes {
    size_t start, stop;
  };

  struct List {
    std::vector<at::Tensor> tensors;
    bool is_result;  // its storages get memory only if the calls run one by one
    bool is_written = false;
  };

  struct ListCall {
    const Holdable& holdable;
    c10::Stack arguments;         // with None for each list of tensors
    c10::SmallVector<int> lists;  // the numbers of those, and then that of the result
  };

  bool is_continued_by(c10::ArrayRef<c10::IValue> tensors) const;
  bool touches(const c10::IValue& argument) const;
  void append(const Holdable& holdable, c10::Stack& stack);
  int number_of(c10::ArrayRef<c10::IValue> tensors);
  void run(const char* reason);
  bool can_fuse() const;
  void write(Call& call, Lanes lanes) const;
  bool try_to_fuse(Lanes lanes, const char* reason);
  void run_one_by_one(Lanes lanes);

  std::vector<List> lists_;
  std::vector<ListCall> calls_;
};

}  // namespace tritonops
