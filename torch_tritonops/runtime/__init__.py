"""Compiles kernels and launches them, on CUDA or in Triton's interpreter.

A backend has `DEVICE_TYPE` and a few functions. `check_device` declines a device that cannot run
the kernels, `default_device`, `architecture`, `resources` and `has_vector_atomics` describe one,
`load` makes a variant ready to launch, and `allocate` makes a plan's output.
"""

import triton

from . import cuda, interpreter

INTERPRETED: bool = triton.knobs.runtime.interpret
"""Fixed at import, when `triton.jit` chose what kind of function each kernel is."""

backend = interpreter if INTERPRETED else cuda
