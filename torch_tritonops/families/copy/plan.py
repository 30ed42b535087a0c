"""Plans for copies. Other families come here for theirs."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from ...core.loops import TARGET, Loop, Loops, loops_over
from ...core.operand import Operand
from ...core.plan import ZERO, Decline, Device, Launch, PlanBuilder, Policy
from ...core.tiles import Tile, Tiling
from ...core.variant import Variant
from .launch import launch_interleaving, launch_tiles, launch_words
from .problem import Copy
from .tiles import TileSelector
from .word_tiles import select_interleaving, select_word_transpose

# Up to here even the narrowest dense copy beats ATen's memcpy, by its quicker launch.
_LAUNCH_BOUND_ELEMENTS = 3 * 2**22


def plan_contiguous(plan: PlanBuilder, source: Operand) -> Operand:
    """The op's next output, as a contiguous copy of `source`."""
    output = plan.output(source.sizes, source.dtype)
    if not plan.force and _loses_to_memcpy(output, source):
        raise Decline("ATen is faster for a large dense copy that is not in whole 4-byte words")
    if 0 not in source.sizes:
        plan_copy(plan, output, source)
    return output


def _loses_to_memcpy(target: Operand, source: Operand) -> bool:
    """From the benchmark's sweep. ATen's dense copy is slow too where only its source is skewed."""
    elements = math.prod(source.sizes)
    if elements <= _LAUNCH_BOUND_ELEMENTS or not source.is_contiguous:
        return False
    return target.alignment < 4 or (elements * source.itemsize % 4 != 0 and source.alignment >= 4)


def plan_copy(
    plan: PlanBuilder, target: Operand, source: Operand, loops: Loops | None = None
) -> None:
    """By `loops` in the target's order, or else between two operands of one shape, not empty."""
    loops = loops_over(target.sizes, (target.strides, source.strides)) if loops is None else loops
    plan_problem(plan, Copy("copy", loops, (target, source), target.dtype != source.dtype))


def plan_padded_copy(
    plan: PlanBuilder, target: Operand, source: Operand, loops: Loops, function: Any = None
) -> None:
    """Copy by `loops` in the target's order, and write zeros outside any valid ranges.

    Each element may also be cast, and pass through a Triton `function`.
    """
    fill = (plan.read(ZERO, target.dtype),) if any(loop.valid for loop in loops) else ()
    casts = target.dtype != source.dtype or function is not None
    name = "pad" if fill else "copy"
    plan_problem(plan, Copy(name, loops, (target, source), casts, fill, function=function))


def plan_problem(plan: PlanBuilder, problem: Copy) -> None:
    problem = problem.simplified()
    if interleaving := select_interleaving(problem):
        return plan.add(launch_interleaving(problem, interleaving, plan.tile_scale))
    tiling = TileSelector(problem).best()
    if in_words := select_word_transpose(problem, tiling.tile):
        plan.add(launch_words(problem, in_words, plan.tile_scale))
    else:
        plan.add(launch_tiles(problem, tiling, plan.tile_scale))


def transposed_tilings(
    operands: Sequence[Operand], loops: Loops, source: int, tiles: tuple[Tile, ...]
) -> Iterator[Tiling]:
    """The ways in which a copy of operand `source` to the target could use another kernel's tiles.

    The loops keep their strides in all the other operands.
    """

    def with_strides(loops: Loops, numbers: Iterable[int]) -> Loops:
        return tuple(
            [Loop(each.size, tuple([each.strides[at] for at in numbers])) for each in loops]
        )

    numbers = range(len(operands))
    alone = operands[TARGET], operands[source]
    problem = Copy("", with_strides(loops, (TARGET, source, *numbers)), alone)
    for tiling in TileSelector(problem, lambda _, transposed: tiles * transposed).tiled():
        columns, rows = (with_strides(axis, [2 + at for at in numbers]) for axis in tiling[1:3])
        yield Tiling(tiling.tile, columns, rows, rows_first=tiling.rows_first)


def common_variants() -> Iterator[Variant]:
    """Those of the copies that most models make, the likeliest first."""
    dtypes = torch.bfloat16, torch.float32
    pairs = list(itertools.product(dtypes, dtypes))
    # Casts and heads that change places, of large, middling and small tensors.
    copies = [
        ((batch, 128, 256), strides, *pair)
        for batch in (64, 8, 2)
        for strides in ((2**15, 256, 1), (256, 2**14, 1))
        for pair in pairs
    ]
    # Transposes, whose vectors depend on what divides each side.
    for rows, columns in itertools.product((256, 250, 255), repeat=2):
        kinds = pairs if rows == columns == 256 else zip(dtypes, dtypes, strict=True)
        copies += [((64, rows, columns), (rows * columns, 1, rows), *pair) for pair in kinds]
    for sizes, strides, source, target in copies:
        plan = PlanBuilder([operand := Operand(sizes, strides, source)], Device(), Policy())
        plan_copy(plan, output := plan.output(sizes, target), operand)
        yield from (each.variant for each in plan.build(output).steps if isinstance(each, Launch))
