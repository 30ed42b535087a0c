"""The weighted mean of overlapping windows, built a batch at a time."""

from collections.abc import Sequence

import torch

from ...core.integers import gcd
from ...core.record import Function
from ...dispatch import routes
from ...families.windows.plan import WINDOWS_IN_A_LAUNCH, plan_accumulate
from ...runtime.planning import Entry
from ..library import is_recorded, is_unobserved

Corner = tuple[int, ...]
"""An image's number, and then the position of a window's first tap, which may be outside it."""

_ENTRY = Entry(Function("accumulate", plan_accumulate))


class Blend:
    """`weight` has the windows' size, and the dtype and the device of the result."""

    def __init__(
        self, shape: Sequence[int], corners: Sequence[Corner], weight: torch.Tensor
    ) -> None:
        self._corners, self._weight = corners, weight
        # The kernel knows only volumes.
        idle = (0,) * (3 - weight.ndim)
        rows = [(image, *idle, *position) for image, *position in corners]
        self._on_device = torch.tensor(rows, dtype=torch.int32, device=weight.device)
        self._multiple = gcd(4, *[corner[-1] for corner in corners])

        # Dividing each weight by its position's total spares a last pass over the result.
        self._totals = weight.new_zeros(1, 1, *shape[2:])
        ones = weight.new_ones(()).expand(len(corners) // (shape[0] or 1), 1, *weight.shape)
        self._accumulate(self._totals, ones, 0, None)
        self.result = weight.new_zeros(shape)

    def add(self, windows: torch.Tensor, first: int) -> None:
        """They lie at the corners from the `first` on."""
        self._accumulate(self.result, windows, first, self._totals)

    def _accumulate(
        self, target: torch.Tensor, windows: torch.Tensor, first: int, totals: torch.Tensor | None
    ) -> None:
        # A subclass that only overrides functions, such as MONAI's, has nothing to add to a sum.
        is_plain = is_unobserved() and not is_recorded(windows, target)
        for start in range(0, len(windows), WINDOWS_IN_A_LAUNCH):
            some, at = windows[start : start + WINDOWS_IN_A_LAUNCH], first + start
            if not (is_plain and self._launch(target, some, at, totals)):
                for window, corner in zip(some, self._corners[at : at + len(some)], strict=True):
                    self._add_portably(target, window, corner, totals)

    def _launch(
        self, target: torch.Tensor, windows: torch.Tensor, first: int, totals: torch.Tensor | None
    ) -> bool:
        corners = self._on_device[first : first + len(windows)]
        operands = target, windows, corners, self._weight, totals
        return routes.execute(_ENTRY, *operands, self._multiple) is not None

    def _add_portably(
        self,
        target: torch.Tensor,
        window: torch.Tensor,
        corner: Corner,
        totals: torch.Tensor | None,
    ) -> None:
        region, weight, total = target[corner[0]], self._weight, totals
        for dim, start in enumerate(corner[1:], start=-weight.ndim):
            skipped = max(-start, 0)
            length = min(weight.size(dim), region.size(dim) - start) - skipped
            if length <= 0:
                return
            window, weight = (each.narrow(dim, skipped, length) for each in (window, weight))
            region = region.narrow(dim, start + skipped, length)
            total = None if total is None else total.narrow(dim, start + skipped, length)
        if total is not None:
            weight = (weight / total[0, 0]).where(total[0, 0] != 0, 0)
        region += window * weight
