// Unboxed entries for the overloads in TRITONOPS_OVERLOADS. They take long to compile, so the build
// shares the op records' overloads among several copies of this file.

#include "override.hpp"

namespace tritonops {
namespace {

// `Record` is one of those in `at::_ops`, each of which gives an overload's C++ signature.
template <class Record, class Signature = typename Record::schema>
struct Typed;

template <class Record, class Result, class... Arguments>
struct Typed<Record, Result(Arguments...)> {
  static void offer_to(Override& candidate) {
    const auto& [name, form] = candidate.handle.operator_name();
    if (name != Record::name || form != Record::overload_name) return;
    owner = &candidate;
    candidate.typed = {reinterpret_cast<void*>(&call), (c10::has_symint<Arguments>::value || ...)};
  }

  static Result call(c10::OperatorKernel*, c10::DispatchKeySet keys, Arguments... arguments) {
    using Kind = decltype(kind_of<Record>());
    return owner->call_typed<Kind, Result, Arguments...>(keys,
                                                         std::forward<Arguments>(arguments)...);
  }

  static inline Override* owner;
};

template <class... Records>
void offer_typed_entries(Override& candidate) {
  (Typed<Records>::offer_to(candidate), ...);
}

const auto& own_offer = typed_entry_offers.emplace_back(offer_typed_entries<TRITONOPS_OVERLOADS>);

}  // namespace
}  // namespace tritonops
