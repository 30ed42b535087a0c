// Running a plan: allocate, then launch. It needs no CUDA header, and no driver until it launches.
#pragma once

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>

#include "key.hpp"

namespace tritonops {

class Driver {
 public:
  static const Driver& get() {
    static const Driver driver;
    return driver;
  }

  void launch(void* function, unsigned programs, unsigned threads, unsigned shared_bytes,
              c10::Device device, void** arguments) const {
    // A thread has no context until its first call into CUDA's runtime, and this may precede it.
    void* context = nullptr;
    check(get_context_(&context));
    if (!context) {
      check(retain_primary_context_(&context, device.index()));
      check(set_context_(context));
    }
    void* stream = c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle();
    check(launch_(function, programs, 1, 1, threads, 1, 1, shared_bytes, stream, arguments, {}));
  }

 private:
  template <class... Arguments>
  using Function = int (*)(Arguments...);

  Driver() {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    TORCH_CHECK(library, "torch_tritonops could not load the CUDA driver: ", dlerror());
    const auto find = [&]<class Pointer>(Pointer& function, const char* name) {
      function = reinterpret_cast<Pointer>(dlsym(library, name));
      TORCH_CHECK(function, "the CUDA driver has no ", name);
    };
    find(launch_, "cuLaunchKernel");
    find(get_context_, "cuCtxGetCurrent");
    find(set_context_, "cuCtxSetCurrent");
    find(retain_primary_context_, "cuDevicePrimaryCtxRetain");
    find(describe_, "cuGetErrorString");
  }

  void check(int status) const {
    if (status == 0) return;
    const char* text = nullptr;
    describe_(status, &text);
    throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, status,
                                c10::str("CUDA error: ", text ? text : "unknown error"));
  }

  using U = unsigned;
  Function<void*, U, U, U, U, U, U, U, void*, void**, void**> launch_;
  Function<void**> get_context_;
  Function<void*> set_context_;
  Function<void**, int> retain_primary_context_;
  Function<int, const char**> describe_;
};

struct Kernel {
  std::vector<int64_t> pointers;  // which of its arguments are slots
  py::object launcher{};          // the interpreter, or Triton's own; else the driver launches it
  void* function = nullptr;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
};

struct Launch {
  const Kernel* kernel;
  unsigned programs;
  std::vector<int64_t> values;

  void run(const Addresses& addresses, c10::Device device) const {
    c10::SmallVector<int64_t, 64> words(values.begin(), values.end());
    for (const auto at : kernel->pointers) words[at] = addresses[values[at]];
    if (kernel->launcher) {
      const py::gil_scoped_acquire gil;
      kernel->launcher(programs, std::vector(words.begin(), words.end()));
      return;
    }
    // The driver reads each argument at its declared width, which is a word's low end.
    static_assert(std::endian::native == std::endian::little);
    words.append(2, 0);  // Triton's scratch pointers
    c10::SmallVector<void*, 64> arguments;
    for (auto& word : words) arguments.push_back(&word);
    Driver::get().launch(kernel->function, programs, kernel->threads, kernel->shared_bytes, device,
                         arguments.data());
  }
};

// Not through the dispatcher, which is slower and in deterministic mode fills the memory first.
inline at::Tensor allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, at::ScalarType dtype,
                           c10::Device device) {
  auto* allocator = device.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                                     : c10::GetAllocator(device.type());
  const c10::DispatchKeySet keys(c10::computeDispatchKey(dtype, c10::kStrided, device));
  return at::detail::empty_strided_generic(sizes, strides, allocator, keys, dtype);
}

using Scratch = std::pair<int64_t, int64_t>;  // a length, and the bytes in each integer

struct Plan {
  std::vector<int64_t> sizes, strides;
  at::ScalarType dtype;
  std::vector<int64_t> spans;  // the bytes that each slot reaches, if the call writes one of them
  std::vector<Launch> launches;
  std::vector<Scratch> scratch;
  size_t sort_after;  // how many launches precede a sort of the first scratch; 0 for no sort

  bool overlaps(const Addresses& addresses, size_t written) const {
    const auto start = addresses[written], end = start + spans[written];
    for (size_t slot = 0; slot < spans.size(); ++slot) {
      const auto from = std::max(start, addresses[slot]);
      if (slot != written && from < std::min(end, addresses[slot] + spans[slot])) return true;
    }
    return false;
  }

  // Writes `out`, or without one a new tensor.
  at::Tensor run(c10::Device device, const at::Tensor* out, Addresses& addresses) const {
    const c10::DeviceGuard guard(device);
    at::Tensor result = out ? *out : allocate(sizes, strides, dtype, device);
    if (!out) addresses.push_back(reinterpret_cast<int64_t>(result.storage().data()));

    // The allocator reuses memory in stream order, so these need only outlive the launches.
    c10::SmallVector<at::Tensor, 12> held;
    const auto hold = [&](at::Tensor tensor) {
      addresses.push_back(reinterpret_cast<int64_t>(tensor.const_data_ptr()));
      held.push_back(std::move(tensor));
    };
    for (const auto& [length, itemsize] : scratch) {
      const auto word = itemsize == 2 ? at::kShort : itemsize == 4 ? at::kInt : at::kLong;
      hold(allocate({length}, {1}, word, device));
    }
    size_t made = 0;
    for (const auto& launch : launches) {
      launch.run(addresses, device);
      if (++made != sort_after) continue;
      auto [keys, order] = held.front().sort(/*stable=*/std::optional(true));
      hold(std::move(keys));
      hold(std::move(order));
    }
    return result;
  }
};

}  // namespace tritonops
