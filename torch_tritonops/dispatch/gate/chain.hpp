// Held ops that share memory with one another, and the memory that they share.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "call.hpp"
#include "gate.hpp"
#include "hooks.hpp"
#include "sites.hpp"

namespace tritonops {

class Override;
struct Chain;

// An overload whose calls the queue can hold.
struct Holdable {
  c10::OperatorHandle handle;
  size_t number;           // by which Python knows it
  PythonObject describer;  // it plans only the results' metadata
  const Op* op;            // which switches it, and counts its calls
  Override* override;      // null for one that ATen builds from others, such as `clone`
  std::string name;
  std::vector<char> is_scalar;
  bool is_in_place, is_factory, is_dropout, takes_lists;
  bool is_a_fill_like = name.starts_with("new_") || name.ends_with("_like");  // it reads no data
};

// A storage that held ops read or write.
class Buffer : public c10::intrusive_ptr_target {
 public:
  using Storage = c10::intrusive_ptr<c10::StorageImpl>;

  // The queue keeps an input alive, but not a result, which need not be made once it has died.
  Buffer(Storage storage, bool is_result);
  ~Buffer() override;

  // Null if the queue does not touch it.
  static Buffer* of(const c10::StorageImpl* storage);

  bool has_memory() const { return owned_.defined(); }
  bool is_wanted() const { return has_memory() || !result_->expired(); }
  bool is_kept_alive() const { return has_memory() && owned_.use_count() == 1; }

  // It must have memory. This raises if that has shrunk by a way that no hook saw.
  const Storage& storage() const;

  // Gives a result the memory of a tensor that was made for it.
  void adopt(at::Tensor made);

  // Makes any later read of a result raise, since it cannot be computed.
  void lose(const std::string& cause);

  void mark_again();

  const size_t bytes;
  Chain* chain = nullptr;
  int number = 0;  // scratch space for whoever walks its chain

 private:
  static inline std::vector<std::pair<const c10::StorageImpl*, Buffer*>>& all_ =
      *new std::vector<std::pair<const c10::StorageImpl*, Buffer*>>;

  Storage owned_;
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> result_;
  Mark mark_;
};

using SharedBuffer = c10::intrusive_ptr<Buffer>;

// One call that has been held back. It refers to no tensor, so autograd sees none as shared.
struct Held {
  struct Input {
    SharedBuffer buffer;
    int64_t offset;
  };

  // A tensor among the arguments is left out, and counted. Of a list of optional tensors, the value
  // says which are there.
  struct Argument {
    c10::IValue value;
    size_t tensors;
    enum { kPlain, kList, kOptionalList } kind;
  };

  const Holdable& holdable;
  Site& site;
  Call call;  // of which only the key and the scalars remain valid
  SharedAnswer description;
  c10::SmallVector<Argument, 4> arguments;
  c10::SmallVector<Input, 4> inputs;          // by slot
  c10::SmallVector<SharedBuffer, 3> results;  // null for one that the call does not want

  Layout layout_of_input(size_t slot) const;
  Layout layout_of_result(size_t number) const;
  at::Tensor input(size_t slot) const;

  // Makes the call as it would have been made without the queue.
  void run_alone() const;

  void for_each_buffer(auto visit) const {
    for (const auto& each : inputs) visit(*each.buffer);
    for (const auto& each : results) each ? void(visit(*each)) : void();
  }
};

struct Chain {
  std::vector<std::unique_ptr<Held>> ops;
  int times_passed = 0;  // by ops that touch none of its memory

  void append(std::unique_ptr<Held> held);

  // Forgets the ops whose results nobody can ask for any more.
  void drop_dead_ops();

  // Whether its inputs would be freed by now, and are larger than the results that it still owes.
  bool costs_memory() const;

  // Whether an op is yet to change memory that could be read without a flush.
  bool writes_to_memory() const;

  // Writes its key, and the addresses and scalars for a run. Returns the buffers as numbered there.
  c10::SmallVector<Buffer*, 32> write(Call& call) const;
};

}  // namespace tritonops
