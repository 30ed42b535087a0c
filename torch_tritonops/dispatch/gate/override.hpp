// The one kernel behind every override. It knows an op only by its schema: Python plans each new
// kind of call, and this replays the answer.
#pragma once

#include "gate.hpp"
#include "prefilter.hpp"
#include "registration.hpp"

namespace tritonops {

template <class Result>
constexpr bool are_new_tensors = false;

template <std::same_as<at::Tensor>... Each>
constexpr bool are_new_tensors<std::tuple<Each...>> = true;

class Override final : public Registration {
 public:
  Override(Gate& gate, Op& op, c10::OperatorHandle handle, const Overload& overload);

  void call_boxed(c10::DispatchKeySet keys, c10::Stack& stack) override;

  // The same steps for a caller that has the arguments unboxed, as nearly all do. Boxing a list
  // allocates, which would add microseconds even to a call that is switched off.
  template <class Kind, class Result, class... Arguments>
  [[gnu::noinline]] Result call_typed(c10::DispatchKeySet keys, Arguments... arguments) {
    Setting setting = op_.setting;
    Recurrence recurrence;
    const c10::KernelFunction* next = &native();
    // A native `.out` form may call the plain one. That is the same call, already declined.
    bool bypasses = op_.delegate;
    if (!setting.is_on() || Bypass::covers(op_) || is_internal(Kind{}, arguments...)) {
      bypasses = bypasses && !Bypass::covers(op_);
    } else if (const auto reason = prefilter(Kind{}, op_, recurrence, arguments...);
               reason && !setting.force && !(reason == kRare && setting.admits_all)) {
      ++*op_.declined[*reason];
      bypasses |= op_.is_elementwise;
    } else if constexpr (!std::is_same_v<std::remove_cvref_t<Result>, at::Tensor> &&
                         !are_new_tensors<Result>) {
      next = &boxed, bypasses = false;  // several outs are left for torch to unbox
    } else if (setting.verify) {
      next = &boxed, bypasses = false;
    } else {
      setting.admits_all |= recurrence.has_waited();
      Call call;
      gate_.begin(call, planner_, setting, op_.follows_cudnn);
      size_t at = 0;
      (add(call, at++, arguments), ...);
      const auto answer = gate_.decide(call, &op_, setting);
      if (answer &&
          (answer->plan->standing != Standing::kPassed || !answer->plan->left_to_aten.empty())) {
        next = &boxed, bypasses = false;  // a further call needs the arguments on a stack
      } else if (auto results = answer ? counted(*answer, answer->run(call)) : Tensors();
                 results.empty()) {
        recurrence.start_again();
        bypasses = true;
      } else if constexpr (std::is_reference_v<Result>) {
        return const_cast<Result>(own_reference(results[0], arguments...));
      } else if constexpr (are_new_tensors<Result>) {
        return [&]<size_t... at>(std::index_sequence<at...>) {
          return Result(std::move(results[at])...);
        }(std::make_index_sequence<std::tuple_size_v<Result>>());
      } else {
        return std::move(results[0]);
      }
    }
    std::optional<Bypass> bypass;
    if (bypasses) bypass.emplace(&op_);
    return next->call<Result, Arguments...>(handle, keys, std::forward<Arguments>(arguments)...);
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

  // Each returns the call's results, or none if it is declined.
  Tensors counted(const Answer& answer, Tensors results);
  Tensors run_examined(const Answer& answer, Call& call, c10::DispatchKeySet keys,
                       const c10::Stack& stack, bool verifies);

  // Asks the native kernel for the results that a plan has left to it.
  void complete(Tensors& results, const Row& left, c10::DispatchKeySet keys,
                const c10::Stack& stack);

  Gate& gate_;
  Op& op_;
  const PythonObject planner_;
  const size_t count_, outs_;  // of the arguments
  std::vector<char> is_scalar_;
};

// Each copy of typed.cpp adds one, which gives an override its typed entry if it has that.
inline std::vector<void (*)(Override&)> typed_entry_offers;

}  // namespace tritonops
