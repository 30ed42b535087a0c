"""Windows and their corners, as the arguments of the kernel that adds them to an image."""

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div, gcd, maximum
from ...core.loops import Loop, vector_width, volume
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import Launch
from ...core.tiles import Tile
from .kernels.accumulate import Dim, Planes, accumulate

# Channels share the search for a position's windows, as far as that leaves enough programs.
_ENOUGH_PROGRAMS = 4096


def launch_accumulate(
    image: Operand,
    windows: Operand,
    corners: Operand,
    weights: Operand,
    totals: Operand | None,
    multiple: int,
    scale: int,
) -> Launch:
    """`multiple` divides each corner's last position. All but the windows are dense and aligned."""
    (count, channels, *kernel), size = windows.sizes, image.sizes[2:]
    *slow, fast = map(Loop, windows.sizes, zip(windows.steps))
    vector = vector_width(windows, 0, (fast,), tuple(slow))
    vector = gcd(vector, multiple, size[-1], VECTOR_BYTES // image.itemsize)
    vectors = [Loop(each, (0,)) for each in (kernel[2] // vector, kernel[1], kernel[0])]
    tile = Tile(128, vector).scaled(scale, volume(vectors), 1)
    tiles = ceil_div(volume(vectors), tile.height)
    groups = ceil_div(ceil_div(_ENOUGH_PROGRAMS, scale**2), tiles * count)
    share = ceil_div(channels, groups)
    # Neighbouring windows share cache lines, so they run together.
    grid = (
        Loop(count, (0, 1, 0)),
        Loop(tiles, (tile.height, 0, 0)),
        Loop(ceil_div(channels, share), (0, 0, share)),
    )
    # Positions are offsets' factors, so both are as wide.
    reach = 2 * maximum(image.span // image.itemsize, windows.span // windows.itemsize)
    reach = maximum(reach, volume(vectors) * vector + tile.height * vector)
    arguments = Arguments(integer_bits(reach, reach), volume(grid), tile)
    dims = zip(kernel, size, windows.steps[2:], strict=True)
    return arguments.launch(
        accumulate,
        *map(arguments.pointer, (image, windows, corners, weights)),
        totals and arguments.pointer(totals),
        arguments.nest(grid, 3),
        arguments.nest(vectors, 1),
        tuple([Dim(*map(arguments.offset, each)) for each in dims]),
        Planes(*map(arguments.offset, (count, channels, *windows.steps[:2], share))),
        tile,
    )
