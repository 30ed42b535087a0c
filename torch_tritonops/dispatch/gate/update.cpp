#include "update.hpp"

#include <c10/util/ScopeExit.h>

#include "queue.hpp"

namespace tritonops {
namespace {

using Values = c10::ArrayRef<c10::IValue>;

// A list's number is a letter in a key. Adam with all its options has 7 lists and 12 calls.
constexpr size_t kMostCalls = 24;

const c10::TensorImpl& impl_of(const at::Tensor& tensor) { return *tensor.unsafeGetTensorImpl(); }

bool is_real(const c10::IValue& value) { return value.isDouble() || value.isInt(); }

// Unless all of a call's tensors are such, ATen takes them one by one, and rounds otherwise.
bool lies_as(const at::Tensor& tensor, const at::Tensor& like) {
  return tensor.defined() && is_plain(impl_of(tensor)) && tensor.sizes() == like.sizes() &&
         tensor.strides() == like.strides() && tensor.is_non_overlapping_and_dense();
}

bool is_of_a_kind(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.device() == b.device();
}

bool can_hold(Values arguments) {
  const auto first = arguments[0].toListRef();
  if (first.empty() || !first[0].toTensor().defined()) return false;
  const auto& leader = first[0].toTensor();
  const auto dtype = leader.scalar_type();
  if (dtype != at::kFloat && !at::isReducedFloatingType(dtype)) return false;
  const auto fits = [&](const c10::IValue& each, const c10::IValue& like) {
    if (!each.isTensor()) return is_real(each);
    const auto& tensor = each.toTensor();
    return lies_as(tensor, like.toTensor()) && is_of_a_kind(tensor, leader) && tensor.numel();
  };
  return std::ranges::all_of(arguments, [&](const c10::IValue& value) {
    return value.isList() ? std::ranges::equal(value.toListRef(), first, fits) : is_real(value);
  });
}

thread_local bool is_update_open = false;

// A group waits for the later ones, since until then the optimizer refers to its temporaries.
thread_local std::vector<Update> groups;

}  // namespace

void Update::set_open(bool is_open) { is_update_open = is_open, flush("the end of an update"); }

void Update::flush(const char* reason) {
  if (groups.empty()) return;
  if (Queue::is_pending()) Queue::get().flush(reason);  // another thread's calls may be older
  for (auto& group : std::exchange(groups, {})) group.run(reason);
}

void Update::make_way_for(const char* op, Values arguments) {
  const auto is_touched = [&](const Update& group) {
    return std::ranges::any_of(arguments, [&](const auto& each) { return group.touches(each); });
  };
  if (std::ranges::any_of(groups, is_touched)) flush(op);
}

bool Update::touches(const c10::IValue& argument) const {
  if (argument.isList()) {
    return std::ranges::any_of(argument.toListRef(), [&](auto& each) { return touches(each); });
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return argument.isStorage();
  const auto& given = impl_of(argument.toTensor());
  const auto shares = [&](auto& own) { return storage_of(impl_of(own)) == storage_of(given); };
  return !is_bare(given) || std::ranges::any_of(lists_, [&](const List& list) {
    return std::ranges::any_of(list.tensors, shares);
  });
}

bool Update::hold(const Holdable& holdable, c10::Stack& stack) {
  const auto arguments = torch::jit::last(stack, holdable.is_scalar.size());
  const bool is_on = holdable.op->setting.load().coverage >= Coverage::kSameBits;
  if (!is_update_open || !is_on || !can_hold(arguments)) return false;
  if (Queue::is_pending()) Queue::get().flush("an optimizer's update");
  if (groups.empty() || !groups.back().is_continued_by(arguments[0].toListRef())) {
    groups.emplace_back();
  }
  return groups.back().append(holdable, stack), true;
}

bool Update::is_continued_by(Values tensors) const {
  const auto fits = [&](const at::Tensor& own, const c10::IValue& given) {
    return is_of_a_kind(own, given.toTensor()) && lies_as(given.toTensor(), own);
  };
  return calls_.size() < kMostCalls && std::ranges::equal(lists_[0].tensors, tensors, fits);
}

void Update::append(const Holdable& holdable, c10::Stack& stack) {
  const auto arguments = torch::jit::last(stack, holdable.is_scalar.size());
  ListCall call{holdable};
  for (const auto& value : arguments) {
    if (value.isTensorList()) call.lists.push_back(number_of(value.toListRef()));
    call.arguments.push_back(value.isTensorList() ? c10::IValue() : value);
  }
  torch::jit::drop(stack, arguments.size());
  if (holdable.is_in_place) {
    call.lists.push_back(int(call.lists[0]));
    lists_[call.lists[0]].is_written = true;
  } else {
    List own{{}, /*is_result=*/true};
    c10::List<at::Tensor> results;
    for (const auto& like : lists_[0].tensors) {
      const auto storage = storage_without_memory(like.nbytes(), like.device());
      const Layout layout{like.scalar_type(), like.sizes(), like.strides()};
      own.tensors.push_back(plain_tensor(storage, layout));
      results.push_back(plain_tensor(storage, layout));
    }
    call.lists.push_back(lists_.size());
    lists_.push_back(std::move(own));
    stack.emplace_back(std::move(results));
  }
  calls_.push_back(std::move(call));
}

int Update::number_of(Values tensors) {
  const auto is_same = [](const at::Tensor& own, const c10::IValue& given) {
    const auto &a = impl_of(own), &b = impl_of(given.toTensor());
    return storage_of(a) == storage_of(b) && a.storage_offset() == b.storage_offset();
  };
  for (size_t at = 0; at < lists_.size(); ++at) {
    if (std::ranges::equal(lists_[at].tensors, tensors, is_same)) return at;
  }
  auto& list = lists_.emplace_back(List{{}, /*is_result=*/false});
  for (const auto& each : tensors) list.tensors.push_back(each.toTensor());
  return lists_.size() - 1;
}

void Update::run(const char* reason) {
  const Queue::Lock lock;
  const BeneathTheBarrier beneath;
  const size_t count = lists_[0].tensors.size();
  size_t done = 0;
  for (size_t start = can_fuse() ? 0 : count; start < count; start += TENSORS_OF_AN_UPDATE) {
    const size_t stop = std::min<size_t>(start + TENSORS_OF_AN_UPDATE, count);
    if (!try_to_fuse({start, stop}, reason)) continue;
    run_one_by_one({done, start});
    done = stop;
  }
  run_one_by_one({done, count});
}

// A kernel stores no result, and takes its lanes in any order.
bool Update::can_fuse() const {
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (const auto& [tensors, is_result, _] : lists_) {
    for (const auto& tensor : tensors) {
      const auto& storage = impl_of(tensor).unsafe_storage();
      if (is_result && storage.use_count() > 1) return false;
      if (is_result) continue;
      const auto* memory = storage.unsafeGetStorageImpl();
      if (!has_memory(*memory) || !Mark::fits(*memory)) return false;
      spans.emplace_back(address_of(impl_of(tensor)), tensor.nbytes());
    }
  }
  std::ranges::sort(spans);
  const auto overlap = [](const auto& a, const auto& b) { return a.first + a.second > b.first; };
  return calls_.size() > 1 && std::ranges::adjacent_find(spans, overlap) == spans.end();
}

// The key has its calls as a chain's does, with lists for buffers. Then come the lists, in which
// each tensor is a line.
void Update::write(Call& call, Lanes lanes) const {
  const size_t count = lanes.stop - lanes.start;
  call.by_kind = true;
  call.push(kList, calls_.size());
  for (const auto& [holdable, arguments, lists] : calls_) {
    call.push(kList, 4, kDouble, std::bit_cast<int64_t>(double(holdable.number)));
    call.push(kString, lists.size());
    for (const int number : lists) call.push(number);
    call.push(kList, 0, kList, arguments.size());
    for (const auto& value : arguments) {
      if (value.isList()) call.push(kList, count);
      const auto own = value.isList() ? value.toListRef().slice(lanes.start, count) : Values(value);
      for (const auto& each : own) call.write(each);
    }
  }
  call.push(kList, lists_.size());
  for (const auto& [tensors, is_result, _] : lists_) {
    call.push(kList, is_result ? 0 : count);
    for (size_t lane = lanes.start; !is_result && lane < lanes.stop; ++lane) {
      const auto& tensor = tensors[lane];
      const auto address = call.addresses.emplace_back(address_of(impl_of(tensor)));
      call.device = tensor.device(), call.bytes += tensor.nbytes();
      call.push(kTensor, tensor.scalar_type(), call.device->type(), call.device->index(),
                address % kVectorBytes, /*is lazy*/ false, /*rank*/ 1, tensor.numel(), 1);
    }
  }
}

bool Update::try_to_fuse(Lanes lanes, const char* reason) {
  Fuser& fuser = Queue::get().fuser;
  const Setting setting = calls_[0].holdable.op->setting;
  Call call;
  fuser.begin(call);
  write(call, lanes);
  const auto answer = fuser.answer_for(call, setting, /*is_a_chain=*/true);
  if (!answer || !answer->plan) return false;
  c10::SmallVector<const Holdable*, 16> holdables;
  for (const auto& each : calls_) holdables.push_back(&each.holdable);
  const auto launch = [&] { answer->run(call); };
  const auto examine = [&](PythonObject examiner) {
    Tensors targets;
    for (const auto& [tensors, is_result, is_written] : lists_) {
      if (is_written && !is_result)
        targets.append(&tensors[lanes.start], tensors.data() + lanes.stop);
    }
    auto ours = written_on_the_side(targets, launch);
    run_one_by_one(lanes);
    return verdict_of(examiner, *call.device, {}, std::move(ours), copies_of(targets));
  };
  return fuser.try_to_launch({*answer, call, holdables, launch, examine}, reason);
}

void Update::run_one_by_one(Lanes lanes) {
  if (lanes.start == lanes.stop) return;
  const size_t count = lanes.stop - lanes.start;
  for (const auto& [holdable, arguments, lists] : calls_) {
    c10::Stack stack;
    for (auto next = lists.begin(); const auto& value : arguments) {
      if (value.isNone()) {
        stack.emplace_back(c10::ArrayRef(lists_[*next++].tensors).slice(lanes.start, count));
      } else if (value.isList()) {
        c10::impl::GenericList numbers(value.toList().elementType());
        for (const auto& each : value.toListRef().slice(lanes.start, count))
          numbers.push_back(each);
        stack.emplace_back(std::move(numbers));
      } else {
        stack.push_back(value);
      }
    }
    holdable.handle.callBoxed(stack);
    for (size_t at = 0; !holdable.is_in_place && at < count; ++at) {
      auto* made = storage_of(impl_of(stack[0].toListRef()[at].toTensor()));
      storage_of(impl_of(lists_[lists.back()].tensors[lanes.start + at]))
          ->set_data_ptr_noswap(std::move(made->data_ptr_));
    }
  }
}

}  // namespace tritonops
