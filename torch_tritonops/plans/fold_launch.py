"""Launches of the fold kernel."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..kernels.addressing import Tile
from ..kernels.fold import Border, Edge, Loops, Overlap, Terms, fold
from ..layout import VECTOR_BYTES, Dim, volume
from .arguments import TiledArguments
from .cover import Cover, block_loop, unrolled_block
from .plan import Launch, Request, Summand
from .tiling import REGISTERS_FOR_GATHERS, Tiling

_INSIDE = Edge("", 0, 0)


class Reduction(NamedTuple):
    """What a fold makes of its terms."""

    summand: Summand
    rule: str = "sum"  # as the kernel takes it
    weighted: bool = False  # by the second slot, which is aligned, so that the output is the third


class Reading(NamedTuple):
    """How a tile loads its terms."""

    vector: int = 1
    once: bool = True  # it uses each sector soon after its first load, and wholly


IN_ORDER = Reading()


def launch_fold(
    tiling: Tiling,
    covers: list[Cover],
    reduction: Reduction,
    request: Request,
    mode: str = "zeros",
    reading: Reading = IN_ORDER,
) -> Launch:
    if request.interpreted:
        tiling = tiling.for_interpreter()
    summand, rule, weighted = reduction
    echoing = [mode != "zeros" and cover.slide.widest_padding > 0 for cover in covers]
    blocks = tuple(map(block_loop, covers, unrolled_block(_counts(covers)).dims))
    echoes = [_echoes(cover, mode) for cover in itertools.compress(covers, echoing)]
    positions = [cover.largest_position() * (1 + any(echoing)) for cover in covers]
    arguments = TiledArguments(
        tiling,
        max(volume(blocks), volume(echoes), *positions),
        sum(map(Cover.largest_offset, covers)),
    )
    # The last period may pass the end of a row, and a vector may not straddle that end.
    ends = () if covers[0].whole in tiling.columns else (covers[0].size,)
    store_vector = tiling.store_vector(summand.itemsize, request.output_alignment, *ends)
    walk = arguments.walk(2 * len(covers), reading.vector, store_vector)
    scalars = walk.tile._replace(load_vector=1)
    # For wider elements the hint costs more than it saves.
    tile = walk.tile._replace(read_once=reading.once and summand.itemsize == 2)
    weight_bytes = max(summand.itemsize, 4)
    # A transposed tile's vectors run along channels, which share a weight and an echo. Any other's
    # run along taps, which an echo may meet backwards.
    if tiling.transposed:
        tiles, in_border = (tile, scalars), (walk.tile, scalars)
    else:
        weights = scalars._replace(load_vector=min(reading.vector, VECTOR_BYTES // weight_bytes))
        tiles, in_border = (tile, weights), (scalars, scalars)
    return arguments.launch(
        fold,
        REGISTERS_FOR_GATHERS,
        arguments.pointer(0, summand.name),
        arguments.pointer(1 + weighted, summand.stored_as or summand.name),
        arguments.pointer(1, f"fp{8 * weight_bytes}") if weighted else None,
        walk,
        _terms(arguments, covers, tiles),
        tuple([_border(arguments, covers, dims, mode, in_border) for dims in _subsets(echoing)]),
        rule,
    )


def _counts(covers: list[Cover]) -> tuple[int, ...]:
    return tuple([cover.terms for cover in covers])


def _terms(arguments: TiledArguments, covers: list[Cover], tiles: tuple[Tile, Tile]) -> Terms:
    block = unrolled_block(_counts(covers))
    overlaps = [
        Overlap(
            cover.slide.kernel,
            cover.slide.padding,
            *cover.pattern,
            unrolled.size,
            arguments.index(cover.size),
            arguments.index(cover.windows),
            # As along an axis, a stride that comes from the layout is compiled in.
            cover.window_stride
            if cover.window_stride == 0 or (cover.window_stride == 1 and cover is covers[0])
            else arguments.offset(cover.window_stride),
            arguments.offset(cover.tap_stride),
        )
        for cover, unrolled in zip(covers, block.dims, strict=True)
    ]
    blocks = arguments.axis(tuple(map(block_loop, covers, block.dims)), 0)
    return Terms(tuple(overlaps), block.loops, Loops(*blocks[:2]), *tiles)


def _subsets(echoing: list[bool]) -> Iterator[tuple[bool, ...]]:
    return filter(any, itertools.product(*[(False, True)[: 1 + each] for each in echoing]))


def _border(
    arguments: TiledArguments,
    covers: list[Cover],
    dims: tuple[bool, ...],
    mode: str,
    tiles: tuple[Tile, Tile],
) -> Border:
    edges, echoes, narrowed = [], [], []
    for cover, is_outside in zip(covers, dims, strict=True):
        padding = cover.slide.widest_padding
        reach, depth = (0, padding) if mode == "replicate" else (padding, 1)
        edges.append(Edge(mode, *map(arguments.index, (reach, depth))) if is_outside else _INSIDE)
        echoes.append(_echoes(cover, mode) if is_outside else Dim(1, 0, 0, fixed=True))
        narrowed.append(cover.in_padding() if is_outside else cover)
    loops = Loops(*arguments.axis(tuple(echoes), 0)[:2])
    return Border(_terms(arguments, narrowed, tiles), tuple(edges), loops)


def _echoes(cover: Cover, mode: str) -> Dim:
    """A loop over the most that a position has. Only a wide padding reaches the further edge."""
    padding = cover.slide.widest_padding
    if mode == "replicate":
        return Dim(padding * (2 if cover.size == 1 else 1), 0, 0)
    return Dim(2 if 2 * (padding + 1) > cover.size else 1, 0, 0)
