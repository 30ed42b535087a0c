"""Random windows in 1 to 3 dims, each unfolded and folded, that move 16 MB or more."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

from benchmarks.case import Case
from benchmarks.layouts import SMALLEST_BYTES
from torch_tritonops.core.window import ORDERS, PADDING_MODES, Slide

from .functions import function_cases

# The ranks of each, and its kernels.
KINDS = {
    "small": ((1, 2, 2, 2, 3), (2, 3, 3, 3, 4, 5)),
    "patches": ((1, 2, 2, 3), (2, 3, 4, 7, 8, 14, 16)),
    "tiles": ((2,), (7, 8, 12, 16, 24, 31, 48, 64, 100, 128, 200, 256)),
    "many terms": ((1, 2, 2), (6, 7, 7, 9, 11, 15)),
    "frames": ((1,), (64, 200, 256, 400, 512, 1024, 1102, 2048)),
    "volumes": ((3,), (8, 16, 24, 32, 32, 48)),
}


def random_cases(count: int = 200, seed: int = 0) -> Iterator[Case]:
    """The kinds take turns, and half are in 16 bits.

    Half are columns with zeros for padding, as `F.unfold` makes. The rest have any options.
    """
    chance = random.Random(seed)
    for number, kind in zip(range(count), itertools.cycle(KINDS)):
        dtype, itemsize = chance.choice((("float32", 4), ("bfloat16", 2)))
        workload = _workload(chance, kind, SMALLEST_BYTES // itemsize)
        yield from function_cases({"name": f"{number} {kind}", **workload}, dtype)


def _workload(chance: random.Random, kind: str, fewest: int) -> dict[str, Any]:
    """Its matrix has up to eight times `fewest` elements."""
    rank, kernel = map(chance.choice, KINDS[kind])
    kernel = min(kernel, 3) if kind == "small" and rank == 3 else kernel
    if kind in ("small", "many terms"):
        stride, padding = chance.choice((1, 1, 2)), chance.choice((0, kernel // 2, kernel // 2))
    elif kind == "patches":
        stride, padding = kernel, 0
    else:
        shares = (0.25, 0.4, 0.5) if kind == "frames" else (0.5, 0.5, 2 / 3, 0.75)
        stride, padding = round(kernel * chance.choice(shares)), chance.choice((0, 0, kernel // 2))
    options: dict[str, Any] = {"kernel": kernel, "stride": stride, "padding": padding}
    if chance.random() < 0.5:
        options |= {
            "layout": chance.choice([*ORDERS]),
            "padding_mode": chance.choice(PADDING_MODES),
        }
        options["channels_last"] = options["layout"] == "patches_channels_last"

    slide = Slide(kernel, 1, padding, stride)
    while True:
        counts = [round(2 ** chance.uniform(1.5, (13, 7.5, 5.5)[rank - 1])) for _ in range(rank)]
        size = [(each - 1) * stride + kernel - 2 * padding for each in counts]
        channels = chance.choice((1, 3, 8, 16, 32, 64, 96, 128, 256, chance.randint(2, 200)))
        elements = channels * kernel**rank * math.prod(map(slide.windows, size))
        batch = math.ceil(fewest * 2 ** chance.uniform(0, 2) / max(elements, 1))
        if min(size) > max(padding, 6) and batch <= 256 and batch * elements <= 8 * fewest:
            return {"shape": [batch, channels, *size], **options}
