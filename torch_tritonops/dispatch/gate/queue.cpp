#include "queue.hpp"

#include <ATen/ScalarOps.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>

#include "barrier.hpp"
#include "dropout.hpp"
#include "override.hpp"

namespace tritonops {
namespace {

// A full chain runs its oldest ops, until half are left. Its buffers are numbered below 127.
constexpr size_t kLongestChain = 40, kMostBuffers = 120, kMostChains = 16;

// A gated MLP has a product between its activation and its gate. Waiting longer seldom finds more
// to fuse, and keeps the GPU from work that it could be doing.
constexpr int kMostTimesPassed = 4;

auto* queue_mutex = new std::mutex;

// A held result has no address yet, but it will be aligned.
constexpr int64_t kSomeAlignedAddress = 256;

size_t buffers_in(const Chain& chain) {
  size_t count = 0;
  for (const auto& op : chain.ops) count += op->inputs.size() + op->results.size();
  return count;
}

// Under autocast a layer's weight and its bias are each such a chain. They can share a launch.
bool is_a_lone_cast(const Chain& chain) {
  return chain.ops.size() == 1 && chain.ops[0]->holdable.name == "_to_copy";
}

// It stands for a tensor of which a fill takes only the metadata.
at::Tensor phantom_on(c10::Device device) {
  const auto dtype = c10::get_default_dtype_as_scalartype();
  return plain_tensor(storage_without_memory(0, device), {dtype, {0}, {1}});
}

bool is_awaited(const c10::TensorImpl* tensor) {
  const auto* buffer = Buffer::of(storage_of(*tensor));
  return buffer && !buffer->has_memory();
}

// What can be told of a call's arguments without writing its key.
struct Glance {
  int64_t elements = 0;
  bool continues = false;  // a chain, by taking a held result

