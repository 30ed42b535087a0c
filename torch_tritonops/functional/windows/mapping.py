"""Sliding-window inference."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from tqdm import tqdm

from ...core.record import Function
from ...core.window import PADDING_MODES, Slide
from ...dispatch import routes
from ...errors import InvalidProblemError, UnsupportedError
from ...families import OPS
from ...runtime.planning import Entry
from ..geometry import Geometry, Padding, PerDim, one_of, parse_geometry, parse_integer, rank_of
from ..library import is_recorded, is_unobserved
from ..problem import check_tensor, unfold_problem
from ..tracing import held_to_its_shape, is_exporting_onnx, is_tracing, one_fx_node, shape_of
from .blending import Blend
from .derivatives import is_differentiated
from .portable import original_places

# A window's deviation is this share of its size, and no weight is less than the floor.
_DEVIATION, _FLOOR = 0.125, 1e-3

_LARGE_WINDOW = 2**18  # in elements; a batch of smaller ones takes little more than its launch
_CAT = Entry(Function("stack", lambda plan, _, windows: OPS["cat"].lower(plan, windows, 0)))


@one_fx_node
def map_windows(
    fn: Callable[[torch.Tensor], torch.Tensor],
    input: torch.Tensor,
    kernel_size: PerDim,
    stride: PerDim | None = None,
    *,
    batch_size: int = 4,
    weight: torch.Tensor | str | None = None,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    value: float | None = None,
    progress: bool = False,
) -> torch.Tensor:
    """Apply `fn` to the windows of a signal, an image or a volume, and blend its results.

    It holds the output, one batch of windows and, with a `weight`, one plane of its totals.

    Args:
        fn: From (windows, channels, *kernel_size) to as many, with any channels. Along each dim
            it may grow or shrink them by a whole factor.
        input: (batch, channels, *size), or with no batch if `kernel_size` or `stride` has an entry
            for each dim.
        kernel_size: A window's size. A dim that is shorter is padded evenly on both sides.
        stride: From one window to the next: at most `kernel_size`, which is the default. The last
            window shifts inward to end at the edge.
        batch_size: The most windows that `fn` gets at once.
        weight: Of each position in a window: a tensor of `kernel_size` or of the size that `fn`
            returns, `"gaussian"`, or None for equal ones.
        padding: As for `unfold`. `"cover"` pads the end, so that no window shifts. What `fn`
            returns for the padding is dropped.
        padding_mode: As for `unfold`, or `"constant"`.
        value: What `"constant"` pads with. The default is 0.
        progress: Whether to show a bar on stderr.

    Returns:
        The weighted mean at each position, in float32, or in float64 if `fn` returns that.
    """
    if not callable(fn):
        raise InvalidProblemError(f"fn must be callable, got {type(fn).__name__}")
    check_tensor("input", input)
    if is_tracing():
        if is_exporting_onnx():  # which would drop the additions to views of the result
            raise UnsupportedError("map_windows needs torch.onnx.export(..., dynamo=True)")
        input = held_to_its_shape(input)
    rank = rank_of(kernel_size, stride, default=input.ndim - 2)
    mode = one_of("padding_mode", padding_mode, (*PADDING_MODES, "constant"))
    mode = "zeros" if mode == "constant" else mode
    if value is not None and (padding_mode != "constant" or not isinstance(value, int | float)):
        raise InvalidProblemError(
            f"value must be a number, and needs padding_mode 'constant', got {value!r} with "
            f"{padding_mode!r}"
        )
    batch_size = parse_integer("batch_size", batch_size, batch_size, 1)
    stride = kernel_size if stride is None else stride
    geometry = parse_geometry(rank, kernel_size, 1, padding, stride, mode, "columns")
    slides = _slides(shape_of(input), geometry)
    kernel = tuple([slide.kernel for slide in slides])
    weight = None if weight is None else _weight(weight, kernel, input.device)

    images = input if input.ndim > rank + 1 else input[None]
    shape = shape_of(images)
    starts = list(map(_starts, slides, shape[2:]))
    corners = list(itertools.product(range(shape[0]), *starts))
    cut = functools.partial(_window, images, kernel, mode, value or 0)
    blend = None
    with tqdm(total=len(corners), unit="window", disable=not progress) as bar:
        for first in range(0, len(corners) or 1, batch_size):
            batch = corners[first : first + batch_size]
            if batch:
                results = fn(_stacked(list(map(cut, batch))))
            else:
                results = fn(images.new_empty(0, shape[1], *kernel))
            _check_results(results, len(batch), rank)
            kind = shape_of(results)[1:], results.dtype, results.device
            if blend is None:
                blend, expected = _begin(shape, starts, kernel, weight, results), kind
            elif kind != expected:
                raise InvalidProblemError(
                    f"fn must return windows of one kind, got {expected} and then {kind}"
                )
            blend.add(results, first)
            del results  # before the next are made
            bar.update(len(batch))
    assert blend is not None
    return blend.result if input.ndim > rank + 1 else blend.result[0]


def _slides(shape: Sequence[int], geometry: Geometry) -> tuple[Slide, ...]:
    """With all their padding, and checked as an unfold's are."""
    kernel, stride = geometry.kernel_size, geometry.stride
    if any(step > size for step, size in zip(stride, kernel, strict=True)):
        raise InvalidProblemError(
            f"stride must be at most kernel_size {kernel}, or positions would lie under no window, "
            f"got {stride}"
        )
    if geometry.rule == "valid" and len(shape) > len(kernel):
        sides = zip(kernel, shape[-len(kernel) :], geometry.before, geometry.after, strict=True)
        lacking = [
            (before, after, max(k - size - before - after, 0)) for k, size, before, after in sides
        ]
        geometry = geometry._replace(
            before=[before + more // 2 for before, _, more in lacking],
            after=[after + more - more // 2 for _, after, more in lacking],
        )
    return unfold_problem(shape, geometry).window.slides


def _starts(slide: Slide, size: int) -> list[int]:
    last = slide.padded(size) - slide.kernel
    return [start - slide.padding for start in (*range(0, last, slide.stride), last)]


def _window(
    images: torch.Tensor, kernel: Sequence[int], mode: str, value: float, corner: Sequence[int]
) -> torch.Tensor:
    """A view, unless it reaches into the padding. The corner begins with the image's number."""
    window, outside = images[corner[0]], []
    for dim, (start, taps) in enumerate(zip(corner[1:], kernel, strict=True), start=1):
        if 0 <= start <= window.size(dim) - taps:
            window = window.narrow(dim, start, taps)
        else:
            outside.append((dim, torch.arange(start, start + taps, device=window.device)))
    for dim, places in outside:
        size = window.size(dim)
        window = window.index_select(dim, original_places(places, size, mode))
        if mode == "zeros":
            window.movedim(dim, -1).masked_fill_((places < 0) | (places >= size), value)
    return window


def _stacked(windows: list[torch.Tensor]) -> torch.Tensor:
    """ATen copies views element by element."""
    first = windows[0]
    if first.numel() >= _LARGE_WINDOW and is_unobserved(first) and not is_recorded(first):
        batch = routes.execute(_CAT, first, [each[None] for each in windows])
        if batch is not None:
            return batch
    return torch.stack(windows)


def _weight(given: object, kernel: tuple[int, ...], device: torch.device) -> torch.Tensor:
    if isinstance(given, str):
        one_of("weight", given, ["gaussian"])
        offsets = [
            torch.arange(n, device=device, dtype=torch.float32) - (n - 1) / 2 for n in kernel
        ]
        bells = [torch.exp(-0.5 * (x / (_DEVIATION * len(x))) ** 2) for x in offsets]
        return functools.reduce(torch.mul, torch.meshgrid(bells, indexing="ij")).clamp(min=_FLOOR)
    check_tensor("weight", given)
    assert isinstance(given, torch.Tensor)
    if given.ndim != len(kernel):
        raise InvalidProblemError(
            f"weight must have the window's shape {kernel}, got {tuple(given.shape)}"
        )
    if given.is_complex() or is_differentiated(given):
        raise UnsupportedError("weight must be real and a constant")
    return given.detach()


def _check_results(results: object, count: int, rank: int) -> None:
    check_tensor("fn's result", results)
    assert isinstance(results, torch.Tensor)
    if results.ndim != rank + 2 or len(results) != count or 0 in results.shape[1:]:
        raise InvalidProblemError(
            f"fn must return {count} windows, each with channels and {rank} more dims, got shape "
            f"{tuple(results.shape)}"
        )
    if results.is_complex():
        raise UnsupportedError(f"fn must return real numbers, got dtype {results.dtype}")


def _begin(
    shape: Sequence[int],
    starts: Sequence[Sequence[int]],
    kernel: tuple[int, ...],
    weight: torch.Tensor | None,
    results: torch.Tensor,
) -> Blend:
    """The first results show the output's channels, scale, dtype and device."""
    returned = shape_of(results)[2:]

    def scaled(length: int, old: int, new: int) -> int:
        if max(old, new) % min(old, new) or length * new % old:
            raise InvalidProblemError(
                f"fn must scale windows of {kernel} by whole factors, and one by which it shrinks "
                f"them must divide the input's size and each window's start, got {returned} and "
                f"{length}"
            )
        return length * new // old

    size = list(map(scaled, shape[2:], kernel, returned))
    dims = zip(starts, kernel, returned, strict=True)
    starts = [[scaled(start, old, new) for start in each] for each, old, new in dims]
    if weight is not None and weight.shape not in (kernel, returned):
        raise InvalidProblemError(
            f"weight must have the window's shape {kernel}, or {returned} as fn returns it, got "
            f"{tuple(weight.shape)}"
        )
    dtype = torch.float64 if results.dtype == torch.float64 else torch.float32
    if weight is None:
        weight = torch.ones((), dtype=dtype, device=results.device).expand(returned)
    else:
        weight = weight.to(results.device, dtype)[None, None]
        weight = F.interpolate(weight, returned, mode="nearest-exact")[0, 0].contiguous()
    return Blend((shape[0], results.size(1), *size), starts, weight)
