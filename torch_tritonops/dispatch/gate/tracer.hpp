// Python numbers that write their arithmetic on a tape.
//
// A comparison is a guard. Anything that the tape has no instruction for, such as hashing or
// indexing, guards the number's exact value. So a planner that knows nothing of this is traced
// rightly, and at worst for few shapes. The type is no subclass of `int`, whose value C could read
// unseen.
#pragma once

#include <Python.h>

#include "tape.hpp"

namespace tritonops {

// Records this thread's arithmetic while it lives. Afterwards its numbers are constants.
// All of it needs the GIL.
class Tracer {
 public:
  Tracer();
  ~Tracer();

  // A new reference to the key's word number `word`.
  PyObject* input(size_t word, int64_t value, int64_t lowest);

  // None for what is no number, or does not fit a word.
  std::optional<Tape::Id> node_of(PyObject* number);

  Tape tape;
  const uint64_t serial;

 private:
  Tracer* const outer_;
};

}  // namespace tritonops
