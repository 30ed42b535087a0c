"""A resampling and its blocking, as the kernel's arguments."""

from ...core.arguments import Arguments
from ...core.device.addressing import Array, Bits
from ...core.device.patches import Block, Pixels
from ...core.integers import INT32_MAX, ceil_div, gcd
from ...core.loops import Loop, vector_along, volume
from ...core.operand import Operand
from ...core.plan import TOO_LARGE, Decline, Launch
from .checks import is_in_reach
from .kernels.axes import Axis, Lengths, Planes
from .kernels.resample import resample
from .problem import SPATIAL, Map, Resampling
from .tiles import Blocking


def launch_resample(problem: Resampling, blocking: Blocking, scale: int) -> Launch:
    """Return the kernel's launch.

    Indices have 32 bits, and so do the offsets in each operand that allows it.
    """
    tile, blocks, shared, _ = blocking
    sizes, threads = problem.targets[0].sizes, _threads(problem, blocking)
    tile = tile.scaled(scale, 1, volume(threads))
    if volume(threads) + tile.width > INT32_MAX:
        raise Decline(TOO_LARGE)
    arguments = Arguments(Bits(32, 32), ceil_div(volume(threads), tile.width), tile)

    def array(operand: Operand, run: int, absent: float = 0) -> Array:
        return pixels_of(arguments, operand, (shared, tile.height), run, absent)

    def axis(each: Map, block: Block) -> Axis:
        functions = each.periodic if block.advance and each.periodic else each.functions
        functions = functions if block.loops else functions._replace(tally=0)
        lengths = Lengths(*map(arguments.index, (each.source, each.target, each.terms)))
        block = block._replace(is_rigid=bool(block.advance) and not functions.confine)
        return Axis(functions, block, each.geometry(arguments), lengths)

    longest = max(blocks[-1].loads)
    return arguments.launch(
        resample,
        tuple([array(x, longest, y) for x, y in zip(problem.sources, problem.absent, strict=True)]),
        tuple([array(each, blocks[-1].stores) for each in problem.targets]),
        arguments.specialised_nest(threads, len(sizes)),
        Planes(arguments.index(sizes[shared]), sizes[shared] % tile.height == 0),
        tuple(map(axis, problem.maps, blocks)),
        problem.recipe,
        tile,
    )


def pixels_of(
    arguments: Arguments, operand: Operand, planes: tuple[int, int], run: int, absent: float = 0
) -> Array:
    """Pass an operand of which a thread takes a `run` along the rows.

    `planes` has the dim along which a thread's planes run, and how many it has.
    """
    (shared, count), (*slower, along) = planes, operand.strides[SPATIAL:]
    offset = arguments.offset if is_in_reach(operand) else arguments.word
    strides = *map(offset, slower), 1 if along == 1 else offset(along)
    plane_strides = offset(operand.strides[shared]), offset(operand.strides[1 - shared])
    row_vector = gcd(vector_along(operand, -1), run)
    plane_vector = gcd(vector_along(operand, shared), count) if row_vector == 1 else 1
    access = Pixels(plane_strides, strides, plane_vector, row_vector, absent)
    return Array(arguments.pointer(operand), access)


def _threads(problem: Resampling, blocking: Blocking) -> tuple[Loop, ...]:
    """Return the loops through all threads.

    The coordinates are a thread's first plane, its other plane dim, and its block's numbers.
    """
    tile, blocks, shared, order = blocking
    sizes = problem.targets[0].sizes
    dims = shared, 1 - shared, *range(SPATIAL, len(sizes))
    counts = dict(zip(dims, (tile.height, 1, *[len(each.uses) for each in blocks]), strict=True))
    return tuple(
        [
            Loop(
                ceil_div(sizes[dim], counts[dim]),
                (0, 0, *[(at == dim) * (tile.height if at == shared else 1) for at in dims]),
            )
            for dim in order
        ]
    )
