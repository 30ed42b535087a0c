"""Random indexed calls, from 1 MB up, with odd widths, along any dim."""

import itertools
import math
import random
from collections.abc import Iterator

from .cases import READS, IndexedCase, indexed_case

DRAWS = "uniform", "sorted", "skewed", "equal"
_OPS = (*READS, "index_add", "scatter_add") * 2 + ("scatter", "index_copy", "index_put")
_DTYPES = {"float32": 4, "bfloat16": 2, "float16": 2}


def random_cases(
    count: int = 300, seed: int = 0, bits: tuple[float, float] = (20, 27)
) -> Iterator[IndexedCase]:
    """The side that is not the table has from 2**bits[0] to 2**bits[1] bytes.

    The indexed dim is the first of two, the middle of three or the last, in 2, 1 and 1 calls of 4.
    Half of the rows have a multiple of 8 elements. Writes have distinct indices.
    """
    chance = random.Random(seed)

    def between(least: float, most: float) -> int:
        return max(round(2 ** chance.uniform(least, most)), 1)

    for number, op in zip(range(count), itertools.cycle((*_OPS, "scatter_reduce", "index_reduce"))):
        dtype, place = (
            chance.choice(list(_DTYPES)),
            chance.choice(("first", "first", "middle", "last")),
        )
        elements = between(*bits) // _DTYPES[dtype]
        most = math.log2(elements) - 5
        width = between(1.5, min(12 if place == "first" else 9, most))
        width += -width % 8 * (chance.random() < 0.5)
        if place == "last":
            before, after = [between(3, most)], []
        else:
            before, after = [between(1, 8)] * (place == "middle"), [width]
        entries = max(elements // math.prod(before + after), 2)
        is_write = op in ("scatter", "index_copy", "index_put")
        extent = max(round(entries * 2 ** chance.uniform(0 if is_write else -5, 3)), 2)
        draw = chance.choice(DRAWS[:2] if is_write else DRAWS[: 3 if "reduce" in op else 4])
        reduce = chance.choice(("amax", "amin", "mean")) if "reduce" in op else ""
        owns = op.startswith(("gather", "scatter")) and (place == "last" or chance.random() < 0.2)
        name = f"{number} {place} {draw}" + " own" * owns + f" {reduce}" * bool(reduce)
        shape = [*before, extent, *after]
        options = {"draw": draw, "own_indices": owns, "reduce": reduce}
        yield indexed_case(op, name, dtype, shape, len(before), entries, **options)
