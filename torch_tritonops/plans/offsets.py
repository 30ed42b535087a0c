"""The plan for `functional.offsets`."""

from collections.abc import Sequence

from ..integers import ceil_div
from ..kernels.offsets import offsets
from ..layout import Dim, Layout, coalesce
from ..shapes import volume
from .arguments import Arguments, integer_bits
from .packing import lanes_for
from .plan import Launch, Request


def launch_offsets(index: Layout, loops: Sequence[tuple[int, int]], request: Request) -> Launch:
    """`loops` are the array's sizes and strides, fastest first. The result is contiguous."""
    count, extent = volume(index.sizes), volume(size for size, _ in loops)
    places = coalesce(map(Dim, index.sizes[::-1], index.strides[::-1], [0] * len(index.sizes)))
    array = coalesce(Dim(size, stride, 0) for size, stride in loops)
    lanes = lanes_for(count, 512, request)
    index_bits, _ = integer_bits(max(count + lanes, extent), 0)
    arguments = Arguments((index_bits, 64), ceil_div(count, lanes), 4)
    return arguments.launch(
        offsets,
        None,
        arguments.pointer(0, f"i{8 * index.itemsize}"),
        arguments.pointer(1, "i64"),
        *(arguments.nest([dim[:2] for dim in dims] or [(1, 0)]) for dims in (places, array)),
        lanes,
    )
