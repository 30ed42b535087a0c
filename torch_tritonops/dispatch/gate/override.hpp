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

// Sends this thread's calls to the native kernels: those of one op, or with none given, all.
class Bypass {
 public:
  explicit Bypass(const Op* op = nullptr) : current_(innermost_), outer_(current_), op_(op) {
    current_ = this;
  }
  ~Bypass() { current_ = outer_; }

  static bool covers(const Op& op) {
    const Bypass* bypass = innermost_;
    return bypass && (!bypass->op_ || bypass->op_ == &op);
  }

 private:
  static inline thread_local const Bypass* innermost_ = nullptr;
  const Bypass*& current_;
  const Bypass* outer_;
  const Op* op_;
};

class Override final : public Registration {
 public:
  Override(Gate& gate, Op& op, c10::OperatorHandle handle)
      : Registration(handle, gate.key), gate_(gate), op_(op) {
    const auto& arguments = handle.schema().arguments();
    count_ = arguments.size();
    has_out_ = arguments.back().is_out();
    for (size_t at = 0; at < count_; ++at) {
      const auto* alias = arguments[at].alias_info();
      if (alias && alias->isWrite()) written_ = at;
    }
  }

  void call_boxed(c10::DispatchKeySet keys, c10::Stack& stack) override {
    const Setting setting = op_.setting;
    if (!setting.on || Bypass::covers(op_)) return native().callBoxed(handle, keys, &stack);
    Call call(*this, setting);
    for (const auto& argument : torch::jit::last(stack, count_)) call.add(argument);
    const auto plan = decide(call);
    if (!plan) {
      // A native `.out` form may call the plain one. That is the same call, already declined.
      const Bypass bypass(&op_);
      return native().callBoxed(handle, keys, &stack);
    }
    auto result = setting.verify ? run_and_verify(*plan, call, keys, stack) : run(*plan, call);
    torch::jit::drop(stack, count_);
    stack.emplace_back(std::move(result));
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
    if (const auto reason = screen(Overload{}, arguments...); reason && !setting.force) {
      ++*op_.declined[*reason];
      return pass_to(native());
    }
    if (setting.verify) return pass_to(boxed);
    Call call(*this, setting);
    (call.add(arguments), ...);
    const auto plan = decide(call);
    if (!plan) {
      const Bypass bypass(&op_);
      return pass_to(native());
    }
    if constexpr (std::is_reference_v<Result>) {
      run(*plan, call);
      return const_cast<Result>(*call.out);  // the caller's own reference
    } else {
      return run(*plan, call);
    }
  }

 private:
  // A key starts with these, and goes on with the arguments.
  enum Header { kOverride, kForce, kDeterministic, kArguments };

  struct Call : KeyWriter {
    Call(const Override& overload, Setting setting) : setting(setting), written(overload.written_) {
      push(reinterpret_cast<int64_t>(&overload), setting.force,
           overload.gate_.context.deterministicAlgorithms());
    }

    template <class Argument>
    void add(const Argument& argument) {
      if (added++ == written) {
        if constexpr (std::is_same_v<Argument, at::Tensor>) will_write(argument);
        if constexpr (std::is_same_v<Argument, c10::IValue>) will_write(argument.toTensor());
      }
      write(argument);
    }

    void will_write(const at::Tensor& tensor) {
      out = &tensor;
      out_slot = addresses.size();
      // A copy-on-write tensor gets memory of its own here, before any address is compared.
      if (is_plain(*tensor.unsafeGetTensorImpl())) tensor.storage().mutable_data();
    }

    const Setting setting;
    const std::optional<size_t> written;
    size_t added = 0, out_slot = 0;
    const at::Tensor* out = nullptr;
  };

  // The plan to run, or none if the call is declined, in which case it has been counted.
  std::shared_ptr<const Plan> decide(const Call& call) {
    auto answer = gate_.cache.find(call.words);
    if (!answer && op_.patient && !call.setting.force && !gate_.patience.is_repaid(call)) {
      answer = Answer{op_.declined[kRare]};
    } else if (!answer || is_stale(*answer, call.setting)) {
      if (!Py_IsInitialized()) return nullptr;  // the process is ending
      answer = ask(call);
    }
    if (answer->plan && call.out && answer->plan->overlaps(call.addresses, call.out_slot)) {
      answer = Answer{op_.declined[kOverlap]};
    }
    if (!answer->plan) ++*answer->counter;
    return std::move(answer->plan);
  }

  bool is_stale(const Answer& answer, Setting setting) const {
    return answer.kernels_then && (setting.compile || *answer.kernels_then != gate_.kernel_count);
  }

  C10_NOINLINE Answer ask(const Call& call) {
    const Bypass planning_copies_too;
    const py::gil_scoped_acquire gil;
    const size_t kernel_count = gate_.kernel_count;
    const auto [arguments, operands] = read(call);
    const py::object out = call.out ? operands[call.out_slot] : py::object(py::none());
    const bool force = call.setting.force, compile = call.setting.compile;
    const bool deterministic = call.words[kDeterministic];
    const auto reply = op_.answer(force, compile, deterministic, arguments, operands, out);
    Answer answer{op_.accelerated};
    if (py::isinstance<py::str>(reply)) {
      answer.counter = gate_.counter(op_.name, reply);
      if (!compile) answer.kernels_then = kernel_count;
    } else {
      answer.plan = gate_.read_plan(reply);
    }
    gate_.cache.put(call.words, answer);
    return answer;
  }

  // The arguments but `out`, and every tensor by slot.
  std::pair<py::tuple, py::list> read(const Call& call) const {
    KeyReader reader{&call.words[kArguments], gate_.make_operand};
    auto arguments = reader.read_tuple(count_ - has_out_, &KeyReader::read);
    if (has_out_) reader.read();
    return {std::move(arguments), std::move(reader.operands)};
  }

  at::Tensor run(const Plan& plan, Call& call) {
    auto result = plan.run(call.first->device(), call.out, call.addresses);
    ++*op_.accelerated;
    return result;
  }

  at::Tensor run_and_verify(const Plan& plan, Call& call, c10::DispatchKeySet keys,
                            const c10::Stack& stack) {
    const Bypass bypass;
    c10::Stack twin(stack.end() - count_, stack.end());
    if (written_) twin[*written_] = call.out->clone();
    native().callBoxed(handle, keys, &twin);
    auto result = run(plan, call);
    const py::gil_scoped_acquire gil;
    py::list arguments;
    for (const auto& argument : torch::jit::last(stack, count_).slice(0, count_ - has_out_)) {
      arguments.append(torch::jit::toPyObject(argument));
    }
    op_.compare(arguments, result, twin.back().toTensor());
    return result;
  }

  Gate& gate_;
  Op& op_;
  size_t count_;                   // of the arguments
  std::optional<size_t> written_;  // the argument that holds the result: `out`, or `self` in place
  bool has_out_;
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
