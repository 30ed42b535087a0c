"""The strides that ATen gives a result. They follow the order of its operands'."""

from collections.abc import Sequence

from .operand import Operand
from .strides import broadcasted_stride, c_contiguous_stride, ordered_stride

Strides = Sequence[int]


def preserved_strides(tensor: Operand) -> tuple[int, ...]:
    """Return the strides that `empty_like` gives."""
    if 0 in tensor.sizes or tensor.is_dense:
        return tensor.strides
    return ordered_stride(tensor.sizes, fastest_first(tensor.sizes, [tensor.strides]))


def iterated_strides(sizes: tuple[int, ...], inputs: Sequence[Operand]) -> tuple[int, ...]:
    """Return the strides that TensorIterator gives a result that is not empty.

    A number has no dims.
    """
    if all(each.sizes == sizes for each in inputs):
        if all(each.is_contiguous for each in inputs):
            return c_contiguous_stride(sizes)
        if len(sizes) == 4 and all(map(is_channels_last, inputs)):
            return channels_last_strides(sizes)
        if inputs[0].is_dense and all(each.strides == inputs[0].strides for each in inputs):
            return inputs[0].strides
    expanded = [broadcasted_stride(each.sizes, each.strides, sizes) for each in inputs]
    return ordered_stride(sizes, fastest_first(sizes, expanded))


def suggested_strides(sizes: Sequence[int], like: Sequence[Operand]) -> tuple[int, ...]:
    """Return strides that are channels last if all of `like` look so, and otherwise contiguous."""
    if all(map(looks_channels_last, like)):
        return channels_last_strides(sizes)
    return c_contiguous_stride(sizes)


def channels_last_strides(sizes: Sequence[int]) -> tuple[int, ...]:
    return ordered_stride(sizes, _channels_last_order(len(sizes)))


def is_channels_last(tensor: Operand) -> bool:
    """Return whether the tensor is dense, with its channels last."""
    sizes = tensor.sizes
    if len(sizes) not in (4, 5):
        return False
    return tensor.steps == tensor.view(sizes, channels_last_strides(sizes)).steps


def _channels_last_order(rank: int) -> tuple[int, ...]:
    return 1, *range(rank - 1, 1, -1), 0


def looks_channels_last(tensor: Operand) -> bool:
    """Return whether ATen takes the tensor's strides for channels last.

    Gaps are allowed. Where dims of size 1 leave it in doubt, ATen says no.
    """
    sizes, strides = tensor.sizes, tensor.strides
    if len(sizes) not in (4, 5) or 0 in sizes or strides[1] == 0:
        return False
    reach = strides[1]
    for dim in _channels_last_order(len(sizes)):
        if strides[dim] < reach or (dim == 0 and reach == strides[1]):
            return False
        reach = strides[dim] * sizes[dim]
    return True


def fastest_first(sizes: Sequence[int], operands: Sequence[Strides]) -> list[int]:
    """Return TensorIterator's order of dims, which move past a stride of 0 unlike in a sort."""
    order = list(reversed(range(len(sizes))))
    for start in range(1, len(order)):
        moving = start
        for earlier in reversed(range(start)):
            slower = _is_slower(order[earlier], order[moving], sizes, operands)
            if slower:
                order[earlier], order[moving] = order[moving], order[earlier]
                moving = earlier
            elif slower is not None:
                break
    return order


def _is_slower(a: int, b: int, sizes: Sequence[int], operands: Sequence[Strides]) -> bool | None:
    """Return whether dim `a` is slower than dim `b`. The first operand that can tell decides."""
    for strides in operands:
        if strides[a] and strides[b] and (strides[a] != strides[b] or sizes[a] > sizes[b]):
            return strides[a] >= strides[b]
    return None
