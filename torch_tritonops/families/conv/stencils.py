"""A depthwise convolution as a stencil: which dims are unrolled, and which loads a block shares."""

import functools
from typing import NamedTuple

from ...core.device.patches import Block
from ...core.integers import ceil_div
from ...core.operand import Operand
from ...core.periods import Period, periodic_block
from ...core.window import Slide
from .kernels.depthwise import NO_TAP

# A thread holds a row of weights, and for their gradient a sum for each tap that is unrolled.
_LONGEST_ROW, _MOST_TAPS = 32, 49

# The gradient of the input has a block of whole strides.
_LONGEST_STRIDE = 4


class Dim(NamedTuple):
    """This is one dim of the *block's* tensor and of the *source*, in which each position finds its
    terms.

    In the gradient of the input, which `is_inverse`, a block is a part of the image. Otherwise it
    is a part of the output or of its gradient.
    """

    slide: Slide
    size: int
    stride: int
    source_size: int
    source_stride: int
    weight_stride: int
    is_inverse: bool = False

    @property
    def is_plain(self) -> bool:
        """Return whether each position has one term, at its own place."""
        return self.slide == _NO_WINDOW

    @property
    def reach(self) -> int:
        """Return how far from the source's start a position may be, whether it exists or not."""
        return self.source_size + self.size + self.slide.padded(self.slide.span)

    @property
    def period(self) -> int:
        """Return after how many positions their taps repeat."""
        return self.slide.stride if self.is_inverse else 1

    def whole_periods(self, length: int) -> int:
        """Return the length of a block that is about so long, and is no longer than need be."""
        return ceil_div(length if self.size > 1 else 1, self.period) * self.period

    def places(self, length: int) -> int:
        """Return the length of the patch of so many outputs."""
        return len(patch_of(self.slide, self.is_inverse, length, 1)[0].offsets)


_NO_WINDOW = Slide(1)

NO_DIM = Dim(_NO_WINDOW, 1, 0, 1, 0, 0)


def plain_dim(own: Operand, source: Operand, coordinate: int) -> Dim:
    size = own.sizes[coordinate]
    return Dim(_NO_WINDOW, size, own.strides[coordinate], size, source.strides[coordinate], 0)


class Stencil(NamedTuple):
    """These are the dims of a plane: two that are unrolled, and the others from the fastest."""

    rows: Dim
    columns: Dim
    others: tuple[Dim, ...]

    @classmethod
    def of(cls, dims: list[Dim]) -> "Stencil":
        """Return the stencil of these dims, the fastest first.

        One whose window is too large is looped over instead.
        """
        columns, rows, *others = dims
        if not _can_unroll(columns, _LONGEST_ROW):
            return cls(NO_DIM, NO_DIM, tuple(dims))
        if not _can_unroll(rows, _MOST_TAPS // columns.slide.kernel):
            return cls(NO_DIM, columns, (rows, *others))
        return cls(rows, columns, tuple(others))

    @property
    def unrolled_taps(self) -> int:
        return self.rows.slide.kernel * self.columns.slide.kernel

    @property
    def walks(self) -> list[Dim]:
        return [each for each in self.others if not each.is_plain]


def _can_unroll(dim: Dim, most_taps: int) -> bool:
    return dim.slide.kernel <= most_taps and dim.period <= _LONGEST_STRIDE


@functools.lru_cache(1024)
def patch_of(
    slide: Slide, is_inverse: bool, outputs: int, vector: int
) -> tuple[Block, tuple[tuple[int, ...], ...]]:
    """Return the patch of so many outputs, and the tap that joins each of its places to each."""
    kernel, dilation, padding, stride, _ = slide
    shifts = [tap * dilation - padding for tap in range(kernel)]
    if is_inverse:
        taps = [
            [x for x in range(kernel) if (at - shifts[x]) % stride == 0] for at in range(stride)
        ]
        terms = [tuple((at - shifts[x]) // stride for x in own) for at, own in enumerate(taps)]
        period = Period(1, tuple(terms))
    else:
        taps, period = [list(range(kernel))], Period(stride, (tuple(shifts),))
    block = periodic_block(period, outputs, vector)
    joins = [dict(zip(x, taps[at % len(taps)], strict=True)) for at, x in enumerate(block.uses)]
    places = range(len(block.offsets))
    return block, tuple(tuple(each.get(at, NO_TAP.value) for each in joins) for at in places)


def run_of(length: int, vector: int) -> Block:
    """Return the block of so many neighbouring positions."""
    block = periodic_block(Period(1, ((0,),)), length, vector)
    return block._replace(stores=block.loads[0], is_rigid=True)
