"""Tiles for a padded unfold into patches, in which each window's elements lie together."""

from operator import attrgetter

from ..integers import power_of_two_factor
from ..layout import Dims, volume
from .tiling import Tiling, mostly_fills
from .unfold_launch import Source, UnfoldLoops, load_vector


def in_target_order(loops: UnfoldLoops) -> Dims:
    return _patch(loops) + loops.windows + loops.batch


def tile_patches(loops: UnfoldLoops, source: Source) -> Tiling:
    patch, itemsize = _patch(loops), source.itemsize
    line = Tiling(in_target_order(loops), 4096 // itemsize)
    if load_vector(line, source) * itemsize >= 8:
        return line
    steps, rest = repeated(loops, 4)
    run = patch[0].size if patch and patch[0].source == 1 else 1
    neighbours = bool(loops.windows) and loops.windows[0].source <= 4
    if neighbours and run < 7 and volume(patch) >= 48:
        # Only neighbouring windows lie together in the image: a transpose.
        few_taps = volume(loops.taps[:1]) <= 4
        if patch[:1] == loops.channels and mostly_fills(patch[0].size, 64) and few_taps:
            # With one tap in a tile, a window's padding is worked out once for all its channels.
            steps, rest = loops.taps[:1], loops.windows + loops.batch
            return Tiling(patch[:1], 64, rest, 32, 8, True, steps, loops.taps[1:], load_vectors=())
        return Tiling(patch, 64, rest, 32, 8, True, steps, load_vectors=())
    if len(loops.windows) == 3:
        # With so many loops to unravel, Triton would pass addresses through shared memory too.
        return Tiling(patch + rest, 512, steps=steps, load_vectors=(), store_vectors=(4, 2))
    # As in the tiles for columns, one transposed row loads neighbours and stores wide vectors.
    return Tiling(patch + rest, 1024, transposed=True, steps=steps, load_vectors=())


def _patch(loops: UnfoldLoops) -> Dims:
    return tuple(sorted(loops.taps + loops.channels, key=attrgetter("target")))


def repeated(loops: UnfoldLoops, most: int) -> tuple[Dims, Dims]:
    """A few images, or else windows, that share each thread's addressing. Then the other loops."""
    outer = loops.windows + loops.batch
    factors = [min(power_of_two_factor(dim.size), most) for dim in outer]
    if max(factors, default=1) == 1:
        return (), outer
    at = max(range(len(outer)), key=lambda at: (factors[at], at))
    few, others = outer[at].split(factors[at])
    return (few.resized(few.size, fixed=True),), (*outer[:at], others, *outer[at + 1 :])
