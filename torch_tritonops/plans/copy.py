"""Plans for copies."""

import math

from ..layout import Dims, Layout
from ..shapes import c_contiguous_stride
from .blocking import launch_blocks
from .dealing import Dealer
from .plan import Decline, Launch, Plan, Request
from .rearrangement import Buffer, Loop, Rearrangement, loops_over
from .words import launch_words, rows_for_words

# Up to here even the narrowest dense copy beats ATen's memcpy, by its quicker launch.
_LAUNCH_BOUND_ELEMENTS = 3 * 2**22


def plan_copy(layout: Layout, request: Request, target: int = 1) -> Plan:
    """From the first slot to the slot `target`, which is contiguous."""
    sizes, strides = layout.sizes, c_contiguous_stride(layout.sizes)
    if 0 in sizes:
        return Plan(sizes, strides, ())
    if not request.force and _loses_to_memcpy(layout, request.output_alignment):
        raise Decline("ATen is faster for a large dense copy that is not in whole 4-byte words")
    loops = loops_over(sizes, (strides, layout.strides))
    buffers = Buffer(target, layout.itemsize, request.output_alignment), Buffer.of(0, layout)
    return Plan(sizes, strides, (launch_copy(Rearrangement("copy", loops, buffers), request),))


def _loses_to_memcpy(layout: Layout, target_alignment: int) -> bool:
    """From the benchmark's sweep. ATen's dense copy is slow too where only its source is skewed."""
    elements = math.prod(layout.sizes)
    if elements <= _LAUNCH_BOUND_ELEMENTS or not layout.is_contiguous:
        return False
    return target_alignment < 4 or (elements * layout.itemsize % 4 != 0 and layout.alignment >= 4)


def launch_dims(dims: Dims, source: Layout, request: Request) -> Launch:
    """From the first slot to the second, by loops in the target's order."""
    loops = tuple([Loop(dim.size, (dim.target, dim.source)) for dim in dims])
    buffers = Buffer(1, source.itemsize, request.output_alignment), Buffer.of(0, source)
    return launch_copy(Rearrangement("copy", loops, buffers), request)


def launch_copy(problem: Rearrangement, request: Request) -> Launch:
    problem = problem.simplified()
    blocking = Dealer(problem).best()
    if blocking.shape.tile[2:5] == (True, 1, 1) and (rows := rows_for_words(problem)):
        return launch_words(problem, rows, request)
    return launch_blocks(problem, blocking.for_interpreter() if request.interpreted else blocking)
