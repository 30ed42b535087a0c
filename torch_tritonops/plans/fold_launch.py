"""Launches of the fold kernel."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ..kernels.addressing import Tile
from ..kernels.fold import Border, Edge, Interior, Loops, Overlap, Terms, fold
from ..layout import VECTOR_BYTES, Dim, volume
from .arguments import TiledArguments
from .cover import Block, Cover, block_loop, unrolled_block
from .plan import Launch, Request, Summand
from .tiling import REGISTERS_FOR_GATHERS, Tiling

# In a border, for each thread. More would spill the registers that the inside needs.
_BORDER_LOADS = 32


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
    per_thread = max(tiling.height * tiling.width // (32 * tiling.warps), 1)
    if request.interpreted:
        tiling = tiling.for_interpreter()
    summand, rule, weighted = reduction
    echoing = [mode != "zeros" and cover.slide.widest_padding > 0 for cover in covers]
    block = unrolled_block(_counts(covers))
    turns = [volume(map(block_loop, covers, block.dims))]
    if any(echoing):
        turns = [math.prod(_counts(covers)), volume([_echoes(cover, mode) for cover in covers])]
    positions = [cover.largest_position() * (1 + any(echoing)) for cover in covers]
    arguments = TiledArguments(
        tiling, max(*turns, *positions), sum(map(Cover.largest_offset, covers))
    )
    # The last period may pass the end of a row, and a vector may not straddle that end.
    ends = () if covers[0].whole in tiling.columns else (covers[0].size,)
    store_vector = tiling.store_vector(summand.itemsize, request.output_alignment, *ends)
    walk = arguments.walk(2 * len(covers), reading.vector, store_vector)
    weight_bytes = max(summand.itemsize, 4)

    def tiles(vector: int, once: bool) -> tuple[Tile, Tile]:
        """For the terms and the weights. A transposed vector is of channels, with one weight."""
        of_weights = 1 if tiling.transposed else min(vector, VECTOR_BYTES // weight_bytes)
        height = tiling.height if tiling.rows_move else 1
        return (
            walk.tile._replace(load_vector=vector, read_once=once),
            walk.tile._replace(load_vector=of_weights, height=height),
        )

    def interior(cover: Cover) -> Interior:
        along = reading.vector if cover is covers[0] and not tiling.transposed else 1
        return _interior(arguments, cover, mode, along)

    def border(crossed: tuple[bool, ...]) -> Border:
        # Along the fastest dim, echoes do not keep the order of a vector's taps.
        vector = 1 if crossed[0] and not tiling.transposed else reading.vector
        most = max(_BORDER_LOADS * vector // per_thread, 1)
        return _border(arguments, covers, crossed, mode, most, tiles(vector, False))

    return arguments.launch(
        fold,
        REGISTERS_FOR_GATHERS,
        arguments.pointer(0, summand.name),
        arguments.pointer(1 + weighted, summand.stored_as or summand.name),
        arguments.pointer(1, f"fp{8 * weight_bytes}") if weighted else None,
        walk,
        # For wider elements the hint costs more than it saves.
        _terms(
            arguments, covers, block, tiles(reading.vector, reading.once and summand.itemsize == 2)
        ),
        tuple(map(interior, covers)) if any(echoing) else (),
        tuple(map(border, _subsets(echoing))),
        mode if any(echoing) else "zeros",
        rule,
    )


def _counts(covers: list[Cover]) -> tuple[int, ...]:
    return tuple([cover.terms for cover in covers])


def _terms(
    arguments: TiledArguments, covers: list[Cover], block: Block, tiles: tuple[Tile, Tile]
) -> Terms:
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


def _interior(arguments: TiledArguments, cover: Cover, mode: str, vector: int) -> Interior:
    before, after = cover.slide.padding, cover.slide.padding + cover.slide.surplus
    start, end = {
        "reflect": (before and before + 1, after and after + 1),
        "replicate": (min(before, 1), min(after, 1)),
        "circular": (after, before),
    }[mode]
    size = max(cover.size - start - end - (vector - 1), 0)
    return Interior(arguments.index(start), arguments.index(size))


def _border(
    arguments: TiledArguments,
    covers: list[Cover],
    crossed: tuple[bool, ...],
    mode: str,
    unrolled: int,
    tiles: tuple[Tile, Tile],
) -> Border:
    edges, echoes, narrowed = [], [], []
    for cover, is_crossed in zip(covers, crossed, strict=True):
        depth = arguments.index(cover.slide.widest_padding) if mode == "replicate" else 1
        edges.append(Edge(is_crossed, depth))
        echoes.append(_echoes(cover, mode) if is_crossed else Dim(1, 0, 0, fixed=True))
        narrowed.append(cover.in_padding() if is_crossed else cover)
    terms = _terms(arguments, narrowed, unrolled_block(_counts(narrowed), unrolled), tiles)
    return Border(terms, tuple(edges), Loops(*arguments.axis(tuple(echoes), 0)[:2]))


def _echoes(cover: Cover, mode: str) -> Dim:
    """A loop over the most that a position has. Only a wide padding reaches the further edge."""
    padding = cover.slide.widest_padding
    if mode == "replicate":
        return Dim(max(padding, 1) * (2 if cover.size == 1 else 1), 0, 0)
    return Dim(2 if 2 * (padding + 1) > cover.size else 1, 0, 0)
