// The share of a program's time that plans and trials get, unless its calls are to wait for them.
//
// Each takes some milliseconds of Python, and a model needs hundreds. They come all at once when
// the gate arrives, or when a step takes another path, and that step would stall.
#pragma once

#include <atomic>
#include <chrono>

namespace tritonops {

// A race between threads only loses a little of the time that was spent.
class Pace {
 public:
  bool has_time() const { return repaid_.load() < Clock::now() + kEarnedForEachSpent * kBurst; }

  // Returns what `work` does. Its time is spent if it `counts`.
  auto spend(bool counts, auto work) {
    const auto start = Clock::now();
    auto result = work();
    const auto end = Clock::now();
    if (counts) repaid_ = std::max(repaid_.load(), end) + kEarnedForEachSpent * (end - start);
    return result;
  }

  void clear() { repaid_ = Clock::time_point(); }

 private:
  using Clock = std::chrono::steady_clock;

  // They get a tenth of the time, and at most so much at once.
  static constexpr int kEarnedForEachSpent = 10;
  static constexpr std::chrono::milliseconds kBurst{30};

  std::atomic<Clock::time_point> repaid_;  // when the time that they took will have been earned
};

}  // namespace tritonops
