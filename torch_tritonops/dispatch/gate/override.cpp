#include "override.hpp"

#include <ATen/core/LegacyTypeDispatch.h>

#include "barrier.hpp"
#include "examination.hpp"
#include "values.hpp"

namespace tritonops {
namespace {

// The arguments of a call, with a copy in place of each tensor that it writes.
struct Twin {
  c10::Stack arguments, copies{};

  Twin(Values given, Values written) : arguments(given.vec()) {
    for (const auto& tensor : written) {
      const auto is_it = [&](const c10::IValue& each) { return each.is(tensor); };
      std::ranges::replace_if(arguments, is_it, copies.emplace_back(tensor.toTensor().clone()));
    }
  }
};

}  // namespace

Override::Override(Gate& gate, Op& op, c10::OperatorHandle handle, const Overload& overload)
    : Registration(handle, gate.key),
      gate_(gate),
      op_(op),
      planner_(overload.planner),
      count_(handle.schema().arguments().size()),
      outs_(overload.outs),
      prefilter_(op, overload.name),
      is_scalar_(count_) {
  for (const auto at : overload.scalars) is_scalar_[at] = true;
  for (size_t at = 0; at < count_; ++at) {
    const auto* alias = handle.schema().arguments()[at].alias_info();
    if (alias && alias->isWrite()) written_ = at;
  }
  typed = typed_entry_for(*this, overload.name, overload.form);
}

TypedCall::TypedCall(Override& owner, c10::DispatchKeySet keys, TypedArguments arguments) {
  owner.call_typed(keys, arguments, *this);
}

TypedCall::~TypedCall() = default;

void Override::call_typed(c10::DispatchKeySet keys, TypedArguments arguments, TypedCall& outcome) {
  if (written_) outcome.written = arguments[*written_].tensor();
  const Next next = try_typed(arguments, outcome.results);
  if (next == Next::kNowhere) return;
  if (next != Next::kBoxed) {
    // A native `.out` form may call the plain one. That is the same call, already declined.
    if (next == Next::kNativeAsDeclined || (op_.delegate && !Bypass::covers(op_))) {
      outcome.bypass.emplace(&op_);
    }
    outcome.native = native_unboxed();
    if (outcome.native.function || outcome.native.function_of_integers) return;
  }
  c10::Stack stack;
  stack.reserve(count_);
  for (const auto& each : arguments) stack.push_back(each.type->box(each.value));
  next == Next::kBoxed ? call_boxed(keys, stack) : native().callBoxed(handle, keys, &stack);
  for (auto& each : stack) outcome.results.push_back(std::move(each).toTensor());
}

Override::Next Override::try_typed(TypedArguments arguments, Tensors& results) {
  Setting setting = op_.setting;
  if (!setting.is_on()) return watch(setting), Next::kNative;
  if (setting.fuses) invite_to_the_barrier();
  if (Bypass::covers(op_) || prefilter_.is_internal(arguments)) return Next::kNative;
  Recurrence recurrence(setting.compiles_in_background());
  const auto reason = prefilter_.reason_for(arguments, recurrence);
  if (reason && !setting.force && !(reason == kRare && setting.admits_all)) {
    ++*op_.declined[*reason];
    return op_.is_elementwise ? Next::kNativeAsDeclined : Next::kNative;
  }
  if (setting.verify) return Next::kBoxed;
  setting.admits_all |= recurrence.has_waited();
  Call call;
  gate_.begin(call, planner_, setting, op_.follows_cudnn);
  for (size_t at = 0; at < count_; ++at) {
    call.by_kind = is_scalar_[at];
    arguments[at].type->write(arguments[at].value, call);
  }
  if (const auto answer = gate_.decide(call, &op_, setting)) {
    // A further call, to compare or to complete the results, needs the arguments on a stack.
    const Plan& plan = *answer->plan;
    if (plan.standing != Standing::kPassed || !plan.left_to_aten.empty()) return Next::kBoxed;
    results = counted(*answer, answer->run(call));
    if (!results.empty()) return Next::kNowhere;
  }
  watch(setting);
  recurrence.start_again();
  return Next::kNativeAsDeclined;
}

bool Override::would_accelerate(const Call& described) {
  const Setting setting = op_.setting;
  Call call{.words = described.words, .scalars = described.scalars, .bytes = described.bytes};
  call.words[kEntry] = reinterpret_cast<int64_t>(planner_), call.words[kForce] = setting.force;
  return is_taken_as_it_is(call, setting);
}

bool Override::would_accelerate(Values arguments) {
  const Setting setting = op_.setting;
  if (!setting.is_on() || !is_topmost()) return false;
  Call call;
  write_key(call, setting, arguments);
  return is_taken_as_it_is(call, setting);
}

void Override::write_key(Call& call, Setting setting, Values arguments) const {
  gate_.begin(call, planner_, setting, op_.follows_cudnn);
  for (size_t at = 0; at < count_; ++at) {
    call.by_kind = is_scalar_[at];
    call.write(arguments[at]);
  }
}

bool Override::is_taken_as_it_is(Call& call, Setting setting) {
  const auto answer = gate_.decide(call, &op_, setting, /*counts=*/false);
  return answer && !answer->plan->corrects && answer->plan->standing == Standing::kPassed;
}

void Override::watch(Setting setting) const {
  if (setting.is_watched && !Bypass::covers(op_)) ++*op_.left_to_max;
}

void Override::call_boxed(c10::DispatchKeySet keys, c10::Stack& stack) {
  const Setting setting = op_.setting;
  const bool is_bypassed = Bypass::covers(op_);
  if (setting.is_on() && !is_bypassed) {
    Call call;
    write_key(call, setting, torch::jit::last(stack, count_));
    Tensors results;
    if (const auto answer = gate_.decide(call, &op_, setting)) {
      const bool keeps_pace = !answer->plan->corrects && gate_.is_paced(setting);
      if (!setting.verify && answer->plan->standing == Standing::kPassed) {
        results = counted(*answer, answer->run(call));
      } else if (keeps_pace && !gate_.pace.has_time()) {
        ++*op_.declined[kPaced];
      } else {
        results = gate_.pace.spend(
            keeps_pace, [&] { return run_examined(*answer, call, keys, stack, setting.verify); });
      }
      complete(results, answer->plan->left_to_aten, keys, stack);
    }
    if (!results.empty()) {
      torch::jit::drop(stack, count_);
      std::ranges::move(results, std::back_inserter(stack));
      return;
    }
  }
  watch(setting);
  std::optional<Bypass> bypass;
  if (!is_bypassed && (setting.is_on() || op_.delegate)) bypass.emplace(&op_);
  native().callBoxed(handle, keys, &stack);
}

void Override::complete(Tensors& results, const Row& left, c10::DispatchKeySet keys,
                        const c10::Stack& stack) {
  if (results.empty() || left.empty()) return;
  c10::Stack values(stack.end() - count_, stack.end());
  std::vector<bool> mask(results.size());
  for (const auto at : left) mask[at] = true;
  values.back() = mask;
  const Bypass bypass(&op_);
  native().callBoxed(handle, keys, &values);
  for (const auto at : left) results[at] = std::move(values[at]).toTensor();
}

Tensors Override::counted(const Answer& answer, Tensors results) {
  if (results.empty()) return ++*op_.declined[kMiscounted], results;
  ++*op_.accelerated;
  *op_.bytes_moved += answer.bytes_moved();
  return results;
}

// The native kernel runs first, on copies, so that it raises its own errors. If our results are
// then not taken, what our plan wrote is put back.
Tensors Override::run_examined(const Answer& answer, Call& call, c10::DispatchKeySet keys,
                               const c10::Stack& stack, bool verifies) {
  const Bypass bypass;
  const at::AutoDispatchBelowADInplaceOrView copies_have_no_history;
  const Plan& plan = *answer.plan;
  const PythonObject examiner = verifies ? op_.verifier : plan.trial;
  const auto device = call.tensors[0]->device();
  const bool may_go_unexamined = verifies || plan.corrects;
  const auto accepts = [&](Standing standing) {
    if (!verifies && standing != Standing::kPostponed) plan.standing = standing;
    if (standing == Standing::kFailed) return ++*op_.declined[kDiffers], false;
    if (standing == Standing::kPassed || may_go_unexamined) return true;
    return ++*op_.declined[kUntried], false;
  };
  const auto before = standing_of(examiner, device, answer.bytes_moved());
  if (before != Standing::kDue)
    return accepts(before) ? counted(answer, answer.run(call)) : Tensors();

  const Values arguments = Values(stack).slice(stack.size() - count_);
  c10::Stack written, native;
  for (const auto slot : plan.written) written.emplace_back(call.tensor(slot));
  std::optional<Twin> original;
  Tensors results;
  try {
    original.emplace(arguments, written);
    if (!plan.corrects) {
      Twin twin(arguments, written);
      this->native().callBoxed(handle, keys, &twin.arguments);
      native = std::move(twin.arguments);
      native.insert(native.end(), twin.copies.begin(), twin.copies.end());
    }
    results = answer.run(call);
  } catch (const c10::OutOfMemoryError&) {
    if (accepts(Standing::kPostponed)) throw;
    return {};
  }
  if (results.empty()) return counted(answer, results);

  c10::Stack ours(results.begin(), results.end());
  ours.insert(ours.end(), written.begin(), written.end());
  const auto inputs = Values(original->arguments).slice(0, count_ - outs_).vec();
  const auto put_back = [&] {
    for (size_t at = 0; at < written.size(); ++at) {
      written[at].toTensor().copy_(original->copies[at].toTensor());
    }
  };
  try {
    if (accepts(verdict_of(examiner, device, inputs, ours, native)))
      return counted(answer, results);
  } catch (...) {
    put_back();
    throw;
  }
  put_back();
  return {};
}

void Gate::add_overload(Op& op, const Overload& overload) {
  const auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(overload.name.c_str(), overload.form.c_str());
  op.overloads.push_back(new Override(*this, op, handle, overload));
}

void Op::enter() const {
  for (auto* overload : overloads) overload->enter();
}

void Op::leave() const {
  for (auto* overload : overloads) overload->leave();
}

}  // namespace tritonops
