// How the queue learns that someone outside the dispatcher looks at what it holds.
//
// A request for a pointer that may be written through springs a storage's mark. A request for any
// pointer first asks the tensor whether it has a storage, which a held tensor can answer late. An
// event or a synchronisation is reported by PyTorch's trace of the GPU.
#pragma once

#include <ATen/core/Tensor.h>

#include "key.hpp"

namespace tritonops {

// While it is set, the storage's chain is flushed before anyone gets a mutable pointer to it.
class Mark {
 public:
  Mark() = default;
  Mark(const Mark&) = delete;

  // Setting it again does nothing. A storage that dies takes its mark with it.
  void set(c10::StorageImpl& storage);
  void lift(c10::StorageImpl& storage);
  ~Mark();

  // Whether no other hook is on the storage, such as that of copy-on-write.
  static bool fits(const c10::StorageImpl& storage) { return !storage.has_mutable_data_ptr_check_; }

 private:
  struct Trap;
  Trap* trap_ = nullptr;
};

inline c10::StorageImpl* storage_of(const c10::TensorImpl& tensor) {
  return tensor.unsafe_storage().unsafeGetStorageImpl();
}

// Unlike `data()`, this does not raise for a storage whose contents were lost.
inline bool has_memory(const c10::StorageImpl& storage) { return storage.data_ptr_.get(); }

struct Layout {
  c10::ScalarType dtype;
  Words sizes, strides;
  int64_t offset = 0;
};

// A held tensor flushes its chain when it is asked for a storage that has no memory yet.
at::Tensor held_tensor(c10::Storage storage, Layout layout);
at::Tensor plain_tensor(c10::Storage storage, Layout layout);

// Returns a storage that is to have so many bytes, and has no memory yet.
c10::Storage storage_without_memory(size_t bytes, c10::Device device);

// Takes or gives back the trace, which has one owner. Returns whether we have it.
bool set_tracing(bool is_wanted);
bool is_tracing();

// Whether a record of an event on this stream reaches the queue.
bool sees_events(c10::Stream stream);

// Whether the hooks on storages and tensors fire with this torch.
bool sees_pointers();

}  // namespace tritonops
