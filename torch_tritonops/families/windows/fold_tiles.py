"""Tile selection for fold.

These cases stay short of the limit:

- With over 64 terms for an output the kernel loops. With few outputs and hundreds of terms it
  cannot fill the GPU, because one thread makes each sum.
- Where the windows of columns overlap in part, neighbouring terms start one element apart, so no
  load is a vector. In 16 bits L2's rate of requests then sets the pace.
- In patches of 16 bits with small windows, or with weights and a reflected padding, each output
  finds its own terms, and few bytes repay those instructions.
- Under a wide padding that repeats the image, a sum takes a second pass through float32. In a mean,
  or a run with `out`, one thread adds all the aliases of a corner while the others wait.
"""

import math
from typing import Any

from ...core.device.reducers import SUM
from ...core.integers import gcd, next_power_of_two, power_of_two_factor, previous_power_of_two
from ...core.loops import SOURCE, TARGET, Loop, Loops, coalesce, max_offset, vector_width, volume
from ...core.operand import SECTOR_BYTES, VECTOR_BYTES
from ...core.plan import Device
from ...core.tiles import REGISTERS_FOR_GATHERS, WARP, Tile, Tiling, mostly_fills
from .fold_problem import Fold, InverseMap, first_skipped, unrolled_terms
from .vectors import ANY_LENGTH, Lengths, longest_vector

# For each thread. A loop keeps its addresses in registers, and so has room for fewer.
_LOADS_IN_FLIGHT, _LOADS_IN_A_LOOP = 32, 16

# A row of fewer taps shares its sectors with other rows and channels, which a tile must then span.
_LONG_ROW = 16

# With more, rows of planes hold too many of their aliases' addresses.
_FEW_TERMS = 9

# Only an image this large repays the compile of a tile that depends on its size.
_LARGE_BYTES = 2**23

# A transpose across planes needs so many of them to fill half of a tile's height. From this stride
# a window's own taps fill sectors, and there is no need for one.
_PLANES_TO_TRANSPOSE, _STRIDE_OF_A_SECTOR = 16, 8

# A tile whose rows are planes has this many of them, to share the search for each position's terms.
_SHARING_PLANES = 4

# Up to these a transpose has so few phases and terms that its own cost may outweigh theirs.
_FEW_PHASES, _TERMS_OF_HALF_OVERLAP = 3, 4

# Windows of a volume that overlap by half give a position this many terms.
_TERMS_OF_HALF_OVERLAP_IN_A_VOLUME = 8

# Beyond these strides a volume or an image has many phases, and a tile takes 64 windows of each.
_MANY_PHASES_IN_A_VOLUME, _MANY_PHASES_IN_AN_IMAGE = 4, 16
_WIDEST_PHASES = 64  # that one tile covers

# From so many taps or channels, a window's row or a pixel is worth a tile's whole side.
WIDE_WINDOW, _MANY_CHANNELS = 6, 8

_LOADS_FOR_A_LONE_WARP = 32  # of each thread, which keep memory busy with so few threads
_LONG_SIDE = 128  # of a tile, which then uses most of the sectors that it touches

# A fold along an inner dim is transposed if so many elements lie inside that dim.
_INNER_TO_TRANSPOSE = 48

# Rows share their search where planes are this small, and there are this many to fill the GPU.
_SMALL_PLANE, _MANY_PLANES = 4096, 256


