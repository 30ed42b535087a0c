"""The strides that ATen gives a convolution's results on a GPU, with cuDNN enabled.

ATen makes each operand dense in one memory format, and then asks those operands which format each
result should have. A dim of size 1 may hide the format, so we take the same steps.
"""

import math

from ...core.operand import Operand
from ...core.output_strides import is_channels_last, looks_channels_last
from ...core.plan import Decline
from ...core.strides import c_contiguous_stride, strides_along

Sizes = tuple[int, ...]


def output_strides(sizes: Sizes, input: Operand, weight: Operand) -> Sizes:
    return _strides(sizes, *_as_cudnn_takes(input, weight)[:2])


def gradient_strides(
    gradient: Operand, input: Operand, weight: Operand, is_transposed: bool
) -> tuple[Sizes, Sizes]:
    """Return those of the input's gradient and of the weight's."""
    dense, filters, is_last = _as_cudnn_takes(input, weight)
    if is_transposed:
        gradient = _dense(_as_images(gradient), looks_channels_last(dense))
        return _strides(input.sizes, gradient, filters), _strides(weight.sizes, gradient, dense)
    if is_last and math.prod(gradient.sizes[1:]) == 1:
        raise Decline("the gradients' strides depend on which kernel ATen chooses")
    return strides_along(input.sizes, 1 if is_last else -1), _strides(weight.sizes, dense)


def _as_cudnn_takes(input: Operand, weight: Operand) -> tuple[Operand, Operand, bool]:
    if len(input.sizes) == 3:
        input = _dense(input, False)
    input, weight = _as_images(input), _as_images(weight)
    is_last = looks_channels_last(input) or looks_channels_last(weight)
    return _dense(input, is_last), weight, is_last


def _as_images(tensor: Operand) -> Operand:
    """Return a signal as an image of one row."""
    sizes, strides = tensor.sizes, tensor.strides
    if len(sizes) > 3:
        return tensor
    return tensor.view((*sizes[:2], 1, sizes[2]), (*strides[:2], sizes[2] * strides[2], strides[2]))


def _dense(tensor: Operand, is_last: bool) -> Operand:
    """Return the layout of `Tensor.contiguous`, which keeps the strides of a tensor that is dense
    in that format.
    """
    if is_channels_last(tensor) if is_last else tensor.is_contiguous:
        return tensor
    return tensor.view(tensor.sizes, strides_along(tensor.sizes, 1 if is_last else -1))


def _strides(sizes: Sizes, *operands: Operand) -> Sizes:
    is_last = any(map(looks_channels_last, operands))
    return strides_along(sizes, 1) if is_last else c_contiguous_stride(sizes)
