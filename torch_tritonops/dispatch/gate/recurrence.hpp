// Which small dense elementwise calls are worth a key.
//
// Our launch is a microsecond quicker than ATen's, and a key costs about as much. So such a call is
// counted by its op and its size alone, and is looked at only once 256 like it have come.
#pragma once

#include "gate.hpp"

namespace tritonops {

// One call's place among the counts. A count that is lost to another thread, or to another size
// with the same place, only makes the wait longer.
class Recurrence {
 public:
  // With `shows_first`, the first call at a place is looked at too, so that `wait()` knows of it.
  explicit Recurrence(bool shows_first) : shows_first_(shows_first) {}

  // Returns whether this call is to be looked at.
  bool count(const Op& op, int64_t elements) {
    const uint64_t hash = (reinterpret_cast<uintptr_t>(&op) + (elements << 24)) * kGoldenRatio;
    auto& place = counts_[hash >> 52];
    const uint32_t tag = hash >> 28 << 8, seen = place.load(std::memory_order_relaxed);
    if (seen == (tag | 255)) return place_ = &place;
    place.store((seen & ~255u) == tag ? seen + 1 : tag, std::memory_order_relaxed);
    return shows_first_ && !seen;
  }

  bool has_waited() const { return place_; }

  // So that a call which is declined anyway builds few keys.
  void start_again() const {
    if (place_) place_->store(0, std::memory_order_relaxed);
  }

 private:
  static inline std::array<std::atomic<uint32_t>, 4096> counts_;  // a tag, and a byte's count
  const bool shows_first_;
  std::atomic<uint32_t>* place_ = nullptr;
};

}  // namespace tritonops
