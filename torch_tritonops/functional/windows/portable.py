"""Unfold and fold in plain PyTorch, for ONNX and for devices that the kernels do not run on.

Both work on one spatial dim at a time. They use views and slices, which are quick and add in a
fixed order. They use indices for ONNX, which has no such views.
"""

import torch

from ...core.dtypes import accumulator_of
from ...core.integers import ceil_div
from ...core.window import ORDERS, Slide
from ..problem import Problem
from ..tracing import is_exporting_onnx

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def unfold(image: torch.Tensor, problem: Problem) -> torch.Tensor:
    """Return the matrix by ops that ONNX has, for a batch of any size."""
    windows = _windows(image, problem).permute(_order(problem))
    return windows.reshape(*[-1] * len(problem.batch), *problem.matrix_shape[-2:])


def unfold_into(matrix: torch.Tensor, image: torch.Tensor, problem: Problem) -> torch.Tensor:
    if matrix.numel():
        word = _WORDS[image.itemsize]  # as integers, it takes every dtype and keeps every bit
        _by_window(matrix.view(word), problem).copy_(_windows(image.view(word), problem))
    return matrix


def fold(
    matrix: torch.Tensor, problem: Problem, weight: torch.Tensor | None, reduce: str
) -> torch.Tensor:
    """Return the image in the accumulator's dtype. A complex one has its halves along dim 0."""
    windows = _by_window(matrix, problem).to(accumulator_of(matrix.dtype))
    # Complex numbers are scaled and divided half by half, so an infinity stays in its half.
    halves = torch.view_as_real(windows).movedim(-1, 0) if windows.is_complex() else windows
    total = _summed(halves if weight is None else halves * weight, problem)
    if reduce == "mean":
        each = total.new_ones(()) if weight is None else weight
        count = _summed(each.expand(*problem.counts, *_kernel_of(problem)), problem)
        rounding = None if total.is_floating_point() else "floor"
        total = total.div(count.masked_fill(count == 0, 1), rounding_mode=rounding)
        total = total.masked_fill(count == 0, 0)
    return total


def fold_into(
    image: torch.Tensor,
    matrix: torch.Tensor,
    problem: Problem,
    weight: torch.Tensor | None,
    reduce: str,
) -> torch.Tensor:
    if image.numel():
        halves = torch.view_as_real(image).movedim(-1, 0) if image.is_complex() else image
        halves.copy_(fold(matrix, problem, weight, reduce))
    return image


def _kernel_of(problem: Problem) -> list[int]:
    return [slide.kernel for slide in problem.window.slides]


def _order(problem: Problem) -> list[int]:
    """Return the dims of (*batch, channels, *windows, *taps) in the order of the matrix."""
    first, rank = len(problem.batch), len(problem.size)
    starts = {"c": first, "l": first + 1, "k": first + 1 + rank}
    parts = [
        range(starts[x], starts[x] + (1 if x == "c" else rank)) for x in ORDERS[problem.layout]
    ]
    return [*range(first), *[dim for part in parts for dim in part]]


def _by_window(matrix: torch.Tensor, problem: Problem) -> torch.Tensor:
    """Return a view of the matrix as (*batch, channels, *windows, *taps)."""
    sizes = *[-1] * len(problem.batch), problem.channels, *problem.counts, *_kernel_of(problem)
    order = _order(problem)
    return matrix.view([sizes[dim] for dim in order]).permute(list(map(order.index, sorted(order))))


def _windows(image: torch.Tensor, problem: Problem) -> torch.Tensor:
    """Return the image's windows as (*batch, channels, *windows, *taps)."""
    mode, slides = problem.window.mode, zip(problem.window.slides, problem.size, strict=True)
    for dim, (slide, size) in enumerate(slides, start=len(problem.batch) + 1):
        if is_exporting_onnx() or slide.mostly_skips_padding(size):
            places = _places(slide, size, mode, image.device)
            padded = with_padding(image, dim, Slide(1, surplus=int(mode == "zeros")), "zeros")
            terms = padded.index_select(dim, places.flatten())
            terms = terms.reshape(*terms.shape[:dim], *places.shape, *terms.shape[dim + 1 :])
            image = terms.movedim(dim + 1, terms.ndim - 1)
        else:
            padded = with_padding(image, dim, slide, mode)
            image = padded.unfold(dim, slide.span, slide.stride)[..., :: slide.dilation]
    return image


def _places(slide: Slide, size: int, mode: str, device: torch.device) -> torch.Tensor:
    """Return the position that each tap of each window sees. Zeros lie just after the last."""
    starts = torch.arange(slide.windows(size), device=device) * slide.stride - slide.padding
    places = starts[:, None] + torch.arange(slide.kernel, device=device) * slide.dilation
    originals = original_places(places, size, mode)
    return originals + (size - originals) * (originals != places) if mode == "zeros" else originals


