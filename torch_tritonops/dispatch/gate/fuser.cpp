#include "fuser.hpp"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

namespace tritonops {
namespace {

constexpr size_t kFreeDescriptions = 8;  // for each class

// `profiling/trace.py` knows these names.
constexpr const char *kFlush = "tritonops::flush", *kFused = "tritonops::fused ";

std::string name_of(c10::ArrayRef<const Holdable*> calls) {
  std::string name = kFused + calls[0]->name;
  for (const auto* each : calls.slice(1)) name += "+" + each->name;
  return name;
}

void retire(Chain& chain, c10::ArrayRef<Held*> group) {
  std::erase_if(chain.ops, [&](const auto& op) { return std::ranges::count(group, op.get()); });
}

}  // namespace

c10::Stack copies_of(const Tensors& tensors) {
  const Bypass natively;
  c10::Stack copies;
  for (const auto& each : tensors) copies.emplace_back(each.clone());
  return copies;
}

c10::Stack written_on_the_side(const Tensors& targets, c10::function_ref<void()> write) {
  const auto before = copies_of(targets);
  const auto put_back = c10::make_scope_exit([&] {
    const Bypass natively;
    for (size_t at = 0; at < targets.size(); ++at) targets[at].copy_(before[at].toTensor());
  });
  write();
  return copies_of(targets);
}

SharedAnswer Fuser::answer_for(const Call& call, Setting setting, bool is_a_chain) {
  if (auto answer = gate_.cache.find(call.words)) return answer;
  Branch missing;
  auto answer = gate_.classes.find(call.words, missing);
  if (answer) {
    ++gate_.by_class;
  } else {
    const auto hash = std::hash<std::string_view>{}(bytes_of(call.words));
    const bool may_wait = !setting.admits_all && !setting.force;
    const size_t free_plans = is_a_chain ? 0 : kFreeDescriptions;
    const bool is_new = !gate_.admission.recall(hash);
    const bool keeps_pace = may_wait && setting.compile != Compile::kWait;
    if ((keeps_pace && !gate_.pace.has_time()) ||
        (may_wait && !gate_.admission.admits(hash, missing, call.bytes, free_plans))) {
      if (is_new && setting.compiles_in_background())
        gate_.remember_as_waiting(call.words, nullptr);
      return nullptr;
    }
    auto planned = gate_.pace.spend(keeps_pace, [&] { return gate_.ask_python(call.words, {}); });
    if (std::holds_alternative<Reason>(planned)) return nullptr;
    answer = std::get<SharedAnswer>(std::move(planned));
  }
  gate_.cache.put(call.words, answer);
  return answer;
}

void Fuser::run(Chain& chain, const char* reason, size_t most_left) try {
  RECORD_FUNCTION(kFlush, c10::ArrayRef<const c10::IValue>());
  chain.drop_dead_ops();
  while (chain.ops.size() > most_left || chain.writes_to_memory()) {
    run_a_group(chain, reason);
    for (const auto& op : chain.ops) op->for_each_buffer([](Buffer& each) { each.mark_again(); });
  }
} catch (const c10::OutOfMemoryError&) {
  finish_after_an_error(chain);  // one by one, they may need less
} catch (...) {
  finish_after_an_error(chain);
  throw;
}

// An interrupt or a mismatch costs no result. If an op itself fails, those from it on are lost, as
// they would never have been made without the queue.
void Fuser::finish_after_an_error(Chain& chain) try {
  while (!chain.ops.empty()) run_alone(chain, *chain.ops[0]);
} catch (const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  for (const auto& op : std::exchange(chain.ops, {})) {
    for (const auto& each : op->results) {
      if (each) each->lose(own ? own->what_without_backtrace() : error.what());
    }
  }
  throw;
}

void Fuser::run_a_group(Chain& chain, const char* reason) {
  if (chain.ops.size() == 1) {
    chain.ops[0]->site.note_group_of(1);
    return run_alone(chain, *chain.ops[0]);
  }
  const Setting setting = chain.ops[0]->holdable.op->setting;
  Call call;
  begin(call);
  const auto buffers = chain.write(call);
  call.device = chain.ops[0]->call.device;
  const auto answer = answer_for(call, setting, /*is_a_chain=*/true);
  Group group;
  if (answer && answer->plan) {
    for (const auto at : answer->plan->group) group.push_back(chain.ops[at].get());
  } else {
    for (const auto& op : chain.ops) group.push_back(op.get());
  }
  for (const auto* op : group) op->site.note_group_of(group.size());
  const bool has_a_kernel = answer && answer->plan && !answer->plan->steps.empty();
  if (has_a_kernel && headroom_.is_exceeded_by(chain, group, *call.device)) {
    return run_alone(chain, *group[0]);  // which may free an input, and leave room for the rest
  }
  if (has_a_kernel && try_to_fuse(chain, {*answer, call, group, buffers}, reason)) return;
  for (auto* op : group) run_alone(chain, *op);
}

// Its inputs are freed at once, as they would have been without the queue.
void Fuser::run_alone(Chain& chain, Held& held) {
  held.run_alone();
  retire(chain, &held);
}

bool Fuser::try_to_fuse(Chain& chain, Launching launching, const char* reason) {
  c10::SmallVector<const Holdable*, 16> calls;
  for (const auto* each : launching.group) calls.push_back(&each->holdable);
  const auto launch = [&] {
    auto made = launching.answer.run(launching.call);
    for (size_t at = 0; at < made.size(); ++at) {
      if (made[at].defined()) launching.buffers[at]->adopt(std::move(made[at]));
    }
    retire(chain, launching.group);
  };
  const auto compare = [&](PythonObject examiner) { return examine(chain, launching, examiner); };
  return try_to_launch({launching.answer, launching.call, calls, launch, compare}, reason);
}

bool Fuser::try_to_launch(const Attempt& attempt, const char* reason) {
  const auto& [answer, call, calls, launch, examine] = attempt;
  const Setting setting = calls[0]->op->setting;
  const Plan& plan = *answer.plan;
  if (plan.standing == Standing::kFailed && !setting.verify) return false;
  if (answer.convert_scalars(call) || gate_.load_for(answer, call, setting.compile)) return false;
  const auto examiner = setting.verify ? plan.verifier : plan.trial;
  Standing standing = Standing::kPassed;
  if (setting.verify || plan.standing != Standing::kPassed) {
    if (gate_.is_paced(setting) && !gate_.pace.has_time()) return false;
    standing = standing_of(examiner, *call.device, answer.bytes_moved());
    if (!setting.verify && standing != Standing::kPostponed) plan.standing = standing;
    if (standing == Standing::kFailed || standing == Standing::kPostponed) return false;
  }

  if (!plan.name) plan.name = &*names_.insert(name_of(calls)).first;
  if (standing == Standing::kDue) {
    standing = gate_.pace.spend(gate_.is_paced(setting), [&] { return examine(examiner); });
    if (!setting.verify && standing != Standing::kPostponed) plan.standing = standing;
  } else {
    RECORD_FUNCTION(plan.name->c_str(), c10::ArrayRef<const c10::IValue>());
    launch();
    for (const auto* each : calls) ++*each->op->accelerated;
    *calls.back()->op->bytes_moved += answer.bytes_moved();
  }
  if (standing != Standing::kPassed) return true;
  for (const auto* each : calls) ++*each->op->fused;
  const std::lock_guard lock(tables_mutex);
  ++counts_[{plan.name, reason}];
  return true;
}

Standing Fuser::examine(Chain& chain, Launching launching, PythonObject examiner) {
  auto& [answer, call, group, buffers] = launching;
  Tensors targets;
  for (const auto* op : group) {
    if (op->holdable.is_in_place && op->results[0]->has_memory()) targets.push_back(op->input(0));
  }
  Tensors made;
  auto ours = written_on_the_side(targets, [&] { made = launching.answer.run(launching.call); });
  c10::SmallVector<SharedBuffer, 32> kept;
  for (size_t at = 0; at < buffers.size(); ++at) {
    kept.push_back(SharedBuffer::reclaim_copy(made[at].defined() ? buffers[at] : nullptr));
  }
  for (auto* op : group) run_alone(chain, *op);
  auto theirs = copies_of(targets);
  for (size_t at = 0; at < kept.size(); ++at) {
    if (!kept[at]) continue;
    const Layout line{made[at].scalar_type(), made[at].sizes(), made[at].strides()};
    ours.emplace_back(made[at]), theirs.emplace_back(plain_tensor(kept[at]->storage(), line));
  }
  return verdict_of(examiner, *call.device, {}, std::move(ours), std::move(theirs));
}

std::vector<ChainCount> Fuser::counts() const {
  const std::lock_guard lock(tables_mutex);
  std::vector<ChainCount> counts;
  for (const auto& [key, count] : counts_) {
    counts.push_back({key.first->substr(std::strlen(kFused)), key.second, count});
  }
  return counts;
}

}  // namespace tritonops
