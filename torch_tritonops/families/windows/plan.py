"""Plans for unfold and fold. An image is ([batch,] channels, *size), and each of its planes gives a
matrix in one of the `ORDERS`. The target is contiguous."""

import math
from typing import NamedTuple

import torch

from ...core.device.reducers import ROUNDED_SUM, SUM, Reducer, negative_zeros
from ...core.dtypes import FLOATS, accumulator_of
from ...core.integers import minimum
from ...core.loops import Loop, coalesce, in_halves, volume
from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder
from ...core.window import Slide, Window, unpacked
from ..expressions.plan import plan_copy
from ..resample.plan import plan_unpad
from .accumulate_launch import Starts, launch_accumulate
from .fold_launch import launch_fold
from .fold_problem import Fold, inverse_maps
from .fold_tiles import FoldTileSelector
from .kernels.accumulate import Tensors
from .unfold_launch import launch_unfold
from .unfold_problem import Unfold
from .unfold_tiles import UnfoldTileSelector

# An image this small is not worth a compile of its own.
_SMALL_BYTES = 2**20

# From these, aliases cost more than a second pass over the image.
_WIDE_PADDING, _MANY_TERMS = 4, 8
_MOST_WORKSPACE_BYTES = 2**30


def plan_unfold(
    plan: PlanBuilder, matrix: Operand, image: Operand, window: Window, order: str = "columns"
) -> None:
    """Plan an unfold, which is a strided copy whose source is padded."""
    if 0 in matrix.sizes:
        return
    if len(matrix.sizes) == 2:
        matrix, image = matrix.unsqueezed(0), image.unsqueezed(0)
    problem = Unfold.of(unpacked(matrix, window.taps, order), image, window, order)
    # With one tap or one window, columns read nothing twice.
    reads_once = not problem.taps or (volume(problem.windows) == 1 and image.span > _SMALL_BYTES)
    if not problem.bounds and (order != "columns" or reads_once):
        plan_copy(plan, matrix, image, problem.loops)
    else:
        problem, tiling = UnfoldTileSelector(problem).best()
        plan.add(launch_unfold(problem, tiling.scaled(plan.tile_scale)))


class Folding(NamedTuple):
    window: Window
    order: str = "columns"
    reducer: Reducer = SUM
    weights: Operand | None = (
        None  # for each tap: contiguous, aligned and in the accumulator's type
    )


def plan_fold(plan: PlanBuilder, image: Operand, matrix: Operand, folding: Folding) -> None:
    window, order, reducer, weights = folding
    if 0 in image.sizes:
        return
    if len(matrix.sizes) == 2:
        matrix, image = matrix.unsqueezed(0), image.unsqueezed(0)
    columns = unpacked(matrix, window.taps, order)
    is_copy = order != "columns" and not weights and _tiles_exactly(window, image.sizes[2:])
    halved = matrix.dtype.is_complex and not is_copy
    if columns.sizes[-1] == 1 and image.span > _SMALL_BYTES:
        window = Window(tuple(map(_without_overlap, window.slides)), window.mode)
    maps = inverse_maps(image.sizes[2:], image.strides[2:], columns, window, 1 + halved)
    still = (0,) * 2 * len(maps) * (not is_copy)
    planes = tuple(
        [Loop(image.sizes[d], (image.strides[d], columns.strides[d], *still)) for d in (1, 0)]
    )
    if is_copy:
        loops = *planes, *[loop for each in maps for loop in (each.taps, each.windows)]
        return plan_copy(plan, image, matrix, tuple(sorted(loops, key=lambda loop: loop.target)))
    problem = Fold(image, matrix, maps, reducer, weights, window.mode, order != "columns")
    problem = problem.in_real_parts()
    selector = FoldTileSelector(problem, plan.device)
    if halved:
        halves, *doubled = in_halves(planes, coordinates=len(still))
        tiling = selector.in_order((halves, *problem.positions, *coalesce(doubled)))
    elif order == "columns":
        tiling = selector.for_columns(coalesce(planes))
    else:
        tiling = selector.for_patches(*planes)
    plan.add(launch_fold(problem, tiling, plan.tile_scale))