def with_padding(image: torch.Tensor, dim: int, slide: Slide, mode: str) -> torch.Tensor:
    size, before, after = image.size(dim), slide.padding, slide.padding + slide.surplus
    if not before and not after:
        return image
    if mode == "zeros":
        return torch.constant_pad_nd(image, (0, 0) * (image.ndim - 1 - dim) + (before, after))
    places = torch.arange(-before, size + after, device=image.device)
    return image.index_select(dim, original_places(places, size, mode))


def original_places(places: torch.Tensor, size: int, mode: str) -> torch.Tensor:
    """Return the positions that padded ones repeat. Zeros repeat none, and get the nearest."""
    if mode == "reflect":
        return (size - 1) - (places.abs() - (size - 1)).abs()
    return places % size if mode == "circular" else places.clamp(0, size - 1)


def _summed(windows: torch.Tensor, problem: Problem) -> torch.Tensor:
    """Sum (..., *windows, *taps) into (..., *size)."""
    rank = len(problem.size)
    for slide, size in zip(problem.window.slides[::-1], problem.size[::-1], strict=True):
        # This dim's windows and taps become the last two, and the slower dims' follow suit.
        pairs, mode = (
            windows.movedim(windows.ndim - rank - 1, windows.ndim - 2),
            problem.window.mode,
        )
        if is_exporting_onnx():
            inside = _scattered(pairs, slide, size, mode)
        elif slide.mostly_skips_padding(size):
            inside = _overlapped_inside(pairs, slide, size, mode)
        else:
            inside = without_padding(_overlapped(pairs, slide, size), slide, size, mode)
        windows = inside.movedim(inside.ndim - 1, inside.ndim - rank)
    return windows


def _overlapped(pairs: torch.Tensor, slide: Slide, size: int) -> torch.Tensor:
    """Add (..., windows, taps) to the padded positions, looping over whichever are fewer."""
    padded = pairs.new_zeros(*pairs.shape[:-2], slide.padded(size))
    places = padded.unfold(-1, slide.span, slide.stride)[..., :: slide.dilation]
    dim = -1 if slide.kernel <= pairs.size(-2) else -2
    for place, terms in zip(places.unbind(dim), pairs.unbind(dim), strict=True):
        place += terms
    return padded


def _overlapped_inside(pairs: torch.Tensor, slide: Slide, size: int, mode: str) -> torch.Tensor:
    """Add (..., windows, taps) to the image's positions, under a padding too wide to store.

    Only zeros and replicas can be so wide. A scatter would add in no fixed order on a GPU.
    """
    inside = pairs.new_zeros(*pairs.shape[:-2], size)
    by_tap = slide.kernel <= pairs.size(-2)
    apart, step = (slide.dilation, slide.stride)[:: 1 if by_tap else -1]
    for number, terms in enumerate(pairs.unbind(-1 if by_tap else -2)):
        start = number * apart - slide.padding
        first, stop = (max(ceil_div(edge - start, step), 0) for edge in (0, size))
        within = terms[..., first:stop]
        inside[..., start + first * step :: step][..., : within.size(-1)] += within
        if mode == "replicate":
            inside[..., 0] += terms[..., :first].sum(-1)
            inside[..., -1] += terms[..., stop:].sum(-1)
    return inside


def _scattered(pairs: torch.Tensor, slide: Slide, size: int, mode: str) -> torch.Tensor:
    """Add (..., windows, taps) straight to the image's positions."""
    terms, places = pairs.flatten(-2), _places(slide, size, mode, pairs.device).flatten()
    zeros = terms.new_zeros(*terms.shape[:-1], size + 1)
    return zeros.scatter_add(-1, places.expand_as(terms), terms)[..., :size]


def without_padding(padded: torch.Tensor, slide: Slide, size: int, mode: str) -> torch.Tensor:
    """Return the image without its padding.

    What lies in the padding is added to the positions that it repeats.
    """
    before, after = slide.padding, slide.padding + slide.surplus
    head, inside, tail = torch.split(padded, [before, size, after], -1)
    if mode == "reflect":
        inside[..., 1 : 1 + before] += head.flip(-1)
        inside[..., size - 1 - after : size - 1] += tail.flip(-1)
    elif mode == "replicate":
        inside[..., 0] += head.sum(-1)
        inside[..., -1] += tail.sum(-1)
    elif mode == "circular":
        inside[..., size - before :] += head
        inside[..., :after] += tail
    return inside
