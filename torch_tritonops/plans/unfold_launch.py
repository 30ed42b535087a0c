"""Launches of the unfold kernel."""

from typing import NamedTuple

from ..kernels.padding import Bound
from ..kernels.unfold import unfold
from ..layout import HALVES, Dims, in_halves
from .arguments import TiledArguments
from .plan import Launch, Request
from .tiling import Tiling


class UnfoldLoops(NamedTuple):
    """Each group of loops, fastest first."""

    windows: Dims
    taps: Dims
    channels: Dims
    batch: Dims
    planes: Dims  # the channels and the batch, merged where they can be


class Source(NamedTuple):
    """What the kernel knows of the image, apart from its loops."""

    itemsize: int
    alignment: int
    origin: int = 0  # the offset of the first turn; negative when that is padding
    bounds: tuple[Bound, ...] = ()
    mode: str = "zeros"


def halve_elements(dims: Dims, source: Source) -> tuple[Dims, Source]:
    """The same loops for elements wider than `WIDEST_ELEMENT`, each as two."""
    bounds = tuple([bound._replace(stride=2 * bound.stride) for bound in source.bounds])
    halved = source._replace(itemsize=source.itemsize // 2, origin=2 * source.origin, bounds=bounds)
    return (HALVES, *in_halves(dims)), halved


def launch_unfold(
    tiling: Tiling, source: Source, request: Request, registers: int | None = None
) -> Launch:
    if request.interpreted:
        tiling = tiling.for_interpreter()
    coordinates = len(source.bounds)
    further = abs(source.origin) + sum([size * stride for _, size, stride in source.bounds])
    arguments = TiledArguments(tiling, _largest_position(tiling, source), further)
    store_vector = tiling.store_vector(source.itemsize, request.output_alignment)
    # Elements move as integers of their width: exact for any bit pattern, and one compile serves
    # every dtype of that width.
    element = f"i{8 * source.itemsize}"
    return arguments.launch(
        unfold,
        registers,
        arguments.pointer(0, element),
        arguments.pointer(1, element),
        arguments.offset(source.origin),
        arguments.bounds(source.bounds),
        arguments.walk(coordinates, load_vector(tiling, source), store_vector),
        arguments.axis(tiling.steps, coordinates),
        source.mode,
    )


def load_vector(tiling: Tiling, source: Source) -> int:
    if not tiling.load_vectors:
        return 1
    fast = tiling.rows + tiling.columns if tiling.transposed else tiling.columns + tiling.rows
    multiples = _across_edges(tiling, source) or _between_edges(fast, source)
    return tiling.load_vector(source.itemsize, source.alignment, source.origin, *multiples)


def _between_edges(fast: Dims, source: Source) -> list[int]:
    """One mask covers a whole vector, so it may not span positions that a bound tells apart."""
    multiples, turns = [bound.stride for bound in source.bounds], 1
    for dim in fast:
        if any(dim.positions):
            multiples.append(turns)
        turns *= dim.size
    return multiples


def _across_edges(tiling: Tiling, source: Source) -> list[int]:
    """But it may run along a padded dim, if the edges fall between vectors and do not turn it."""
    if tiling.transposed or source.mode not in ("zeros", "circular") or not tiling.columns:
        return []
    first, *others = tiling.dims
    if sum(first.positions) != 1:
        return []
    at = first.positions.index(1)
    strides = [bound.stride for number, bound in enumerate(source.bounds) if number != at]
    steps = [dim.positions[at] for dim in others if dim.positions]
    return [*source.bounds[at][:2], first.size, *strides, *steps]


def _largest_position(tiling: Tiling, source: Source) -> int:
    largest = 0
    for coordinate, (start, size, _) in enumerate(source.bounds):
        reach = size + abs(start)
        for dim in tiling.dims:
            if dim.positions:
                reach += (dim.size - 1) * dim.positions[coordinate]
        largest = max(largest, reach)
    return largest
