// Reaching Python from inside an op, where the process may be ending and the caller may hold locks.
#pragma once

#include <chrono>
#include <functional>

namespace tritonops {

// While one that is granted lives, Python does not shut down.
class PythonLease {
 public:
  PythonLease();
  PythonLease(const PythonLease&) = delete;
  ~PythonLease();

  const bool is_granted;
};

// Grants no more leases, and interrupts each job whose caller has given up. It needs the GIL.
void close_python();

// Waits for the leases that are out. Call it without the GIL.
void wait_for_leases();

// Runs `job` with the GIL and passes on what it throws. Returns false if it has not finished: it
// may then still run later, so it must own what it uses.
//
// An op's caller may hold a lock that the GIL's holder is waiting for, as DDP does around a copy.
// So another thread waits for the GIL, and this one gives up after `patience`, or sooner if nothing
// can get the GIL.
bool run_in_python(std::function<void()> job, std::chrono::seconds patience);

// Runs a function that may wait for another thread, which in turn may need the GIL.
void without_the_gil(void (*function)());

// Asks the main thread to call a function between two lines of Python. Returns whether it will.
bool call_between_lines(int (*function)(void*));

}  // namespace tritonops
