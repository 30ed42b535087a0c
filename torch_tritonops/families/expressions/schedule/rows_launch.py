"""One stage of a reduction and its layout, as the arguments of a skeleton."""

from collections.abc import Sequence
from typing import Any

import torch

from ....core.arguments import Arguments, integer_bits
from ....core.device import reducers
from ....core.device.addressing import Array
from ....core.device.indices import Lookup
from ....core.integers import ceil_div, gcd, maximum
from ....core.loops import Loop, Loops, max_offset, volume
from ....core.operand import VECTOR_BYTES, Operand
from ....core.plan import Decline, Launch, PlanBuilder
from ..kernels.lanes import Axes, Chosen, Layout, Pieces
from ..kernels.random import Generator
from ..kernels.rows import Output, Pass, Steps, Work, in_one_step, in_steps, with_column_sums
from ..kernels.totals import Summation
from ..nodes import (
    Addend,
    Axis,
    Draws,
    Load,
    Node,
    Position,
    Reduce,
    Replaced,
    RowIndex,
    Store,
    nodes_under,
    resolved,
)
from .order import QUAD, Order
from .programs import STEPS, UNIFORMS, Values
from .rows_problem import Problem, problem_of
from .rows_tiles import sides_of


class Stage:
    """A stage is one kernel's stores. Of `column_sums` it stores each program's share."""

    def __init__(
        self,
        axis: Axis,
        stores: Sequence[Store],
        replaced: Replaced,
        column_sums: Sequence[Store] = (),
    ) -> None:
        self.stores, self.replaced, self.column_sums = stores, replaced, column_sums
        self.nodes = nodes_under([each.value for each in (*stores, *column_sums)], replaced)
        loads = [each.operand for each in self.nodes if isinstance(each, Load)]
        operands = [*[each.operand for each in stores], *loads, *[x.operand for x in column_sums]]
        # The first sets the vector. A narrower one would leave a float32 half of each sector.
        operands.sort(key=lambda each: (each.sizes != axis.like.sizes, each.itemsize != 4))
        self.positions = [each.operand for each in self.nodes if isinstance(each, Position)]
        self.indices = [x.rows for x in self.nodes if isinstance(x, (Load, Addend)) and x.rows]
        self.problem = problem_of(axis, operands, self.positions)


