"""A geometry on an image of some size: the rules that it must keep, and the shapes that follow.

Sizes may be symbolic. A rule that they might break is then left for the run to check, so that it
adds no guard to a compiled graph.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ..core.arguments import LARGEST_OFFSET
from ..core.dtypes import COMPLEX, FLOATS, INTEGERS
from ..core.integers import INT32_MAX
from ..core.window import Slide, Window, in_order
from ..errors import InvalidProblemError, UnsupportedError
from .geometry import Geometry

FOLDED = *FLOATS, *COMPLEX, *INTEGERS


class Problem(NamedTuple):
    """This is an unfold from `image_shape` to `matrix_shape`, or the fold back."""

    batch: tuple[int, ...]  # empty if there is no such dim
    channels: int
    size: tuple[int, ...]
    window: Window
    counts: tuple[int, ...]
    layout: str

    @property
    def image_shape(self) -> tuple[int, ...]:
        return *self.batch, self.channels, *self.size

    @property
    def matrix_shape(self) -> tuple[int, ...]:
        rows, windows = self.channels * self.window.taps, math.prod(self.counts)
        return *self.batch, *in_order(self.layout, rows, windows)


def unfold_problem(shape: Sequence[int], geometry: Geometry, name: str = "input") -> Problem:
    """Check an unfold's arguments.

    `shape` is the image's, and `name` the argument that it came from.
    """
    rank = len(geometry.kernel_size)
    _check_shape(shape, rank + 1, "(channels" + ", size" * rank + ")")
    *batch, channels = shape[:-rank]
    return _problem(tuple(batch), channels, tuple(shape[-rank:]), geometry, name)


def fold_problem(shape: Sequence[int], size: Sequence[int], geometry: Geometry) -> Problem:
    """Check a fold's arguments. `shape` is the matrix's."""
    layout, taps = geometry.layout, math.prod(geometry.kernel_size)
    _check_shape(shape, 2, "({}, {})".format(*in_order(layout, "channels * taps", "windows")))
    rows, windows = in_order(layout, *shape[-2:])
    if surely(rows % taps != 0):
        raise InvalidProblemError(
            f"input of shape {tuple(shape)} in layout {layout!r} has {rows} values in a window, "
            f"which must be a multiple of the {taps} taps of kernel_size {geometry.kernel_size}"
        )
    problem = _problem(tuple(shape[:-2]), rows // taps, tuple(size), geometry, "output_size")
    if surely(windows != math.prod(problem.counts)):
        raise InvalidProblemError(
            f"input of shape {tuple(shape)} in layout {layout!r} has {windows} windows, but "
            f"output_size {problem.size} has room for {' x '.join(map(str, problem.counts))}"
        )
    return problem


def check_tensor(name: str, given: object) -> None:
    if not isinstance(given, torch.Tensor):
        raise InvalidProblemError(f"{name} must be a tensor, got {type(given).__name__}")
    if given.layout != torch.strided or given.is_nested or given.is_quantized:
        raise UnsupportedError(
            f"{name} must be a plain strided tensor, got a sparse, nested or quantized one "
            f"({given.layout}, {given.dtype})"
        )


def check_foldable(dtype: torch.dtype) -> None:
    if dtype not in FOLDED:
        raise UnsupportedError(
            f"fold sums floats of 16 bits or more, complex64, complex128, uint8 and signed "
            f"integers, got dtype {dtype}"
        )


def check_weight(weight: torch.Tensor, matrix: torch.Tensor, geometry: Geometry) -> None:
    if weight.shape != tuple(geometry.kernel_size):
        raise InvalidProblemError(
            f"weight must have the window's shape {tuple(geometry.kernel_size)}, "
            f"got {tuple(weight.shape)}"
        )
    if weight.device != matrix.device:
        raise InvalidProblemError(
            f"weight must be on the input's device {matrix.device}, got {weight.device}"
        )
    if weight.is_complex() or matrix.dtype in INTEGERS:
        raise UnsupportedError(
            f"weight must be real and the input float or complex, got a weight of {weight.dtype} "
            f"and an input of {matrix.dtype}"
        )


def _check_shape(shape: Sequence[int], dims: int, names: str) -> None:
    if len(shape) not in (dims, dims + 1):
        raise InvalidProblemError(
            f"input must be {names}, with or without a batch before it, got shape {tuple(shape)}"
        )
    if any(surely(size == 0) for size in shape[-dims:]):
        raise InvalidProblemError(
            f"input's dims must be positive, apart from the batch, got shape {tuple(shape)}"
        )


def _problem(
    batch: tuple[int, ...], channels: int, size: tuple[int, ...], geometry: Geometry, name: str
) -> Problem:
    fitted = [_fit(geometry, dim, length) for dim, length in enumerate(size)]
    slides, counts = zip(*fitted, strict=True)
    window, mode = Window(slides, geometry.padding_mode), geometry.padding_mode
    for slide, count, length in zip(slides, counts, size, strict=True):
        pair = slide.padding, slide.padding + slide.surplus
        if surely(count < 1):
            raise InvalidProblemError(
                f"no window fits: kernel_size {geometry.kernel_size} with dilation "
                f"{geometry.dilation} spans {slide.span}, but {name} has size {size}, and "
                f"{length} with padding {pair} is less"
            )
        if mode in ("reflect", "circular"):
            most, rule = (length - 1, "less than") if mode == "reflect" else (length, "at most")
            if any(surely(each > most) for each in pair):
                raise InvalidProblemError(
                    f"with padding_mode {mode!r}, padding must be {rule} the size, but got "
                    f"{pair} for {length} in {name} of size {size}"
                )
    if max(window.taps, *[slide.span for slide in slides]) > INT32_MAX:
        raise InvalidProblemError(
            f"kernel_size {geometry.kernel_size} with dilation {geometry.dilation} overflows: a "
            "window's taps, and its span along each dim, must fit int32"
        )
    problem = Problem(batch, channels, size, window, counts, geometry.layout)
    for shape in problem.image_shape, problem.matrix_shape:
        if surely(math.prod([torch.sym_max(each, 1) for each in shape]) > LARGEST_OFFSET):
            raise InvalidProblemError(
                f"the sizes overflow: {name} of size {size} with kernel_size "
                f"{geometry.kernel_size} needs shape {shape}, of more than 2**58 elements"
            )
    return problem


def _fit(geometry: Geometry, dim: int, size: int) -> tuple[Slide, int]:
    """Return the slide along a dim, with its padding worked out, and how many windows it has."""
    kernel, dilation, before, after, stride = [values[dim] for values in geometry[:5]]
    slide = Slide(kernel, dilation, before, stride, after - before)
    if geometry.rule == "valid":
        return slide, slide.windows(size)
    # How far the last window must start, which needs no negative number to round up.
    last: Any = (
        size - 1 if geometry.rule == "same" else torch.sym_max(size - slide.span, 0) + stride - 1
    )
    count = last // stride + 1
    total: Any = torch.sym_max((count - 1) * stride + slide.span - size, 0)
    before = total // 2 if geometry.rule == "same" else 0
    return slide._replace(padding=before, surplus=total - 2 * before), count


def surely(condition: Any) -> bool:
    """Return whether a condition is plainly true. Asking of a symbolic one would make a guard."""
    return condition is True
