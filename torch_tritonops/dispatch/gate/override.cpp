#include "override.hpp"

#include "values.hpp"

namespace tritonops {

Override::Override(Gate& gate, Op& op, c10::OperatorHandle handle, const Overload& overload)
    : Registration(handle, gate.key),
      gate_(gate),
      op_(op),
      planner_(overload.planner),
      count_(handle.schema().arguments().size()),
      outs_(overload.outs),
      is_scalar_(count_) {
  for (const auto at : overload.scalars) is_scalar_[at] = true;
  for (const auto offer : typed_entry_offers) offer(*this);
}

void Override::call_boxed(c10::DispatchKeySet keys, c10::Stack& stack) {
  const Setting setting = op_.setting;
  const bool is_bypassed = Bypass::covers(op_);
  if (setting.on && !is_bypassed) {
    Call call;
    gate_.begin(call, planner_, setting.force);
    for (size_t at = 0; at < count_; ++at) add(call, at, torch::jit::peek(stack, at, count_));
    Tensors results;
    if (const auto answer = gate_.decide(call, &op_, setting)) {
      results = setting.verify ? run_and_verify(*answer, call, keys, stack) : run(*answer, call);
    }
    if (!results.empty()) {
      torch::jit::drop(stack, count_);
      std::ranges::move(results, std::back_inserter(stack));
      return;
    }
  }
  std::optional<Bypass> bypass;
  if (!is_bypassed && (setting.on || op_.delegate)) bypass.emplace(&op_);
  native().callBoxed(handle, keys, &stack);
}

Tensors Override::run(const Answer& answer, Call& call) {
  auto results = answer.run(call);
  if (results.empty()) return ++*op_.declined[kMiscounted], results;
  ++*op_.accelerated;
  *op_.bytes_moved += answer.bytes_moved();
  return results;
}

// The native kernel gets a copy of each tensor that the plan writes, and so does the comparison.
Tensors Override::run_and_verify(const Answer& answer, Call& call, c10::DispatchKeySet keys,
                                 const c10::Stack& stack) {
  const Bypass bypass;
  c10::Stack twin(stack.end() - count_, stack.end()), given = twin, written, copies;
  for (const auto slot : answer.plan->written) {
    const auto& tensor = written.emplace_back(call.tensor(slot));
    const auto is_it = [&](const c10::IValue& each) { return each.is(tensor); };
    std::ranges::replace_if(twin, is_it, copies.emplace_back(tensor.toTensor().clone()));
    if (op_.has_exact) std::ranges::replace_if(given, is_it, tensor.toTensor().clone());
  }
  native().callBoxed(handle, keys, &twin);
  auto results = run(answer, call);
  c10::Stack ours(results.begin(), results.end());
  ours.insert(ours.end(), written.begin(), written.end());
  twin.insert(twin.end(), copies.begin(), copies.end());
  compare_in_python(op_, Values(given).slice(0, count_ - outs_), ours, twin);
  return results;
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
