#include "dropout.hpp"

#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_ops.h>

#include "barrier.hpp"
#include "driver.hpp"

namespace tritonops::dropout {
namespace {

constexpr int64_t kBlockThreads = 256, kNumbersOfADraw = 4;

// This is `CUDAGeneratorImpl::philox_engine_inputs`. The gate does not link against CUDA, and
// `set_offset` would also make cuDNN's recurrent layers draw a new seed.
using Advance = std::pair<uint64_t, uint64_t> (*)(c10::GeneratorImpl*, uint64_t);
constexpr const char* kAdvance = "_ZN2at17CUDAGeneratorImpl20philox_engine_inputsEm";

int64_t threads_on(c10::Device device) {
  const auto [processors, threads] = Driver::get().capacity_of(device);
  return processors * (threads / kBlockThreads * kBlockThreads);
}

int64_t numbers_drawn(int64_t elements, c10::Device device) {
  return ((elements - 1) / (threads_on(device) * kNumbersOfADraw) + 1) * kNumbersOfADraw;
}

// This op is `native_dropout` with a generator of the caller's. Returns that one's new offset.
uint64_t draw(c10::Stack& stack, uint64_t seed, uint64_t offset) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::_fused_dropout", "");
  auto generator = at::detail::getCUDAHooks().getNewGenerator(stack[0].toTensor().device().index());
  generator.set_current_seed(seed), generator.set_offset(offset);
  stack = {stack[0], 1 - stack[1].toDouble(), generator};
  op.callBoxed(stack);
  return generator.get_offset();
}

// Null unless a small dropout shows that this torch draws as many numbers as we count.
Advance find_advance(c10::Device device) {
  void* library = dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_NOLOAD);
  if (!library || !c10::Dispatcher::singleton().findSchema({"aten::_fused_dropout", ""})) return {};
  const BeneathTheBarrier beneath;
  const int64_t elements = threads_on(device) * kNumbersOfADraw + 8;
  c10::Stack stack{at::_ops::empty_memory_format::call({elements}, at::kHalf, {}, device, {}, {}),
                   0.5};
  if (int64_t(draw(stack, 0, 0)) != numbers_drawn(elements, device)) return {};
  return reinterpret_cast<Advance>(dlsym(library, kAdvance));
}

}  // namespace

void write_further_arguments(Call& call) {
  call.is_opaque |= !call.device || !call.device->is_cuda();
  if (call.is_opaque) return;
  call.push(kInt, threads_on(*call.device));
  call.by_kind = true;
  call.write(c10::IValue(0)), call.write(c10::IValue(0));
}

bool take_place(Call& call) try {
  const c10::DeviceGuard guard(*call.device);
  static const Advance advance = find_advance(*call.device);
  if (!advance) return false;
  auto generator = at::globalContext().defaultGenerator(*call.device);
  const std::lock_guard lock(generator.mutex());
  const auto numbers = numbers_drawn(call.tensors[0]->numel(), *call.device);
  const auto [seed, offset] = advance(generator.unsafeGetGeneratorImpl(), numbers);
  call.scalars = {std::bit_cast<int64_t>(seed), std::bit_cast<int64_t>(offset)};
  return true;
} catch (const c10::Error&) {  // in a graph the offset is known only to the replay
  return false;
}

void run(const Call& call, c10::Stack& stack) {
  draw(stack, call.scalars[0].toLong(), call.scalars[1].toLong());
  stack[1] = stack[1].toTensor().view(at::kBool);
}

}  // namespace tritonops::dropout
