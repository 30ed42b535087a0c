"""Tile selection for unfold.

Tiles follow from the geometry and the layout, and as little as can be from the sizes.

Two cases in 16 bits stay short of the limit. If the number of windows is odd or twice an odd
number, rows start in the middle of a sector. And in a volume's tiles, or in padded pixels of a few
channels, each element needs an address of its own, through up to six loops.
"""

import torch

from ...core.integers import gcd, next_power_of_two, power_of_two_factor
from ...core.loops import SOURCE, TARGET, Loops, coalesce, in_halves, volume
from ...core.operand import SECTOR_BYTES, VECTOR_BYTES, WIDEST_ELEMENT
from ...core.tiles import REGISTERS_FOR_GATHERS, WARP, Tile, Tiling, mostly_fills
from .unfold_problem import Unfold
from .vectors import ANY_LENGTH, Lengths, longest_vector

# More taps than this in a row are spread over a tile: unrolling them costs registers and seconds.
_UNROLLED_TAPS = 16

# Windows this many elements apart put the threads of one load on the same few banks of L1.
_FAR_APART = 16

# Only a matrix this large repays the compile of a tile that depends on its number of windows.
_LARGE_BYTES = 2**23

# Rows shorter than this waste much of their last sector, so one tile takes groups of whole planes.
# That needs so many planes, or so many if the windows are far apart and few.
_SHORT_ROW_BYTES, _PLANES_TO_GROUP = 256, 32
_FEW_WINDOWS, _PLANES_OF_FEW_WINDOWS = 12, 8

_SHORT_RUN = 512  # of one image's output. It fills under two tiles, so they go on into the batch.

# With so few windows in a row, a warp's lie in many rows. That repays a transpose of so many taps.
_WINDOWS_IN_A_SHORT_ROW, _TAPS_TO_TRANSPOSE = 4, 8

# One tile holds all the windows of a plane, up to so many if they are odd and if they fill it.
_MOST_ODD_WINDOWS, _MOST_WINDOWS = 64, 128

_TAPS_IN_STEPS = 9  # that a thread visits, as those of a 3x3 window
_WIDE_LOAD_BYTES = 8  # with which a plain line is near the limit

# Patches of so many elements are transposed where their contiguous runs are shorter than this.
_PATCH_TO_TRANSPOSE, _LONG_RUN = 48, 7