class _Arguments(Arguments):
    def __init__(
        self, plan: PlanBuilder, stage: Stage, layout: Layout, programs: int, reach: int = 0
    ) -> None:
        """`reach` bounds any index or offset that the problem's loops do not."""
        problem = stage.problem
        loops, operands = problem.kept + problem.reduced, (*problem.operands, *stage.positions)
        ends = [abs(x.origin) + max_offset(loops, problem.number(x)) for x in operands]
        kept, reduced = sides_of(layout)
        length = maximum(volume(problem.kept) + kept, volume(problem.reduced) + reduced, reach)
        reach += sum([each.extent * maximum(each.stride, 1) for each in stage.indices])
        super().__init__(integer_bits(length, maximum(*ends) + reach), programs, layout.tile)
        self._plan, self._stage, self._problem, self._layout = plan, stage, problem, layout
        self._values = Values(plan, self, stage.replaced)
        self._held = 0  # so many of the values last from one pass to the next

    def add_launch(self, kernel: Any, *parameters: Any, has_next: bool) -> None:
        """Add the launch. Each skeleton's parameters end with the axes and the overlap."""
        problem = self._problem
        kept, reduced = (
            self.nest(loops, len(problem.steps), _rank(loops))
            for loops in (problem.kept, problem.reduced)
        )
        axes = Axes(kept, reduced, self._layout)
        self.add_overlapping(self._plan, kernel, *parameters, axes, has_next=has_next)

    def work(self, order: Order | None, streams: bool = False, is_stepping: bool = False) -> Work:
        """Return the stage as a skeleton takes it.

        What `streams` is not read again, and so may be the first to leave L2.
        """
        stage, values = self._stage, self._values
        numbers = [each for each in stage.nodes if isinstance(each, UNIFORMS)]
        uniforms = tuple([values.uniform(each, each.dtype) for each in numbers])
        arrays = {
            each: self._array(each.operand, each, streams)
            for each in stage.nodes
            if isinstance(each, (Load, Position))
        }
        held = [each for each in arrays if arrays[each].access.is_held]
        sources = [each for each in arrays if not arrays[each].access.is_held]
        values.add(held)
        waiting = [each for each in stage.nodes if isinstance(each, Reduce)]
        early = [x for x in stage.stores if is_stepping and self._is_early(x)]
        stores = [x for x in stage.stores if not any(x is each for each in early)]
        passes = [self._pass_of(waiting, sources, order, early)] if waiting else []
        while waiting:
            passes.append(self._pass_of(waiting, sources, order))
        last = self._steps_to([each.value for each in (*stores, *stage.column_sums)], sources)
        outputs = self.outputs(stores)
        return Work(
            uniforms,
            tuple([arrays[each] for each in held]),
            tuple([arrays[each] for each in sources]),
            tuple(passes),
            last,
            tuple([each for each in outputs if each.array.access.is_held]),
            tuple([each for each in outputs if not each.array.access.is_held]),
            all(self._plan.is_given(each.operand) for each in sources),
        )

    def _is_early(self, store: Store) -> bool:
        """Return whether a store is large and needs no total, so the first pass makes it."""
        needs = nodes_under([store.value], self._stage.replaced)
        is_large = self._problem.varies(store.operand, self._problem.reduced)
        return is_large and not any(isinstance(each, Reduce) for each in needs)

    def outputs(self, stores: Sequence[Store]) -> tuple[Output, ...]:
        numbers = self._values.numbers_of([each.value for each in stores])
        arrays = [
            self._array(x, value if isinstance(value, Addend) else None) for x, value in stores
        ]
        return tuple(map(Output, numbers, arrays))

    def _pass_of(
        self,
        waiting: list[Reduce],
        sources: Sequence[Node],
        order: Order | None,
        stores: Sequence[Store] = (),
    ) -> Pass:
        """Return the pass of those reductions that need no other, and take them from the list."""
        assert order
        values, replaced = self._values, self._stage.replaced
        ready = [x for x in waiting if not set(waiting) & set(nodes_under(x.arguments, replaced))]
        terms = [each for reduce in ready for each in reduce.arguments]
        own = self._steps_to(terms + [each.value for each in stores], sources)
        own = own._replace(outputs=self.outputs(stores))
        summations = [_summation(each, values.numbers_of(each.arguments), order) for each in ready]
        values.forget_from(self._held)
        for reduce in ready:
            values.add(reduce.totals)
            waiting.remove(reduce)
        return own._replace(summations=tuple(summations))

    def _steps_to(self, roots: Sequence[Node], sources: Sequence[Node]) -> Pass:
        """Return the steps that give the roots: first those whose arguments are all held."""
        values, replaced = self._values, self._stage.replaced
        nodes = [each for each in nodes_under(roots, replaced) if isinstance(each, STEPS)]
        held = []
        for node in nodes:
            is_held = all(resolved(each, replaced) in values.numbers for each in node.arguments)
            if is_held and node not in values.numbers:
                held.append(values.step(node, node.dtype))
        self._held = len(values.numbers)
        values.add(sources)
        others = [each for each in nodes if each not in values.numbers]
        return Pass(tuple(held), tuple([values.step(each, each.dtype) for each in others]))

    def _array(
        self, operand: Operand, node: Load | Position | Addend | None, streams: bool = False
    ) -> Array:
        problem = self._problem
        piece = int(problem.piece(operand, self._layout.tile.load_vector))
        is_held = not problem.varies(operand, problem.reduced)
        if isinstance(node, Position):
            generator = (self._generator(node, piece),) if isinstance(node, Draws) else ()
            return Array(0, Pieces(piece, is_held, False, True, generator), problem.number(operand))
        if node and node.rows:
            is_held = is_held and not problem.varies(node.rows.indices.operand, problem.reduced)
            piece = piece and int(gcd(piece, node.rows.stride))
            access = Pieces(piece, is_held, chosen=(self._chosen(node.rows),))
        else:
            # Whole vectors of a large operand leave no sector for another load to come back to.
            is_large = operand.sizes == problem.lead.sizes
            is_whole = piece * operand.itemsize == VECTOR_BYTES and is_large
            access = Pieces(piece, is_held, streams and is_whole)
        return self.array(operand, access, problem.number(operand))

    def _generator(self, draws: Draws, piece: int) -> Generator:
        if piece != QUAD and not (self._problem.is_small and self._layout.tile.load_vector == 1):
            raise Decline("a draw for each element would take longer than ATen's dropout")
        state = [self.scalar(self._plan.read(x, torch.int64)) for x in (draws.seed, draws.offset)]
        return Generator(state[0], state[1], int(draws.threads), draws.quads)

    def _chosen(self, rows: RowIndex) -> Chosen:
        index, problem = rows.indices.operand, self._problem
        if problem.varies(index, problem.fast[:1]):
            raise Decline("neighbouring elements have different indices")
        numbers = rows.extent, rows.stride, rows.extent * rows.wraps
        extent, stride, wrap = map(self.offset, numbers)
        lookup = Lookup(self.pointer(index), extent, stride, wrap, False)
        return Chosen(lookup, problem.number(index), self.offset(index.origin))


