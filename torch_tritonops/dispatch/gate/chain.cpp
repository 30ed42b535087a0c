#include "chain.hpp"

#include "dropout.hpp"

namespace tritonops {
namespace {

// In a key, a buffer's number is a letter. `fusion/chain.py` has the same letters.
constexpr char kNoBuffer = 127, kInMemory = 'm', kWanted = 'w', kDead = 'd';

bool has_layout(const at::Tensor& tensor, Layout layout) {
  return tensor.scalar_type() == layout.dtype && tensor.sizes() == layout.sizes &&
         tensor.strides() == layout.strides && tensor.storage_offset() == 0;
}

}  // namespace

Buffer::Buffer(Storage storage, bool is_result) : bytes(storage->nbytes()) {
  all_.emplace_back(storage.get(), this);
  mark_.set(*storage);
  is_result ? void(result_.emplace(storage)) : void(owned_ = std::move(storage));
}

Buffer::~Buffer() {
  std::erase_if(all_, [this](const auto& each) { return each.second == this; });
  if (const auto storage = has_memory() ? owned_ : result_->lock()) mark_.lift(*storage);
}

Buffer* Buffer::of(const c10::StorageImpl* storage) {
  const auto found = std::ranges::find(all_, storage, [](const auto& each) { return each.first; });
  return found == all_.end() ? nullptr : found->second;
}

const Buffer::Storage& Buffer::storage() const {
  TORCH_CHECK(owned_->nbytes() >= bytes,
              "torch_tritonops held back an op, and its input's storage shrank before it ran");
  return owned_;
}

void Buffer::adopt(at::Tensor made) {
  auto* memory = storage_of(*made.unsafeGetTensorImpl());
  if ((owned_ = result_->lock())) {
    mark_.lift(*owned_);
    owned_->set_data_ptr_noswap(std::move(memory->data_ptr_));
  } else {
    owned_ = Storage::reclaim_copy(memory);
  }
}

void Buffer::lose(const std::string& cause) {
  if (const auto storage = result_ ? result_->lock() : Storage()) {
    mark_.lift(*storage);
    storage->release_data_and_set_meta_custom_data_ptr_error_msg_(
        "torch_tritonops held back the op that makes this tensor, which then failed: " + cause);
  }
}

void Buffer::mark_again() {
  if (has_memory()) mark_.set(*owned_);
}

Layout Held::layout_of_input(size_t slot) const {
  const auto fields = Words(call.words).slice(call.places[slot]);
  const size_t rank = fields[kTensorFields - 1];
  return {c10::ScalarType(fields[0]), fields.slice(kTensorFields, rank),
          fields.slice(kTensorFields + rank, rank), inputs[slot].offset};
}

Layout Held::layout_of_result(size_t number) const {
  const auto& allocations = description->plan->allocations;
  const size_t own = *description->plan->results[number] - inputs.size();
  auto numbers = Words(description->numbers).slice(1);
  for (size_t at = 0; at < own; ++at) numbers = numbers.slice(2 * allocations[at].rank);
  const auto [rank, dtype] = allocations[own];
  return {dtype, numbers.slice(0, rank), numbers.slice(rank, rank)};
}

at::Tensor Held::input(size_t slot) const {
  return plain_tensor(inputs[slot].buffer->storage(), layout_of_input(slot));
}

void Held::run_alone() const {
  c10::Stack stack;
  stack.reserve(arguments.size());
  size_t slot = holdable.is_factory;
  for (const auto& [value, tensors, kind] : arguments) {
    if (kind == Argument::kList) {
      c10::List<at::Tensor> list;
      while (list.size() < tensors) list.push_back(input(slot++));
      stack.emplace_back(std::move(list));
    } else if (kind == Argument::kOptionalList) {
      c10::List<std::optional<at::Tensor>> list;
      for (const auto& is_there : value.toListRef()) {
        list.push_back(is_there.toBool() ? std::optional(input(slot++)) : std::nullopt);
      }
      stack.emplace_back(std::move(list));
    } else {
      stack.push_back(tensors ? input(slot++) : value);
    }
  }
  if (holdable.is_factory) {  // the default may have changed since
    stack[*holdable.handle.schema().argumentIndexWithName("dtype")] = layout_of_result(0).dtype;
  }
  holdable.is_dropout ? dropout::run(call, stack) : holdable.handle.callBoxed(stack);
  for (size_t at = 0; at < results.size() && !holdable.is_in_place; ++at) {
    if (!results[at]) continue;
    auto made = std::move(stack[at]).toTensor();
    // Others have seen the result's strides already, so those stand even if this torch differs.
    if (const auto layout = layout_of_result(at); !has_layout(made, layout)) {
      made = made.new_empty_strided(layout.sizes, layout.strides, layout.dtype).copy_(made);
    }
    results[at]->adopt(std::move(made));
  }
}

void Chain::append(std::unique_ptr<Held> held) {
  held->for_each_buffer([this](Buffer& buffer) { buffer.chain = this; });
  ops.push_back(std::move(held));
}

void Chain::drop_dead_ops() {
  for (const auto& op : ops)
    op->for_each_buffer([](Buffer& each) { each.number = each.is_wanted(); });
  for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
    if (std::ranges::any_of((*op)->results, [](auto& each) { return each && each->number; })) {
      for (const auto& input : (*op)->inputs) input.buffer->number = true;
    } else {
      ++*(*op)->holdable.op->accelerated, ++*(*op)->holdable.op->fused;
      op->reset();
    }
  }
  std::erase(ops, nullptr);
}

