"""A reduction and its layout, as a kernel's arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.arguments import Arguments, integer_bits
from ...core.integers import ceil_div, maximum
from ...core.loops import Loop, Loops, max_offset, volume
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import Launch
from .kernels.formulas import moments
from .kernels.lanes import Array, Axes, Layout
from .kernels.normalize import Pass, normalize, normalize_and_sum
from .kernels.reduce import Share, reduce
from .kernels.statistic import Output, Statistic
from .problem import Problem, Source, Summary
from .tiles import Split, sides_of

_STREAMS = True


class Elementwise(NamedTuple):
    """What a kernel takes as a `Pass`."""

    target: Operand | None = None
    function: Any = None
    sources: tuple[Source, ...] = ()


class _Arguments(Arguments):
    def __init__(
        self, problem: Problem, layout: Layout, programs: int, reach: int, is_last_read: bool
    ) -> None:
        """`reach` bounds any index or offset that the problem's loops do not."""
        loops = problem.kept + problem.reduced
        ends = [x.origin + max_offset(loops, problem.number(x)) for x in problem.operands]
        kept, reduced = sides_of(layout)
        length = maximum(volume(problem.kept) + kept, volume(problem.reduced) + reduced, reach)
        super().__init__(integer_bits(length, maximum(*ends) + reach), programs, layout.tile)
        self._problem, self._layout, self._is_last_read = problem, layout, is_last_read

    def array(self, source: Source | None) -> Array:
        if not isinstance(source, Operand):
            return Array(0, 0.0 if source is None else source, is_constant=True)
        problem = self._problem
        piece = int(problem.piece(source, self._layout.tile.load_vector))
        is_held = not problem.varies(source, problem.reduced)
        # Whole vectors of a large operand leave no sector for another load to come back to.
        is_whole = piece * source.itemsize == VECTOR_BYTES and source.sizes == problem.lead.sizes
        streams = self._is_last_read and is_whole and _STREAMS
        place = self.pointer(source), self.offset(source.origin), problem.number(source)
        return Array(*place, piece, is_held, streams)

    def arrays(self, sources: Sequence[Source]) -> tuple[Array, ...]:
        return tuple(map(self.array, sources))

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
            self.arrays(summary.samples),
        )

    def work(self, work: Elementwise, summary: Summary) -> Pass:
        coefficients = len(work.function.arg_names) - len(work.sources) if work.function else 0
        sources, is_centred = self.arrays(work.sources), summary.terms is moments
        return Pass(self.array(work.target), work.function, sources, coefficients, is_centred)

    def axes(self) -> Axes:
        problem = self._problem
        kept, reduced = [
            self.nest(loops, len(problem.steps), _rank(loops))
            for loops in (problem.kept, problem.reduced)
        ]
        return Axes(kept, reduced, self._layout)


def _rank(loops: Loops) -> int:
    """Rare ranks share variants."""
    return len(loops) if len(loops) <= 2 else ceil_div(len(loops), 4) * 4


def _grid(problem: Problem, kept: Loop, reduced: Loop) -> Loops:
    """Neighbouring programs are neighbours in memory."""
    return (kept, reduced) if problem.is_kept_first else (reduced, kept)


def launch_reduce(
    problem: Problem,
    layout: Layout,
    split: Split,
    sources: Sequence[Source],
    summary: Summary,
    bits: tuple[int, int],
    is_last_read: bool,
) -> Launch:
    """Each share's outputs come after those of the share before."""
    side, kept = sides_of(layout)[0], volume(problem.kept)
    tiles = Loop(ceil_div(kept, side), (side, 0, 0))
    grid = _grid(problem, tiles, Loop(split.shares, (0, split.spacing, kept)))
    reach = maximum(split.shares * split.spacing + split.steps * split.stride, split.shares * kept)
    arguments = _Arguments(
        problem, layout, volume(grid), maximum(reach, summary.length), is_last_read
    )
    share = Share(arguments.index(split.steps), arguments.index(split.stride), *bits)
    return arguments.launch(
        reduce,
        arguments.arrays(sources),
        arguments.statistic(summary),
        share,
        arguments.nest(grid, 3),
        arguments.axes(),
    )


def launch_normalize(
    problem: Problem, layout: Layout, work: Elementwise, summary: Summary
) -> Launch:
    height, width = sides_of(layout)
    down = Loop(ceil_div(volume(problem.kept), height), (height, 0))
    grid = _grid(problem, down, Loop(ceil_div(volume(problem.reduced), width), (0, width)))
    arguments = _Arguments(problem, layout, volume(grid), 0, True)
    return arguments.launch(
        normalize,
        arguments.work(work, summary),
        arguments.statistic(summary),
        arguments.nest(grid, 2),
        arguments.axes(),
    )


def launch_normalize_and_sum(
    problem: Problem,
    layout: Layout,
    work: Elementwise,
    summary: Summary,
    partials: Sequence[tuple[int, Operand]],
    programs: int,
    steps: int,
) -> Launch:
    """`partials` are the first program's rows."""
    reach = programs * maximum(steps * layout.tile.height, volume(problem.reduced))
    arguments = _Arguments(problem, layout, programs, reach, True)
    return arguments.launch(
        normalize_and_sum,
        arguments.work(work, summary),
        arguments.statistic(summary),
        arguments.outputs(partials),
        arguments.index(steps),
        arguments.axes(),
    )
