// The one kernel behind every override. It knows an op only by its schema: Python plans each new
// kind of call, and this replays the answer.
#pragma once

#include "gate.hpp"
#include "prefilter.hpp"
#include "registration.hpp"
#include "values.hpp"

namespace tritonops {

class Override final : public Registration {
 public:
  Override(Gate& gate, Op& op, c10::OperatorHandle handle, const Overload& overload);

  void call_boxed(c10::DispatchKeySet keys, c10::Stack& stack) override;

  // The same steps, for a caller that has not boxed its arguments.
  void call_typed(c10::DispatchKeySet keys, TypedArguments arguments, TypedCall& outcome);

  // Whether our kernel would take a call that has this key, but for its entry. Nothing is counted.
  bool would_accelerate(const Call& described);

  // The same for a call whose tensors have their memory.
  bool would_accelerate(Values arguments);

 private:
  // Where a typed call goes next.
  enum class Next { kNowhere, kNative, kNativeAsDeclined, kBoxed };

  void write_key(Call& call, Setting setting, Values arguments) const;
  bool is_taken_as_it_is(Call& call, Setting setting);
  Next try_typed(TypedArguments arguments, Tensors& results);

  // Counts a native call that only the mode keeps from our kernels.
  void watch(Setting setting) const;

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
  const Prefilter prefilter_;
  std::vector<char> is_scalar_;
  std::optional<size_t> written_;  // the place of the argument that holds the result
};

}  // namespace tritonops
