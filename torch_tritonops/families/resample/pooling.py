"""Pooling. ATen rounds in another way for nearly each rank and layout, and each has its recipe."""

import math
from collections.abc import Callable

import torch

from ...core.device.numbers import LARGEST_COUNT
from ...core.integers import INT32_MAX, maximum, power_of_two_factor
from ...core.operand import Operand
from ...core.output_strides import is_channels_last, looks_channels_last, suggested_strides
from ...core.plan import TOO_LARGE, Decline, PlanBuilder
from ...core.strides import c_contiguous_stride
from ...core.tiles import LAUNCH_BOUND_ITERATIONS
from ...core.window import Slide
from ..expressions.plan import has_even_planes, plan_plane_maxima
from .checks import OUT_OF_RANGE, WRONG_LENGTH, check_gradient, check_may_race, spatial_sizes
from .kernels import maps, recipes
from .plan import plan_resampling
from .pooling_maps import Tags, binned, most_overlapped, pooled, unbinned, unpooled
from .problem import Map, Resampling

Sizes = tuple[int, ...]

_LARGEST_STEP = 2**24

_FLOAT16_OVERFLOW = 65520  # the least integer that rounds to infinity

HAS_SHIFTED_GRADIENT = torch.__version__ < "2.14.0.dev0"  # compared as a version
"""ATen's `avg_pool2d_backward` forgets the padding of a channels-last image."""

_MOST_OVERLAP, _LARGE_VOLUME = 4, 2**23


