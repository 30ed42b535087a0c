// This file reaches into private members of torch's storages (-fno-access-control).

#include "hooks.hpp"

#include <c10/core/Event.h>
#include <c10/core/impl/COWDeleter.h>
#include <c10/core/impl/GPUTrace.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <execinfo.h>

#include "call.hpp"
#include "driver.hpp"
#include "queue.hpp"

namespace tritonops {
namespace {

constexpr const char* kPointer = "a data pointer";

// The tests of the hooks count their calls here.
thread_local int hooks_fired = 0;

// In the Itanium ABI a pointer to a virtual method starts with its offset in the table of methods.
size_t place_of(auto method) {
  return std::bit_cast<std::array<uintptr_t, 2>>(method)[0] / sizeof(void*);
}

void look_at(const c10::StorageImpl& storage) {
  ++hooks_fired;
  if (Queue::is_pending()) Queue::get().flush_chain_of(storage, kPointer);
}

}  // namespace

#if __has_include(<c10/core/StorageMaterializer.h>)

struct Mark::Trap {
  static void spring(c10::StorageImpl* storage) { look_at(*storage); }
};

void Mark::set(c10::StorageImpl& storage) {
  if (!storage.has_materializer()) storage.set_materializer(Trap::spring);
}

void Mark::lift(c10::StorageImpl& storage) {
  if (storage.materialize_fn_ == Trap::spring) storage.clear_materializer();
}

Mark::~Mark() = default;

#else

// An older torch has only the hook of copy-on-write. So the storage is made to look shared, with
// this as its allocator. Asked for a copy, that flushes, and hands back the storage's own memory.
struct Mark::Trap final : c10::Allocator {
  using Context = std::unique_ptr<void, c10::DeleterFnPtr>;
  static constexpr int64_t kSharers = int64_t{1} << 60;

  c10::impl::cow::COWDeleterContext sharing{Context(nullptr, c10::detail::deleteNothing)};
  Context own_context{nullptr, c10::detail::deleteNothing};
  c10::StorageImpl* storage = nullptr;
  c10::Allocator* own_allocator = nullptr;
  bool is_taken = false;

  // Another thread may be on its way into a trap that is being lifted. So traps are never freed,
  // and are taken in turn. The queue's lock guards them.
  static Trap& take() {
    constexpr size_t kTraps = 8192;  // many times the storages that a queue can have
    static auto* const traps = new Trap[kTraps];
    static size_t next = 0;
    do next = (next + 1) % kTraps;
    while (traps[next].is_taken);
    traps[next].is_taken = true;
    return traps[next];
  }

  bool is_set_on(const c10::StorageImpl& other) const { return other.allocator_ == this; }

  void lift() {
    if (!is_set_on(*storage)) return;
    storage->data_ptr_.ptr_.ctx_.swap(own_context);
    own_context.release();
    storage->allocator_ = own_allocator;
    storage->refresh_has_data_ptr_check();
  }

  c10::DataPtr allocate(size_t bytes) override {
    const Queue::Lock lock;
    // A copy gives up its share first, and a resize does not.
    const bool is_for_a_copy = sharing.refcount_ < kSharers;
    sharing.refcount_ += is_for_a_copy;
    ++hooks_fired;
    if (lock.is_outermost && Queue::is_pending()) Queue::get().run_chain_of(*storage, kPointer);
    lift();
    if (!is_for_a_copy) return own_allocator->allocate(bytes);
    auto& memory = storage->data_ptr_;
    const auto deleter = memory.get_deleter();
    return {memory.get(), memory.release_context(), deleter, memory.device()};
  }

  void copy_data(void*, const void*, size_t) const override {}

