"""The functions in ops that ONNX has: nothing in place, and no loop over a size."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from ..core.dtypes import accumulator_of
from ..core.window import ORDERS, Slide
from .geometry import Geometry
from .problem import Problem, fold_problem, unfold_problem
from .tracing import shape_of
from .windows.portable import original_places, with_padding


def unfold(image: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    problem = unfold_problem(shape_of(image), geometry)
    windows, mode = image if problem.batch else image[None], problem.window.mode
    for dim in reversed(range(len(problem.size))):
        if mode == "zeros":
            windows = F.pad(windows, [0, 0] * (windows.ndim - 3 - dim) + [0, 1])
        places = _places(problem, dim, image.device)
        windows = windows.index_select(2 + dim, places.flatten())
        windows = windows.reshape(
            *windows.shape[: 2 + dim], *places.shape, *windows.shape[3 + dim :]
        )
    matrix = windows.permute(_order(problem)).reshape(-1, *problem.matrix_shape[-2:])
    return matrix if problem.batch else matrix[0]


def fold(
    matrix: torch.Tensor,
    weight: torch.Tensor | None,
    size: Sequence[int],
    reduce: str,
    geometry: Geometry,
) -> torch.Tensor:
    problem, wide = fold_problem(shape_of(matrix), size, geometry), accumulator_of(matrix.dtype)
    pairs = [n for pair in zip(problem.counts, geometry.kernel_size, strict=True) for n in pair]
    sizes, order = [-1, problem.channels, *pairs], _order(problem)
    windows = matrix.to(wide).reshape([sizes[dim] for dim in order])
    windows = windows.permute([order.index(dim) for dim in range(len(order))])
    taps = [n for kernel in geometry.kernel_size for n in (1, kernel)]
    each = windows.new_ones(taps) if weight is None else weight.to(wide).reshape(taps)
    total = _summed(windows if weight is None else windows * each, problem)
    if reduce == "mean":
        count = _summed(each.expand(1, 1, *pairs), problem)
        rounding = None if wide.is_floating_point else "floor"
        total = total.div(count.masked_fill(count == 0, 1), rounding_mode=rounding)
        total = total.masked_fill(count == 0, 0)
    return (total if problem.batch else total[0]).to(matrix.dtype)


def convolution(
    image: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    groups: int,
    geometry: Geometry,
) -> torch.Tensor:
    window = unfold_problem(shape_of(image), geometry).window
    padding = []
    for dim, slide in enumerate(window.slides, start=2):
        is_own = window.mode == "zeros" and geometry.rule == "valid" and not slide.surplus
        image = image if is_own else with_padding(image, dim, slide, window.mode)
        padding.append(slide.padding if is_own else 0)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[len(padding) - 1]
    return convolve(image, weight, bias, geometry.stride, padding, geometry.dilation, groups)


def dynamic_filter(image: torch.Tensor, weight: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    (_, groups, *taps_and_windows), channels = shape_of(weight), shape_of(image)[1]
    columns = unfold(image, geometry).reshape(-1, groups, channels // groups, *taps_and_windows)
    return (columns * weight[:, :, None]).sum(3).flatten(1, 2)


def _places(problem: Problem, dim: int, device: torch.device) -> torch.Tensor:
    """The position that each window's each tap sees along a dim. Zeros lie just after the last."""
    slide: Slide = problem.window.slides[dim]
    size, mode = problem.size[dim], problem.window.mode
    starts = torch.arange(problem.counts[dim], device=device) * slide.stride - slide.padding
    places = starts[:, None] + torch.arange(slide.kernel, device=device) * slide.dilation
    originals = original_places(places, size, mode)
    return originals + (size - originals) * (originals != places) if mode == "zeros" else originals


def _order(problem: Problem) -> list[int]:
    """The dims of (batch, channels, windows, taps, windows, taps, ...) as the matrix has them."""
    last = 2 + 2 * len(problem.size)
    dims = {"c": range(1, 2), "l": range(2, last, 2), "k": range(3, last, 2)}
    return [0, *[dim for letter in ORDERS[problem.layout] for dim in dims[letter]]]


def _summed(windows: torch.Tensor, problem: Problem) -> torch.Tensor:
    for dim, size in enumerate(problem.size):
        terms = windows.flatten(2 + dim, 3 + dim)
        places = _places(problem, dim, terms.device).reshape(-1, *[1] * (terms.ndim - 3 - dim))
        zeros = terms.new_zeros(*terms.shape[: 2 + dim], size + 1, *terms.shape[3 + dim :])
        windows = zeros.scatter_add(2 + dim, places.expand_as(terms), terms).narrow(
            2 + dim, 0, size
        )
    return windows