def lower_average(
    rank: int,
    plan: PlanBuilder,
    x: Operand,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Operand:
    size = spatial_sizes(x, rank)
    slides = _average_slides(size, kernel, stride, padding, ceil_mode)
    _check_count(plan, maximum(divisor or 1, _taps_of(slides)))
    found, fixed = _averaging(pooled, slides, size, counts_padding, divisor)
    y = _output(plan, x, found, is_last=rank == 2 and _is_last(x, rank))
    recipe = recipes.MEAN_BY_PRODUCT if _is_power_of_two(fixed) else recipes.MEAN
    plan_resampling(plan, Resampling((x,), (y,), found, recipe))
    return y


def lower_average_backward(
    rank: int,
    plan: PlanBuilder,
    gradient: Operand,
    x: Operand,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Operand:
    size = spatial_sizes(x, rank)
    slides = _average_slides(size, kernel, stride, padding, ceil_mode)
    check_gradient(gradient, x, tuple(map(Slide.windows, slides, size)))
    is_last = rank == 2 and _is_last(x, rank)
    is_shifted = HAS_SHIFTED_GRADIENT and is_last and any(each.padding for each in slides)
    overflows = rank == 2 and _overflows(x, divisor or _taps_of(slides))
    plan.correct_if(is_shifted or overflows)
    _check_count(plan, maximum(divisor or 1, _taps_of(slides)))
    found, fixed = _averaging(unpooled, slides, size, counts_padding, divisor)
    if overflows:
        recipe = recipes.SHARES
    elif rank == 2:
        is_exact = _is_power_of_two(fixed) and fixed < 2**16  # which float16 cannot hold
        recipe = recipes.SHARES_BY_PRODUCT if is_exact else recipes.NARROW_SHARES
    elif all(each.stride == 1 and not each.padding for each in slides):
        recipe = recipes.MEAN_BY_PRODUCT
        tagged = [each.functions._replace(target_tag=maps.fixed_extent) for each in found]
        found = tuple([a._replace(functions=b) for a, b in zip(found, tagged, strict=True)])
    else:
        overlaps = any(each.stride < each.kernel for each in slides)
        recipe = recipes.SHARES if overlaps else recipes.LONE_SHARE
    if rank == 3:
        check_may_race(plan)
    return _plan_gradient(plan, (gradient,), x, found, recipe, is_last)


def lower_maximum(
    rank: int,
    plan: PlanBuilder,
    x: Operand,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> tuple[Operand, Operand]:
    size, is_last = spatial_sizes(x, rank), _is_last(x, rank)
    slides = _slides(size, kernel, stride, padding, dilation, ceil_mode)
    # There ATen gives a window of nothing but -inf the index 0, which its gradient then follows.
    plan.correct_if(rank == 2 and is_last)
    if not (is_a_reduction := rank == 2 and _is_one_window(x, slides)):
        _check_count(plan, _taps_of(slides))
    if rank == 3:
        _check_volume(x)
    firsts = [
        maps.first_dilated_index_part if x.padding and x.dilation > 1 else maps.first_index_part
        for x in slides
    ]
    tags = [(maps.index_part, each) for each in firsts]
    found = tuple(map(pooled, slides, size, tags, c_contiguous_stride(size)))
    targets = _output(plan, x, found, is_last), _output(plan, x, found, is_last, torch.int64)
    if is_a_reduction:
        plan_plane_maxima(plan, *targets, x)
    else:
        plan_resampling(plan, Resampling((x,), targets, found, recipes.MAXIMUM, (-math.inf,)))
    return targets


def lower_maximum_backward(
    rank: int,
    plan: PlanBuilder,
    gradient: Operand,
    x: Operand,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    indices: Operand,
) -> Operand:
    size, is_last = spatial_sizes(x, rank), _is_last(x, rank)
    slides = _slides(size, kernel, stride, padding, dilation, ceil_mode)
    check_gradient(gradient, x, tuple(map(Slide.windows, slides, size)))
    _check_count(plan, _taps_of(slides))
    _check_indices(indices, gradient)
    if rank == 3:
        check_may_race(plan)
        _check_volume(x)
        if not plan.force and _loses_to_a_scatter(x, slides):
            raise Decline("ATen is as fast at scattering this gradient of a volume")
    tag, recipe = maps.index_part, recipes.CHOSEN
    if rank == 2 and is_last:
        tag, recipe = maps.index_part_and_is_lone, recipes.CHOSEN_OR_COPIED
    found = tuple(
        map(unpooled, slides, size, [(tag, maps.itself)] * rank, c_contiguous_stride(size))
    )
    return _plan_gradient(plan, (gradient, indices), x, found, recipe, is_last)


def lower_adaptive(rank: int, plan: PlanBuilder, x: Operand, bins: Sizes) -> Operand:
    size, is_last = spatial_sizes(x, rank), rank == 2 and _is_last(x, rank)
    lengths = _bin_lengths(size, bins)
    overflows = is_last and _overflows(x, math.prod(lengths))
    plan.correct_if(overflows or _misplaces_bins(size, bins))
    _check_count(plan, math.prod(lengths))
    found = tuple(map(binned, size, bins))
    y = _output(plan, x, found, is_last)
    recipe = recipes.MEAN_BY_NARROW_PRODUCT if is_last else recipes.MEAN_DIM_BY_DIM
    recipe = recipes.MEAN if rank == 3 or overflows else recipe
    plan_resampling(plan, Resampling((x,), (y,), found, recipe))
    return y


def lower_adaptive_backward(rank: int, plan: PlanBuilder, gradient: Operand, x: Operand) -> Operand:
    size, is_last = spatial_sizes(x, rank), rank == 2 and _is_last(x, rank)
    bins = spatial_sizes(gradient, rank)
    check_gradient(gradient, x, bins)
    lengths = _bin_lengths(size, bins)
    overflows = rank == 2 and _overflows(x, math.prod(lengths) if is_last else maximum(*lengths))
    plan.correct_if(overflows or _misplaces_bins(size, bins))
    _check_count(plan, math.prod(lengths))
    check_may_race(plan)
    recipe = recipes.SHARES_BY_NARROW_PRODUCT if is_last else recipes.SHARES_DIM_BY_DIM
    recipe = recipes.SHARES if rank == 3 or overflows else recipe
    # ATen restrides a contiguous result only if it is not channels last already.
    is_last = is_last and not is_channels_last(x.dense_view(x.sizes))
    return _plan_gradient(plan, (gradient,), x, tuple(map(unbinned, size, bins)), recipe, is_last)


def lower_adaptive_maximum(
    rank: int, plan: PlanBuilder, x: Operand, bins: Sizes
) -> tuple[Operand, Operand]:
    size, is_last = spatial_sizes(x, rank), rank == 2 and _is_last(x, rank)
    lengths = _bin_lengths(size, bins)
    found = tuple(map(binned, size, bins, c_contiguous_stride(size)))
    targets = _output(plan, x, found, is_last), _output(plan, x, found, is_last, torch.int64)
    if bins == (1, 1) and has_even_planes(x):
        plan_plane_maxima(plan, *targets, x)
    else:
        _check_count(plan, math.prod(lengths))
        plan_resampling(plan, Resampling((x,), targets, found, recipes.MAXIMUM, (-math.inf,)))
    return targets


def lower_adaptive_maximum_backward(
    rank: int, plan: PlanBuilder, gradient: Operand, x: Operand, indices: Operand
) -> Operand:
    size, is_last = spatial_sizes(x, rank), rank == 2 and _is_last(x, rank)
    bins = spatial_sizes(gradient, rank)
    check_gradient(gradient, x, bins)
    _check_indices(indices, gradient)
    check_may_race(plan)
    is_halving = all(a == 2 * b for a, b in zip(size, bins, strict=True))
    if not (plan.force or is_last or is_halving) and math.prod(x.sizes) > LAUNCH_BOUND_ITERATIONS:
        raise Decline("ATen is as fast at scattering this gradient")
    found = tuple(map(unbinned, size, bins, c_contiguous_stride(size)))
    return _plan_gradient(plan, (gradient, indices), x, found, recipes.CHOSEN, is_last)


def _check_indices(indices: Operand, gradient: Operand) -> None:
    if indices.dtype != torch.int64 or indices.sizes != gradient.sizes:
        raise Decline("the indices do not match the output")


def _is_last(x: Operand, rank: int) -> bool:
    return len(x.sizes) == rank + 2 and looks_channels_last(x)


def _is_one_window(x: Operand, slides: tuple[Slide, ...]) -> bool:
    """Return whether a window is exactly a plane, whose pixels are evenly spaced."""
    pairs = zip(slides, x.sizes[-2:], strict=True)
    is_plane = all(each.kernel == each.span == size and not each.padding for each, size in pairs)
    return is_plane and has_even_planes(x)


def _loses_to_a_scatter(x: Operand, slides: tuple[Slide, ...]) -> bool:
    """Return whether ATen's gradient is as fast.

    We read the index of each window over a position. In 3 dims ATen reads each index once.
    """
    spans, steps = math.prod([x.span for x in slides]), math.prod([x.stride for x in slides])
    if spans >= _MOST_OVERLAP * steps or any(each.span > 4 or each.stride > 4 for each in slides):
        return True
    is_halving = all(each.span == each.stride <= 2 for each in slides)
    return not is_halving and LAUNCH_BOUND_ITERATIONS < math.prod(x.sizes) < _LARGE_VOLUME


def _check_volume(x: Operand) -> None:
    if len(x.sizes) == 4 and not x.is_contiguous and is_channels_last(x.unsqueezed(0)):
        raise Decline("the input has no batch dim, and is channels last")


def _is_power_of_two(value: int) -> bool:
    return value > 0 and value == power_of_two_factor(value)


def _output(
    plan: PlanBuilder,
    x: Operand,
    found: tuple[Map, ...],
    is_last: bool,
    dtype: torch.dtype | None = None,
) -> Operand:
    sizes = *x.sizes[: -len(found)], *[each.target for each in found]
    return plan.output(sizes, dtype or x.dtype, suggested_strides(sizes, [x]) if is_last else None)


def _plan_gradient(
    plan: PlanBuilder,
    sources: tuple[Operand, ...],
    x: Operand,
    found: tuple[Map, ...],
    recipe: recipes.Recipe,
    is_last: bool,
) -> Operand:
    plan.visits_only(x, 0)
    result = _output(plan, x, found, is_last)
    plan_resampling(plan, Resampling(sources, (result,), found, recipe, (0, -1)[: len(sources)]))
    return result


def _slides(
    size: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> tuple[Slide, ...]:
    given = kernel, dilation, padding, stride or kernel
    if any(len(each) not in (1, len(size)) for each in given):
        raise Decline(WRONG_LENGTH)
    slides = []
    for dim, length in enumerate(size):
        slide = Slide(*[each[dim % len(each)] for each in given])
        if not slide.is_valid or slide.padding > slide.kernel // 2:
            raise Decline(OUT_OF_RANGE)
        if any(each > _LARGEST_STEP for each in (slide.span, slide.stride, slide.dilation)):
            raise Decline(TOO_LARGE)
        if ceil_mode:
            # One more window may overhang, but it must start before the padding at the end.
            slide = slide._replace(surplus=slide.stride - 1)
            if (slide.windows(length) - 1) * slide.stride >= length + slide.padding:
                slide = slide._replace(surplus=-1)
        if slide.windows(length) < 1:
            raise Decline("the window is larger than the padded input")
        slides.append(slide)
    return tuple(slides)


def _average_slides(
    size: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool
) -> tuple[Slide, ...]:
    slides = _slides(size, kernel, stride, padding, (1,), ceil_mode)
    if len(size) == 3 and any(a.kernel > b for a, b in zip(slides, size, strict=True)):
        raise Decline("the window is larger than the input")
    return slides


def _averaging(
    make: Callable[[Slide, int, Tags, int, bool], Map],
    slides: tuple[Slide, ...],
    size: Sizes,
    counts_padding: bool,
    divisor: int | None,
) -> tuple[tuple[Map, ...], int]:
    """Return the maps, whose tags multiply to a window's divisor; and the divisor of all, or else
    0.
    """
    if divisor is not None and divisor < 1:
        raise Decline("the divisor is not positive")
    found, fixed = [], 1
    for dim, (slide, length) in enumerate(zip(slides, size, strict=True)):
        overhangs = (slide.windows(length) - 1) * slide.stride + slide.kernel > (
            length + 2 * slide.padding
        )
        if divisor:
            extent = 1 if dim else divisor
        else:
            extent = 0 if overhangs or (slide.padding and not counts_padding) else slide.kernel
        tags = maps.itself, maps.fixed_extent if extent else maps.clipped_extent
        found.append(make(slide, length, tags, extent, counts_padding))
        fixed *= extent
    return tuple(found), fixed


def _bin_lengths(size: Sizes, bins: Sizes) -> list[int]:
    """Return the length of the longest bin along each dim."""
    if len(bins) != len(size):
        raise Decline(WRONG_LENGTH)
    if any(each < 1 for each in bins):
        raise Decline(OUT_OF_RANGE)
    return list(map(most_overlapped, size, bins))


def _misplaces_bins(size: Sizes, bins: Sizes) -> bool:
    """Return whether the product overflows from which ATen finds a bin's ends in an image."""
    return len(size) == 2 and any(a * b > INT32_MAX for a, b in zip(size, bins, strict=True))


def _overflows(x: Operand, count: int) -> bool:
    """Return whether a count is infinite in the input's dtype, so that ATen's quotients are 0."""
    return x.dtype is torch.float16 and count >= _FLOAT16_OVERFLOW


def _taps_of(slides: tuple[Slide, ...]) -> int:
    return math.prod([each.kernel for each in slides])


def _check_count(plan: PlanBuilder, count: int) -> None:
    """Decline a window so large that a quotient may be one unit off ATen's, which a correction need
    not match.
    """
    if count > (INT32_MAX if plan.corrects else LARGEST_COUNT.value):
        raise Decline("the window is too large for one thread")
