"""Unfold and fold in plain PyTorch, for devices that the kernels do not run on.

Both work on one spatial dim at a time, with no atomics, so they are deterministic everywhere.
"""

import torch

from ...core.dtypes import accumulator_of
from ...core.integers import ceil_div
from ...core.window import ORDERS, Slide
from ..problem import Problem

_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def unfold_into(matrix: torch.Tensor, image: torch.Tensor, problem: Problem) -> torch.Tensor:
    if not matrix.numel():
        return matrix
    # As integers, so that it takes every dtype and keeps every bit.
    word = _WORDS[image.itemsize]
    windows = image.view(word)
    for dim, slide in enumerate(problem.window.slides, start=len(problem.batch) + 1):
        if slide.mostly_skips_padding(windows.size(dim)):
            windows = _selected(windows, dim, slide, problem.window.mode)
        else:
            padded = with_padding(windows, dim, slide, problem.window.mode)
            windows = padded.unfold(dim, slide.span, slide.stride)[..., :: slide.dilation]
    _by_window(matrix.view(word), problem).copy_(windows)
    return matrix


def fold_into(
    image: torch.Tensor,
    matrix: torch.Tensor,
    problem: Problem,
    weight: torch.Tensor | None,
    reduce: str,
) -> torch.Tensor:
    if not image.numel():
        return image
    windows = _by_window(matrix, problem).to(accumulator_of(matrix.dtype))
    # Complex numbers are scaled and divided half by half, so an infinity stays in its half.
    halves = torch.view_as_real(windows).movedim(-1, 0) if windows.is_complex() else windows
    total = _summed(halves if weight is None else halves * weight, problem)
    if reduce == "mean":
        each = total.new_ones(()) if weight is None else weight
        count = _summed(each.expand(halves.shape[-2 * len(problem.size) :]), problem)
        rounding = None if total.is_floating_point() else "floor"
        total = total.div(count.where(count != 0, 1), rounding_mode=rounding).where(count != 0, 0)
    (torch.view_as_real(image).movedim(-1, 0) if image.is_complex() else image).copy_(total)
    return image


def _by_window(matrix: torch.Tensor, problem: Problem) -> torch.Tensor:
    """A view of it as (*batch, channels, *windows, *taps)."""
    kernel = tuple([slide.kernel for slide in problem.window.slides])
    sizes, order = (
        {"c": (problem.channels,), "l": problem.counts, "k": kernel},
        ORDERS[problem.layout],
    )
    letters = [letter for letter in order for _ in sizes[letter]]
    split = matrix.view(*problem.batch, *[size for letter in order for size in sizes[letter]])
    dims = sorted(range(-len(letters), 0), key=lambda dim: "clk".index(letters[dim]))
    return split.permute(*range(len(problem.batch)), *dims)


def with_padding(image: torch.Tensor, dim: int, slide: Slide, mode: str) -> torch.Tensor:
    size, before, after = image.size(dim), slide.padding, slide.padding + slide.surplus
    if not before and not after:
        return image
    if mode == "zeros":
        return torch.constant_pad_nd(image, (0, 0) * (image.ndim - 1 - dim) + (before, after))
    places = torch.arange(-before, size + after, device=image.device)
    return image.index_select(dim, original_places(places, size, mode))


def original_places(places: torch.Tensor, size: int, mode: str) -> torch.Tensor:
    """The positions that padded ones repeat. Zeros repeat none, and get the nearest."""
    if mode == "reflect":
        return (size - 1) - (places.abs() - (size - 1)).abs()
    return places % size if mode == "circular" else places.clamp(0, size - 1)


def _selected(image: torch.Tensor, dim: int, slide: Slide, mode: str) -> torch.Tensor:
    """The windows along a dim, with no padded copy. Only zeros and replicas can be so wide."""
    size = image.size(dim)
    starts = torch.arange(slide.windows(size), device=image.device) * slide.stride - slide.padding
    places = starts[:, None] + torch.arange(slide.kernel, device=image.device) * slide.dilation
    windows = image.movedim(dim, -1)[..., places.clamp(0, size - 1)]
    if mode == "zeros":
        windows = windows.masked_fill((places < 0) | (places >= size), 0)
    return windows.movedim(-2, dim)


def _summed(windows: torch.Tensor, problem: Problem) -> torch.Tensor:
    """From (..., *windows, *taps) to (..., *size)."""
    rank = len(problem.size)
    for slide, size in zip(problem.window.slides[::-1], problem.size[::-1], strict=True):
        # This dim's windows and taps become the last two, and the slower dims' follow suit.
        pairs = windows.movedim(-rank - 1, -2)
        mode = problem.window.mode
        if slide.mostly_skips_padding(size):
            inside = _overlapped_inside(pairs, slide, size, mode)
        else:
            inside = without_padding(_overlapped(pairs, slide, size), slide, size, mode)
        windows = inside.movedim(-1, -rank)
    return windows


def _overlapped(pairs: torch.Tensor, slide: Slide, size: int) -> torch.Tensor:
    """From (..., windows, taps) to the padded positions, looping over whichever are fewer."""
    padded = pairs.new_zeros(*pairs.shape[:-2], slide.padded(size))
    places = padded.unfold(-1, slide.span, slide.stride)[..., :: slide.dilation]
    dim = -1 if slide.kernel <= pairs.size(-2) else -2
    for place, terms in zip(places.unbind(dim), pairs.unbind(dim), strict=True):
        place += terms
    return padded


def _overlapped_inside(pairs: torch.Tensor, slide: Slide, size: int, mode: str) -> torch.Tensor:
    """Likewise, but straight to the image's positions. See `_selected`."""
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


def without_padding(padded: torch.Tensor, slide: Slide, size: int, mode: str) -> torch.Tensor:
    """What lies in the padding is added to the positions that it repeats."""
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
