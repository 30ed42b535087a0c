// Running a plan: check what no key can hold, allocate, and take its steps.
#pragma once

#include <ATen/Context.h>
#include <ATen/Dispatch.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/sort_ops.h>

#include <variant>

#include "driver.hpp"
#include "key.hpp"

namespace tritonops {

using Row = std::vector<int64_t>;
using Tensors = c10::SmallVector<at::Tensor, 8>;

struct Kernel {
  Row pointers, scalars;  // which of its arguments are slots, and which are words of scalars
  py::object launcher;    // the interpreter or Triton's own; with None the driver launches it
  uintptr_t function;
  unsigned threads, shared_bytes;
};

// The tensors of one run, by slot.
struct Slots {
  Call& call;
  Tensors allocated{};

  at::Tensor operator[](size_t slot) const {
    if (slot >= call.tensors.size()) return allocated[slot - call.tensors.size()];
    using Owner = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    return at::Tensor(Owner::reclaim_copy(call.tensors[slot]));
  }
};

struct Launch {
  const Kernel* kernel;
  unsigned programs;
  Row values;

  void run(const Slots& slots) const {
    c10::SmallVector<int64_t, 64> words(values.begin(), values.end());
    for (const auto at : kernel->pointers) words[at] = slots.call.addresses[values[at]];
    for (const auto at : kernel->scalars) words[at] = slots.call.scalar_words[values[at]];
    if (!kernel->launcher.is_none()) {
      const py::gil_scoped_acquire gil;
      kernel->launcher(programs, Row(words.begin(), words.end()));
      return;
    }
    // The driver reads each argument at its declared width, which is a word's low end.
    static_assert(std::endian::native == std::endian::little);
    words.append(2, 0);  // Triton's scratch pointers
    c10::SmallVector<void*, 64> arguments;
    for (auto& word : words) arguments.push_back(&word);
    Driver::get().launch(reinterpret_cast<void*>(kernel->function), programs, kernel->threads,
                         kernel->shared_bytes, slots.call.tensors[0]->device(), arguments.data());
  }
};

struct Sort {
  size_t keys, sorted_keys, order;

  void run(const Slots& slots) const {
    auto values = slots[sorted_keys], indices = slots[order];
    at::_ops::sort_values_stable::call(slots[keys], /*stable=*/true, 0, false, values, indices);
  }
};

struct Fill {
  size_t slot;
  double value;

  void run(const Slots& slots) const { slots[slot].fill_(value); }
};

// Not through the dispatcher, which is slower and in deterministic mode fills the memory first.
inline at::Tensor allocate(Words sizes, Words strides, at::ScalarType dtype, c10::Device device) {
  auto* allocator = device.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                                     : c10::GetAllocator(device.type());
  const c10::DispatchKeySet keys(c10::computeDispatchKey(dtype, c10::kStrided, device));
  return at::detail::empty_strided_generic(sizes, strides, allocator, keys, dtype);
}

// Converts `value` as ATen does, which throws if it does not fit, and repeats it over two words.
inline void convert(c10::Scalar& value, at::ScalarType dtype, int64_t* words) {
  AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND3(at::kBool, at::kHalf, at::kBFloat16, dtype, "scalar", [&] {
    std::array<scalar_t, kVectorBytes / sizeof(scalar_t)> elements;
    elements.fill(value.to<scalar_t>());
    std::memcpy(words, elements.data(), kVectorBytes);
    value = elements[0];
  });
}

// As `Plan` in Python.
struct Plan {
  std::vector<std::tuple<Row, Row, at::ScalarType>> allocations;
  std::vector<std::pair<size_t, std::vector<at::ScalarType>>> scalars;
  std::vector<std::variant<Launch, Sort, Fill>> steps;
  std::vector<std::optional<size_t>> results;
  Row written, spans;

  // Any reason to decline this very call. Nothing has been written yet.
  std::optional<Reason> prepare(Call& call) const {
    for (const auto& [number, dtypes] : scalars) {
      call.scalar_words.append(2, 0);
      auto value = call.scalars[number];
      try {
        for (const auto dtype : dtypes) convert(value, dtype, call.scalar_words.end() - 2);
      } catch (const std::exception&) {
        return kUnfit;
      }
    }
    if (written.empty()) return std::nullopt;
    // A copy-on-write tensor gets memory of its own here, before any address is compared.
    for (const auto slot : written) call.tensors[slot]->unsafe_storage().mutable_data();
    auto& starts = call.addresses;
    std::ranges::transform(call.tensors, starts.begin(), [](auto* x) { return address_of(*x); });
    for (const size_t slot : written) {
      for (size_t other = 0; other < spans.size(); ++other) {
        const auto end = std::min(starts[slot] + spans[slot], starts[other] + spans[other]);
        if (other != slot && std::max(starts[slot], starts[other]) < end) return kOverlap;
      }
    }
    return std::nullopt;
  }

  Tensors run(Call& call) const {
    const auto device = call.tensors[0]->device();
    const c10::DeviceGuard guard(device);
    // The allocator reuses memory in stream order, so workspace need only outlive the launches.
    Slots slots{call};
    for (const auto& [sizes, strides, dtype] : allocations) {
      const auto& tensor = slots.allocated.emplace_back(allocate(sizes, strides, dtype, device));
      call.addresses.push_back(reinterpret_cast<int64_t>(tensor.storage().data()));
    }
    for (const auto& step : steps) std::visit([&](const auto& each) { each.run(slots); }, step);
    Tensors outputs;
    for (const auto slot : results) outputs.push_back(slot ? slots[*slot] : at::Tensor());
    return outputs;
  }
};

}  // namespace tritonops
