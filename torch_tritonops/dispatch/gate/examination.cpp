#include "examination.hpp"

#include <c10/core/StreamGuard.h>

#include "bridge.hpp"
#include "gil.hpp"
#include "values.hpp"

namespace tritonops {
namespace {

// A comparison waits for all that the stream has queued, and may compute in float64.
constexpr std::chrono::seconds kPatienceForAnExaminer{3600};

// Asks on a thread that may take the GIL, under the caller's stream. `question` is told whether the
// caller still waits, and must own what it uses.
Standing ask_examiner(c10::Device device,
                      std::function<Standing(const std::atomic<bool>&)> question) {
  struct Exchange {
    std::atomic<bool> is_awaited = true;
    Standing reply;
  };
  const auto exchange = std::make_shared<Exchange>();
  const auto stream = c10::impl::getDeviceGuardImpl(device.type())->getStream(device);
  auto job = [exchange, stream, question = std::move(question)] {
    const Bypass comparing_calls_ops_too;
    const c10::StreamGuard guard(stream);
    exchange->reply = question(exchange->is_awaited);
  };
  const bool has_replied = run_in_python(std::move(job), kPatienceForAnExaminer);
  exchange->is_awaited = false;
  return has_replied ? exchange->reply : Standing::kPostponed;
}

}  // namespace

Standing standing_of(PythonObject examiner, c10::Device device, int64_t bytes_moved) {
  return ask_examiner(device,
                      [=](const auto&) { return standing_in_python(examiner, bytes_moved); });
}

Standing verdict_of(PythonObject examiner, c10::Device device, c10::Stack inputs, c10::Stack ours,
                    c10::Stack native) {
  return ask_examiner(device, [=](const auto& is_awaited) {
    return examine_in_python(examiner, examined_values(inputs, ours, native), is_awaited);
  });
}

}  // namespace tritonops
