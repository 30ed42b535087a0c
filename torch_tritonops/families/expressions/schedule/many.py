"""Plans for a concatenation of many inputs that are laid out as the output is.

No general tile takes these. On an H200, ATen is 3 to 12 times as slow where the inputs are thin.
"""

import itertools
from collections.abc import Sequence

from ....core.arguments import Arguments, integer_bits
from ....core.dtypes import WORDS
from ....core.integers import ceil_div, gcd, minimum
from ....core.loops import Loop, coalesce, loops_over, volume
from ....core.operand import VECTOR_BYTES, WIDEST_ELEMENT, Operand
from ....core.plan import Launch
from ....core.tiles import WARP, Tile
from ..kernels.many import Stretch, Strip, cat_many

# A launch has one of these numbers of sources. Idle ones make it up, so counts share a kernel.
_SOURCES = 4, 32, 64
_LANES, _ROWS_EACH, _WORDS, _FEW_ROWS = 256, 4, 32, 64
# A step of whole vectors hides the choice among so many sources. Narrower words need more steps for
# that, which a program takes if the launch then still has enough programs.
_SOURCES_OF_A_STEP, _NARROW_BYTES, _ENOUGH_PROGRAMS = 32, 4, 768


def as_matrices(inputs: Sequence[Operand], dim: int, output: Operand) -> list[Operand] | None:
    """Return the output and each input as rows of bytes, if every one of them has such a view."""
    matrices, itemsize = [], output.itemsize
    for tensor in output, *inputs:
        loops = loops_over(tensor.sizes, (output.strides, tensor.strides))
        parts = [
            [x for x in loops if (x.target <= output.strides[dim]) == y] for y in (True, False)
        ]
        row, rows = (coalesce(Loop(x.size, (x.source,)) for x in part) for part in parts)
        if len(row) > 1 or len(rows) > 1 or (row and row[0].strides != (1,)):
            return None
        sizes = volume(rows), volume(row) * itemsize
        strides = rows[0].strides[0] * itemsize if rows else 0, 1
        matrices.append(tensor.pointer_to(WORDS[1]).view(sizes, strides))
    return matrices


def vector_bytes(matrices: Sequence[Operand]) -> int:
    return gcd(*[gcd(each.alignment, each.sizes[1], each.strides[0]) for each in matrices])


def launch_many(matrices: Sequence[Operand], scale: int) -> list[Launch]:
    output, *inputs = matrices
    word = WORDS[min(vector_bytes(matrices), WIDEST_ELEMENT)]
    vector, rows = 2 if vector_bytes(matrices) == VECTOR_BYTES else 1, output.sizes[0]
    starts = [0, *itertools.accumulate([each.sizes[1] // word.itemsize for each in inputs])]
    room = next((each for each in _SOURCES if len(inputs) <= each), _SOURCES[-1])
    narrowness = VECTOR_BYTES // max(vector_bytes(matrices), _NARROW_BYTES)
    most_steps = room // _SOURCES_OF_A_STEP * narrowness or 1
    spare = 2 * scale * _LANES * _ROWS_EACH * most_steps
    reach = max([(rows + spare) * each.strides[0] + starts[-1] + 2 * spare for each in matrices])

    def launch(first: int) -> Launch:
        last = min(first + room, len(inputs))
        columns = (starts[last] - starts[first]) // vector
        tile = Tile(1, _LANES, _LANES // WARP, load_vector=vector, store_vector=vector)
        # With single words, a thread needs twice the rows to have as many bytes under way.
        tile = tile._replace(depth=2 * _ROWS_EACH // vector)
        tile = tile.scaled(scale, 1, ceil_div(rows, tile.depth) * columns)
        # Programs that write parts of one sector are slow, so a program takes short rows whole.
        is_short = vector == 1 and 2 * columns <= tile.width
        width = columns if is_short else minimum(columns, _WORDS // vector)
        if rows < _FEW_ROWS:
            tile, width = tile._replace(depth=min(rows, 2)), tile.width
        height, across = tile.width // width, ceil_div(columns, width)
        down = ceil_div(rows, height * tile.depth)
        steps = minimum(ceil_div(across * down, _ENOUGH_PROGRAMS), most_steps, down)
        strip = height * tile.depth * steps
        grid = Loop(across, (0, width)), Loop(ceil_div(rows, strip), (strip, 0))
        arguments = Arguments(integer_bits(reach, reach), volume(grid), tile)

        def stretch(matrix: Operand, start: int) -> Stretch:
            numbers = map(arguments.offset, (start, matrix.strides[0] // word.itemsize))
            return Stretch(arguments.pointer(matrix.pointer_to(word)), *numbers)

        numbers = [min(at, last - 1) for at in range(first, first + room)]
        return arguments.launch(
            cat_many,
            stretch(output, starts[first]),
            tuple([stretch(inputs[at], starts[at]) for at in numbers]),
            arguments.offset(starts[last]),
            arguments.offset(rows),
            Strip(arguments.index(strip), arguments.index(height), arguments.divisor(width)),
            arguments.nest(grid, 2),
            tile,
        )

    return list(map(launch, range(0, len(inputs), room)))
