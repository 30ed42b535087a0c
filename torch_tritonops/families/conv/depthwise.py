"""The passes of a convolution that has one channel in each group.

A GEMM would leave tensor cores all but empty, so these are sums over taps in registers. They work
in the layout of the pass's largest result or operand, and any other is copied to that.
"""

import math

from ...core.arguments import Arguments, integer_bits
from ...core.device.addressing import Array, Divisor, Nest
from ...core.device.patches import Pixels
from ...core.dtypes import accumulator_of
from ...core.integers import INT32_MAX, ceil_div, gcd, maximum
from ...core.loops import Loop, vector_along, volume
from ...core.operand import Operand
from ...core.plan import TOO_LARGE, Decline, PlanBuilder
from ...core.strides import c_contiguous_stride
from ...core.tiles import WARP, Tile
from ...core.window import PADDING_MODES, Slide
from ..expressions.plan import plan_sum
from . import depthwise_tiles
from .depthwise_tiles import Blocking, Planes
from .iteration_space import (
    BATCH,
    CHANNEL,
    FILTER,
    GROUP,
    POSITION,
    TAP,
    WINDOW,
    with_all_coordinates,
)
from .kernels import depthwise as kernels
from .problem import DGRAD, FPROP, WGRAD, Layer, Pass
from .repacking import Repacker, packed
from .stencils import NO_DIM, Dim, Stencil, patch_of, plain_dim, run_of

_LARGEST_INDEX = INT32_MAX - 2**10  # a block may pass the end of a dim