  // The allocator ignores `record_stream` for memory that looks shared. Autograd calls that through
  // the device's guard, with no op, so a copy of the guard that flushes first takes its place.
  static bool intercept_stream_records() {
    using Guard = c10::impl::DeviceGuardImplInterface;
    auto& entry = c10::impl::device_guard_impl_registry[size_t(c10::kCUDA)];
    static const Guard* const real = entry;
    if (!real) return false;
    constexpr size_t kBefore = 2, kMethods = 64;  // its type comes before them, and it has no state
    static std::array<void*, kBefore + kMethods> table;
    std::copy_n(*reinterpret_cast<void* const* const*>(real) - kBefore, table.size(),
                table.begin());
    const auto record = +[](void*, const c10::DataPtr& memory, const c10::Stream& stream) {
      if (memory.get_deleter() == c10::impl::cow::cow_deleter) flush_queue("another stream");
      real->recordDataPtrOnStream(memory, stream);
    };
    table.at(kBefore + place_of(&Guard::recordDataPtrOnStream)) = reinterpret_cast<void*>(record);
    static void* const* const guard = table.data() + kBefore;
    return entry = reinterpret_cast<const Guard*>(&guard);
  }
};

void Mark::set(c10::StorageImpl& storage) {
  [[maybe_unused]] static const bool once = Trap::intercept_stream_records();
  if (!trap_) trap_ = &Trap::take();
  if (trap_->is_set_on(storage)) return;
  trap_->sharing.refcount_ = Trap::kSharers;
  trap_->storage = &storage;
  trap_->own_allocator = std::exchange(storage.allocator_, trap_);
  trap_->own_context = Trap::Context(&trap_->sharing, c10::impl::cow::cow_deleter);
  storage.data_ptr_.ptr_.ctx_.swap(trap_->own_context);
  storage.has_mutable_data_ptr_check_ = true;
}

void Mark::lift(c10::StorageImpl& storage) {
  if (trap_ && trap_->is_set_on(storage)) trap_->lift();
}

Mark::~Mark() {
  if (trap_) trap_->is_taken = false;
}

#endif

namespace {

// Two parts of torch ask for a tensor's storage, and read no data. Before autograd adds two
// gradients, it asks whether the first has its storage to itself, so that it may add in place. A
// flush there would end most chains of a backward pass. A profiler that records shapes notes each
// argument's address, and the ops of a flush would be written into the middle of that record.
enum class Asker { kAutograd, kProfiler, kOther };

// No flag tells those questions from a request for a pointer, so their place in the code does.
[[gnu::noinline]] Asker asker_at(void* return_address) {
  thread_local std::unordered_map<void*, Asker> askers;
  const auto [known, is_new] = askers.try_emplace(return_address, Asker::kOther);
  if (!is_new) return known->second;
  std::array<void*, 6> frames{};
  backtrace(frames.data(), frames.size());
  const auto first = std::ranges::find(frames, return_address);
  // The question stands in the function itself, or in a helper that it calls.
  const auto is_inside = [&](std::string_view symbol) {
    return std::any_of(first, std::min(first + 3, frames.end()), [&](void* frame) {
      Dl_info place{};
      return dladdr(frame, &place) && place.dli_sname &&
             std::string_view(place.dli_sname).starts_with(symbol);
    });
  };
  if (is_inside("_ZN5torch8autograd11InputBuffer3add")) known->second = Asker::kAutograd;
  if (is_inside("_ZN5torch8profiler4impl17RawTensorMetadata")) known->second = Asker::kProfiler;
  return known->second;
}

thread_local const c10::TensorImpl* asked_by_autograd = nullptr;

struct HeldTensor final : c10::TensorImpl {
  using TensorImpl::TensorImpl;
  using Copy = c10::intrusive_ptr<TensorImpl>;

  // During a flush a result may have memory, and a write in place may still be due.
  bool is_awaited() const {
    return storage_ && (!has_memory(*storage_of(*this)) || Queue::is_flushing());
  }

  void look() const {
    if (is_awaited() && !Queue::Lock::is_held()) look_at(*storage_of(*this));
  }

  // Told that it has no storage, autograd adds out of place. Unlike a write to memory, that can be
  // held. The sum has the same strides, except perhaps along a dim of size 1.
  [[gnu::noinline]] bool has_storage() const override {
    if (Queue::Lock::is_held()) return TensorImpl::has_storage();
    const bool has_one_owner =
        c10::raw::intrusive_ptr::use_count(const_cast<HeldTensor*>(this)) == 1;
    const bool asker_matters = Queue::is_pending() && (has_one_owner || is_awaited());
    const auto asker = asker_matters ? asker_at(__builtin_return_address(0)) : Asker::kOther;
    if (asker == Asker::kProfiler && is_awaited()) return false;
    if (asker == Asker::kAutograd && has_one_owner) {
      if (!is_awaited()) return std::ranges::count(sizes(), 1);
      asked_by_autograd = this;
    } else {
      look();
    }
    return TensorImpl::has_storage();
  }

  // Autograd's next question is how many tensors share the storage.
  const c10::Storage& storage() const override {
    if (std::exchange(asked_by_autograd, nullptr) != this) look();
    return TensorImpl::storage();
  }

