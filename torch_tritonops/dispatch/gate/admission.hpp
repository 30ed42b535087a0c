// Admission by gain: which calls are worth asking Python about.
//
// A plan takes about a millisecond, which is what we save on a gigabyte, or on the launches of some
// hundreds of small calls. So the calls that leave a class's tree at one branch run natively until
// they would have repaid a plan between them. A class's first plans are cheaper, as they serve most
// of its shapes.
#pragma once

#include "classes.hpp"

namespace tritonops {

class Admission {
 public:
  bool admits(Branch branch, int64_t bytes, size_t free_plans) {
    if (branch.plans < free_plans) return true;
    const int64_t price = kFirstPrice << std::min(branch.plans - free_plans, kDoublings);
    const int64_t by_bytes =
        bytes < kLaunchBoundBytes ? 0 : std::min(bytes, price) * kWhole / price;
    // Branches that share a place only shorten each other's wait.
    auto& paid = paid_[branch.hash % paid_.size()];
    if ((paid += std::max(by_bytes, kWhole / kMostCalls)) < kWhole) return false;
    paid = 0;
    return true;
  }

  void clear() { std::ranges::fill(paid_, 0); }

 private:
  static constexpr int64_t kFirstPrice = 1 << 23, kMostCalls = 256;
  // A smaller call takes as long as its launch, so it gains no more for having more bytes.
  static constexpr int64_t kLaunchBoundBytes = 1 << 22;
  static constexpr size_t kDoublings = 7;
  static constexpr int64_t kWhole = 1 << 23;  // `paid_` has shares of a price, in this unit
  std::array<std::atomic<int64_t>, 4093> paid_{};
};

}  // namespace tritonops
