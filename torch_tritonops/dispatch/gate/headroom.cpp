#include "headroom.hpp"

#include <c10/core/CachingDeviceAllocator.h>

namespace tritonops {
namespace {

constexpr int64_t kTriflingBytes = 1 << 20, kTriflingShare = 128;

// The most bytes that a group's ops add to those in use.
struct Need {
  int64_t together = 0, one_by_one = 0;
};

Need need_of(const Chain& chain, c10::ArrayRef<Held*> group) {
  for (const auto& op : chain.ops) op->for_each_buffer([](Buffer& each) { each.number = 0; });
  for (const auto& op : chain.ops) op->for_each_buffer([](Buffer& each) { ++each.number; });
  Need need;
  int64_t added = 0;
  for (const auto* op : group) {
    for (const auto& each : op->results) {
      if (each && !op->holdable.is_in_place) added += each->bytes, need.together += each->bytes;
    }
    need.one_by_one = std::max(need.one_by_one, added);
    op->for_each_buffer([&](Buffer& each) {
      if (--each.number) return;  // it has a later use
      if (each.is_kept_alive() || !each.is_wanted()) added -= each.bytes;
      if (!each.is_wanted()) need.together -= each.bytes;
    });
  }
  return need;
}

// It is all zeros for an allocator that keeps no count, and then any call may be at the peak.
c10::CachingAllocator::Stat allocated_on(c10::Device device) try {
  auto& allocator = dynamic_cast<c10::DeviceAllocator&>(*allocator_of(device));
  const auto all = size_t(c10::CachingAllocator::StatType::AGGREGATE);
  return allocator.getDeviceStats(device.index()).allocated_bytes[all];
} catch (const std::exception&) {
  return {};
}

}  // namespace

bool Headroom::is_exceeded_by(const Chain& chain, c10::ArrayRef<Held*> group, c10::Device device) {
  const auto [together, one_by_one] = need_of(chain, group);
  if (together - one_by_one <= std::max(kTriflingBytes, highest_ / kTriflingShare)) return false;
  const auto allocated = allocated_on(device);
  highest_ = std::max(highest_, allocated.current + one_by_one);
  return allocated.current + together >
         std::max(allocated.peak, highest_ + highest_ / kTriflingShare);
}

}  // namespace tritonops
