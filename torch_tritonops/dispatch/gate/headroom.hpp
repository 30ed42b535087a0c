// Whether there is room for a fused kernel's results.
//
// One by one, calls free a dying input before the later results are made. A kernel needs them all
// at once. That matters only where the program's memory is at its peak.
#pragma once

#include "chain.hpp"

namespace tritonops {

class Headroom {
 public:
  // Whether one kernel for these ops of the chain would raise the peak by more than a trifle.
  bool is_exceeded_by(const Chain& chain, c10::ArrayRef<Held*> group, c10::Device device);

 private:
  // The most that was in use at such a kernel, had its ops run one by one. The allocator's own peak
  // is not enough, since a program may reset that at each step.
  int64_t highest_ = 0;
};

}  // namespace tritonops
