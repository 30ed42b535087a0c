#include "barrier.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/ops/_reshape_alias_ops.h>
#include <ATen/ops/_unsafe_view_ops.h>
#include <ATen/ops/alias_ops.h>
#include <ATen/ops/as_strided_ops.h>
#include <ATen/ops/view_ops.h>
#include <torch/library.h>
#include <unistd.h>

#include <span>

#include "override.hpp"
#include "queue.hpp"
#include "update.hpp"

namespace tritonops {
namespace {

using c10::DispatchKey, c10::DispatchKeySet;

constexpr DispatchKeySet kBeneath(DispatchKeySet::FULL_AFTER, kBarrier);

DispatchKey backend;
// Each is null until its op is registered.
std::atomic<Override*> statistics_pass;
std::atomic<const Holdable*> frozen_norm;

torch::Library& library() {
  static auto* const own = new torch::Library(torch::Library::IMPL, "aten", kBarrier, __FILE__, 0);
  return *own;
}

// Whether no subclass or mode in Python comes between the barrier and the kernel.
bool goes_to_a_kernel(DispatchKeySet keys) { return !(keys & kBeneath).has(DispatchKey::Python); }

// Runs an op that is not held. Nothing is held inside it, since its kernel may have taken pointers.
void pass(const c10::OperatorHandle& op, DispatchKeySet keys, c10::Stack* stack) {
  if (!Queue::is_on()) c10::impl::tls_set_dispatch_key_included(kBarrier, false);
  // Only of ATen's ops do we know that they touch nothing but their arguments.
  const bool is_atens = op.operator_name().name.starts_with("aten::") && goes_to_a_kernel(keys);
  const bool is_elsewhere = is_atens && !keys.has_backend(c10::toBackendComponent(backend));
  const char* name = op.operator_name().name.c_str();
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  if (!is_elsewhere) is_atens ? Update::make_way_for(name, arguments) : Update::flush(name);
  std::optional<Queue::RunningOp> running;
  if (!is_elsewhere) running.emplace();
  if (!is_elsewhere && Queue::is_pending()) {
    is_atens ? Queue::get().make_way_for(op, arguments) : void(Queue::get().flush(name));
  }
  const c10::impl::ExcludeDispatchKeyGuard inside(kBarrier);
  op.redispatchBoxed(keys & kBeneath, stack);
}

namespace norm {
enum Argument { kInput, kWeight, kBias, kMean, kVariance, kTrains, kMomentum, kEps, kCount };
}

// A batch norm that trains writes its running statistics, and no hook would see a read of those.
// So its first pass runs now, as an op of its own. What is left is a `native_batch_norm` by given
// statistics, which has the same bits and can be held. Returns whether the stack now has that call.
bool take_statistics(Override& called, DispatchKeySet keys, c10::Stack& stack) {
  using norm::kInput, norm::kMean, norm::kVariance, norm::kTrains, norm::kMomentum, norm::kCount;
  const std::span arguments(stack.end() - kCount, kCount);
  const auto is_single = [](const c10::IValue& each) {
    return each.isTensor() && each.toTensor().defined() && each.toTensor().dtype() == at::kFloat;
  };
  Override* const first_pass = statistics_pass;
  const Holdable* const rest = frozen_norm;
  if (!first_pass || !rest || !arguments[kTrains].toBool() || !is_single(arguments[kMean])) {
    return false;
  }
  // Along a dim of size 1, cuDNN's result may have another stride.
  const bool may_differ = std::ranges::count(arguments[kInput].toTensor().sizes(), 1);
  if (&called != rest->override && may_differ) return false;
  c10::Stack frozen(arguments.begin(), arguments.end());
  frozen[kTrains] = false;
  c10::Stack values{frozen[kInput], frozen[kMean], frozen[kVariance], frozen[kMomentum]};
  if (Queue::is_pending()) Queue::get().make_way_for(called.handle, frozen);
  if (!called.would_accelerate(torch::jit::last(stack, kCount))) return false;
  if (!(first_pass->would_accelerate(values) & rest->override->would_accelerate(frozen))) {
    return false;
  }
  pass(first_pass->handle, keys, &values);
  arguments[kMean] = values[0], arguments[kVariance] = values[1], arguments[kTrains] = false;
  return true;
}

void hold_or_pass(const Holdable& holdable, DispatchKeySet keys, c10::Stack* stack) {
  if (!Queue::get().hold(holdable, *stack)) pass(holdable.handle, keys, stack);
}

struct HoldingKernel final : c10::OperatorKernel {
  explicit HoldingKernel(Holdable holdable) : holdable(std::move(holdable)) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, c10::Stack* stack) {
    const bool may_hold =
        Queue::is_on() && goes_to_a_kernel(keys) &&
        (holdable.is_factory || keys.has_backend(c10::toBackendComponent(backend)));
    if (!may_hold) return pass(op, keys, stack);
    if (holdable.takes_lists) {
      return Update::hold(holdable, *stack) ? void() : pass(op, keys, stack);
    }
    Update::flush(holdable.name.c_str());
    const bool is_split = is_batch_norm && take_statistics(*holdable.override, keys, *stack);
    if (!is_split || &holdable == frozen_norm) return hold_or_pass(holdable, keys, stack);
    const auto device = torch::jit::peek(*stack, norm::kInput, norm::kCount).toTensor().device();
    hold_or_pass(*frozen_norm, keys, stack);
    // The last of cuDNN's results is a reserve, which it leaves empty.
    stack->emplace_back(plain_tensor(storage_without_memory(0, device), {at::kByte, {0}, {1}}));
  }

