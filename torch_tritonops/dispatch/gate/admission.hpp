// Admission by gain: which calls are worth asking Python about.
//
// A plan and its kernel's load take some milliseconds, which is what we save on gigabytes, or on
// the launches of thousands of small calls. So the calls that leave a class's tree at one branch
// run natively until they would have repaid that between them. Large calls, and those whose very
// shape keeps coming, pay a lower price, which doubles with each plan of their class.
#pragma once

#include "classes.hpp"

namespace tritonops {

class Admission {
 public:
  static bool is_small(int64_t bytes) { return bytes < kLargeBytes; }

  // Where this key left the tree last time. Its class need not be run again unless that has grown.
  std::optional<Branch> recall(size_t key_hash) {
    const std::lock_guard lock(tables_mutex);
    const auto& shape = shapes_[key_hash % kPlaces];
    return shape.key_hash == key_hash ? std::optional(shape.branch) : std::nullopt;
  }

  // Keys or branches that share a place only shorten each other's wait.
  bool admits(size_t key_hash, Branch branch, int64_t bytes, size_t free_plans) {
    if (branch.plans < free_plans) return true;
    const int64_t price = kLargeBytes << std::min(branch.plans - free_plans, kDoublings);
    const std::lock_guard lock(tables_mutex);
    auto& shape = shapes_[key_hash % kPlaces];
    auto& paid = paid_[branch.hash % kPlaces];
    const int64_t by_bytes = std::min(bytes, price) * kWhole / price;
    shape = {key_hash, branch, shape.paid + std::max(by_bytes, kWhole / kCallsOfOneShape)};
    paid += is_small(bytes) ? kWhole / kSmallCalls : by_bytes;
    if (std::max(paid, shape.paid) < kWhole) return false;
    shape = {}, paid = 0;
    return true;
  }

  void clear() {
    const std::lock_guard lock(tables_mutex);
    shapes_ = {}, paid_ = {};
  }

 private:
  struct Shape {
    size_t key_hash;
    Branch branch;
    int64_t paid;
  };

  static constexpr int64_t kLargeBytes = 1 << 23, kSmallCalls = 2048, kCallsOfOneShape = 256;
  static constexpr size_t kDoublings = 7, kPlaces = 4093;
  static constexpr int64_t kWhole = 1 << 23;  // what is paid is a share of a price, in this unit
  std::array<Shape, kPlaces> shapes_{};
  std::array<int64_t, kPlaces> paid_{};
};

}  // namespace tritonops
