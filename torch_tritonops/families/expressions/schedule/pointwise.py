"""The skeleton and the tile of an expression in which each element depends on its own alone."""

from collections.abc import Sequence

from ....core.loops import Loops, ValidRanges, coalesce, loops_over
from ....core.operand import Operand
from ....core.plan import PlanBuilder
from ..nodes import Expression, Load, Replaced
from .copy_problem import Copy
from .copy_tiles import TileSelector
from .pointwise_launch import Work, launch_in_order, launch_tiled, launch_transposing
from .programs import ProgramBuilder
from .transposing_tiles import select_transposing
from .word_launch import launch_interleaving, launch_words
from .word_tiles import select_interleaving, select_word_transpose


def plan_pointwise(plan: PlanBuilder, expression: Expression, replaced: Replaced) -> None:
    """Add its launches. Targets that are laid out alike share them."""
    (target, _), *rest = expression.stores
    others = [each.operand for each in rest]
    if not all(target.lies_as(each) for each in others):
        for store in expression.stores:
            plan_pointwise(plan, expression._replace(stores=[store]), replaced)
        return
    program = ProgramBuilder(plan, expression, replaced)
    loads = program.loads
    is_plain = not any(each.valid or min(each.operand.steps, default=0) < 0 for each in loads)
    if loads and (program.is_copy or not is_plain):
        copy = copy_of(target, loads, program.moves_bits and program.is_copy and not others)
        return _plan_copy(plan, expression.name, copy, program, others)
    operands = [program.stored(each) for each in (target, *[each.operand for each in loads])]
    work = Work(operands, coalesce(_loops_of(target, loads)), program, others)
    if tiling := select_transposing(operands, work.loops):
        plan.add(launch_transposing(work, tiling, plan.tile_scale))
    else:
        plan.add(*launch_in_order(work, plan.tile_scale))


def copy_of(target: Operand, loads: Sequence[Load], moves_bits: bool) -> Copy:
    operands = target, *[each.operand for each in loads]
    return Copy(_loops_of(target, loads), operands, moves_bits).simplified()


def _plan_copy(
    plan: PlanBuilder, name: str, copy: Copy, program: ProgramBuilder, others: Sequence[Operand]
) -> None:
    if not others and (interleaving := select_interleaving(copy)):
        return plan.add(launch_interleaving(copy, interleaving, plan.tile_scale))
    tiling = TileSelector(copy).best()
    if not others and (in_words := select_word_transpose(copy, tiling.tile)):
        return plan.add(launch_words(copy, in_words, plan.tile_scale))
    if len(copy.operands) > 2:
        tiling = tiling.with_tile(registers=2 * tiling.tile.registers)
    operands = copy.operands if copy.moves_bits else [*map(program.stored, copy.operands)]
    work = Work(operands, copy.loops, program, others)
    return plan.add(launch_tiled(name, work, tiling.scaled(plan.tile_scale)))


def _loops_of(target: Operand, loads: Sequence[Load]) -> Loops:
    valid: dict[int, ValidRanges] = {
        dim: tuple([each.valid.get(dim, (0, target.sizes[dim])) for each in loads])
        for load in loads
        for dim in load.valid
    }
    return loops_over(target.sizes, (target.strides, *[x.operand.steps for x in loads]), valid)