  Copy shallow_copy_and_detach(const c10::VariableVersion& version,
                               bool may_change) const override {
    if (is_awaited() && !is_python_dispatch() && !c10::impl::TorchDispatchModeTLS::stack_len()) {
      auto copy = c10::make_intrusive<HeldTensor>(c10::Storage(storage_), key_set_, data_type_);
      copy_tensor_metadata(this, copy.get(), version, may_change);
      copy->refresh_numel();
      return copy;
    }
    if (is_awaited()) look_at(*storage_of(*this));
    return TensorImpl::shallow_copy_and_detach(version, may_change);
  }

  Copy shallow_copy_and_detach(c10::VariableVersion&& version, bool may_change) const override {
    return shallow_copy_and_detach(std::as_const(version), may_change);
  }
};

template <class Kind>
at::Tensor tensor_on(c10::Storage storage, Layout layout) {
  const auto key = storage.device().is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU;
  auto tensor = c10::make_intrusive<Kind>(std::move(storage), c10::DispatchKeySet(key),
                                          c10::scalarTypeToTypeMeta(layout.dtype));
  tensor->set_sizes_and_strides(layout.sizes, layout.strides, layout.offset);
  return at::Tensor(std::move(tensor));
}

// The trace takes an interpreter, of which it calls only methods that return nothing. Their list
// changes with torch's version, so a subclass might not compile. This is its table of methods.
class Trace {
 public:
  Trace() {
    methods_.fill(reinterpret_cast<void*>(+[] {}));
    implement(&Interface::trace_gpu_event_record, after_a_record);
    implement(&Interface::trace_gpu_device_synchronization, before_a_wait);
    implement(&Interface::trace_gpu_stream_synchronization, before_a_wait);
  }

  const c10::impl::PyInterpreter interpreter{reinterpret_cast<const Interface*>(&object_)};

 private:
  using Interface = c10::impl::PyInterpreterVTable;

  void implement(auto method, auto* function) {
    methods_.at(place_of(method)) = reinterpret_cast<void*>(function);
  }

  // The event is meant to come after the held ops, so it is recorded again.
  static void after_a_record(void*, c10::DeviceType type, uintptr_t event, uintptr_t stream) {
    ++hooks_fired;
    if (type == c10::kCUDA && Queue::is_pending() && Queue::get().flush("an event")) {
      Driver::get().record(event, stream);
    }
  }

  static void before_a_wait() {
    if (Queue::is_pending()) Queue::get().flush("a synchronisation");
  }

  std::array<void*, 256> methods_;
  void* const* const object_ = methods_.data();
};

const c10::impl::PyInterpreter* our_trace() {
  static const auto* const trace = new Trace;
  return &trace->interpreter;
}

bool fires_a_hook(auto action) {
  const int before = hooks_fired;
  action();
  return hooks_fired != before;
}

}  // namespace

at::Tensor held_tensor(c10::Storage storage, Layout layout) {
  return tensor_on<HeldTensor>(std::move(storage), layout);
}

at::Tensor plain_tensor(c10::Storage storage, Layout layout) {
  return tensor_on<c10::TensorImpl>(std::move(storage), layout);
}

c10::Storage storage_without_memory(size_t bytes, c10::Device device) {
  return {{}, bytes, c10::DataPtr(nullptr, device), allocator_of(device), /*resizable=*/true};
}

// `set_trace` would keep it from PyTorch's sanitizer for good.
bool set_tracing(bool is_wanted) {
  using c10::impl::GPUTrace;
  auto* expected = is_wanted ? nullptr : our_trace();
  if (GPUTrace::gpuTraceState.compare_exchange_strong(expected,
                                                      is_wanted ? our_trace() : nullptr)) {
    GPUTrace::haveState = is_wanted;
  }
  return is_tracing();
}

bool is_tracing() { return c10::impl::GPUTrace::get_trace() == our_trace(); }

bool sees_events(c10::Stream stream) {
  return !stream.device().is_cuda() || fires_a_hook([&] { c10::Event(c10::kCUDA).record(stream); });
}

bool sees_pointers() {
  auto* allocator = c10::GetAllocator(c10::kCPU);
  const c10::Storage input({}, 1, allocator, true);
  const c10::Storage result({}, 1, c10::DataPtr(nullptr, c10::kCPU), allocator, true);
  const auto tensor = held_tensor(result, {at::kByte, {}, {}});
  const void* memory = input.data();
  Mark mark;
  {
    const Queue::Lock lock;
    mark.set(*input.unsafeGetStorageImpl());
  }
  return fires_a_hook([&] { input.mutable_data(); }) && input.data() == memory &&
         Mark::fits(*input.unsafeGetStorageImpl()) &&
         fires_a_hook([&] { tensor.const_data_ptr(); });
}

}  // namespace tritonops
