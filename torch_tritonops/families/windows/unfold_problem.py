"""An unfold as loops through its matrix, its image, and the position in each padded dim."""

from typing import NamedTuple

from ...core.device.padding import Bound
from ...core.loops import Loop, Loops, coalesce
from ...core.operand import Operand
from ...core.window import Window


class Unfold(NamedTuple):
    target: Operand
    source: Operand  # its origin is the first tap of the first window, which may be padding
    windows: Loops
    taps: Loops
    channels: Loops
    batch: Loops
    bounds: tuple[Bound, ...]  # for each padded dim
    mode: str
    order: str

    @classmethod
    def of(cls, matrix: Operand, image: Operand, window: Window, order: str) -> "Unfold":
        """Describe an unfold. `matrix` is (batch, channels, taps, windows)."""
        (batch, channels, *size), steps = image.sizes, image.steps
        *_, tap_stride, window_stride = matrix.strides
        padded = [dim for dim, slide in enumerate(window.slides) if slide.widest_padding]
        windows: Loops = ()
        taps: Loops = ()
        bounds: tuple[Bound, ...] = ()
        origin = 0
        # Windows and taps are not coalesced: each size at which they merged would be a new compile.
        for dim in reversed(range(len(size))):
            kernel, dilation, padding, stride, _ = slide = window.slides[dim]
            count, moves = slide.windows(size[dim]), [steps[2 + dim], *[d == dim for d in padded]]
            if not slide.is_trivial(size[dim]):
                windows += (Loop(count, (window_stride or 1, *[stride * m for m in moves])),)
            if kernel > 1:
                taps += (Loop(kernel, (tap_stride, *[dilation * m for m in moves]), True),)
            if dim in padded:
                bounds = (Bound(-padding, size[dim], moves[0] * (window.mode != "zeros")), *bounds)
            origin -= padding * moves[0]
            window_stride, tap_stride = window_stride * count, tap_stride * kernel
        still = (0,) * len(padded)
        by_channel = (Loop(channels, (matrix.strides[1], steps[1], *still)),) * (channels > 1)
        by_image = (Loop(batch, (matrix.strides[0], steps[0], *still)),) * (batch > 1)
        source, mode = image.view((), (), origin), window.mode if bounds else "zeros"
        return cls(matrix, source, windows, taps, by_channel, by_image, bounds, mode, order)

    @property
    def planes(self) -> Loops:
        return coalesce(self.channels + self.batch)

    @property
    def patch(self) -> Loops:
        """Return the loops within one window, in the target's order."""
        return tuple(sorted(self.taps + self.channels, key=lambda loop: loop.target))

    @property
    def loops(self) -> Loops:
        """Return all the loops, in the target's order."""
        if self.order == "columns":
            return self.windows + self.taps + self.planes
        return self.patch + self.windows + self.batch