def reads_again(launch: Launch) -> bool:
    """Return whether a launch is a pass of its own, after those that have reduced."""
    work = launch.variant.parameters[0]
    return not isinstance(work, Work) or (bool(work.outputs) and not work.passes)


def unrolled_size(launch: Launch) -> int:
    """Return the loads, steps and stores in a kernel of rows, once Triton has unrolled them."""
    work, *_, axes, _ = launch.variant.parameters
    if not isinstance(work, Work):  # a transpose, which has each step once
        return 0
    passes = [*work.passes, work.last._replace(outputs=work.outputs)]
    sizes = [len(each.steps) + len(each.outputs) for each in passes]
    if launch.variant.kernel is in_steps:  # each pass loads anew, and has its first step apart
        size = 2 * sum(sizes[:-1]) + sizes[-1]
        size += len(work.sources) * (2 * len(work.passes) + bool(work.outputs))
    else:
        size = sum(sizes) + len(work.sources)
    return int(size * axes.layout.tile.depth)


def _summation(reduce: Reduce, arguments: tuple[int, ...], order: Order) -> Summation:
    return Summation(reduce.statistic, arguments, *widening_of(reduce, order))


def widening_of(reduce: Reduce, order: Order) -> tuple[bool, bool]:
    """Return whether its terms are added in float64, and whether its steps are."""
    is_sum = reduce.statistic.reducer is reducers.SUM
    is_exact = order.has_few_results and reduce.statistic.is_exact
    return is_exact, is_exact or (is_sum and order.has_few_results and not order.is_whole)


def _rank(loops: Loops) -> int:
    """Return the loops that a nest has room for, so that rare ranks share variants."""
    return len(loops) if len(loops) <= 2 else ceil_div(len(loops), 4) * 4


def _grid(problem: Problem, kept: Loop, reduced: Loop) -> Loops:
    """Return the grid's loops, ordered so that neighbouring programs are neighbours in memory."""
    return (kept, reduced) if problem.is_kept_first else (reduced, kept)


def launch_in_one_step(
    plan: PlanBuilder, stage: Stage, layout: Layout, order: Order | None, has_next: bool = False
) -> None:
    problem, (height, width) = stage.problem, sides_of(layout)
    down = Loop(ceil_div(volume(problem.kept), height), (height, 0))
    grid = _grid(problem, down, Loop(ceil_div(volume(problem.reduced), width), (0, width)))
    arguments = _Arguments(plan, stage, layout, volume(grid))
    arguments.add_launch(
        in_one_step, arguments.work(order), arguments.nest(grid, 2), has_next=has_next
    )


def launch_in_steps(
    plan: PlanBuilder, stage: Stage, layout: Layout, order: Order, streams: bool, has_next: bool
) -> None:
    """Add a launch that steps along its rows.

    Each share's outputs come after those of the share before.
    """
    side, kept = sides_of(layout)[0], volume(stage.problem.kept)
    tiles = Loop(ceil_div(kept, side), (side, 0, 0))
    grid = _grid(stage.problem, tiles, Loop(order.shares, (0, order.spacing, kept)))
    end = order.shares * order.spacing + order.steps * order.stride
    arguments = _Arguments(plan, stage, layout, volume(grid), maximum(end, order.shares * kept))
    steps = Steps(arguments.index(order.steps), arguments.index(order.stride))
    work = arguments.work(order, streams, is_stepping=True)
    arguments.add_launch(in_steps, work, steps, arguments.nest(grid, 3), has_next=has_next)


def launch_with_column_sums(
    plan: PlanBuilder, stage: Stage, layout: Layout, order: Order, split: tuple[int, int]
) -> None:
    """Add a launch that also sums down its columns.

    `split` is the number of programs, and the steps of each.
    """
    programs, steps = split
    reach = programs * maximum(steps * layout.tile.height, volume(stage.problem.reduced))
    arguments = _Arguments(plan, stage, layout, programs, reach)
    parameters = arguments.work(order), arguments.outputs(stage.column_sums), reducers.SUM
    arguments.add_launch(with_column_sums, *parameters, arguments.index(steps), has_next=True)
