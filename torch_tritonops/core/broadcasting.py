"""The shape to which a call's tensors broadcast."""

from collections.abc import Sequence

from .operand import Operand
from .plan import Decline


def broadcast_sizes(tensors: Sequence[Operand]) -> tuple[int, ...]:
    sizes = [1] * max([len(each.sizes) for each in tensors])
    for tensor in tensors:
        for dim, size in enumerate(tensor.sizes, len(sizes) - len(tensor.sizes)):
            if sizes[dim] == 1:
                sizes[dim] = size
            elif size not in (1, sizes[dim]):
                raise Decline("the shapes do not broadcast")
    return tuple(sizes)
