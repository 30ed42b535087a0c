"""A `for` loop of run-time length. Only such a loop is pipelined or unrolled: no `while` is."""

from typing import Any

import triton
import triton.language as tl


def _interpreted(length: tl.tensor, **options: Any) -> range:
    """The interpreter of Triton 3.6 cannot make an int of a scalar under NumPy 2.4."""
    return range(length.handle.data.item())


turns_up_to = _interpreted if triton.knobs.runtime.interpret else tl.range
