"""The weighted mean of overlapping windows, built a batch at a time."""

import itertools
import math
from collections.abc import Sequence

import torch

from ...core.record import Function
from ...dispatch import routes
from ...families.windows.plan import plan_accumulate, windows_in_a_launch
from ...runtime.planning import Entry
from ..library import is_recorded, is_unobserved

_ENTRY = Entry(Function("accumulate", plan_accumulate))


class Blend:
    """`starts` has each dim's, some maybe outside the image. They are evenly spaced but the last.

    `weight` has the windows' size, and the dtype and the device of the result.
    """

    def __init__(
        self, shape: Sequence[int], starts: Sequence[Sequence[int]], weight: torch.Tensor
    ) -> None:
        self._rows = list(itertools.product(range(shape[0]), *starts[:-1]))
        self._starts, self._weight = starts[-1], weight
        # Dividing each weight by its position's total spares a last pass over the result.
        self._totals = _totals(weight, starts, shape[2:])
        self.result = weight.new_zeros(shape)

    def add(self, windows: torch.Tensor, first: int) -> None:
        """They are numbered from `first`, in row-major order."""
        done = 0
        while done < len(windows):
            row, column = divmod(first + done, len(self._starts))
            starts = self._starts[column : column + len(windows) - done]
            self._add_in_row(windows[done : done + len(starts)], self._rows[row], starts)
            done += len(starts)

    def _add_in_row(self, windows: torch.Tensor, row: Sequence[int], starts: Sequence[int]) -> None:
        image, weight, totals = self.result[row[0]], self._weight, self._totals
        for dim, start in enumerate(row[1:], start=-weight.ndim):
            windows, weight, image, totals = _clipped([windows, weight], [image, totals], dim, start)
        _add_row(image, windows, starts, weight, totals)


def _totals(
    weight: torch.Tensor, starts: Sequence[Sequence[int]], size: Sequence[int]
) -> torch.Tensor:
    """The sum of the weights at each position, a dim at a time: a row's, then a plane's."""
    for dim in reversed(range(weight.ndim)):
        slower, inner = weight.shape[:dim], math.prod(size[dim + 1 :])
        totals = weight.new_zeros(1, math.prod(slower), size[dim] * inner)
        windows = weight.view(math.prod(slower), -1).expand(len(starts[dim]), 1, -1, -1)
        _add_row(totals, windows, [start * inner for start in starts[dim]])
        weight = totals.view(*slower, *size[dim:])
    return weight


def _clipped(
    of_window: list[torch.Tensor], of_image: list[torch.Tensor], dim: int, start: int
) -> list[torch.Tensor]:
    """The parts of both that meet along a dim, if the window begins at `start` in the image."""
    taps, size = of_window[0].size(dim), of_image[0].size(dim)
    low, high = min(max(start, 0), size), min(max(start + taps, 0), size)
    if high - low < taps:
        of_window = [each.narrow(dim, min(max(-start, 0), taps), high - low) for each in of_window]
    return of_window + [each.narrow(dim, low, high - low) for each in of_image]


def _add_row(
    image: torch.Tensor,
    windows: torch.Tensor,
    starts: Sequence[int],
    weight: torch.Tensor | None = None,
    totals: torch.Tensor | None = None,
) -> None:
    """Adds (windows, channels, *kernel) to (channels, *size), along the last dim."""
    # A subclass that only overrides functions, such as MONAI's, has nothing to add to a sum.
    is_plain = is_unobserved() and not is_recorded(windows, image)
    kernel = windows.size(-1)
    stride = starts[1] - starts[0] if len(starts) > 2 else kernel
    most = windows_in_a_launch(len(starts), kernel, stride)
    for at in range(0, len(starts), most):
        some, own = windows[at : at + most], starts[at : at + most]
        low, high = max(own[0], 0), max(own[-1] + kernel, 0)
        parts = image[..., low:high], some, weight, None if totals is None else totals[..., low:high]
        along = own[0] - low, stride, own[-1] - low
        if not is_plain or routes.execute(_ENTRY, *parts, *along) is None:
            for window, start in zip(some, own, strict=True):
                _add_portably(image, window, start, weight, totals)


def _add_portably(
    image: torch.Tensor,
    window: torch.Tensor,
    start: int,
    weight: torch.Tensor | None,
    totals: torch.Tensor | None,
) -> None:
    if weight is None or totals is None:
        window, image = _clipped([window], [image], -1, start)
    else:
        window, weight, image, totals = _clipped([window, weight], [image, totals], -1, start)
        window = window * (weight / totals).where(totals != 0, 0)
    image += window