class UnfoldTileSelector:
    def __init__(self, problem: Unfold) -> None:
        self._problem, self._itemsize = problem, problem.source.itemsize
        self._windows, self._taps, self._planes = problem.windows, problem.taps, problem.planes
        self._registers = REGISTERS_FOR_GATHERS

    def best(self) -> tuple[Unfold, Tiling]:
        """Return the problem and its best tiling.

        An element that is too wide for a kernel comes back as two, in the problem too.
        """
        problem = self._problem
        if self._itemsize <= WIDEST_ELEMENT:
            return problem, self._columns() if problem.order == "columns" else self._patches()
        self._registers = 0
        self._problem = problem._replace(
            target=problem.target.pointer_to(torch.uint64),
            source=problem.source.pointer_to(torch.uint64),
            bounds=tuple([each._replace(stride=2 * each.stride) for each in problem.bounds]),
        )
        loops = in_halves(problem.loops, coordinates=len(problem.bounds))
        return self._problem, self._vectorised(Tiling(Tile(1, 512), loops))

    @property
    def _is_large(self) -> bool:
        return self._problem.target.span >= _LARGE_BYTES

    def _columns(self) -> Tiling:
        """Return a tiling for a target whose fastest loops are the windows."""
        windows, taps, channels = self._windows, self._taps, self._problem.channels
        spacing = windows[0].source if windows else 1
        if volume(channels) * self._itemsize >= SECTOR_BYTES and channels[0].source == 1:
            return self._channels_last()
        if taps and taps[0].source == 1 and self._is_far_apart(spacing):
            return self._far_apart()
        # A row of the output that is short or odd starts in the middle of a sector.
        row, planes = volume(windows), volume(self._planes[:1])
        if (
            spacing <= 2
            and (row % 2 or row * self._itemsize < _SHORT_ROW_BYTES)
            and planes >= _PLANES_TO_GROUP
        ):
            whole_planes = self._whole_planes()
            if whole_planes.tile.store_vector > 1:
                return whole_planes
        return self._by_taps(spacing)

    def _channels_last(self) -> Tiling:
        """Return a transposing tiling.

        Windows and taps are one long run of the output, so stores are whole.
        """
        channels, batch = self._problem.channels, self._problem.batch
        height = min(next_power_of_two(volume(channels)), 128 // self._itemsize, 64)
        tile, columns = Tile(height, 256, 8, True), self._windows + self._taps
        if volume(columns) < _SHORT_RUN:
            tiling = Tiling(tile, columns + batch, channels, rows_first=True)
            return self._vectorised(tiling, stores=(4,))
        return self._vectorised(Tiling(tile, columns, channels, outer=batch), stores=(8, 4, 2))

    def _is_far_apart(self, spacing: int) -> bool:
        """Return whether the windows are far enough apart for a transpose.

        Nearer windows pay for a transpose only if it loads vectors.
        """
        run = self._taps[0].size
        # A window as wide as the image moves only downwards.
        if spacing >= _FAR_APART or (self._windows[0].size == 1 and run >= _FAR_APART):
            return True
        # Or if a warp's windows would lie in many rows.
        if (
            spacing > 4
            and run >= _TAPS_TO_TRANSPOSE
            and self._is_large
            and self._windows[0].size <= _WINDOWS_IN_A_SHORT_ROW
        ):
            return True
        return gcd(run, spacing) % 4 == 0 and run * self._itemsize >= VECTOR_BYTES

    def _far_apart(self) -> Tiling:
        """Return a transposing tiling, since the image is contiguous along the taps and the output
        along the windows.
        """
        windows, taps, planes = self._windows, self._taps, self._planes
        run, count = taps[0].size, volume(windows)
        if self._is_large and count <= _FEW_WINDOWS and volume(planes) >= _PLANES_OF_FEW_WINDOWS:
            return self._whole_planes()
        width = max(next_power_of_two(count), WARP)
        is_odd = count <= _MOST_ODD_WINDOWS and count % 2 == 1 and self._itemsize == 2
        is_full = len(windows) > 1 and 3 * width <= 4 * count and count <= _MOST_WINDOWS
        if self._is_large and (count <= WARP or is_odd or is_full):
            # A tile holds all the windows of one plane, so its stores lie together.
            tile = Tile(
                32 if width == 128 else 64, width, 8 if is_odd and count > WARP else 4, True
            )
            tiling = Tiling(tile, windows, taps + planes)
        else:
            tile = Tile(32, 128, 4, True) if run >= WARP else Tile(16, 256, 4, True)
            # One long row of taps fills a tile's height, so its width can follow the output.
            rows = taps[:1] if run >= _FAR_APART else taps
            tiling = Tiling(tile, windows + taps[len(rows) :] + planes, rows, rows_first=True)
        load = power_of_two_factor(gcd(run, windows[0].source))
        return self._vectorised(tiling, (load,), (4, 2))

    def _whole_planes(self) -> Tiling:
        """Treat the output of a group of planes as one aligned row. All rows share their masks."""
        factor = power_of_two_factor(self._planes[0].size)
        group, groups = self._planes[0].split(max(factor // 8, min(factor, 4)))
        columns = self._windows + self._taps + coalesce([group])
        tiling = Tiling(Tile(8, 512), columns, (groups, *self._planes[1:]))
        return self._vectorised(tiling, (), (4,))

    def _by_taps(self, spacing: int) -> Tiling:
        """Return a tiling in which each thread keeps its windows and visits their taps, most of
        which it finds in L1.
        """
        columns, taps = self._windows + self._planes, self._taps
        if volume(taps[:1]) > _UNROLLED_TAPS:
            stores = (4, 2) if spacing == 1 else (2,) if spacing == 2 else ()
            tiling = Tiling(Tile(8, 512), columns, taps, rows_first=True)
            return self._vectorised(tiling, (), stores)

        few = [count for count in (2, 3) if spacing == 1 and volume(taps[:count]) <= _TAPS_IN_STEPS]
        steps, inner = taps[: max(few, default=1)], taps[max(few, default=1) :]
        if spacing == 1 and volume(self._windows) % 4 == 0:
            return self._vectorised(Tiling(Tile(1, 512), columns, (), steps, inner), (), (4,))
        # A transposed tile of one row passes through shared memory, so threads can load
        # neighbouring windows, which is kind to L1, and still store wide vectors.
        tile = Tile(1, 1024 if volume(steps) < _TAPS_IN_STEPS else 512, 4, True)
        return self._vectorised(Tiling(tile, columns, (), steps, inner), (), (8, 2))

    def _patches(self) -> Tiling:
        """Return a tiling for a target in which each window's elements lie together."""
        problem, windows, taps = self._problem, self._windows, self._taps
        line = self._vectorised(Tiling(Tile(1, 4096 // self._itemsize), problem.loops))
        if line.tile.load_vector * self._itemsize >= _WIDE_LOAD_BYTES:
            return line
        patch, batch = problem.patch, problem.batch
        steps, rest = _repeated(windows + batch, 4)
        run = patch[0].size if patch and patch[0].source == 1 else 1
        is_pixels = patch[:1] == problem.channels and run > 1 and len(windows) > 1
        if is_pixels and self._itemsize <= 2 and run < _FAR_APART and volume(batch) >= 3:
            # Few channels repay no addressing, so rows of images share it.
            return self._vectorised(Tiling(Tile(4, 512), patch + windows, batch), ())
        if len(windows) == 1 and windows[0].source == 1 and _LONG_RUN <= run < _FAR_APART:
            return self._vectorised(Tiling(Tile(32, 128, 4, True), patch, windows + batch), ())
        if (
            windows
            and windows[0].source <= 4
            and run < _LONG_RUN
            and volume(patch) >= _PATCH_TO_TRANSPOSE
        ):
            # Only neighbouring windows lie together in the image: a transpose.
            tile, few_taps = Tile(32, 64, 8, True), volume(taps[:1]) <= 4
            if patch[:1] == problem.channels and mostly_fills(patch[0].size, 64) and few_taps:
                # With one tap in a tile, a window's padding is worked out once for all channels.
                tiling = Tiling(tile, patch[:1], windows + batch, taps[:1], taps[1:])
                return self._vectorised(tiling, ())
            tile = tile if steps else Tile(32, 128, 4, True)
            return self._vectorised(Tiling(tile, patch, rest, steps), ())
        if len(windows) == 3 and problem.mode != "zeros" and run > 1:
            # Each axis then finds the places in the padding of its own dims alone.
            along = 1 + is_pixels
            columns, rows = patch[:along] + windows[:1] + batch, patch[along:] + windows[1:]
            tiling = Tiling(Tile(8, 128, 1), columns, rows, rows_first=True)
            return self._vectorised(tiling, (), (4, 2))
        if len(windows) == 3:
            # With so many loops to unravel, Triton would pass addresses through shared memory too.
            return self._vectorised(Tiling(Tile(1, 512), patch + rest, (), steps), (), (4, 2))
        # As for columns, one transposed row loads neighbours and stores wide vectors.
        return self._vectorised(Tiling(Tile(1, 1024, 4, True), patch + rest, (), steps), ())

    def _vectorised(
        self, tiling: Tiling, loads: Lengths = ANY_LENGTH, stores: Lengths = ANY_LENGTH
    ) -> Tiling:
        multiples = loads and (self._across_edges(tiling) or self._between_edges(tiling))
        load = longest_vector(tiling, self._problem.source, SOURCE, loads, *multiples)
        store = longest_vector(tiling, self._problem.target, TARGET, stores)
        return tiling.with_tile(load_vector=load, store_vector=store, registers=self._registers)

    def _between_edges(self, tiling: Tiling) -> Lengths:
        """Return what a vector must divide.

        One mask covers a whole vector, so it may not span positions that a bound tells apart.
        """
        tile, columns, rows, *_ = tiling
        multiples, length = [bound.stride for bound in self._problem.bounds], 1
        for loop in rows + columns if tile.transposed else columns + rows:
            if any(loop.positions):
                multiples.append(length)
            length *= loop.size
        return tuple(multiples)

    def _across_edges(self, tiling: Tiling) -> Lengths:
        """Return what a vector along a padded dim must divide, so that edges fall between vectors
        and do not turn it.
        """
        bounds, mode = self._problem.bounds, self._problem.mode
        along = tiling.rows if tiling.tile.transposed else tiling.columns
        if mode not in ("zeros", "circular") or not along:
            return ()
        first, others = along[0], [loop for loop in tiling.loops if loop is not along[0]]
        if sum(first.positions) != 1:
            return ()
        at = first.positions.index(1)
        strides = [bound.stride for number, bound in enumerate(bounds) if number != at]
        return *bounds[at][:2], first.size, *strides, *[loop.positions[at] for loop in others]


def _repeated(outer: Loops, most: int) -> tuple[Loops, Loops]:
    """Return a few images, or else windows, that share each thread's addressing, and then the other
    loops.
    """
    factors = [min(power_of_two_factor(loop.size), most) for loop in outer]
    if max(factors, default=1) == 1:
        return (), outer
    at = max(range(len(outer)), key=lambda at: (factors[at], at))
    few, others = outer[at].split(factors[at])
    return (few._replace(fixed=True),), (*outer[:at], others, *outer[at + 1 :])
