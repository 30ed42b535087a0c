"""Which elements a sliding window sees, and the order in which they are laid out."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from .integers import ceil_div, gcd
from .operand import Operand

PADDING_MODES = "zeros", "reflect", "replicate", "circular"

ORDERS = {"columns": "ckl", "patches": "lck", "patches_channels_last": "lkc"}
"""A matrix's channels, taps and windows, slowest first. Channels and taps share one dim."""

_Size = TypeVar("_Size")


class TermPattern(NamedTuple):
    """This says how the (window, tap) pairs that fall on one position follow each other.

    Under stride 2 and dilation 3, padded position 6 is tap 2 of window 0 and tap 0 of window 3:
    the window rises by 3 as the tap falls by 2.
    """

    gcd: int  # of stride and dilation
    rise: int
    fall: int
    inverse: int  # of rise, modulo fall
    terms: int  # the most that a position can have


class Slide(NamedTuple):
    """A slide says how a window slides along one spatial dim."""

    kernel: int
    dilation: int = 1
    padding: int = 0
    stride: int = 1
    surplus: int = 0  # how much more padding follows than precedes

    @property
    def is_valid(self) -> bool:
        return min(self.kernel, self.dilation, self.stride) > 0 and self.padding >= 0

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def widest_padding(self) -> int:
        return self.padding + max(self.surplus, 0)

    def is_trivial(self, size: int) -> bool:
        """Return whether the dim exists only to give a signal the rank of an image."""
        return size == 1 and self.kernel == 1 and not self.widest_padding

    def padded(self, size: int) -> int:
        return size + 2 * self.padding + self.surplus

    def windows(self, size: int) -> int:
        """Return how many windows fit `size` positions and their padding: zero or less when none
        does.
        """
        return (self.padded(size) - self.span) // self.stride + 1

    def mostly_skips_padding(self, size: int) -> bool:
        """Return whether the padding is far longer than the dim and its windows' taps together."""
        return self.widest_padding > 4 * (size + self.windows(size) * self.kernel)

    def pattern(self) -> TermPattern:
        common = gcd(self.stride, self.dilation)
        rise, fall = self.dilation // common, self.stride // common
        return TermPattern(common, rise, fall, pow(rise, -1, fall), ceil_div(self.kernel, fall))


@dataclass(frozen=True)
class Window:
    """This is a sliding window over one to three spatial dims, outermost first as in a tensor's
    shape.
    """

    slides: tuple[Slide, ...]
    mode: str = "zeros"  # what the padding holds

    def __post_init__(self) -> None:
        if not 1 <= len(self.slides) <= 3:
            raise ValueError(f"a window has 1 to 3 spatial dims, got {len(self.slides)}")

    @classmethod
    def of(
        cls,
        kernel: Sequence[int],
        dilation: Sequence[int],
        padding: Sequence[int],
        stride: Sequence[int],
    ) -> "Window":
        per_dim = zip(kernel, dilation, padding, stride, strict=True)
        return cls(tuple(Slide(*map(int, values)) for values in per_dim))

    @functools.cached_property
    def taps(self) -> int:
        return math.prod(slide.kernel for slide in self.slides)

    def counts(self, sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(Slide.windows, self.slides, sizes))


def in_order(order: str, rows: _Size, windows: _Size) -> tuple[_Size, _Size]:
    """Return a matrix's last two sizes or strides as `order` has them. This is its own inverse."""
    return (rows, windows) if order == "columns" else (windows, rows)


def unpacked(matrix: Operand, taps: int, order: str) -> Operand:
    """Return a batch of matrices in `order`, seen as (batch, channels, taps, windows)."""
    rows, windows = in_order(order, *matrix.sizes[1:])
    batch_step, *steps = matrix.steps
    row_step, window_step = in_order(order, *steps)
    channels = rows // taps
    by_row = (1, channels) if ORDERS[order].endswith("c") else (taps, 1)
    strides = batch_step, by_row[0] * row_step, by_row[1] * row_step, window_step
    return matrix.view((matrix.sizes[0], channels, taps, windows), strides)
