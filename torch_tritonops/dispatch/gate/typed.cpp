// Unboxed entries for the overloads in TRITONOPS_OVERLOADS. An entry only lists its arguments and
// passes them on, so that a further op adds next to nothing to the build.

#include "typed.hpp"

#include <ATen/core/boxing/KernelFunction.h>

#include "call.hpp"

namespace tritonops {
namespace {

template <class Value>
const at::Tensor* tensor_in(const Value& value) {
  if constexpr (std::same_as<Value, at::Tensor>) return &value;
  if constexpr (std::same_as<Value, std::optional<at::Tensor>>) return value ? &*value : nullptr;
  return nullptr;
}

template <class Value>
constexpr ArgumentType type_of{
    .write = [](const void* value, Call& call) { call.write(*static_cast<const Value*>(value)); },
    .box = [](const void* value) { return c10::IValue(*static_cast<const Value*>(value)); },
    .tensor = [](const void* value) { return tensor_in(*static_cast<const Value*>(value)); },
};

template <class Result>
[[gnu::noinline]] Result result_of(TypedCall& call) {
  if constexpr (std::is_reference_v<Result>) {
    return const_cast<Result>(*call.written);
  } else if constexpr (std::same_as<Result, at::Tensor>) {
    return std::move(call.results[0]);
  } else {
    Result results;
    auto next = call.results.begin();
    std::apply([&](auto&... each) { ((each = std::move(*next++)), ...); }, results);
    return results;
  }
}

// Overloads of one signature share this.
template <class Result, class... Arguments>
[[gnu::noinline]] Result call_typed(Override& owner, c10::DispatchKeySet keys,
                                    Arguments... arguments) {
  using c10::callUnboxedKernelFunction;
  const Argument listed[] = {{&arguments, &type_of<std::remove_cvref_t<Arguments>>}...};
  TypedCall call(owner, keys, listed);
  const auto& [function, function_of_integers, functor] = call.native;
  if (function) {
    return callUnboxedKernelFunction<Result, Arguments...>(function, functor, keys,
                                                           std::forward<Arguments>(arguments)...);
  }
  if constexpr ((c10::has_symint<Arguments>::value || ...)) {
    if (function_of_integers) {
      return callUnboxedKernelFunction<Result, typename c10::remove_symint<Arguments>::type...>(
          function_of_integers, functor, keys, c10::unpackSymInt<Arguments>(arguments)...);
    }
  }
  return result_of<Result>(call);
}

// Several outs are left for torch to unbox.
template <class Result>
constexpr bool has_several_outs = false;

template <class... Results>
constexpr bool has_several_outs<std::tuple<Results&...>> = true;

struct Offer {
  const char *name = "", *form = "";
  TypedEntry entry{};
  Override** owner = nullptr;
};

// `Record` is one of those in `at::_ops`, each of which gives an overload's C++ signature.
template <class Record, class Signature = typename Record::schema>
struct Typed;

template <class Record, class Result, class... Arguments>
struct Typed<Record, Result(Arguments...)> {
  static Offer offer() {
    if constexpr (has_several_outs<Result>) {
      return {};
    } else {
      const bool takes_symint = (c10::has_symint<Arguments>::value || ...);
      const TypedEntry entry{reinterpret_cast<void*>(&call), takes_symint};
      return {Record::name, Record::overload_name, entry, &owner};
    }
  }

  static Result call(c10::OperatorKernel*, c10::DispatchKeySet keys, Arguments... arguments) {
    return call_typed<Result, Arguments...>(*owner, keys, std::forward<Arguments>(arguments)...);
  }

  static inline Override* owner;
};

template <class... Records>
const Offer offers[] = {Typed<Records>::offer()...};

}  // namespace

TypedEntry typed_entry_for(Override& owner, std::string_view name, std::string_view form) {
  for (const Offer& offer : offers<TRITONOPS_OVERLOADS>) {
    if (name == offer.name && form == offer.form) return *offer.owner = &owner, offer.entry;
  }
  return {};
}

}  // namespace tritonops
