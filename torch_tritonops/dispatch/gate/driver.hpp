// Launches by CUDA's driver. It needs no CUDA header, and no driver until it launches.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>

namespace tritonops {

class Driver {
 public:
  static const Driver& get() {
    static const Driver driver;
    return driver;
  }

  void launch(void* function, unsigned programs, unsigned threads, unsigned shared_bytes,
              c10::Device device, void** arguments, bool overlaps) const {
    // A thread has no context until its first call into CUDA's runtime, and this may precede it.
    void* context = nullptr;
    check(get_context_(&context));
    if (!context) {
      check(retain_primary_context_(&context, device.index()));
      check(set_context_(context));
    }
    void* stream = c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle();
    if (overlaps && launch_extended_) {
      const Attribute attribute{kProgrammaticStreamSerialization, 1};
      const Config config{{programs, 1, 1}, {threads, 1, 1}, shared_bytes, stream, &attribute, 1};
      return check(launch_extended_(&config, function, arguments, {}));
    }
    check(launch_(function, programs, 1, 1, threads, 1, 1, shared_bytes, stream, arguments, {}));
  }

  // Returns the device's processors, and the most threads that each can hold.
  std::pair<int, int> capacity_of(c10::Device device) const {
    std::pair<int, int> capacity;
    check(get_attribute_(&capacity.first, kProcessors, device.index()));
    check(get_attribute_(&capacity.second, kThreadsOfAProcessor, device.index()));
    return capacity;
  }

  void record(uintptr_t event, uintptr_t stream) const { check(record_(event, stream)); }

 private:
  template <class... Arguments>
  using Function = int (*)(Arguments...);

  // CUlaunchAttribute and CUlaunchConfig.
  struct Attribute {
    int id;
    alignas(8) int value;
    char rest_of_value[60] = {};
  };
  struct Config {
    unsigned grid[3], block[3], shared_bytes;
    void* stream;
    const Attribute* attributes;
    unsigned count;
  };
  static constexpr int kProgrammaticStreamSerialization = 6;
  static constexpr int kProcessors = 16, kThreadsOfAProcessor = 39;  // in CUdevice_attribute
  static constexpr int kFirstToCaptureAnOverlap = 12030;             // in a graph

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
    find(record_, "cuEventRecord");
    find(get_attribute_, "cuDeviceGetAttribute");
    find(describe_, "cuGetErrorString");
    Function<int*> get_version;
    find(get_version, "cuDriverGetVersion");
    int version = 0;
    check(get_version(&version));
    if (version >= kFirstToCaptureAnOverlap) find(launch_extended_, "cuLaunchKernelEx");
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
  Function<const Config*, void*, void**, void**> launch_extended_ = nullptr;
  Function<void**> get_context_;
  Function<void*> set_context_;
  Function<void**, int> retain_primary_context_;
  Function<uintptr_t, uintptr_t> record_;
  Function<int*, int, int> get_attribute_;
  Function<int, const char**> describe_;
};

}  // namespace tritonops