  void look_at(const c10::IValue& value) {
    if (value.isTensorList() || value.isOptionalTensorList()) {
      for (const auto& each : value.toListRef()) look_at(each);
    } else if (value.isTensor() && is_bare(*value.unsafeToTensorImpl())) {
      elements += value.unsafeToTensorImpl()->numel();
      continues |= is_awaited(value.unsafeToTensorImpl());
    }
  }
};

// The program may change a number that is in a tensor of its own.
c10::IValue snapshot_of(const c10::IValue& value) {
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const auto& tensor = *value.toTensor().unsafeGetTensorImpl();
  if (tensor.is_wrapped_number()) return value;
  return at::detail::scalar_tensor_static(*number_in(tensor), value.toTensor().scalar_type(),
                                          at::kCPU);
}

// `next_input` is the tensor that the call's key has next, unless it has no more.
Held::Argument argument_from(const c10::IValue& value, const c10::TensorImpl* next_input) {
  if (value.isTensorList()) return {{}, value.toListRef().size(), Held::Argument::kList};
  if (value.isOptionalTensorList()) {
    std::vector<bool> are_there;
    for (const auto& each : value.toListRef()) {
      are_there.push_back(each.isTensor() && each.toTensor().defined());
    }
    const size_t count = std::ranges::count(are_there, true);
    return {are_there, count, Held::Argument::kOptionalList};
  }
  const bool is_input = value.isTensor() && value.toTensor().unsafeGetTensorImpl() == next_input;
  return {is_input ? c10::IValue() : snapshot_of(value), is_input, Held::Argument::kPlain};
}

}  // namespace

Queue::Lock::Lock() {
  if (is_outermost && !queue_mutex->try_lock()) without_the_gil([] { queue_mutex->lock(); });
  ++depth_;
}

Queue::Lock::~Lock() {
  --depth_;
  if (!is_outermost) return;
  if (is_pending_ && instance_->chains_.empty()) is_pending_ = false;
  queue_mutex->unlock();
}

Queue::Queue(Gate& gate, PythonObject planner) : fuser(gate, planner), gate_(gate) {
  instance_ = this;
  // A child cannot use the GPU, and has none of the other threads.
  pthread_atfork(nullptr, nullptr, [] {
    queue_mutex = new std::mutex;
    is_on_ = is_pending_ = is_flushing_ = false, running_ops_ = 0;
  });
}

bool Queue::start() {
  const Lock lock;
  sites_.begin_a_block();
  return is_on_ = set_tracing(true);
}

void Queue::stop() {
  is_on_ = false;
  const auto give_back = c10::make_scope_exit([] { set_tracing(false); });
  flush("the end of a block");
}

bool Queue::hold(const Holdable& holdable, c10::Stack& stack) {
  const Lock lock;
  if (!lock.is_outermost) return false;
  // An op that starts on another thread now either sees this and waits, or is seen here.
  is_pending_ = true;
  return !running_ops_ && is_on_ && is_tracing() && try_to_hold(holdable, stack);
}

bool Queue::try_to_hold(const Holdable& holdable, c10::Stack& stack) {
  const Setting setting = holdable.op->setting;
  if (setting.coverage < Coverage::kSameBits) return false;
  const size_t count = holdable.is_scalar.size();
  const auto arguments = torch::jit::last(stack, count);
  Glance glance;
  for (const auto& value : arguments) glance.look_at(value);
  // A call may have been alone only because the next one had no plan or no kernel yet.
  const uint64_t epoch = gate_.by_python + gate_.loads + (uint64_t(setting.coverage) << 24);
  Site& site = sites_.next(holdable.number, glance.elements, epoch);
  if (!glance.continues) {
    if (holdable.is_in_place) return false;
    if (!setting.force && !setting.admits_all && !site.is_worth_holding()) return false;
  }
  auto held = std::unique_ptr<Held>(new Held{holdable, site});
  at::Tensor phantom;
  if (!describe(*held, setting, arguments, phantom)) return false;
  const auto& tensors = held->call.tensors;
  const auto device = tensors[0]->device();
  if (!use_stream(device)) return false;
  // The stream's change may have flushed the chain that this was to continue.
  if (holdable.is_in_place && !(std::ranges::any_of(tensors, is_awaited) && can_write(*held))) {
    return false;
  }

  for (size_t slot = holdable.is_factory; const auto& value : arguments) {
    const auto* next = slot < tensors.size() ? tensors[slot] : nullptr;
    slot += held->arguments.emplace_back(argument_from(value, next)).tensors;
  }
  if (holdable.is_dropout && !dropout::take_place(held->call)) return false;
  if (holdable.is_a_fill_like) {
    held->call.tensors[0] = (phantom = phantom_on(device)).unsafeGetTensorImpl();
  }
  Chain& chain = chain_for(*held);
  for (const auto* tensor : tensors) {
    auto* storage = storage_of(*tensor);
    auto buffer = SharedBuffer::reclaim_copy(Buffer::of(storage));
    if (!buffer)
      buffer = c10::make_intrusive<Buffer>(Buffer::Storage::reclaim_copy(storage), false);
    held->inputs.push_back({std::move(buffer), tensor->storage_offset()});
  }
  c10::SmallVector<at::Tensor, 3> results;
  for (size_t at = 0; const auto slot : held->description->plan->results) {
    if (holdable.is_in_place || !slot) {
      held->results.push_back(slot ? held->inputs[0].buffer : SharedBuffer());
      results.push_back(slot ? arguments[0].toTensor() : at::Tensor());
    } else {
      const auto layout = held->layout_of_result(at);
      const auto bytes = c10::multiply_integers(layout.sizes) * c10::elementSize(layout.dtype);
      const auto storage = storage_without_memory(bytes, device);
      const auto owner = Buffer::Storage::reclaim_copy(storage.unsafeGetStorageImpl());
      held->results.push_back(c10::make_intrusive<Buffer>(owner, true));
      results.push_back(held_tensor(storage, layout));
    }
    ++at;
  }
  const bool ends_the_chain = holdable.is_in_place && held->results[0]->has_memory();
  chain.append(std::move(held));
  // Nothing would tell us of a read of that memory.
  if (ends_the_chain) run(chain, "a write in place");
  torch::jit::drop(stack, count);
  std::ranges::move(results, std::back_inserter(stack));
  return true;
}

// A factory such as `zeros` is keyed as `new_zeros` of a tensor that has the default dtype.
bool Queue::describe(Held& held, Setting setting, c10::ArrayRef<c10::IValue> arguments,
                     at::Tensor& phantom) {
  const Holdable& holdable = held.holdable;
  if (holdable.override && !holdable.override->is_topmost()) return false;
  std::optional<c10::Device> named;
  for (const auto& value : arguments) {
    if (value.isDevice()) named = with_index(value.toDevice());
  }
  Call& call = held.call;
  gate_.begin(call, holdable.describer, {setting.coverage, /*force=*/true});
  call.address_if_absent = kSomeAlignedAddress;
  if (holdable.is_factory) {
    if (!named || named->is_cuda() != call.is_cuda || !(named->is_cuda() || named->is_cpu())) {
      return false;
    }
    call.write(phantom = phantom_on(*named));
  }
  for (size_t at = 0; at < arguments.size(); ++at) {
    call.by_kind = holdable.is_scalar[at];
    arguments[at].isDevice() ? call.push(kNone) : call.write(arguments[at]);
  }
  if (holdable.is_dropout) dropout::write_further_arguments(call);
  if (call.is_opaque || call.tensors.empty()) return false;
  if (named && *named != call.tensors[0]->device()) return false;
  for (const auto* tensor : call.tensors) {
    if (!is_plain(*tensor) || !can_watch(storage_of(*tensor))) return false;
    if (tensor->numel() && !has_memory(*storage_of(*tensor)) && !is_awaited(tensor)) return false;
  }
  held.description = fuser.answer_for(call, setting, /*is_a_chain=*/false);
  if (!held.description || !held.description->plan) return false;
  if (held.description->convert_scalars(call)) return false;
  // An op with an order of its own has ATen's bits whenever it is left to ATen.
  const Op& op = *holdable.op;
  return !op.needs_same_path || op.is_exact_if_held || holdable.override->would_accelerate(call);
}

bool Queue::can_watch(const c10::StorageImpl* storage) const {
  return Buffer::of(storage) ||
         (storage->resizable() && Mark::fits(*storage) && !exported_.contains(storage));
}

// An overlap is left to ATen, which may raise. A part of a held result is written after a flush.
bool Queue::can_write(const Held& held) const {
  const auto& target = *held.call.tensors[0];
  for (const auto* other : held.call.tensors) {
    const bool is_alike = other->storage_offset() == target.storage_offset() &&
                          other->sizes() == target.sizes() && other->strides() == target.strides();
    if (storage_of(*other) == storage_of(target) && !is_alike) return false;
  }
  return !is_awaited(&target) || target.numel() * target.itemsize() == storage_of(target)->nbytes();
}

bool Queue::use_stream(c10::Device device) {
  const auto stream = c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
  if (stream == stream_) return true;
  if (!stream_ && !sees_events(stream)) {
    TORCH_WARN_ONCE("torch_tritonops does not fuse, since this torch does not report its events");
    return is_on_ = false;
  }
  run_all("another stream");
  stream_ = stream;
  return true;
}

// Returns one chain that has all the ops which share memory with this one, and room for it.
Chain& Queue::chain_for(const Held& held) {
  Chain* joint = nullptr;
  for (const auto* tensor : held.call.tensors) {
    const auto* buffer = Buffer::of(storage_of(*tensor));
    Chain* own = buffer ? buffer->chain : nullptr;
    if (!own || own == joint) continue;
    if (!joint) {
      joint = own;
      continue;
    }
    for (auto& op : own->ops) joint->append(std::move(op));
    chains_.remove_if([own](const Chain& each) { return &each == own; });
  }
  if (!joint) {
    if (chains_.size() == kMostChains) run(chains_.front(), "a full queue");
    return chains_.emplace_back();
  }
  const size_t needed = held.call.tensors.size() + held.description->plan->results.size();
  if (joint->ops.size() < kLongestChain && buffers_in(*joint) + needed <= kMostBuffers) {
    return joint->times_passed = 0, *joint;
  }
  run(*joint, "a full queue", joint->ops.size() / 2);
  return chain_for(held);
}

void Queue::make_way_for(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const Lock lock;
  if (!lock.is_outermost || !is_pending_) return;
  const char* reason = op.operator_name().name.c_str();
  bool may_touch_any = false;
  const auto note = [&](const c10::IValue& value) {
    may_touch_any |= value.isStorage();
    if (!value.isTensor() || !value.toTensor().defined()) return;
    const auto& tensor = *value.toTensor().unsafeGetTensorImpl();
    if (tensor.is_cpu() && gate_.key == c10::DispatchKey::CUDA) return;
    // Memory that torch does not own may be another's storage too.
    may_touch_any |= !is_bare(tensor) || !storage_of(tensor)->resizable();
    if (const auto* buffer = Buffer::of(storage_of(tensor))) {
      buffer->chain->times_passed = kMostTimesPassed;
    }
  };
  for (const auto& value : arguments) {
    value.isList() ? void(std::ranges::for_each(value.toListRef(), note)) : note(value);
  }
  if (may_touch_any) return run_all(reason);
  Chain* casts = nullptr;
  for (auto next = chains_.begin(); next != chains_.end();) {
    const auto place = next++;
    Chain& chain = *place;
    if (++chain.times_passed <= kMostTimesPassed && !chain.costs_memory()) continue;
    if (!is_a_lone_cast(chain) || (casts && casts->ops.size() == MOST_CASTS)) {
      run(chain, reason);
    } else if (casts) {
      casts->append(std::move(chain.ops[0]));
      chains_.erase(place);
    } else {
      casts = &chain;
    }
  }
  if (casts) run(*casts, reason);
}

bool Queue::flush(const char* reason) {
  const Lock lock;
  if (!lock.is_outermost || !is_pending_) return false;
  run_all(reason);
  return true;
}

void Queue::flush_chain_of(const c10::StorageImpl& storage, const char* reason) {
  const Lock lock;
  if (lock.is_outermost) run_chain_of(storage, reason);
}

void Queue::run_chain_of(const c10::StorageImpl& storage, const char* reason) {
  if (const auto* buffer = Buffer::of(&storage)) run(*buffer->chain, reason);
}

void Queue::run_all(const char* reason) {
  std::exception_ptr first_error;
  while (!chains_.empty()) {
    try {
      run(chains_.front(), reason);
    } catch (...) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  if (first_error) std::rethrow_exception(first_error);
}

void Queue::run(Chain& chain, const char* reason, size_t most_left) {
  is_flushing_ = true;
  const auto settle = c10::make_scope_exit([&] {
    chains_.remove_if([&](const Chain& each) { return &each == &chain && each.ops.empty(); });
    is_flushing_ = false;
  });
  const c10::StreamGuard on_its_stream(*stream_);
  const BeneathTheBarrier beneath;
  fuser.run(chain, reason, most_left);
}

void Queue::note_export(const at::Tensor& tensor) {
  const Lock lock;
  auto* storage = storage_of(*tensor.unsafeGetTensorImpl());
  if (!storage) return;
  // Those that have died are forgotten whenever the number doubles.
  if (std::has_single_bit(exported_.size())) {
    std::erase_if(exported_, [](const auto& each) { return each.second.expired(); });
  }
  exported_.try_emplace(storage, Buffer::Storage::reclaim_copy(storage));
}

}  // namespace tritonops