bool Chain::costs_memory() const {
  int64_t excess = 0;
  for (const auto& op : ops) op->for_each_buffer([](Buffer& each) { each.number = false; });
  for (const auto& op : ops) {
    op->for_each_buffer([&](Buffer& each) {
      if (std::exchange(each.number, true)) return;
      if (each.is_kept_alive()) excess += each.bytes;
      if (!each.has_memory() && each.is_wanted()) excess -= each.bytes;
    });
  }
  return excess > 0;
}

bool Chain::writes_to_memory() const {
  return std::ranges::any_of(
      ops, [](const auto& op) { return op->holdable.is_in_place && op->results[0]->has_memory(); });
}

// The key's arguments are a list of the ops, and a letter for the state of each buffer. An op has
// its number, the buffers of its inputs and results, its inputs' offsets, and its own arguments.
// Only the offsets and the arguments are traced, so the rest is a part of the key's class.
c10::SmallVector<Buffer*, 32> Chain::write(Call& call) const {
  c10::SmallVector<Buffer*, 32> buffers;
  for (const auto& op : ops) op->for_each_buffer([](Buffer& each) { each.number = -1; });
  const auto write_number = [&](Buffer* buffer) {
    if (buffer && buffer->number < 0) buffer->number = buffers.size(), buffers.push_back(buffer);
    call.push(buffer ? buffer->number : kNoBuffer);
  };
  call.push(kList, ops.size());
  for (const auto& op : ops) {
    call.push(kList, 4, kDouble, std::bit_cast<int64_t>(double(op->holdable.number)));
    call.push(kString, op->inputs.size() + op->results.size());
    for (const auto& each : op->inputs) write_number(each.buffer.get());
    for (const auto& each : op->results) write_number(each.get());
    call.push(kList, op->inputs.size());
    for (size_t slot = 0; const auto& [buffer, offset] : op->inputs) {
      const auto itemsize = c10::elementSize(op->layout_of_input(slot++).dtype);
      const auto* memory = buffer->has_memory() ? buffer->storage()->data() : nullptr;
      call.push(kInt, offset);
      call.addresses.push_back(reinterpret_cast<int64_t>(memory) + offset * itemsize);
    }
    const size_t further = op->holdable.is_dropout ? dropout::kFurtherArguments : 0;
    call.push(kList, op->holdable.is_factory + op->arguments.size() + further);
    call.words.append(op->call.words.begin() + kArguments, op->call.words.end());
    call.scalars.append(op->call.scalars);
    call.bytes += op->call.bytes;
  }
  call.push(kString, buffers.size());
  for (const auto* each : buffers) {
    call.push(each->has_memory() ? kInMemory : each->is_wanted() ? kWanted : kDead);
  }
  return buffers;
}

}  // namespace tritonops
