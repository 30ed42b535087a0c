#include "gil.hpp"

#include <Python.h>
#include <pthread.h>

#include <atomic>
#include <future>
#include <set>
#include <thread>

namespace tritonops {
namespace {

using namespace std::chrono_literals;

// Far longer than Triton's passes keep it.
constexpr auto kLongestWaitForTheGil = 3s;

constexpr int64_t kClosed = int64_t{1} << 62;
std::atomic<int64_t> leases = 0;
thread_local int64_t own_leases = 0;
std::atomic<int64_t> overdue_jobs = 0;

struct Job {
  std::function<void()> work;
  std::promise<bool> ran{};
  std::atomic<bool> is_settled = false;  // by finishing or by being given up, whichever is first
  unsigned long thread = 0;
};

auto* running_jobs = new std::set<const Job*>;  // the GIL guards it

// A child has none of the other threads.
const int forgets_at_fork = pthread_atfork(nullptr, nullptr, [] {
  leases = (leases & kClosed) | own_leases;
  overdue_jobs = 0;
  running_jobs = new std::set<const Job*>;
});

std::future<bool> start(const std::shared_ptr<Job>& job) {
  auto ran = job->ran.get_future();
  std::thread([job] {
    const PythonLease lease;
    std::exception_ptr error;
    if (lease.is_granted) {
      const auto state = PyGILState_Ensure();
      job->thread = PyThread_get_thread_ident();
      running_jobs->insert(job.get());
      try {
        // One that was given up may get the GIL only as Python ends, and is then of no use.
        if (!(job->is_settled && leases & kClosed)) job->work();
      } catch (const std::exception&) {
        error = std::current_exception();
      }
      running_jobs->erase(job.get());
      if (job->is_settled) error = nullptr;  // nobody will see it
      PyGILState_Release(state);
      job->work = nullptr;  // so that the caller has the only references to its tensors
    }
    error ? job->ran.set_exception(error) : job->ran.set_value(lease.is_granted);
    if (job->is_settled.exchange(true)) --overdue_jobs;
  }).detach();
  return ran;
}

}  // namespace

PythonLease::PythonLease() : is_granted(!(leases++ & kClosed)) { ++own_leases; }

PythonLease::~PythonLease() { --leases, --own_leases; }

void close_python() {
  leases |= kClosed;
  for (const Job* job : *running_jobs) {
    if (job->is_settled) PyThreadState_SetAsyncExc(job->thread, PyExc_SystemExit);
  }
}

void wait_for_leases() {
  while ((leases & ~kClosed) > own_leases) std::this_thread::sleep_for(1ms);
}

bool run_in_python(std::function<void()> work, std::chrono::seconds patience) try {
  {
    const PythonLease lease;
    if (!lease.is_granted) return false;
    if (PyGILState_Check()) return work(), true;
  }
  if (overdue_jobs > 0) return false;
  const auto job = std::make_shared<Job>(std::move(work));
  auto ran = start(job);
  std::future<bool> probe;
  const auto begun = std::chrono::steady_clock::now();
  auto probed = begun;
  while (ran.wait_for(250ms) != std::future_status::ready) {
    const auto now = std::chrono::steady_clock::now();
    if (!probe.valid() || probe.wait_for(0s) == std::future_status::ready) {
      probe = start(std::make_shared<Job>([] {}));
      probed = now;
    }
    if (now - begun > patience || now - probed > kLongestWaitForTheGil) {
      if (job->is_settled.exchange(true)) break;
      ++overdue_jobs;
      return false;
    }
  }
  return ran.get();
} catch (const std::system_error&) {
  return false;  // no thread could be started
}

void without_the_gil(void (*function)()) {
  auto* state = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  function();
  if (state) PyEval_RestoreThread(state);
}

bool call_between_lines(int (*function)(void*)) {
  const PythonLease lease;
  return lease.is_granted && Py_AddPendingCall(function, nullptr) == 0;
}

}  // namespace tritonops
