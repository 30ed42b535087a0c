"""Which passes of a convolution our kernels run faster than cuDNN does.

cuDNN's products are quicker than ours, but ATen takes further passes through memory around them:
it transposes contiguous tensors, pads odd channels, and adds or sums the bias. So we take a pass if
what we spare outweighs what our product loses. The figures were fitted on an H200 to 380 layers,
against the quicker of cuDNN's own choice and that of `cudnn.benchmark`.
"""

import math
from collections.abc import Sequence

from ...core.integers import minimum
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import Device
from .plan import is_depthwise
from .problem import DGRAD, FPROP, WGRAD, Layer, Pass

# Microseconds, on a GPU with so many processors.
_PROCESSORS = 132
_TO_MOVE_A_BYTE = 2 / 3.7e6  # out of memory and back
_LOST_ON_A_PRODUCT = {2: 5e-10, 4: 8e-9}  # by the element's size
_FOR_A_LAUNCH = 1.2
_FOR_A_QUICKER_START = 2.5  # cuDNN's kernels take longer to fill their pipelines
_FOR_A_WEIGHT = 1e-6  # in its gradient, whose partial sums we write out

# cuDNN pads a stem's channels to 8 or more, where we fill a vector from taps and channels together.
_STEM_CHANNELS, _MOST_PRODUCTS_IN_A_STEM = 4, {FPROP: math.inf, DGRAD: 192, WGRAD: 768}

# It has a kernel of its own for images with many square groups of 16 bits, as in ResNeXt.
_SQUARE_GROUPS, _CHANNELS_IN_SQUARE_GROUPS = (4, 8, 16, 32), 64

# Its other kernels for groups take so much longer than those for one group.
_SPARED_ON_A_GROUPED_PRODUCT = 4e-9


def beats_cudnn(layer: Layer, passes: Sequence[Pass], device: Device) -> list[bool]:
    """Return a verdict on each pass of one call. The gradient of the weight comes last."""
    verdicts: list[bool] = []
    for work in passes:
        verdicts.append(is_depthwise(layer, work) or _wins(layer, work, any(verdicts), device))
    return verdicts


def _wins(layer: Layer, work: Pass, shares_a_copy: bool, device: Device) -> bool:
    filters, channels = work.weight.sizes[0] // layer.groups, work.weight.sizes[1]
    if work.weight.itemsize == 4 and not layer.tf32:
        return False  # our product without tensor cores has not been measured against cuDNN's
    if layer.groups == 1 and channels <= _STEM_CHANNELS:
        most = _MOST_PRODUCTS_IN_A_STEM[work.direction]
        return layer.products_per_element(channels, filters) < most
    is_square = channels == filters and channels in _SQUARE_GROUPS and len(layer.window.slides) == 2
    if (
        is_square
        and work.weight.itemsize == 2
        and layer.groups * channels >= _CHANNELS_IN_SQUARE_GROUPS
    ):
        return False
    weights = _elements(work.weight)
    products = weights * (_elements(work.output) // (filters * layer.groups))
    lost = products * _LOST_ON_A_PRODUCT[work.weight.itemsize]
    lost += weights * _FOR_A_WEIGHT * (work.direction == WGRAD)
    if layer.groups > 1:
        lost -= products * _SPARED_ON_A_GROUPED_PRODUCT
    spared = _spared_tensors(layer, work, shares_a_copy)
    gained = sum([_elements(each) * each.itemsize for each in spared]) * _TO_MOVE_A_BYTE
    launches = len(spared) - _further_launches(layer, work)
    fixed = launches * _FOR_A_LAUNCH + _FOR_A_QUICKER_START
    return fixed + (gained - lost) * _PROCESSORS / device.processors > 0


def _spared_tensors(layer: Layer, work: Pass, shares_a_copy: bool) -> list[Operand]:
    """Return each tensor through which ATen takes a further pass, and we do not."""
    direction, image, weight, output, bias = work
    spared = [image if direction == DGRAD else output] if bias else []
    slides, vector = layer.window.slides, VECTOR_BYTES // image.itemsize
    if image.strides[1] == 1 and len(slides) > 1:
        return spared + [each for each in (image, output) if each.sizes[1] % vector]
    if any(each.kernel > each.stride for each in slides):
        # We too copy what we read to channels last, but only once for both gradients.
        is_spared = {FPROP: True, DGRAD: True, WGRAD: shares_a_copy}[direction]
        return spared + [image if direction == DGRAD else output] * is_spared
    is_pointwise = all(each.stride == 1 for each in slides)
    is_in_place = is_pointwise and math.prod(image.sizes[2:]) % vector == 0
    return spared if is_in_place else [*spared, image, output]


def _further_launches(layer: Layer, work: Pass) -> int:
    """Under a stride, the phases of the input's gradient that meet other taps each take one."""
    if work.direction != DGRAD:
        return 0
    kinds = [minimum(x.stride, 2) for x in layer.window.slides if x.kernel > x.stride]
    return math.prod(kinds) - 1


def _elements(operand: Operand) -> int:
    return math.prod(operand.sizes)
