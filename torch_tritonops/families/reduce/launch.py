"""A reduction and its layout, as a kernel's arguments."""

from collections.abc import Sequence
from typing import Any

from ...core.arguments import Arguments, integer_bits
from ...core.device.overlap import OLDEST_CAPABILITY, Overlap
from ...core.integers import ceil_div, maximum
from ...core.loops import Loop, Loops, max_offset, volume
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import PlanBuilder
from .kernels.lanes import Array, Axes, Layout
from .kernels.normalize import Pass, normalize, normalize_and_sum, reduce_and_normalize
from .kernels.reduce import Share, reduce
from .kernels.statistic import Output, Statistic
from .problem import Elementwise, Problem, Source, Summary
from .schedule import Split, precision_of
from .tiles import sides_of


class _Arguments(Arguments):
    def __init__(self, problem: Problem, layout: Layout, programs: int, reach: int = 0) -> None:
        """`reach` bounds any index or offset that the problem's loops do not."""
        loops = problem.kept + problem.reduced
        ends = [x.origin + max_offset(loops, problem.number(x)) for x in problem.operands]
        kept, reduced = sides_of(layout)
        length = maximum(volume(problem.kept) + kept, volume(problem.reduced) + reduced, reach)
        super().__init__(integer_bits(length, maximum(*ends) + reach), programs, layout.tile)
        self._problem, self._layout = problem, layout

    def add_to(self, plan: PlanBuilder, kernel: Any, *parameters: Any, has_next: bool) -> None:
        """Each kernel ends with the axes and the overlap."""
        problem, is_possible = self._problem, plan.device.capability >= OLDEST_CAPABILITY
        kept, reduced = (
            self.nest(loops, len(problem.steps), _rank(loops))
            for loops in (problem.kept, problem.reduced)
        )
        overlap = Overlap(is_possible, self.index(int(has_next)))
        launch = self.launch(kernel, *parameters, Axes(kept, reduced, self._layout), overlap)
        plan.add(launch._replace(overlaps=is_possible and plan.has_steps))

    def array(self, source: Source, streams: bool = False) -> Array:
        if not isinstance(source, Operand):
            return Array(0, source, is_constant=True)
        problem = self._problem
        piece = int(problem.piece(source, self._layout.tile.load_vector))
        is_held = not problem.varies(source, problem.reduced)
        # Whole vectors of a large operand leave no sector for another load to come back to.
        is_whole = piece * source.itemsize == VECTOR_BYTES and source.sizes == problem.lead.sizes
        place = self.pointer(source), self.offset(source.origin), problem.number(source)
        return Array(*place, piece, is_held, streams and is_whole)

    def arrays(self, sources: Sequence[Source], streams: bool = False) -> tuple[Array, ...]:
        return tuple([self.array(each, streams) for each in sources])

    def outputs(self, outputs: Sequence[tuple[int, Operand]]) -> tuple[Output, ...]:
        return tuple([Output(at, self.array(each)) for at, each in outputs])

    def statistic(self, summary: Summary) -> Statistic:
        return Statistic(
            summary.terms,
            summary.finish,
            self.index(summary.length),
            tuple(map(self.scalar, summary.scalars)),
            self.arrays(summary.inputs),
            self.outputs(summary.outputs),
            summary.counts,
        )

    def work(self, work: Elementwise) -> Pass:
        coefficients = len(work.function.arg_names) - len(work.sources) if work.function else 0
        sources = self.arrays(work.sources)
        target = self.array(work.target or 0.0)
        return Pass(target, work.function, sources, coefficients)

    def share(self, plan: PlanBuilder, split: Split, summary: Summary) -> Share:
        bits = precision_of(self._problem, summary, plan.device)
        return Share(self.index(split.steps), self.index(split.stride), *bits)


def _rank(loops: Loops) -> int:
    """Rare ranks share variants."""
    return len(loops) if len(loops) <= 2 else ceil_div(len(loops), 4) * 4


def _grid(problem: Problem, kept: Loop, reduced: Loop) -> Loops:
    """Neighbouring programs are neighbours in memory."""
    return (kept, reduced) if problem.is_kept_first else (reduced, kept)


def launch_reduce(
    plan: PlanBuilder,
    problem: Problem,
    layout: Layout,
    split: Split,
    sources: Sequence[Source],
    summary: Summary,
    is_last_read: bool,
    has_next: bool,
) -> None:
    """Each share's outputs come after those of the share before."""
    side, kept = sides_of(layout)[0], volume(problem.kept)
    tiles = Loop(ceil_div(kept, side), (side, 0, 0))
    grid = _grid(problem, tiles, Loop(split.shares, (0, split.spacing, kept)))
    end = split.shares * split.spacing + split.steps * split.stride
    reach = maximum(end, split.shares * kept, summary.length)
    arguments = _Arguments(problem, layout, volume(grid), reach)
    arguments.add_to(
        plan,
        reduce,
        arguments.arrays(sources, is_last_read),
        arguments.statistic(summary),
        arguments.share(plan, split, summary),
        arguments.nest(grid, 3),
        has_next=has_next,
    )


def launch_normalize(
    plan: PlanBuilder, problem: Problem, layout: Layout, work: Elementwise, summary: Summary
) -> None:
    height, width = sides_of(layout)
    down = Loop(ceil_div(volume(problem.kept), height), (height, 0))
    grid = _grid(problem, down, Loop(ceil_div(volume(problem.reduced), width), (0, width)))
    arguments = _Arguments(problem, layout, volume(grid))
    parameters = (
        arguments.work(work),
        arguments.statistic(summary),
        arguments.nest(grid, 2),
    )
    arguments.add_to(plan, normalize, *parameters, has_next=False)


def launch_reduce_and_normalize(
    plan: PlanBuilder, problem: Problem, layout: Layout, work: Elementwise, summary: Summary
) -> None:
    height, width = sides_of(layout)
    arguments = _Arguments(problem, layout, ceil_div(volume(problem.kept), height))
    split = Split(1, 0, ceil_div(volume(problem.reduced), width), width)
    arguments.add_to(
        plan,
        reduce_and_normalize,
        arguments.work(work),
        arguments.statistic(summary),
        arguments.share(plan, split, summary),
        has_next=False,
    )


def launch_normalize_and_sum(
    plan: PlanBuilder,
    problem: Problem,
    layout: Layout,
    work: Elementwise,
    summary: Summary,
    partials: Sequence[tuple[int, Operand]],
    split: tuple[int, int],
) -> None:
    """`split` is the programs and the steps of each. `partials` are the first program's rows."""
    programs, steps = split
    reach = programs * maximum(steps * layout.tile.height, volume(problem.reduced))
    arguments = _Arguments(problem, layout, programs, reach)
    arguments.add_to(
        plan,
        normalize_and_sum,
        arguments.work(work),
        arguments.statistic(summary),
        arguments.outputs(partials),
        arguments.index(steps),
        has_next=True,
    )
