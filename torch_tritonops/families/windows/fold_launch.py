"""A fold and its tiling, as the kernel's arguments."""

import itertools
import math

from ...core.arguments import Arguments
from ...core.integers import minimum, previous_power_of_two
from ...core.loops import SOURCE, Loop, max_offset, volume
from ...core.operand import VECTOR_BYTES
from ...core.plan import Launch
from ...core.tiles import WARP, Tile, Tiling
from .fold_problem import Fold, InverseMap, first_skipped, unrolled_terms
from .fold_tiles import WIDE_WINDOW
from .kernels.fold import Border, Edge, Interior, Overlap, Terms, fold
from .walk import begin_launch

# In a border, for each thread. More would spill the registers that the inside needs.
_BORDER_LOADS = 32
_UNROLLED_ALIASES = 8


def launch_fold(problem: Fold, tiling: Tiling, scale: int) -> Launch:
    target, source, maps, reducer, weights, mode, _ = problem
    per_thread = max(tiling.tile.height * tiling.tile.width // (32 * tiling.tile.warps), 1)
    aliased = [mode != "zeros" and each.slide.widest_padding > 0 for each in maps]
    has_aliases, (inside, unrolled) = any(aliased), _scheduled(problem, tiling)
    indices = [volume(map(InverseMap.blocks, inside, unrolled))]
    if has_aliases:
        aliases = volume([_aliases(each, mode) for each in maps])
        indices = [math.prod(_counts(maps)), aliases + _UNROLLED_ALIASES]
    indices += [each.largest_position() * (1 + has_aliases) for each in maps]
    further = sum([max_offset(each.term_loops(), SOURCE) for each in maps])
    arguments, walk = begin_launch(
        tiling.scaled(scale), 2 * len(maps), max(indices), further, is_fold=True
    )
    tile = walk.tile

    def of_weights(vector: int) -> Tile:
        """Return the tile that loads the weights.

        A transposed vector is of channels, which have one weight.
        """
        vector = 1 if tile.transposed else min(vector, VECTOR_BYTES // max(source.itemsize, 4))
        height = tile.height if walk.numbering.rows_move else 1
        return tile._replace(height=height, load_vector=vector, read_once=False)

    def interior(dim: InverseMap) -> Interior:
        vector = tile.load_vector if dim is maps[0] and not tile.transposed else 1
        return _interior(arguments, dim, mode, vector)

    def border(crossed: tuple[bool, ...]) -> Border:
        # Along the fastest dim, aliases do not keep the order of a vector's taps.
        vector = 1 if crossed[0] and not tile.transposed else tile.load_vector
        tiles = tile._replace(load_vector=vector, read_once=False), of_weights(vector)
        most = max(_BORDER_LOADS * vector // per_thread, 1)
        return _border(arguments, maps, crossed, mode, most, tiles)

    # Each set of dims in whose padding an alias may lie at once.
    crossings = filter(any, itertools.product(*[(False, True)[: 1 + each] for each in aliased]))
    return arguments.launch(
        fold,
        arguments.pointer(source),
        arguments.pointer(target),
        weights and arguments.pointer(weights),
        walk,
        _terms(arguments, inside, unrolled, (tile, of_weights(tile.load_vector))),
        tuple(map(interior, maps)) if has_aliases else (),
        tuple(map(border, crossings)),
        mode if has_aliases else "zeros",
        reducer,
    )


def _scheduled(problem: Fold, tiling: Tiling) -> tuple[list[InverseMap], tuple[int, ...]]:
    """Return the maps of the terms inside the image, and how many of each one's are unrolled."""
    maps, unrolled, tile = list(problem.maps), unrolled_terms(_counts(problem.maps)), tiling.tile
    maps = [each._replace(is_phase=_is_by_phase(each, tiling)) for each in maps]
    # Only then has a program one phase of each slower dim.
    if any(any(loop.positions) for loop in tiling.outer) and (dim := first_skipped(maps)):
        maps[dim:] = [each._replace(is_skipped=True) for each in maps[dim:]]
        return maps, unrolled[:dim] + (1,) * len(maps[dim:])
    # Neighbouring threads would load from as many windows, each with its own line.
    (kernel, _, _, stride, _), pattern, *_ = maps[0]
    is_scattered = (
        not tile.transposed and tile.load_vector == 1 and kernel >= WIDE_WINDOW and stride < WARP
    )
    if problem.in_any_order and is_scattered and pattern.rise == 1 < pattern.terms == unrolled[0]:
        maps[0] = maps[0]._replace(is_rotated=True)
    return maps, unrolled


def _is_by_phase(dim: InverseMap, tiling: Tiling) -> bool:
    """Return whether the dim is split into phases and periods, and each period starts a window."""
    _, dilation, padding, stride, _ = dim.slide
    if not tiling.rows or dilation > 1 or padding % stride:
        return False
    return dim.phases_and_periods()[1] in tiling.rows and stride <= dim.positions.size


def _counts(maps: list[InverseMap]) -> tuple[int, ...]:
    return tuple([each.terms for each in maps])


def _terms(
    arguments: Arguments, maps: list[InverseMap], block: tuple[int, ...], tiles: tuple[Tile, Tile]
) -> Terms:
    overlaps = [
        Overlap(
            dim.slide.kernel,
            dim.slide.padding,
            *dim.pattern,
            unrolled,
            dim.is_skipped,
            dim.is_phase,
            dim.is_rotated,
            arguments.index(dim.positions.size),
            arguments.index(dim.windows.size),
            # As in a specialised nest, a stride that comes from the layout is compiled in.
            dim.windows.source
            if dim.windows.source == 0 or (dim.windows.source == 1 and dim is maps[0])
            else arguments.offset(dim.windows.source),
            arguments.offset(dim.taps.source),
        )
        for dim, unrolled in zip(maps, block, strict=True)
    ]
    within = arguments.specialised_nest([Loop(size, (0, 0), True) for size in block], 0)
    blocks = arguments.specialised_nest(list(map(InverseMap.blocks, maps, block)), 0)
    return Terms(tuple(overlaps), within, blocks, *tiles)


def _interior(arguments: Arguments, dim: InverseMap, mode: str, vector: int) -> Interior:
    before, after = dim.slide.padding, dim.slide.padding + dim.slide.surplus
    start, end = {
        "reflect": (before and before + 1, after and after + 1),
        "replicate": (min(before, 1), min(after, 1)),
        "circular": (after, before),
    }[mode]
    size = max(dim.positions.size - start - end - (vector - 1), 0)
    return Interior(arguments.index(start), arguments.index(size))


def _border(
    arguments: Arguments,
    maps: list[InverseMap],
    crossed: tuple[bool, ...],
    mode: str,
    unrolled: int,
    tiles: tuple[Tile, Tile],
) -> Border:
    edges, aliases, narrowed = [], [], []
    for dim, is_crossed in zip(maps, crossed, strict=True):
        depth = arguments.index(dim.slide.widest_padding) if mode == "replicate" else 1
        edges.append(Edge(is_crossed, depth, _is_searched_by_taps(dim, mode)))
        aliases.append(_aliases(dim, mode) if is_crossed else Loop(1, (0, 0), True))
        narrowed.append(dim.in_padding() if is_crossed else dim)
    block = unrolled_terms(_counts(narrowed), unrolled)
    # A wide replicated padding gives an edge many aliases, each with few terms.
    room = min(unrolled // math.prod(_counts(narrowed)), _UNROLLED_ALIASES)
    together = previous_power_of_two(minimum(volume(aliases), room)) if mode == "replicate" else 1
    return Border(
        _terms(arguments, narrowed, block, tiles),
        tuple(edges),
        arguments.specialised_nest(aliases, 0),
        int(together),
    )


def _is_searched_by_taps(dim: InverseMap, mode: str) -> bool:
    """Return whether aliases are found tap by tap, so that the time follows the data however wide
    the padding.
    """
    return mode == "replicate" and dim.slide.mostly_skips_padding(dim.positions.size)


def _aliases(dim: InverseMap, mode: str) -> Loop:
    """Return a loop over the most aliases that a position has.

    Only a wide padding reaches the further edge.
    """
    padding, size = dim.slide.widest_padding, dim.positions.size
    if _is_searched_by_taps(dim, mode):
        return Loop(dim.windows.size * dim.slide.kernel, (0, 0))
    if mode == "replicate":
        return Loop(max(padding, 1) * (2 if size == 1 else 1), (0, 0))
    return Loop(2 if 2 * (padding + 1) > size else 1, (0, 0))
