"""Which passes of a convolution our kernels run faster than cuDNN does.

cuDNN's products are quicker than ours, which have neither Hopper's tensor memory copies nor warps
that only load, and which round float32 to TF32 in copies.

But ATen takes further passes through memory around its products: it transposes contiguous tensors,
pads odd channels, and adds or sums the bias. So we take a pass if what we spare outweighs what our
product loses. The figures were fitted on an H200 to 380 layers, against the quicker of cuDNN's own
choice and that of `cudnn.benchmark`.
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
_LOST_ON_A_PRODUCT = {2: 6e-10, 4: 1e-8}  # by the element's size
_FOR_A_LAUNCH = 1.2
_FOR_A_QUICKER_START = 1.7  # cuDNN's kernels take longer to fill their pipelines
_FOR_A_QUICKER_PRODUCT = 0.5  # but not those for plain matrices
_FOR_A_WEIGHT = 1e-6  # in its gradient, whose partial sums we write out

# cuDNN pads a stem's channels to 8 or more, where we fill a vector from taps and channels together.
_STEM_CHANNELS, _MOST_PRODUCTS_IN_A_STEM = 4, {FPROP: math.inf, DGRAD: 192, WGRAD: 768}
_FEW_FILTERS = 32  # with no more, its float32 stem without tensor cores is quicker than our TF32

# With patches of more taps, it took from about as long as we do to 30 times as long.
_MOST_TAPS = 32

# It has a kernel of its own for images with many square groups of 16 bits, as in ResNeXt.
_SQUARE_GROUPS, _CHANNELS_IN_SQUARE_GROUPS = (4, 8, 16, 32), 64

# Its other kernels for groups take so much longer for each product than those for one group.
_SPARED_IN_GROUPS = 4e-9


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
        if layer.tf32 and work.direction != WGRAD and filters <= _FEW_FILTERS:
            return False
        most = _MOST_PRODUCTS_IN_A_STEM[work.direction]
        return layer.products_per_element(channels, filters) < most
    if layer.window.taps > _MOST_TAPS and not _overlaps(layer):
        return True
    is_square = channels == filters and channels in _SQUARE_GROUPS and len(layer.window.slides) == 2
    if is_square and not layer.tf32 and layer.groups * channels >= _CHANNELS_IN_SQUARE_GROUPS:
        return False
    spared = _spared_tensors(layer, work, shares_a_copy)
    gained = sum([math.prod(each.sizes) * each.itemsize for each in spared]) * _TO_MOVE_A_BYTE
    fixed = (len(spared) - _further_launches(layer, work)) * _FOR_A_LAUNCH
    fixed += _FOR_A_QUICKER_PRODUCT if _is_a_plain_product(layer, work) else _FOR_A_QUICKER_START
    return fixed + (gained - _lost(layer, work)) * _PROCESSORS / device.processors > 0


def _lost(layer: Layer, work: Pass) -> float:
    """Return how many microseconds longer our product takes than cuDNN's."""
    weights, (batch, _, *windows) = math.prod(work.weight.sizes), work.output.sizes
    each = _LOST_ON_A_PRODUCT[work.weight.itemsize] - _SPARED_IN_GROUPS * (layer.groups > 1)
    each = each * batch * math.prod(windows) + _FOR_A_WEIGHT * (work.direction == WGRAD)
    return weights * each


def _spared_tensors(layer: Layer, work: Pass, shares_a_copy: bool) -> list[Operand]:
    """Return each tensor through which ATen takes a further pass, and we do not."""
    direction, image, _, output, bias = work
    own = image if direction == DGRAD else output
    spared = [own] if bias else []
    if _is_channels_last(image):
        return spared + [each for each in (image, output) if not _fills_vectors(each, 1, 2)]
    if _overlaps(layer):
        # We too copy what we read to channels last, but only once for both gradients.
        return spared + [own] * (direction != WGRAD or shares_a_copy)
    return spared if _is_a_plain_product(layer, work) else [*spared, image, output]


def _is_a_plain_product(layer: Layer, work: Pass) -> bool:
    """Return whether cuDNN multiplies the tensors as matrices, just as they are."""
    is_pointwise = all(each.kernel == each.stride == 1 for each in layer.window.slides)
    return is_pointwise and (_is_channels_last(work.image) or _fills_vectors(work.image, 2, None))


def _is_channels_last(image: Operand) -> bool:
    """Return whether ATen treats the image as channels last, which a signal never is."""
    return image.strides[1] == 1 and len(image.sizes) > 3


def _fills_vectors(operand: Operand, first_dim: int, end: int | None) -> bool:
    return math.prod(operand.sizes[first_dim:end]) * operand.itemsize % VECTOR_BYTES == 0


def _overlaps(layer: Layer) -> bool:
    return any(each.kernel > each.stride for each in layer.window.slides)


def _further_launches(layer: Layer, work: Pass) -> int:
    """Return the launches that a pass needs besides its first.

    Under a stride, the phases of the input's gradient that meet other taps each take one.
    """
    if work.direction != DGRAD:
        return 0
    kinds = [minimum(x.stride, 2) for x in layer.window.slides if x.kernel > x.stride]
    return math.prod(kinds) - 1