  const Holdable holdable;
  const bool is_batch_norm = holdable.name.ends_with("_batch_norm");
};

// ATen builds nearly all other views on these few. Any that it does not asks for the storage.
template <class Record, class Signature = typename Record::schema>
struct View;

template <class Record, class... Rest>
struct View<Record, at::Tensor(const at::Tensor&, Rest...)> {
  static at::Tensor call(DispatchKeySet keys, const at::Tensor& self, Rest... rest) {
    const auto make = [&] { return Record::redispatch(keys & kBeneath, self, std::move(rest)...); };
    const auto* storage = storage_of(*self.unsafeGetTensorImpl());
    if (!Queue::is_pending() || !storage || has_memory(*storage) || !goes_to_a_kernel(keys)) {
      return make();
    }
    std::optional<Queue::Lock> lock(std::in_place);
    if (!Buffer::of(storage) || !is_bare(*self.unsafeGetTensorImpl())) return lock.reset(), make();
    const auto view = make();
    const Layout layout{view.scalar_type(), view.sizes(), view.strides(), view.storage_offset()};
    return held_tensor(view.storage(), layout);
  }

  static void enter() { library().impl(Record::name, TORCH_FN(call)); }
};

// `x.data = y` would leave a plain tensor on a held storage. It first calls this op.
bool has_compatible_type(const at::Tensor& self, const at::Tensor& from) {
  if (from.defined()) from.has_storage();
  return self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

void set_up_barrier(Gate& gate, PythonObject planner) {
  TORCH_CHECK(!c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(kBarrier),
              "another library uses its dispatch key");
  TORCH_CHECK(sees_pointers(), "this torch gives out data pointers in a way that it cannot see");
  backend = gate.key;
  new Queue(gate, planner);
  using torch::Library;
  (new Library(Library::IMPL, "_", kBarrier, __FILE__, 0))
      ->fallback(torch::CppFunction::makeFromBoxedFunction<&pass>());
  using namespace at::_ops;
  View<as_strided>::enter(), View<view>::enter(), View<_unsafe_view>::enter();
  View<_reshape_alias>::enter(), View<alias>::enter();
  SilentOverride silent;
  (new Library(Library::IMPL, "aten", DispatchKey::CompositeImplicitAutograd, __FILE__, 0))
      ->impl("_has_compatible_shallow_copy_type", TORCH_FN(has_compatible_type));
}

void add_holdable(Gate& gate, const Op& op, const Overload& overload, size_t number) {
  const auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(overload.name.c_str(), overload.form.c_str());
  const auto& arguments = handle.schema().arguments();
  const auto own = std::ranges::find(op.overloads, handle, &Registration::handle);
  Holdable holdable{
      .handle = handle,
      .number = number,
      .describer = overload.planner,
      .op = &op,
      .override = own == op.overloads.end() ? nullptr : static_cast<Override*>(*own),
      .name = overload.name.substr(std::strlen("aten::")),
      .is_scalar = std::vector<char>(arguments.size()),
      .is_in_place = handle.schema().is_mutable(),
      .is_factory = arguments[0].type()->str().find("Tensor") == std::string::npos,
      .is_dropout = overload.name == "aten::native_dropout",
      .takes_lists = overload.name.starts_with("aten::_foreach_"),
  };
  for (const auto at : overload.scalars) holdable.is_scalar[at] = true;
  auto kernel = std::make_unique<HoldingKernel>(std::move(holdable));
  if (kernel->holdable.name == "native_batch_norm") frozen_norm = &kernel->holdable;
  library().impl(c10::toString(handle.operator_name()).c_str(),
                 torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
}

bool start_fusing(const Gate& gate) {
  if (const auto found = gate.ops.find("batch_norm_update_stats"); found != gate.ops.end()) {
    statistics_pass = static_cast<Override*>(found->second.overloads[0]);
  }
  const bool is_on = Queue::get().start();
  return join_the_barrier(), is_on;
}

void stop_fusing() {
  c10::impl::tls_set_dispatch_key_included(kBarrier, false);
  Queue::get().stop();
}

void join_the_barrier() {
  if (Queue::is_on()) c10::impl::tls_set_dispatch_key_included(kBarrier, true);
}

// The main thread lacks the key if fusion began on another, or inside a guard such as that of
// inference mode, which put the old keys back as it ended.
void invite_to_the_barrier() {
  static std::atomic<bool> is_invited = false;
  thread_local const bool is_main = gettid() == getpid();
  if (!is_main || !Queue::is_on() || c10::impl::tls_is_dispatch_key_included(kBarrier)) return;
  if (is_invited.exchange(true)) return;
  is_invited = call_between_lines([](void*) { return is_invited = false, join_the_barrier(), 0; });
}

void set_updating(bool is_updating) { Update::set_open(is_updating); }

void flush_queue(const char* reason) {
  Update::flush(reason);
  if (Queue::is_pending()) Queue::get().flush(reason);
}

void note_export(const at::Tensor& tensor) { Queue::get().note_export(tensor); }

std::vector<ChainCount> chain_counts() { return Queue::get().fuser.counts(); }

BeneathTheBarrier::BeneathTheBarrier()
    : keys_(c10::default_included_set.add(kBarrier),
            c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                DispatchKeySet({kBarrier, DispatchKey::Python, DispatchKey::PythonTLSSnapshot})) {}

}  // namespace tritonops
