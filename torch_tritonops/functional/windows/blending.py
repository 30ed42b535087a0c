"""The weighted mean of overlapping windows, built a batch at a time."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...core.record import Function
from ...dispatch import routes
from ...families.windows.accumulate_launch import windows_in_a_launch
from ...families.windows.plan import plan_accumulate
from ...runtime.planning import Entry
from ..library import is_recorded, is_unobserved
from ..tracing import shape_of

_ENTRY = Entry(Function("accumulate", plan_accumulate))


class _Span(NamedTuple):
    """This is a window along one dim. It covers the image from `low` up to `high`."""

    start: int  # which may be outside the image
    low: int
    high: int
    begun: int  # so many of those positions lie under an earlier window too

    def of_image(self, tensor: torch.Tensor, dim: int) -> torch.Tensor:
        return tensor.narrow(dim, self.low, self.high - self.low)

    def of_window(self, tensor: torch.Tensor, dim: int) -> torch.Tensor:
        length = self.high - self.low
        if length == tensor.size(dim):
            return tensor
        return tensor.narrow(dim, self.low - self.start if length else 0, length)


class Blend:
    """This blends windows into an image.

    `starts` has those of each dim, evenly spaced but for the last.

    `weight` has the windows' size, and the dtype and the device of the result. It is contiguous,
    or else a 1 that is broadcast.
    """

    def __init__(
        self, shape: Sequence[int], starts: Sequence[Sequence[int]], weight: torch.Tensor
    ) -> None:
        *slower, self._row = map(_spans, starts, shape_of(weight), shape[2:])
        self._rows = list(itertools.product(range(shape[0]), itertools.product(*slower)))
        # Dividing each weight by its position's total spares a last pass over the result.
        self._is_equal = not any(weight.stride())
        if self._is_equal:
            self._weight, self._totals = _separated(weight, starts, shape[2:])
        else:
            self._weight, self._totals = weight, _totals(weight, starts, shape[2:])
        self.result = weight.new_empty(shape)  # the first window over a position sets it

    def add(self, windows: torch.Tensor, first: int) -> None:
        """Add windows that are numbered from `first` in row-major order.

        All before it have been added.
        """
        done = 0
        while done < len(windows):
            row, column = divmod(first + done, len(self._row))
            spans = self._row[column : column + len(windows) - done]
            self._add_in_row(windows[done : done + len(spans)], spans, *self._rows[row])
            done += len(spans)

    def _add_in_row(
        self, windows: torch.Tensor, spans: list[_Span], number: int, slower: tuple[_Span, ...]
    ) -> None:
        image, weight, totals = self.result[number], self._weight, self._totals
        for dim, span in enumerate(slower, start=-weight.ndim):
            image, totals = span.of_image(image, dim), span.of_image(totals, dim)
            windows = span.of_window(windows, dim)
            weight = (span.of_image if self._is_equal else span.of_window)(weight, dim)
        _add_row(image, windows, spans, [span.begun for span in slower], weight, totals)


def _spans(starts: Sequence[int], kernel: int, size: int) -> list[_Span]:
    spans, covered = [], 0
    for start in starts:
        low, high = (min(max(place, 0), size) for place in (start, start + kernel))
        spans.append(_Span(start, low, high, covered - low))
        covered = high
    return spans


def _totals(
    weight: torch.Tensor, starts: Sequence[Sequence[int]], size: Sequence[int]
) -> torch.Tensor:
    """Return the sum of the weights at each position, a dim at a time: a row's, then a plane's."""
    for dim in reversed(range(weight.ndim)):
        slower, inner = weight.shape[:dim], math.prod(size[dim + 1 :])
        rows, kernel, length = math.prod(slower), shape_of(weight)[dim] * inner, size[dim] * inner
        spans = _spans([start * inner for start in starts[dim]], kernel, length)
        totals = weight.new_empty(1, rows, length)
        _add_row(
            totals, weight.contiguous().view(rows, kernel).expand(len(spans), 1, -1, -1), spans, [0]
        )
        weight = totals.view(*slower, *size[dim:])
    return weight


def _separated(
    ones: torch.Tensor, starts: Sequence[Sequence[int]], size: Sequence[int]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weights and totals as separate factors.

    With equal weights a total is a product of a count for each dim, so no plane is needed.

    Returns a weight for each row of the image, which divides by the slower dims' counts, and the
    last dim's counts as the totals.
    """
    *slower, last = (
        _totals(ones.as_strided((kernel,), (0,)), [own], [length])
        for kernel, own, length in zip(shape_of(ones), starts, size, strict=True)
    )
    counts = ones.as_strided((), ())
    for each in slower:
        counts = counts[..., None] * each
    return counts.reciprocal()[..., None].expand(*size[:-1], ones.size(-1)), last.expand(*size)


def _add_row(
    image: torch.Tensor,
    windows: torch.Tensor,
    spans: list[_Span],
    begun: list[int],
    weight: torch.Tensor | None = None,
    totals: torch.Tensor | None = None,
) -> None:
    """Add (windows, channels, *kernel) along the last dim. `begun` is for the slower dims."""
    # A subclass that only overrides functions, such as MONAI's, has nothing to add to a sum.
    is_plain = is_unobserved() and not is_recorded(windows, image)
    stride = spans[1].start - spans[0].start if len(spans) > 2 else windows.size(-1)
    most = windows_in_a_launch(len(spans), windows.size(-1), stride)
    for at in range(0, len(spans), most):
        some, own = windows[at : at + most], spans[at : at + most]
        whole = own[0]._replace(high=own[-1].high)
        part = whole.of_image(image, -1)
        operands = part, some, weight, None if totals is None else whole.of_image(totals, -1)
        starts = whole.start - whole.low, stride, own[-1].start - whole.low
        written = *begun, whole.begun
        if not is_plain or routes.execute(_ENTRY, *operands, starts, written) is None:
            part[tuple([slice(each, None) for each in (0, *written)])] = 0
            for window, span in zip(some, own, strict=True):
                _add_portably(image, window, span, weight, totals)


def _add_portably(
    image: torch.Tensor,
    window: torch.Tensor,
    span: _Span,
    weight: torch.Tensor | None,
    totals: torch.Tensor | None,
) -> None:
    window = span.of_window(window, -1)
    if weight is not None and totals is not None:
        totals = span.of_image(totals, -1)
        window = window * (span.of_window(weight, -1) / totals).where(totals != 0, 0)
    span.of_image(image, -1).add_(window)