class FoldTileSelector:
    def __init__(self, problem: Fold, device: Device) -> None:
        self._device = device
        self._problem, self._positions, self._fastest = problem, problem.positions, problem.maps[0]
        terms = tuple([each.terms for each in problem.maps])
        self._terms, self._unrolled = math.prod(terms), math.prod(unrolled_terms(terms))
        self._loads = _LOADS_IN_A_LOOP if self._unrolled < self._terms else _LOADS_IN_FLIGHT

    def in_order(self, loops: Loops) -> Tiling:
        """Return a tiling in which neighbouring outputs read neighbouring windows.

        Stores are too few to need vectors.
        """
        return self._finished(Tiling(Tile(1, 128 * self._outputs(8)), loops), ())

    def for_columns(self, planes: Loops) -> Tiling:
        problem, positions, fastest = self._problem, self._positions, self._fastest
        shares_rows = problem.reducer is not SUM or bool(problem.weights)
        shares_rows |= problem.mode != "zeros" and self._terms <= _FEW_TERMS
        if 0 < fastest.taps.source < fastest.windows.source:
            # The columns are stored window by window, so only a plane's few taps are contiguous.
            if (
                fastest.slide.stride < _STRIDE_OF_A_SECTOR
                and volume(planes[:1]) >= _PLANES_TO_TRANSPOSE
            ):
                tile = Tile(32, 4 * self._outputs(8), 4, True)
                return self._finished(Tiling(tile, positions, planes), ())
        elif 1 < fastest.slide.stride <= positions[0].size:
            if self._transposes_badly() and self._fills_rows(planes):
                # In order, a warp's loads lie in only as many rows as there are phases.
                tile = Tile(4, 256 if self._terms == 1 else 128)
                return self._finished(Tiling(tile, positions, planes), (2,) * (self._terms == 1))
            return self._by_phase(planes)
        elif (
            shares_rows
            and volume(planes) >= _SHARING_PLANES
            and mostly_fills(volume(positions), 64)
        ):
            # Rows of planes share aliases, weights and counts, and a narrow tile meets fewer edges.
            return self._finished(Tiling(Tile(2 * self._outputs(2), 64, 2), positions, planes), ())
        return self.in_order(positions + planes)

    def _transposes_badly(self) -> bool:
        """Return whether a transpose would be slow, as one of few phases is with borders, or with
        no vectors to store.
        """
        stride, size = self._fastest.slide.stride, self._positions[0].size
        if stride > _FEW_PHASES or self._terms > _TERMS_OF_HALF_OVERLAP:
            return False
        is_narrow, has_borders = self._problem.source.itemsize == 2, self._problem.mode != "zeros"
        if has_borders:
            return is_narrow or self._terms > 1
        return is_narrow and (stride == 3 or size % 2 == 1)

    def _fills_rows(self, planes: Loops) -> bool:
        plane, count = volume(self._positions), volume(planes)
        is_large = plane * count * self._problem.source.itemsize >= _LARGE_BYTES
        return is_large and count >= _SHARING_PLANES and mostly_fills(plane, 128)

    def _by_phase(self, planes: Loops) -> Tiling:
        """Return a transposing tiling.

        With a stride, neighbouring windows are a period apart in the output.

        The phase is a constant of each column, so the compiler drops the terms that it cannot have.
        """
        maps = self._problem.maps
        phases, periods = zip(*map(InverseMap.phases_and_periods, maps), strict=True)
        stride, rows, others = phases[0].size, periods + planes, coalesce(phases[1:])
        terms, covering = self._terms, next_power_of_two(stride)

        def finished(tile: Tile, rows: Loops, once: bool, **order: Any) -> Tiling:
            store = min(power_of_two_factor(stride), tile.width)
            return self._finished(Tiling(tile, phases[:1], rows, **order), (store,), once=once)

        is_narrow = self._problem.source.itemsize == 2
        uses_sectors_soon = len(maps) != 2 or terms >= 2 * _TERMS_OF_HALF_OVERLAP
        once = is_narrow or (self._problem.mode == "zeros" and uses_sectors_soon)
        if (
            len(maps) == 3
            and stride > _MANY_PHASES_IN_A_VOLUME
            and 1 < terms <= _TERMS_OF_HALF_OVERLAP_IN_A_VOLUME
        ):
            # Tiles of a volume have many phases, so programs run along the windows of each.
            tile = Tile(64, min(covering, 32), 2 if first_skipped(maps) else 4, True)
            return finished(tile, rows, once, outer=others, rows_first=True)
        if (
            len(maps) == 2
            and stride > _MANY_PHASES_IN_AN_IMAGE
            and 1 < terms <= _TERMS_OF_HALF_OVERLAP
        ):
            # A tile of 32 windows would share most of its sectors with others.
            width = covering if stride <= _WIDEST_PHASES else WARP
            return finished(Tile(64, width, width // 8, True), rows, False, inner=others)

        outputs = max(self._outputs(min(4 * covering, 16)), 2)
        width = min(covering, 8 * outputs, _WIDEST_PHASES)
        warps = 8 if width > 4 * outputs else 4
        if len(maps) == 1 and (not is_narrow or stride % 16 == 0):
            # For longer loads. At other strides, more of the sectors would be stored in parts.
            width = min(width, 32)
        if width <= 4 and terms == 1:
            # Stores are half the traffic here, so keep the output's rows in order, sectors whole.
            rows, others = periods[:1] + self._positions[1:] + planes, ()
        tile = Tile(WARP * warps * outputs // width, width, warps, True)
        return finished(tile, rows, once, inner=others)

    def for_patches(self, channels: Loop, batch: Loop) -> Tiling:
        """Return a tiling for a source in which each window's elements lie together."""
        (_, source, maps, _, weights, *_), positions = self._problem, self._positions
        taps, *terms = [loop for each in maps for loop in (each.taps, each.windows)]
        if channels.source == 1 and channels.size * source.itemsize >= SECTOR_BYTES:
            vector = min(vector_width(source, SOURCE, (channels,), (batch, taps, *terms)), 8)
            outputs = vector * self._outputs(8 // vector)
            most = 64 if vector > 1 or mostly_fills(channels.size, 64) else 32
            return self._finished(_across(positions, channels, batch, most, outputs), load=vector)

        (kernel, dilation, padding, stride, _), vector = self._fastest.slide, 1
        if dilation == 1:
            width = vector_width(source, SOURCE, (taps,), (*coalesce((channels, batch)), *terms))
            # A thread's taps must be those of one vector of weights.
            vector = gcd(width, padding, stride, positions[0].size, 4 if weights else 8)
        is_wide = kernel >= WIDE_WINDOW and len(maps) > 1
        if channels.source == 1 and channels.size > 1 and is_wide:
            # A row of taps holds each pixel's few channels.
            line = Tile(1, 128 * self._outputs(4))
            return self._finished(Tiling(line, (channels, *positions, batch)), (), once=False)
        # Across the channels, each thread would load from a line of its own.
        is_wide = is_wide and (channels.size >= _MANY_CHANNELS or self._fastest.terms > 2)
        if kernel >= _LONG_ROW or vector * source.itemsize >= VECTOR_BYTES or is_wide:
            return self._along_rows(coalesce((channels, batch)), vector)

        outputs = 2 * self._outputs(2)
        if channels.size >= _MANY_CHANNELS:
            if stride == 1 or source.itemsize > 2:
                positions = _in_squares(positions)
            tiling = _across(positions, channels, batch, 32, max(outputs, self._outputs(8)))
            return self._finished(tiling, once=False)
        if len(maps) == 1:
            return self._along_rows(coalesce((channels, batch)), 1)
        tiling = Tiling(Tile(8 * outputs, 32, 8), positions[:1], (channels, *positions[1:], batch))
        return self._finished(tiling, (), once=False)

    def _along_rows(self, planes: Loops, vector: int) -> Tiling:
        """Return a tiling in which rows of planes share the search for terms.

        A lone warp skips borders with no barrier.
        """
        is_lone_volume = not planes and len(self._positions) == 3
        if (
            is_lone_volume
            and 1 < self._terms <= _TERMS_OF_HALF_OVERLAP_IN_A_VOLUME
            and self._problem.mode == "zeros"
        ):
            return self._down_periods(vector)
        is_narrow = self._problem.source.itemsize == 2
        height = self._outputs(min(16 // vector, 4 if vector > 1 or is_narrow else 2))
        height = min(height, previous_power_of_two(volume(planes)))
        warps = (
            1 if height > 1 and height * vector * self._unrolled >= _LOADS_FOR_A_LONE_WARP else 4
        )
        tiling = Tiling(Tile(height, WARP * warps * vector, warps), self._positions, planes)
        return self._finished(tiling, (vector,), vector, once=vector > 1)

    def _down_periods(self, vector: int) -> Tiling:
        """Return a tiling for one plane.

        A lone volume has no planes, but positions a stride apart share the search as well.
        """
        slower = map(InverseMap.phases_and_periods, self._problem.maps[1:])
        phases, periods = zip(*slower, strict=True)
        tiling = Tiling(Tile(4, 64 * vector, 2), self._positions[:1] + coalesce(phases), periods)
        return self._finished(tiling, (vector,), vector, once=vector > 1)

    def along_one_dim(self, inner: Loops, outer: Loops) -> Tiling:
        """Return a tiling for a fold along one dim, with other loops inside the windows' dim as
        well as outside.
        """
        plane, tap_stride = inner + self._positions, self._fastest.taps.source
        itemsize = self._problem.source.itemsize
        nearest = min(outer, key=lambda loop: loop.source, default=None)
        if (
            nearest
            and nearest.source == 1
            and nearest.size >= _PLANES_TO_TRANSPOSE
            and tap_stride > 1
        ):
            # Only neighbouring planes are contiguous.
            columns = plane + tuple([loop for loop in outer if loop is not nearest])
            tile = Tile(32, 4 * self._outputs(8), 4, True)
            return self._finished(Tiling(tile, columns, (nearest,)), ())
        if (
            volume(inner) >= _INNER_TO_TRANSPOSE
            and inner[0].source * itemsize >= SECTOR_BYTES > tap_stride
        ):
            # Neighbouring outputs are a sector apart, and only a window's taps are contiguous.
            tile = Tile(32, 4 * self._outputs(16), 4, True)
            return self._finished(Tiling(tile, inner, self._positions + outer), (4,))
        few_terms = self._fastest.terms <= 2 and itemsize == 2
        if few_terms and volume(plane) <= _SMALL_PLANE and volume(outer) >= _MANY_PLANES:
            # Finding a position's terms takes longer than adding so few, so rows share the search.
            for count in (1, 2, 4, 8, 16):
                if outer[0].size % count == 0 and mostly_fills(count * volume(plane), 256):
                    group, groups = outer[0].split(count)
                    tiling = Tiling(Tile(8, 256), plane + coalesce([group]), (groups, *outer[1:]))
                    return self._finished(tiling, (2,))
        return self.in_order(plane + outer)

    def _outputs(self, most: int) -> int:
        """Return how many outputs each thread makes."""
        return min(previous_power_of_two(self._loads // self._unrolled), most)

    def _finished(
        self, tiling: Tiling, stores: Lengths = ANY_LENGTH, load: int = 1, once: bool = True
    ) -> Tiling:
        """Return the tiling with its vectors.

        With `once`, the tile uses each sector soon after its first load, and wholly.
        """
        # The last period may pass the end of a row, and a vector may not straddle that end.
        ends = () if self._positions[0] in tiling.columns else (self._positions[0].size,)
        source, tile = self._problem.source, tiling.tile
        is_long = (
            load > 1 or tile.height >= _LONG_SIDE if tile.transposed else tile.width >= _LONG_SIDE
        )
        pays = source.itemsize == 2 or (self._terms >= _TERMS_OF_HALF_OVERLAP and is_long)
        if once and not pays and self._terms > 1:
            terms = [loop for each in self._problem.maps for loop in (each.taps, each.windows)]
            # Far beyond the size of L2, the hint to evict early costs more than it saves.
            reach = max_offset((*tiling.loops, *terms), SOURCE) * source.itemsize
            pays = reach <= 2 * self._device.cached_bytes
        return tiling.with_tile(
            load_vector=load,
            store_vector=longest_vector(tiling, self._problem.target, TARGET, stores, *ends),
            read_once=once and pays,
            registers=REGISTERS_FOR_GATHERS,
        )


def _across(positions: Loops, channels: Loop, batch: Loop, most: int, outputs: int) -> Tiling:
    """Return a transpose of channels, with `outputs` for each thread and warps for 32 positions."""
    height = min(next_power_of_two(channels.size), most)
    warps = min(max(height // outputs, 4), 8)
    tile = Tile(height, WARP * warps * outputs // height, warps, True)
    return Tiling(tile, positions, (channels,), outer=(batch,))


def _in_squares(positions: Loops) -> Loops:
    """Return loops over eight positions of each of four rows, so that L1 serves the overlap in both
    dims.
    """
    if len(positions) == 1 or positions[0].size % 8 or positions[1].size % 2:
        return positions
    columns, across = positions[0].split(8)
    rows, down = positions[1].split(min(power_of_two_factor(positions[1].size), 4))
    return columns, rows, across, down, *positions[2:]
