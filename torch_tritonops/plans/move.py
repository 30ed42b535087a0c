"""Launches of the move kernel."""

from dataclasses import dataclass, replace

from ..kernels.move import Bound, move
from ..layout import HALVES, Dims, in_halves, volume
from .plan import Launch, Pointer, Request
from .tiling import Tiling
from .walk import Widths, build_axis, build_walk

WIDEST_ELEMENT = 8


@dataclass(frozen=True)
class Source:
    """What a move knows of its source, apart from its loops."""

    itemsize: int
    alignment: int
    origin: int = 0  # the offset of the first turn; negative when that is padding
    bounds: tuple[Bound, ...] = ()


def halve_elements(dims: Dims, source: Source) -> tuple[Dims, Source]:
    """The same move for elements wider than `WIDEST_ELEMENT`, each as two."""
    halved = replace(source, itemsize=source.itemsize // 2, origin=2 * source.origin)
    return (HALVES, *in_halves(dims)), halved


def launch_move(tiling: Tiling, source: Source, request: Request) -> Launch:
    if request.interpreted:
        tiling = tiling.for_interpreter()
    coordinates = len(source.bounds)
    widths = Widths.for_tiling(tiling, _largest_position(tiling, source), abs(source.origin))
    store_vector = tiling.store_vector(source.itemsize, request.output_alignment)
    # Elements move as integers of their width: exact for any bit pattern, and one compile serves
    # every dtype of that width.
    element = f"i{8 * source.itemsize}"
    arguments = (
        Pointer(0, element),
        Pointer(1, element),
        widths.offset_of(source.origin),
        tuple(Bound(start, widths.index_of(size)) for start, size in source.bounds),
        build_walk(tiling, coordinates, widths, _load_vector(tiling, source), store_vector),
        build_axis(tiling.steps, coordinates, widths),
    )
    return Launch(move, volume(tiling.grid), tiling.warps, arguments, tiling.registers)


def _load_vector(tiling: Tiling, source: Source) -> int:
    # One mask covers a whole vector, so a vector may not span positions that a bound tells apart.
    line = tiling.rows + tiling.columns if tiling.transposed else tiling.columns + tiling.rows
    unbounded = [volume(line[:index]) for index, dim in enumerate(line) if any(dim.positions)]
    return tiling.load_vector(source.itemsize, source.alignment, source.origin, *unbounded)


def _largest_position(tiling: Tiling, source: Source) -> int:
    largest = 0
    for coordinate, (start, size) in enumerate(source.bounds):
        reach = sum((dim.size - 1) * dim.position(coordinate) for dim in tiling.dims)
        largest = max(largest, size + abs(start) + reach)
    return largest