def plan_fold_with_workspace(
    plan: PlanBuilder, image: Operand, matrix: Operand, folding: Folding
) -> None:
    """Plan a fold that may use workspace.

    Under a wide padding that repeats the image, one thread would take all the terms of a corner's
    aliases. So the padded image is folded first, and its aliases are added after.
    """
    window, rank = folding.window, len(folding.window.slides)
    size = tuple(map(Slide.padded, window.slides, image.sizes[-rank:]))
    is_summed = folding.reducer is SUM and accumulator_of(matrix.dtype) == torch.float32
    if not (is_summed and _repays_workspace(window, image, matrix, size)):
        return plan_fold(plan, image, matrix, folding)
    padded = plan.allocate(image.sizes[:-rank] + size, torch.float32)
    bare = Window(tuple([slide._replace(padding=0, surplus=0) for slide in window.slides]))
    plan_fold(plan, padded, matrix, folding._replace(window=bare))
    plan_unpad(plan, image, padded, [slide.padding for slide in window.slides], window.mode)


def _repays_workspace(
    window: Window, image: Operand, matrix: Operand, padded_size: tuple[int, ...]
) -> bool:
    wide = [slide for slide in window.slides if slide.widest_padding >= _WIDE_PADDING]
    if window.mode == "zeros" or len(wide) < 2 or 0 in image.sizes:
        return False
    if math.prod([slide.pattern().terms for slide in window.slides]) < _MANY_TERMS:
        return False
    elements = math.prod(image.sizes[: -len(padded_size)] + padded_size)
    most = minimum(math.prod(matrix.sizes) * matrix.itemsize, _MOST_WORKSPACE_BYTES)
    return 2 * elements >= 3 * math.prod(image.sizes) and 4 * elements <= most


def plan_accumulate(
    plan: PlanBuilder,
    image: Operand,
    windows: Operand,
    weights: Operand | None,
    totals: Operand | None,
    starts: tuple[int, int, int],
    begun: tuple[int, ...],
) -> Operand:
    """Add a row of windows to an image, as `launch_accumulate` says."""
    if windows.dtype not in FLOATS:
        raise Decline("the windows are not floats")
    if 0 not in image.sizes:
        tensors = Tensors(plan.update(image), windows, weights, totals)
        plan.add(launch_accumulate(tensors, Starts(*starts), begun, plan.tile_scale))
    return image


def _without_overlap(slide: Slide) -> Slide:
    """Return a slide with a longer stride, which leaves a lone window as it is.

    A position then has one term.
    """
    if slide.pattern().terms == 1:
        return slide
    return slide._replace(stride=2 * slide.kernel * slide.dilation)


def _tiles_exactly(window: Window, size: tuple[int, ...]) -> bool:
    """Return whether each position has one term, so that nothing is summed."""
    return all(
        slide.kernel == slide.stride == slide.span
        and not slide.widest_padding
        and length % slide.stride == 0
        for slide, length in zip(window.slides, size, strict=True)
    )


def plan_overlap_add(
    plan: PlanBuilder, output: Operand, windows: Operand, dim: int, slide: Slide
) -> None:
    """Plan a fold along one dim, which need not be the last. The taps are an extra, last dim."""
    if 0 in output.sizes:
        return
    sizes, steps, halved = output.sizes, windows.steps, windows.dtype.is_complex
    columns = windows.view((slide.kernel, windows.sizes[dim]), (steps[-1], steps[dim]))
    along = sizes[dim : dim + 1], output.strides[dim : dim + 1]
    maps = inverse_maps(*along, columns, Window((slide,)), 1 + halved)
    # As ATen does, it rounds after each term and copies a lone one.
    reducer = ROUNDED_SUM if maps[0].terms > 1 else ROUNDED_SUM._replace(start=negative_zeros)
    problem = Fold(output, windows, maps, reducer).in_real_parts()
    selector = FoldTileSelector(problem, plan.device)
    loops = [Loop(size, (output.strides[d], steps[d], 0, 0)) for d, size in enumerate(sizes)]
    inner, outer = coalesce(loops[:dim:-1]), coalesce(loops[:dim][::-1])
    if halved:
        inner, outer = in_halves(inner, coordinates=2), in_halves(outer, coordinates=2)[1:]
        tiling = selector.in_order(inner + problem.positions + outer)
    else:
        tiling = selector.along_one_dim(inner, outer)
    plan.add(launch_fold(problem, tiling, plan.tile_scale))
