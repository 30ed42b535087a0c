"""Plans a call, compiles and loads its kernels, and runs it: on CUDA or in Triton's interpreter.

A backend has `DEVICE_TYPE` and a few functions. `holds` says whether a tensor is on such a device,
`describe` gives a planner the facts of one or declines it, `load` makes a variant ready to launch,
and `allocate` makes a plan's tensors.
"""

import triton

from . import cuda, interpreter

INTERPRETED: bool = triton.knobs.runtime.interpret
"""Fixed at import, when `triton.jit` chose what kind of function each kernel is."""

backend = interpreter if INTERPRETED else cuda
