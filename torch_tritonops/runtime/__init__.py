"""Compiles plans and runs them, on CUDA or in Triton's interpreter.

A backend has two functions. `check_device` declines a device that cannot run the kernels. `bind`
turns a plan into a function of the inputs' addresses and an optional `out`, which allocates the
output if there is none, launches, and returns it.
"""

import triton

from . import cuda, interpreter

INTERPRETED: bool = triton.knobs.runtime.interpret
"""Fixed at import, when `triton.jit` chose what kind of function each kernel is."""

backend = interpreter if INTERPRETED else cuda
