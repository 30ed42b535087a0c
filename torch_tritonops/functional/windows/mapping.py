"""Sliding-window inference."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree
from tqdm import tqdm

from ...core.record import Function
from ...core.window import PADDING_MODES, Slide
from ...dispatch import routes
from ...errors import InvalidProblemError, UnsupportedError
from ...families import OPS
from ...runtime.planning import Entry
from ..geometry import Geometry, Padding, one_of, parse_geometry, parse_integer, per_dim, rank_of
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

Sizes = SupportsIndex | None | Sequence[SupportsIndex | None]


@one_fx_node
def map_windows(
    fn: Callable[[torch.Tensor], Any],
    input: torch.Tensor,
    kernel_size: Sizes,
    stride: Sizes = None,
    *,
    overlap: float | Sequence[float] | None = None,
    batch_size: int = 4,
    weight: torch.Tensor | str | None = None,
    padding: Padding = 0,
    padding_mode: str = "zeros",
    value: float | None = None,
    progress: bool = False,
) -> Any:
    """Apply `fn` to the windows of a signal, an image or a volume, and blend its results.

    It holds the output, one batch of windows and, with a `weight`, one plane of its totals.

    Args:
        fn: From (windows, channels, *kernel_size) to as many, with any channels. Along each dim
            it may grow or shrink them by a whole factor. It may return several such tensors, in
            tuples, lists or dicts.
        input: (batch, channels, *size), or with no batch if `kernel_size` or `stride` has an entry
            for each dim.
        kernel_size: A window's size, with None or -1 for the whole of a dim. A dim that is shorter
            is padded evenly on both sides.
        stride: From one window to the next: at most `kernel_size`, which is the default. The last
            window shifts inward to end at the edge.
        overlap: In place of `stride`, the share of a window that the next one covers too, from 0
            to under 1. The stride is what is left, rounded down, and at least 1.
        batch_size: The most windows that `fn` gets at once.
        weight: Of each position in a window: a tensor of `kernel_size` or of the size that `fn`
            returns, `"gaussian"`, or None for equal ones.
        padding: As for `unfold`. `"cover"` pads the end, so that no window shifts. What `fn`
            returns for the padding is dropped.
        padding_mode: As for `unfold`, or `"constant"`.
        value: What `"constant"` pads with. The default is 0.
        progress: Whether to show a bar on stderr.

    Returns:
        The weighted mean at each position, in float32, or in float64 if `fn` returns that. There
        is one for each tensor that `fn` returns, in the same structure. It has the input's subclass
        and attributes, such as a MONAI `MetaTensor`'s affine.
    """
    if not callable(fn):
        raise InvalidProblemError(f"fn must be callable, got {type(fn).__name__}")
    check_tensor("input", input)
    if is_tracing():
        if is_exporting_onnx():  # which would drop the additions to views of the result
            raise UnsupportedError("map_windows needs torch.onnx.export(..., dynamo=True)")
        input = held_to_its_shape(input)
    rank = rank_of(kernel_size, stride, overlap, default=input.ndim - 2)
    mode = one_of("padding_mode", padding_mode, (*PADDING_MODES, "constant"))
    mode = "zeros" if mode == "constant" else mode
    if value is not None and (padding_mode != "constant" or not isinstance(value, int | float)):
        raise InvalidProblemError(
            f"value must be a number, and needs padding_mode 'constant', got {value!r} with "
            f"{padding_mode!r}"
        )
    batch_size = parse_integer("batch_size", batch_size, batch_size, 1)
    kernel_size, stride = _resolved(shape_of(input), rank, kernel_size, stride, overlap)
    geometry = parse_geometry(rank, kernel_size, 1, padding, stride, mode, "columns")
    slides = _slides(shape_of(input), geometry)
    kernel = tuple([slide.kernel for slide in slides])
    weight = None if weight is None else _weight(weight, kernel, input.device)

    images = input if input.ndim > rank + 1 else input[None]
    shape = shape_of(images)
    starts = list(map(_starts, slides, shape[2:]))
    corners = list(itertools.product(range(shape[0]), *starts))
    cut = functools.partial(_window, images, kernel, mode, value or 0)
    blends: list[Blend] = []
    with tqdm(total=len(corners), unit="window", disable=not progress) as bar:
        for first in range(0, len(corners) or 1, batch_size):
            batch = corners[first : first + batch_size]
            if batch:
                results, structure = pytree.tree_flatten(fn(_stacked(list(map(cut, batch)))))
            else:
                results, structure = pytree.tree_flatten(fn(images.new_empty(0, shape[1], *kernel)))
            kind = structure, _kinds_of(results, len(batch), rank)
            if not blends:
                _check_weight(weight, kernel, results)
                blends = [_begin(shape, starts, kernel, weight, each) for each in results]
                expected = kind
            elif kind != expected:
                raise InvalidProblemError(
                    f"fn must return windows of one kind, got {expected} and then {kind}"
                )
            for blend in blends:
                blend.add(results.pop(0), first)  # so that each is freed before the next are made
            bar.update(len(batch))
    blended = [each.result if input.ndim > rank + 1 else each.result[0] for each in blends]
    return pytree.tree_unflatten([_like(input, each) for each in blended], structure)


def _resolved(
    shape: Sequence[int], rank: int, kernel_size: Any, stride: Any, overlap: Any
) -> tuple[Any, Any]:
    """Return the window's size and stride with no None, -1 or overlap left in them."""
    if overlap is not None and stride is not None:
        raise InvalidProblemError(
            f"give stride or overlap, not both, got {stride!r} and {overlap!r}"
        )
    given = zip(
        per_dim("kernel_size", kernel_size, rank),
        per_dim("stride", stride, rank),
        per_dim("overlap", 0 if overlap is None else overlap, rank),
        (*[1] * rank, *shape)[-rank:],  # an input with too few dims is refused later
        strict=True,
    )
    sizes, steps = [], []
    for entry, step, share, length in given:
        size = length if _is_whole(entry) else parse_integer("kernel_size", kernel_size, entry, 1)
        if not isinstance(share, int | float) or not 0 <= share < 1:
            raise InvalidProblemError(f"overlap must be from 0 to under 1, got {overlap!r}")
        if _is_whole(step):
            step = max(int(size * (1 - share)), 1) if share else size
        step = parse_integer("stride", stride, step, 1)
        sizes.append(size)
        steps.append(min(step, size) if _is_whole(entry) else step)
    return tuple(sizes), tuple(steps)


