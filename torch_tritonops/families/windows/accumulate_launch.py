"""A row of windows, as the arguments of the kernel that adds them to an image."""

from typing import NamedTuple

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div, gcd, maximum, minimum
from ...core.loops import Loop, vector_along, volume
from ...core.operand import VECTOR_BYTES
from ...core.plan import Launch
from ...core.tiles import Tile
from .kernels.accumulate import Channels, Row, Tensors, accumulate

_MOST_TERMS = 4

# A thread's channels share the loads of their weights, as far as its registers hold their vectors.
_MOST_CHANNELS, _MOST_LOADS, _REGISTERS = 7, 28, 168


class Starts(NamedTuple):
    """These are the starts of a row's windows, from the image's start.

    Only the last may be less than a stride on.
    """

    first: int
    stride: int
    last: int


def windows_in_a_launch(count: int, kernel: int, stride: int) -> int:
    """Return how many windows one launch adds: all of a row's, unless too many lie over one
    position.
    """
    return count if _terms(kernel, stride) <= _MOST_TERMS else _MOST_TERMS


def _terms(kernel: int, stride: int) -> int:
    return ceil_div(kernel, stride) + 1


def launch_accumulate(
    tensors: Tensors, starts: Starts, begun: tuple[int, ...], scale: int
) -> Launch:
    """Return the launch that adds a row of windows.

    The image is (channels, *size), and its rows are contiguous. Those of the weights are too, or
    else are broadcast. `weights` and `totals` come together.

    The image is read only where a position is less than `begun` in some dim.
    """
    image, windows, weights, totals = tensors
    (count, channels, *_, kernel), rank = windows.sizes, len(begun)
    given = [each for each in tensors if each]
    is_tapered = bool(weights and weights.steps[-1])
    widths = [vector_along(each, -1) for each in given if is_tapered or each is not weights]
    vector = int(gcd(*widths, *starts, begun[-1], VECTOR_BYTES // image.itemsize))
    operands = image, totals or image, windows, weights or windows
    vectors = [Loop(image.sizes[-1] // vector, (vector, vector, 0, 0, vector, *[0] * (rank - 1)))]
    for dim in range(1, rank):
        strides = [each.steps[-1 - dim] for each in operands]
        positions = [int(at == dim) for at in range(rank)]
        vectors.append(Loop(image.sizes[-1 - dim], (*strides, *positions)))

    terms = int(minimum(_terms(kernel, starts.stride), _MOST_TERMS))
    groups = ceil_div(channels, min(_MOST_CHANNELS, _MOST_LOADS // (terms + 1)))
    depth = int(ceil_div(channels, groups))
    tile = Tile(128, vector, registers=_REGISTERS, depth=depth)
    tile = tile.scaled(scale, volume(vectors), 1)
    across = Loop(groups, (0, depth))
    along = Loop(ceil_div(volume(vectors), tile.height), (tile.height, 0))
    # The programs that share weights run together, or else those that are neighbours in memory.
    grid = (across, along) if is_tapered else (along, across)
    # Lanes that do not exist may overflow: they are masked.
    index = maximum(volume(vectors) + tile.height, (count + _MOST_TERMS) * kernel)
    bits = integer_bits(index, maximum(*[each.span // each.itemsize for each in given]))
    arguments = Arguments(bits, volume(grid), tile)
    return arguments.launch(
        accumulate,
        Tensors._make([each and arguments.pointer(each) for each in tensors]),
        arguments.nest(grid, 2),
        arguments.nest(vectors, len(operands) + rank),
        Row(
            arguments.index(count),
            arguments.index(kernel),
            arguments.divisor(starts.stride),
            arguments.index(starts.last - starts.first),
            arguments.index(-starts.first),
            terms,
            is_tapered,
            arguments.offset(windows.steps[0]),
            arguments.offset(windows.steps[-1]),
        ),
        Channels(*map(arguments.offset, (channels, image.steps[0], windows.steps[1]))),
        tuple(map(arguments.index, reversed(begun))),
        tile,
    )
