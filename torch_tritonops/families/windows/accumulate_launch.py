"""A row of windows, as the arguments of the kernel that adds them to an image."""

from typing import NamedTuple

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div, gcd, maximum, minimum
from ...core.loops import Loop, vector_width, volume
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import Launch
from ...core.tiles import REGISTERS_FOR_GATHERS, Tile
from .kernels.accumulate import Channels, Row, accumulate

_MOST_TERMS = 4

# So many share the loads of a position's weights.
_CHANNELS = 4
_HEIGHT, _WARPS, _ONCE, _INNER, _REGS = 128, 4, True, True, REGISTERS_FOR_GATHERS


class Starts(NamedTuple):
    """Of a row's windows, from the image's start. Only the last may be less than a stride on."""

    first: int
    stride: int
    last: int


def windows_in_a_launch(count: int, kernel: int, stride: int) -> int:
    """All of a row's, unless too many lie over one position."""
    return count if _terms(kernel, stride) <= _MOST_TERMS else _MOST_TERMS


def _terms(kernel: int, stride: int) -> int:
    return ceil_div(kernel, stride) + 1


def launch_accumulate(
    image: Operand,
    windows: Operand,
    weights: Operand | None,
    totals: Operand | None,
    starts: Starts,
    scale: int,
) -> Launch:
    """The image is (channels, *size), and its rows and those of the weights are contiguous."""
    count, channels, *_, kernel = windows.sizes
    given = [each for each in (image, windows, weights, totals) if each]
    vector = int(gcd(*map(_row_vector, given), *starts, VECTOR_BYTES // image.itemsize))
    operands = image, totals or image, windows, weights or windows
    vectors = [Loop(image.sizes[-1] // vector, (vector, vector, 0, 0, vector))]
    for dim in range(-2, -len(image.sizes), -1):
        vectors.append(Loop(image.sizes[dim], (*[each.steps[dim] for each in operands], 0)))

    terms = int(minimum(_terms(kernel, starts.stride), _MOST_TERMS))
    depth = int(minimum(channels, _CHANNELS))
    tile = Tile(_HEIGHT, vector, _WARPS, read_once=_ONCE, registers=_REGS, depth=depth)
    tile = tile.scaled(scale, volume(vectors), 1)
    # The programs that share weights run together.
    grid = (
        Loop(ceil_div(channels, depth), (0, depth)),
        Loop(ceil_div(volume(vectors), tile.height), (tile.height, 0)),
    )[:: 1 if _INNER else -1]
    # Lanes that do not exist may overflow: they are masked.
    index = maximum(volume(vectors) + tile.height, (count + _MOST_TERMS) * kernel)
    bits = integer_bits(index, maximum(*[each.span // each.itemsize for each in given]))
    arguments = Arguments(bits, volume(grid), tile)
    return arguments.launch(
        accumulate,
        *[each and arguments.pointer(each) for each in (image, windows, weights, totals)],
        arguments.nest(grid, 2),
        arguments.nest(vectors, 5),
        Row(
            *map(arguments.index, (count, kernel)),
            arguments.divisor(starts.stride),
            *map(arguments.index, (starts.last - starts.first, -starts.first)),
            terms,
            *map(arguments.offset, (windows.steps[0], windows.steps[-1])),
        ),
        Channels(*map(arguments.offset, (channels, image.steps[0], windows.steps[1]))),
        tile,
    )


def _row_vector(operand: Operand) -> int:
    *slow, fast = map(Loop, operand.sizes, zip(operand.steps))
    return vector_width(operand, 0, (fast,), tuple(slow))