def _is_whole(entry: Any) -> bool:
    return entry is None or (hasattr(entry, "__index__") and bool(entry == -1))


def _like(input: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Return the result in the input's class, if that is one which only adds attributes to tensors.

    Such a class follows torch's functions. A parameter does not, and a tracer's tensor follows ops.
    """
    kind = type(input)
    if not torch.overrides.has_torch_function_unary(input) or kind is torch.Tensor:
        return result
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return result
    result = result.as_subclass(kind)
    # With containers and tensors of its own, so that a change to its affine is not the input's.
    vars(result).update(pytree.tree_map_only(torch.Tensor, torch.clone, vars(input)))
    return result


def _slides(shape: Sequence[int], geometry: Geometry) -> tuple[Slide, ...]:
    """Return the slides with all their padding, checked as an unfold's are."""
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
    """Return a window, which is a view unless it reaches into the padding.

    The corner begins with the image's number.
    """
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
    """Stack windows into a batch. ATen copies views element by element."""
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


def _kinds_of(results: list[Any], count: int, rank: int) -> list[tuple[Any, ...]]:
    """Check one batch's results, and return what must be the same for every batch."""
    if not results:
        raise InvalidProblemError("fn must return a tensor, or some in a tuple, a list or a dict")
    for each in results:
        check_tensor("fn's result", each)
        if each.ndim != rank + 2 or len(each) != count or 0 in each.shape[1:]:
            raise InvalidProblemError(
                f"fn must return {count} windows, each with channels and {rank} more dims, got "
                f"shape {tuple(each.shape)}"
            )
        if each.is_complex():
            raise UnsupportedError(f"fn must return real numbers, got dtype {each.dtype}")
    return [(shape_of(each)[1:], each.dtype, each.device) for each in results]


def _check_weight(
    weight: torch.Tensor | None, kernel: tuple[int, ...], results: list[torch.Tensor]
) -> None:
    returned = [shape_of(each)[2:] for each in results]
    if weight is not None and weight.shape not in (kernel, *returned):
        raise InvalidProblemError(
            f"weight must have the window's shape {kernel}, or {returned[0]} as fn returns it, got "
            f"{tuple(weight.shape)}"
        )


def _begin(
    shape: Sequence[int],
    starts: Sequence[Sequence[int]],
    kernel: tuple[int, ...],
    weight: torch.Tensor | None,
    results: torch.Tensor,
) -> Blend:
    """Begin the blend. The first results show the output's channels, scale, dtype and device."""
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
    dtype = torch.float64 if results.dtype == torch.float64 else torch.float32
    if weight is None:
        weight = torch.ones((), dtype=dtype, device=results.device).expand(returned)
    else:
        weight = weight.to(results.device, dtype)[None, None]
        weight = F.interpolate(weight, returned, mode="nearest-exact")[0, 0].contiguous()
    return Blend((shape[0], results.size(1), *size), starts, weight)