class Depthwise:
    """This plans one depthwise pass, whose operands have a dim for each coordinate.

    Threads divide one tensor into blocks, which is their *own*, and read patches of the *source*.
    """

    def __init__(self, plan: PlanBuilder, layer: Layer, repacker: Repacker, work: Pass) -> None:
        self._plan, self._work, self._mode = plan, work, PADDING_MODES.index(layer.window.mode)
        slides, direction = layer.window.slides, work.direction
        self._rank, self._multiplier = len(slides), work.weight.sizes[FILTER]
        leader = work.output if direction == FPROP else work.image
        last = (WINDOW if direction == FPROP else POSITION) + self._rank - 1
        self._is_last = leader.strides[last] != 1 and leader.strides[GROUP] <= self._multiplier
        image, output = (
            each if each is work.result else self._laid_out(repacker, each, spatial)
            for each, spatial in ((work.image, POSITION), (work.output, WINDOW))
        )
        self._weight = work.weight
        if direction != WGRAD and (self._is_last or self._multiplier > 1):
            order = FILTER, GROUP, *reversed(range(TAP, TAP + self._rank))
            self._weight = repacker.copy_of(work.weight, packed(work.weight, order))

        is_inverse = direction == DGRAD
        tensors = [(output, WINDOW), (image, POSITION)]
        (self._own, own), (self._source, other) = reversed(tensors) if is_inverse else tensors
        self._columns = own + self._rank - 1, other + self._rank - 1
        dims = [
            Dim(
                Slide(*map(int, slide)),
                self._own.sizes[own + at],
                self._own.strides[own + at],
                self._source.sizes[other + at],
                self._source.strides[other + at],
                self._weight.strides[TAP + at],
                is_inverse,
            )
            for at, slide in reversed(list(enumerate(slides)))
        ]
        dims.append(plain_dim(self._own, self._source, BATCH))
        if is_inverse and self._multiplier > 1:  # a channel sums over its filters as over taps
            strides = output.strides[FILTER], self._weight.strides[FILTER]
            dims.append(Dim(Slide(self._multiplier), 1, 0, self._multiplier, *strides))
        self._stencil = Stencil.of(dims)
        self._channels = layer.groups * (1 if is_inverse else self._multiplier)

    def add(self) -> None:
        if self._is_last:
            source = self._channel_vector(self._source) if self._multiplier == 1 else 0
            vector = gcd(self._channel_vector(self._own), source, self._channels)
        else:
            vector = vector_along(self._own, self._columns[0])
        sums_weights = self._work.direction == WGRAD
        elements = math.prod(with_all_coordinates(self._own).sizes)
        planes = Planes(elements, self._own.itemsize, self._is_last, vector)
        device = self._plan.device
        blocking = depthwise_tiles.select_blocking(self._stencil, planes, sums_weights, device)
        (self._add_weight_gradient if sums_weights else self._add_filter)(blocking)

    def _add_filter(self, blocking: Blocking) -> None:
        loops, bias = self._loops(blocking), self._work.bias
        still = [0] * (len(loops[0].strides) - 3)
        by_channel = Loop(self._channels // blocking.channels, (0, 0, blocking.channels, *still))
        faster = [x for x in self._stencil.others if 0 < x.stride < self._own.strides[GROUP]]
        loops.insert(0 if self._is_last else 2 + len(faster), by_channel)
        tile = _tile(blocking).scaled(self._plan.tile_scale, 1, volume(loops))
        arguments = self._arguments(ceil_div(volume(loops), tile.width), volume(loops), tile)
        by_tap = self._stencil.rows.weight_stride, self._stencil.columns.weight_stride
        launch = arguments.launch(
            kernels.depthwise,
            self._own_array(arguments, blocking),
            self._kernel_stencil(arguments, blocking),
            self._array(arguments, self._weight, by_tap, blocking),
            bias and self._array(arguments, bias, (0, 0), blocking),
            _nest(arguments, loops),
            tile,
        )
        self._plan.add(launch)

    def _add_weight_gradient(self, blocking: Blocking) -> None:
        """Add the launches of the weight's gradient.

        Each program leaves its sums in workspace, and a further launch adds those in order.
        """
        plan, (_, _, weight, _, bias), channels = self._plan, self._work, self._channels
        loops, vectors = self._loops(blocking), channels // blocking.channels
        vector_bytes = blocking.channels * weight.itemsize
        lanes = depthwise_tiles.select_channel_lanes(vectors, vector_bytes) if self._is_last else 1
        tile = _tile(blocking, lanes).scaled(plan.tile_scale, 1, volume(loops) * lanes)
        walked = math.prod([each.slide.kernel for each in self._stencil.walks])
        tiles, rounds = ceil_div(vectors, lanes), ceil_div(volume(loops) * lanes, tile.width)
        sums = tiles * walked
        steps = depthwise_tiles.select_steps(self._stencil, rounds, sums, tile.width, plan.device)
        splits, taps = ceil_div(rounds, steps), walked * self._stencil.unrolled_taps
        memory = plan.allocate((splits, taps + bool(bias), channels), accumulator_of(weight.dtype))

        grid = [Loop(walked, (1, 0, 0)), Loop(tiles, (0, lanes * tile.height, 0))]
        grid.append(Loop(splits, (0, 0, 1)))
        largest_index = maximum(splits * steps * tile.width, memory.span)
        arguments = self._arguments(volume(grid), largest_index, tile)
        sizes = arguments.index(channels), arguments.index(memory.strides[0])
        launch = arguments.launch(
            kernels.depthwise_weights,
            kernels.Totals(arguments.pointer(memory), *sizes, bool(bias)),
            self._kernel_stencil(arguments, blocking),
            self._own_array(arguments, blocking),
            _nest(arguments, loops),
            arguments.nest(grid, 3),
            arguments.index(steps),
            tile,
        )
        plan.add(launch)
        self._add_up(memory, weight, [*range(TAP, TAP + self._rank), GROUP, FILTER], 0)
        if bias:
            self._add_up(memory, bias, [GROUP, FILTER], taps * channels)

    def _add_up(self, memory: Operand, result: Operand, order: list[int], start: int) -> None:
        sizes, strides = ([each[at] for at in order] for each in result[:2])
        dense = memory.strides[0], *c_contiguous_stride(sizes)
        terms = memory.view((memory.sizes[0], *sizes), dense, start)
        plan_sum(self._plan, result.view((1, *sizes), (0, *strides)), terms)

    def _laid_out(self, repacker: Repacker, operand: Operand, spatial: int) -> Operand:
        """Return the operand, or a copy in which neighbouring threads read side by side."""
        plane = list(reversed(range(spatial, spatial + self._rank)))
        order = [CHANNEL, FILTER, GROUP]
        order = [*order, *plane, BATCH] if self._is_last else [*plane, *order, BATCH]
        fastest = next((dim for dim in order if operand.sizes[dim] > 1), BATCH)
        if operand.strides[fastest] <= 1 and _channel_stride(operand) is not None:
            return operand
        return repacker.copy_of(operand, packed(operand, order))

    def _loops(self, blocking: Blocking) -> list[Loop]:
        """Return the loops through the blocks of one channel, with the kernel's coordinates."""
        rows, columns, others = self._stencil
        walks = self._stencil.walks
        still = [0] * len(walks)
        down, across = ceil_div(rows.size, blocking.height), ceil_div(columns.size, blocking.width)
        loops = [
            Loop(across, (0, 0, 0, 0, 1, *still), fixed=columns is NO_DIM),
            Loop(down, (0, 0, 0, 1, 0, *still), fixed=rows is NO_DIM),
        ]
        for dim in others:
            offsets = dim.stride, dim.source_stride * dim.is_plain
            loops.append(Loop(dim.size, (*offsets, 0, 0, 0, *[int(dim is x) for x in walks])))
        return loops

    def _arguments(self, programs: int, largest_index: int, tile: Tile) -> Arguments:
        rows, columns, others = self._stencil
        dims = rows, columns, *others
        if maximum(largest_index + tile.width, *[each.reach for each in dims]) > _LARGEST_INDEX:
            raise Decline(TOO_LARGE)
        padded = sum([each.reach * each.source_stride for each in dims])
        spans = [each.span // each.itemsize for each in (self._own, self._source, self._weight)]
        return Arguments(integer_bits(0, maximum(*spans) + padded), programs, tile)

    def _channel_vector(self, operand: Operand) -> int:
        """Return how many of the kernel's channels one access can move."""
        if self._work.direction == DGRAD:
            return vector_along(with_all_coordinates(operand), GROUP)
        sizes, strides = list(with_all_coordinates(operand).sizes), list(operand.strides)
        sizes[GROUP], sizes[FILTER] = sizes[GROUP] * sizes[FILTER], 1
        strides[GROUP] = _channel_stride(operand) or 0
        return vector_along(operand.view(tuple(sizes), tuple(strides)), GROUP)

    def _own_array(self, arguments: Arguments, blocking: Blocking) -> Array:
        rows, columns, _ = self._stencil
        array = self._array(arguments, self._own, (rows.stride, columns.stride), blocking)
        row_vector = self._row_vector(self._own, 0, blocking.width)
        return _with_access(array, row_vector=row_vector)

    def _array(
        self, arguments: Arguments, operand: Operand, strides: tuple[int, int], blocking: Blocking
    ) -> Array:
        offset, is_by_group = arguments.offset, self._work.direction == DGRAD
        by_channel = operand.strides[GROUP] if is_by_group else _channel_stride(operand) or 0
        vector = int(gcd(self._channel_vector(operand), blocking.channels))
        steps = offset(strides[0]), 1 if strides[1] == 1 else offset(strides[1])
        return Array(arguments.pointer(operand), Pixels((offset(by_channel), 0), steps, vector, 1))

    def _row_vector(self, operand: Operand, side: int, most: int) -> int:
        if self._is_last or self._mode or self._stencil.columns.size == 1:
            return 1
        return int(gcd(vector_along(with_all_coordinates(operand), self._columns[side]), most))

    def _kernel_stencil(self, arguments: Arguments, blocking: Blocking) -> kernels.Stencil:
        rows, columns, _ = self._stencil
        vector = self._row_vector(self._source, 1, 8)
        is_shared = self._multiplier > 1 and self._work.direction != DGRAD
        strides = rows.source_stride, columns.source_stride
        source = self._array(arguments, self._source, strides, blocking)
        source = _with_access(source, plane_vector=1) if is_shared else source
        walks, own = self._stencil.walks, self._row_vector(self._own, 0, blocking.width)
        return kernels.Stencil(
            _with_access(source, row_vector=vector),
            arguments.divisor(self._multiplier) if is_shared else Divisor(1, True),
            self._strip(arguments, rows, blocking.height, 1, 1),
            self._strip(arguments, columns, blocking.width, vector, own),
            tuple([self._walk(arguments, each) for each in walks]),
            arguments.nest([Loop(each.slide.kernel, (0,)) for each in walks], 1),
        )

    def _strip(
        self, arguments: Arguments, dim: Dim, outputs: int, loaded: int, own: int
    ) -> kernels.Strip:
        """Return an unrolled dim as the kernel takes it.

        `loaded` and `own` are the longest vectors in the source and in the block's tensor.
        """
        block, taps = patch_of(dim.slide._replace(surplus=0), dim.is_inverse, outputs, loaded)
        mode = self._mode * bool(dim.slide.widest_padding)
        return kernels.Strip(
            kernels.Run(block._replace(is_rigid=not mode), arguments.index(dim.source_size), mode),
            kernels.Run(run_of(outputs, own), arguments.index(dim.size)),
            kernels.Run(run_of(dim.slide.kernel, 1), dim.slide.kernel),
            taps,
        )

    def _walk(self, arguments: Arguments, dim: Dim) -> kernels.Walk:
        _, dilation, padding, stride, _ = dim.slide
        line = (1, padding, -dilation) if dim.is_inverse else (stride, -padding, dilation)
        step, start, rise = map(arguments.index, line)
        return kernels.Walk(
            step,
            start,
            rise,
            arguments.divisor(stride) if dim.period > 1 else Divisor(1, True),
            arguments.index(dim.source_size),
            arguments.offset(dim.source_stride),
            arguments.offset(dim.weight_stride),
            self._mode * bool(dim.slide.widest_padding),
        )


def _tile(blocking: Blocking, channel_lanes: int = 1) -> Tile:
    return Tile(blocking.channels, 4 * WARP, depth=channel_lanes)


def _nest(arguments: Arguments, loops: list[Loop]) -> Nest:
    return arguments.specialised_nest(loops, len(loops[0].strides) - 2)


def _channel_stride(operand: Operand) -> int | None:
    """Return the stride of its groups and their filters as one dim, if they are that."""
    if operand.sizes[FILTER] <= 1 or operand.sizes[GROUP] == 1:
        return operand.strides[GROUP] or operand.strides[FILTER]
    is_one = operand.strides[GROUP] == operand.sizes[FILTER] * operand.strides[FILTER]
    return operand.strides[FILTER] if is_one else None


def _with_access(array: Array, **fields: int) -> Array:
    return array._replace(access=array.access._replace(**fields))
