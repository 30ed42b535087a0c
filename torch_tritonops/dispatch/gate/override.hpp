// The one kernel behind every override. It knows an op only by its schema: Python plans each new
// kind of call, and this replays the answer.
#pragma once

#include "key.hpp"
#include "state.hpp"

namespace torch::jit {
// Its header would bring in all of TorchScript, for the build to parse.
TORCH_PYTHON_API py::object toPyObject(IValue value);
}  // namespace torch::jit

namespace tritonops {

class Override final : public Registration {
 public:
  Override(Gate& gate, Op& op, c10::OperatorHandle handle, py::object planner, size_t outs,
           const Row& scalars)
      : Registration(handle, gate.key),
        gate_(gate),
        op_(op),
        planner_(std::move(planner)),
        count_(handle.schema().arguments().size()),
        outs_(outs),
        is_scalar_(count_) {
    for (const auto at : scalars) is_scalar_[at] = true;
  }

  void call_boxed(c10::DispatchKeySet keys, c10::Stack& stack) override {
    const Setting setting = op_.setting;
    if (!setting.on || Bypass::covers(op_)) return native().callBoxed(handle, keys, &stack);
    Call call;
    gate_.begin(call, planner_, setting.force);
    for (size_t at = 0; at < count_; ++at) add(call, at, torch::jit::peek(stack, at, count_));
    const auto plan = decide(call, setting);
    if (!plan) {
      // A native `.out` form may call the plain one. That is the same call, already declined.
      const Bypass bypass(&op_);
      return native().callBoxed(handle, keys, &stack);
    }
    auto results = setting.verify ? run_and_verify(*plan, call, keys, stack) : run(*plan, call);
    torch::jit::drop(stack, count_);
    std::ranges::move(results, std::back_inserter(stack));
  }

  // The same steps for a caller that has the arguments unboxed, as nearly all do. Boxing a list
  // allocates, which would add microseconds even to a call that is switched off.
  template <class Overload, class Result, class... Arguments>
  Result call_typed(c10::DispatchKeySet keys, Arguments... arguments) {
    const auto pass_to = [&](const c10::KernelFunction& kernel) -> Result {
      return kernel.call<Result, Arguments...>(handle, keys, std::forward<Arguments>(arguments)...);
    };
    const Setting setting = op_.setting;
    if (!setting.on || Bypass::covers(op_)) return pass_to(native());
    if (const auto reason = prefilter(Overload{}, arguments...); reason && !setting.force) {
      ++*op_.declined[*reason];
      return pass_to(native());
    }
    // Several results are left for torch to unbox.
    if constexpr (std::is_same_v<std::remove_cvref_t<Result>, at::Tensor>) {
      if (setting.verify) return pass_to(boxed);
      Call call;
      gate_.begin(call, planner_, setting.force);
      size_t at = 0;
      (add(call, at++, arguments), ...);
      const auto plan = decide(call, setting);
      if (!plan) {
        const Bypass bypass(&op_);
        return pass_to(native());
      }
      auto results = run(*plan, call);
      if constexpr (std::is_reference_v<Result>) {
        return const_cast<Result>(own_reference(results[0], arguments...));
      } else {
        return std::move(results[0]);
      }
    } else {
      return pass_to(boxed);
    }
  }

 private:
  void add(Call& call, size_t at, const auto& argument) const {
    call.by_kind = is_scalar_[at];
    call.write(argument);
  }

  // The caller's argument that holds the result.
  static const at::Tensor& own_reference(const at::Tensor& result, const auto&... arguments) {
    const at::Tensor* found = nullptr;
    const auto consider = [&]<class Argument>(const Argument& each) {
      if constexpr (std::is_same_v<Argument, at::Tensor>) {
        if (each.is_same(result)) found = &each;
      }
    };
    (consider(arguments), ...);
    TORCH_CHECK(found, "torch_tritonops has a plan that returns the wrong tensor");
    return *found;
  }

  // The plan to run, or none if the call is declined, in which case it has been counted.
  std::shared_ptr<const Plan> decide(Call& call, Setting setting) {
    auto answer = call.is_opaque ? Answer{op_.declined[kOpaque]} : gate_.cache.find(call.words);
    if (!answer && op_.needs_admission && !setting.force && !gate_.admission.admits(call)) {
      answer = Answer{op_.declined[kRare]};
    } else if (!answer || is_stale(*answer, setting)) {
      if (!Py_IsInitialized()) return nullptr;  // the process is ending
      answer = gate_.ask(call, setting.compile, &op_);
    }
    if (const auto reason = answer->plan ? answer->plan->prepare(call) : std::nullopt) {
      answer = Answer{op_.declined[*reason]};
    }
    if (!answer->plan) ++*answer->counter;
    return std::move(answer->plan);
  }

  bool is_stale(const Answer& answer, Setting setting) const {
    return answer.kernels_then && (setting.compile || *answer.kernels_then != gate_.kernel_count);
  }

  Tensors run(const Plan& plan, Call& call) {
    auto results = plan.run(call);
    ++*op_.accelerated;
    return results;
  }

  // The native kernel gets a copy of each tensor that the plan writes.
  Tensors run_and_verify(const Plan& plan, Call& call, c10::DispatchKeySet keys,
                         const c10::Stack& stack) {
    const Bypass bypass;
    c10::Stack twin(stack.end() - count_, stack.end()), written, copies;
    for (const auto slot : plan.written) {
      const auto& tensor = written.emplace_back(Slots{call}[slot]);
      const auto is_it = [&](const c10::IValue& each) { return each.is(tensor); };
      std::ranges::replace_if(twin, is_it, copies.emplace_back(tensor.toTensor().clone()));
    }
    native().callBoxed(handle, keys, &twin);
    auto results = run(plan, call);
    c10::Stack ours(results.begin(), results.end());
    ours.insert(ours.end(), written.begin(), written.end());
    twin.insert(twin.end(), copies.begin(), copies.end());
    const py::gil_scoped_acquire gil;
    const auto listed = [](c10::ArrayRef<c10::IValue> values) {
      py::list list;
      for (const auto& value : values) list.append(torch::jit::toPyObject(value));
      return list;
    };
    const auto inputs = torch::jit::last(stack, count_).slice(0, count_ - outs_);
    op_.compare(listed(inputs), listed(ours), listed(twin));
    return results;
  }

  Gate& gate_;
  Op& op_;
  const py::object planner_;
  const size_t count_, outs_;  // of the arguments
  std::vector<char> is_scalar_;
};

// `Overload` is one of the records in `at::_ops`, each of which gives an overload's C++ signature.
template <class Overload, class Signature = typename Overload::schema>
struct Typed;

template <class Overload, class Result, class... Arguments>
struct Typed<Overload, Result(Arguments...)> {
  static void offer_to(Override& candidate) {
    if (candidate.handle.operator_name() !=
        c10::OperatorName(Overload::name, Overload::overload_name))
      return;
    owner = &candidate;
    candidate.typed = {reinterpret_cast<void*>(&call), (c10::has_symint<Arguments>::value || ...)};
  }

  static Result call(c10::OperatorKernel*, c10::DispatchKeySet keys, Arguments... arguments) {
    return owner->call_typed<Overload, Result, Arguments...>(keys,
                                                             std::forward<Arguments>(arguments)...);
  }

  static inline Override* owner;
};

}  // namespace tritonops
