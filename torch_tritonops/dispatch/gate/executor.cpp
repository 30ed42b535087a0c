#include "executor.hpp"

#include <ATen/Dispatch.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/sort_ops.h>
#include <c10/util/strides.h>

#include "bridge.hpp"
#include "call.hpp"
#include "driver.hpp"

namespace tritonops {
namespace {

// Not through the dispatcher, which is slower and in deterministic mode fills the memory first.
at::Tensor allocate(Words sizes, Words strides, at::ScalarType dtype, c10::Device device) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(dtype, c10::kStrided, device));
  return at::detail::empty_strided_generic(sizes, strides, allocator_of(device), keys, dtype);
}

// Converts `value` as ATen does, which throws if it does not fit, and repeats it over two words.
void convert(c10::Scalar& value, at::ScalarType dtype, int64_t* words) {
  AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND3(at::kBool, at::kHalf, at::kBFloat16, dtype, "scalar", [&] {
    std::array<scalar_t, kVectorBytes / sizeof(scalar_t)> elements;
    elements.fill(value.to<scalar_t>());
    std::memcpy(words, elements.data(), kVectorBytes);
    value = elements[0];
  });
}

// One run's tensors by slot, and the numbers that it has yet to use.
struct Run {
  Call& call;
  const int64_t* numbers;
  const c10::Device device;
  const size_t given = call.addresses.size();  // the slots that the plan does not allocate
  Tensors allocated{};
  bool is_miscounted = false;

  Words take(size_t count) { return {std::exchange(numbers, numbers + count), count}; }

  at::Tensor operator[](size_t slot) const {
    return slot < given ? call.tensor(slot) : allocated[slot - given];
  }

  void operator()(const Allocation& like) {
    const auto sizes = take(like.rank), strides = take(like.rank);
    const auto& tensor = allocated.emplace_back(allocate(sizes, strides, like.dtype, device));
    call.addresses.push_back(reinterpret_cast<int64_t>(tensor.storage().data()));
  }

  void operator()(const Launch& launch) {
    const unsigned programs = *numbers++;
    const auto values = take(launch.arguments);
    c10::SmallVector<int64_t, 64> words(values.begin(), values.end());
    for (const auto at : launch.kernel->pointers) words[at] = call.addresses[values[at]];
    for (const auto at : launch.kernel->scalars) words[at] = call.scalar_words[values[at]];
    const auto& [in_python, function, threads, shared_bytes] = launch.kernel->launcher;
    if (in_python) return launch_in_python(in_python, programs, words);
    // The driver reads each argument at its declared width, which is a word's low end.
    static_assert(std::endian::native == std::endian::little);
    words.append(2, 0);  // Triton's scratch pointers
    c10::SmallVector<void*, 64> arguments;
    for (auto& word : words) arguments.push_back(&word);
    Driver::get().launch(reinterpret_cast<void*>(function), programs, threads, shared_bytes, device,
                         arguments.data(), launch.overlaps);
  }

  void operator()(const Sort& sort) {
    auto keys = (*this)[sort.keys], values = (*this)[sort.sorted_keys], order = (*this)[sort.order];
    at::_ops::sort_values_stable::call(keys, /*stable=*/true, 0, false, values, order);
  }

  void operator()(const Fill& fill) { (*this)[fill.slot].fill_(fill.value); }

  void operator()(const Upload& upload) { (*this)[upload.target].copy_((*this)[upload.source]); }

  void operator()(const Resize& resize) {
    auto& tensor = allocated[resize.slot - given];
    c10::DimVector sizes(tensor.sizes());
    sizes[resize.dim] = (*this)[resize.count].item<int32_t>();
    tensor = allocate(sizes, c10::contiguous_strides(sizes), tensor.scalar_type(), device);
    call.addresses[resize.slot] = reinterpret_cast<int64_t>(tensor.storage().data());
  }

  void operator()(const Expect& expect) {
    is_miscounted = (*this)[expect.count].item<int32_t>() != (*this)[expect.slot].size(expect.dim);
  }
};

}  // namespace

std::optional<Reason> Answer::convert_scalars(Call& call) const {
  for (const auto& [number, conversions] : plan->scalars) {
    call.scalar_words.append(2, 0);
    if (number < 0) continue;  // `ZERO`
    auto value = call.scalars[number];
    try {
      for (const auto step : conversions) {
        switch (step) {
          case kNegate: value = -value; break;
          case kInvert: value = 1 / value.toDouble(); break;
          case kDeclineNan:
            if (std::isnan(value.toDouble())) return kUnfit;
            break;
          case kDeclineOne:
            if (value.toDouble() == 1) return kBulkRows;
            break;
          default: convert(value, at::ScalarType(step), call.scalar_words.end() - 2);
        }
      }
    } catch (const std::exception&) {
      return kUnfit;
    }
  }
  return std::nullopt;
}

std::optional<Reason> Answer::prepare(Call& call) const {
  if (const auto reason = convert_scalars(call)) return reason;
  if (plan->written.empty()) return std::nullopt;
  // A copy-on-write tensor gets memory of its own here, before any address is compared.
  for (const auto slot : plan->written) call.tensors[slot]->unsafe_storage().mutable_data();
  auto& starts = call.addresses;
  const auto* spans = numbers.data() + 1;
  std::ranges::transform(call.tensors, starts.begin(), [](auto* x) { return address_of(*x); });
  for (const size_t slot : plan->written) {
    for (size_t other = 0; other < starts.size(); ++other) {
      const auto end = std::min(starts[slot] + spans[slot], starts[other] + spans[other]);
      if (other == slot || std::max(starts[slot], starts[other]) >= end) continue;
      const bool is_alias =
          starts[other] == starts[slot] && std::ranges::count(plan->aliases, other);
      if (!is_alias) return kOverlap;
    }
  }
  return std::nullopt;
}

Tensors Answer::run(Call& call) const {
  const auto spans = plan->written.empty() ? 0 : call.tensors.size();
  // The allocator reuses memory in stream order, so workspace need only outlive the launches.
  Run run{call, numbers.data() + 1 + spans, *call.device};
  const c10::DeviceGuard guard(run.device);
  for (const auto& allocation : plan->allocations) run(allocation);
  for (const auto& step : plan->steps) {
    std::visit(run, step);
    if (run.is_miscounted) return {};
  }
  Tensors outputs;
  for (const auto slot : plan->results) outputs.push_back(slot ? run[*slot] : at::Tensor());
  return outputs;
}

}  // namespace tritonops
