"""What users write in plain PyTorch, for windows that `F.unfold` and `F.fold` cannot do."""

import math

import torch
import torch.nn.functional as F

from torch_tritonops.functional.problem import Problem


def unfold(image: torch.Tensor, problem: Problem) -> torch.Tensor:
    """A padded copy, a view of its windows, and one copy into the layout."""
    pads, mode = _pads(problem), problem.window.mode.replace("zeros", "constant")
    windows = F.pad(image, pads, mode) if any(pads) else image
    for dim, slide in enumerate(problem.window.slides, start=2):
        windows = windows.unfold(dim, slide.kernel, slide.stride)
    return windows.permute(_order(problem)).reshape(problem.matrix_shape).contiguous()


def fold(
    matrix: torch.Tensor,
    problem: Problem,
    weight: torch.Tensor | None = None,
    count: torch.Tensor | None = None,
) -> torch.Tensor:
    """The ops of that unfold's backward, which are several times faster than `F.fold`."""
    slides, order = problem.window.slides, _order(problem)
    sizes = len(matrix), problem.channels, *problem.counts, *[slide.kernel for slide in slides]
    windows = matrix.view([sizes[dim] for dim in order]).movedim(list(range(len(order))), order)
    if weight is not None:
        windows = windows * weight
    padded = [
        size + 2 * s.padding + s.surplus for size, s in zip(problem.size, slides, strict=True)
    ]
    if math.prod(sizes[2:]) == math.prod(padded):  # no overlap, so a permutation is enough
        paired = [dim for at in range(len(slides)) for dim in (2 + at, 2 + len(slides) + at)]
        image = windows.permute(0, 1, *paired).reshape(*sizes[:2], *padded)
    else:
        image = windows
        for dim, slide in reversed(list(enumerate(slides, start=2))):
            shape = *image.shape[:dim], padded[dim - 2], *image.shape[dim + 1 : -1]
            image = torch.ops.aten.unfold_backward(image, shape, dim, slide.kernel, slide.stride)
    image = _unpadded(image, problem)
    return image.contiguous() if count is None else image / count


def _order(problem: Problem) -> list[int]:
    """The dims of (batch, channels, *windows, *taps), in the layout's order."""
    rank = len(problem.size)
    windows, taps = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    return {
        "columns": [0, 1, *taps, *windows],
        "patches": [0, *windows, 1, *taps],
        "patches_channels_last": [0, *windows, *taps, 1],
    }[problem.layout]


def _pads(problem: Problem) -> list[int]:
    slides = reversed(problem.window.slides)
    return [pad for slide in slides for pad in (slide.padding, slide.padding + slide.surplus)]


def _unpadded(padded: torch.Tensor, problem: Problem) -> torch.Tensor:
    mode, rank = problem.window.mode, len(problem.size)
    if mode in ("reflect", "replicate"):
        name = {"reflect": "reflection", "replicate": "replication"}[mode]
        backward = getattr(torch.ops.aten, f"{name}_pad{rank}d_backward")
        image: torch.Tensor = backward(
            padded, padded.new_empty(problem.image_shape), _pads(problem)
        )
        return image
    for dim, (slide, size) in enumerate(zip(problem.window.slides, problem.size, strict=True), 2):
        before, after = slide.padding, slide.padding + slide.surplus
        inside = padded.narrow(dim, before, size)
        if mode == "circular":
            inside.narrow(dim, size - before, before).add_(padded.narrow(dim, 0, before))
            inside.narrow(dim, 0, after).add_(padded.narrow(dim, before + size, after))
        padded = inside
    return padded
