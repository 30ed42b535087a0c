"""Cases for ATen's unfold and fold."""

import math
from collections.abc import Iterator
from typing import Any

from benchmarks.case import Case, permuted
from torch_tritonops.core.window import Window


def window_cases(workload: dict[str, Any], dtype: str) -> Iterator[Case]:
    batch, channels, *size = workload["shape"]
    geometry = tuple(tuple(workload[key]) for key in ("kernel", "dilation", "padding", "stride"))
    if workload["layout"] == "channels_last":
        shape = (batch, *size, channels)
        yield Case("im2col", workload["name"], dtype, shape, geometry, permuted((0, 3, 1, 2)))
    else:
        yield Case("im2col", workload["name"], dtype, (batch, channels, *size), geometry)
    window = Window.of(*geometry)
    shape = (batch, channels * window.taps, math.prod(window.counts(size)))
    yield Case("col2im", workload["name"], dtype, shape, (tuple(size), *geometry))
