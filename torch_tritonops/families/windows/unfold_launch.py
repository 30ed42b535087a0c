"""An unfold and its tiling, as the kernel's arguments."""

from ...core.dtypes import WORDS
from ...core.loops import max_offset
from ...core.plan import Launch
from ...core.tiles import Tiling
from .kernels.unfold import unfold
from .unfold_problem import Unfold
from .walk import begin_launch


def launch_unfold(problem: Unfold, tiling: Tiling) -> Launch:
    source, bounds, word = problem.source, problem.bounds, WORDS[problem.source.itemsize]
    position, further = 0, abs(source.origin)
    for number, (start, size, stride) in enumerate(bounds, start=2):
        position = max(position, size + abs(start) + max_offset(tiling.loops, number))
        further += size * stride
    arguments, walk = begin_launch(tiling, len(bounds), position, further)
    return arguments.launch(
        unfold,
        arguments.pointer(source.pointer_to(word)),
        arguments.pointer(problem.target.pointer_to(word)),
        arguments.offset(source.origin),
        arguments.bounds(bounds),
        walk,
        arguments.specialised_nest(tiling.steps, len(bounds)),
        problem.mode,
    )
