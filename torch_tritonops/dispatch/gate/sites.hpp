// Which calls are not worth holding, since nothing will join them.
//
// To hold a call and then run it alone costs the host about as much as a second launch. A program
// repeats itself, so a call is known by its site, as a processor knows a branch: by its op and its
// size, and those of the calls just before it. The size is a rough one, since shapes may vary.
#pragma once

#include <array>
#include <bit>

#include "key.hpp"

namespace tritonops {

class Site {
 public:
  // A site that is passed over is still tried now and then, in case the program has changed.
  bool is_worth_holding() {
    return times_alone_ < kOftenAlone || ++times_alone_ % kCallsBetweenTries == 0;
  }

  void note_group_of(size_t calls) { times_alone_ = calls > 1 ? -kCredit : times_alone_ + 1; }

 private:
  friend class Sites;

  // A site that has been in a group gets credit, as that may be so only once in a loop.
  static constexpr int kOftenAlone = 4, kCallsBetweenTries = 61, kCredit = 4096;

  uint32_t tag_ = 0;
  int64_t times_alone_ = 0;  // in a row
};

// The queue's lock guards it. Two sites that share a place only make each other start again.
class Sites {
 public:
  void begin_a_block() { history_ = 0; }

  // All start again at a new `epoch`.
  Site& next(uint64_t op, uint64_t elements, uint64_t epoch) {
    history_ = history_ << kBitsOfACall ^ op << kBitsOfASize ^ std::bit_width(elements) / 4;
    const uint64_t hash = (history_ ^ history_ >> 29) * kGoldenRatio;
    Site& site = sites_[hash >> 52];
    const uint32_t tag = (hash >> 20) + epoch;
    if (site.tag_ != tag) site.tag_ = tag, site.times_alone_ = 0;
    return site;
  }

 private:
  static constexpr int kBitsOfACall = 16, kBitsOfASize = 4;

  uint64_t history_ = 0;
  std::array<Site, 4096> sites_;
};

}  // namespace tritonops
