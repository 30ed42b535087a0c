"""Plans a call, compiles and loads its kernels, and runs it: on CUDA or in Triton's interpreter.

A backend has `DEVICE_TYPE`, `NEEDS_BINARIES` and a few functions. `holds` says whether a tensor is
on such a device, `describe` gives a planner the facts of one or declines it, `load` makes a variant
ready to launch, and `allocate` makes a plan's tensors.
"""

from ..core.device.language import triton
from ..internals import MISSING
from . import cuda, interpreter

INTERPRETED: bool = not MISSING and triton.knobs.runtime.interpret
"""Fixed at import, when `triton.jit` chose what kind of function each kernel is."""

backend = interpreter if INTERPRETED else cuda
