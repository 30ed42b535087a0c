"""From the arguments of ATen's convolution and of its backward to our passes.

A transposed convolution is the gradient of a plain one's input. So its input plays the part of the
output, its result that of the image, and its weight is the same.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.operand import Operand
from ...core.plan import Decline, PlanBuilder
from ...core.window import Slide, Window
from .gains import beats_cudnn
from .plan import plan_bias_gradient, plan_convolution
from .problem import DGRAD, FPROP, WGRAD, Layer, Pass
from .result_strides import gradient_strides, output_strides

CUDNN_IS_AS_FAST = "cuDNN is as fast for such a layer"
WITHOUT_CUDNN = "cuDNN is disabled, and ATen's other kernels give other strides"
LONG_OUTPUT_PADDING = "the output's padding is no less than the stride, which cuDNN does not take"

_INVALID = "the tensors are empty, or do not fit the convolution's arguments"
_LARGEST_ARGUMENT = 2**24  # ATen refuses some that are far larger, each in its own words

Sizes = tuple[int, ...]


class _Convolution(NamedTuple):
    layer: Layer
    is_transposed: bool
    sizes: Sizes  # of its result

    def as_pass(self, direction: int, input: Operand, weight: Operand, result: Operand) -> Pass:
        """Return the pass that would have this direction if the layer were not transposed."""
        if not self.is_transposed:
            return Pass(direction, input, weight, result)
        return Pass({FPROP: DGRAD, DGRAD: FPROP}.get(direction, WGRAD), result, weight, input)


def lower_convolution(
    plan: PlanBuilder, input: Operand, weight: Operand, bias: Operand | None, *options: Any
) -> Operand:
    convolution = _parse(plan, input, weight, *options)
    layer, _, sizes = convolution
    if bias and (bias.sizes, bias.dtype) != (sizes[1:2], input.dtype):
        raise Decline(_INVALID)
    result = plan.output(sizes, input.dtype, output_strides(sizes, input, weight))
    work = convolution.as_pass(FPROP, input, weight, result)._replace(bias=bias)
    if not plan.force and not all(beats_cudnn(layer, [work], plan.device)):
        raise Decline(CUDNN_IS_AS_FAST)
    plan_convolution(plan, layer, work)
    return result


def lower_convolution_backward(
    plan: PlanBuilder, gradient: Operand, input: Operand, weight: Operand, _: Any, *options: Any
) -> list[Operand | None]:
    *geometry, mask = options
    convolution = _parse(plan, input, weight, *geometry)
    layer, is_transposed, sizes = convolution
    if (gradient.sizes, gradient.dtype) != (sizes, input.dtype):
        raise Decline(_INVALID)
    strides = gradient_strides(gradient, input, weight, is_transposed)

    def passes(results: Sequence[Operand | None]) -> list[Pass]:
        of_input, of_weight, of_bias = results
        found = [convolution.as_pass(DGRAD, of_input, weight, gradient)] if of_input else []
        if of_weight:
            work = convolution.as_pass(WGRAD, input, of_weight, gradient)
            found.append(work if is_transposed else work._replace(bias=of_bias))
        return found

    layouts = [Operand(x.sizes, y, x.dtype) for x, y in zip((input, weight), strides, strict=True)]
    layouts.append(Operand(sizes[1:2], (1,), input.dtype))
    taken = [x if is_wanted else None for x, is_wanted in zip(layouts, mask, strict=True)]
    if not plan.force:
        verdicts = beats_cudnn(layer, passes(taken), plan.device)
        for at, wins in zip([at for at in (DGRAD, WGRAD) if mask[at]], verdicts, strict=True):
            if not wins:
                taken[at] = None
                plan.leave_to_aten(at)
    if not any(taken[:2]):
        raise Decline(CUDNN_IS_AS_FAST)
    results = [each and plan.output(each.sizes, each.dtype, each.strides) for each in taken]
    plan_convolution(plan, layer, *passes(results))
    if results[2] and (is_transposed or not results[WGRAD]):
        plan_bias_gradient(plan, results[2], gradient)
    return results


def _parse(
    plan: PlanBuilder,
    input: Operand,
    weight: Operand,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> _Convolution:
    """Describe a valid call. Any other is declined, so that ATen raises its own error."""
    if not plan.policy.cudnn:
        raise Decline(WITHOUT_CUDNN)
    rank = len(input.sizes) - 2
    per_dim = [x * rank if len(x) == 1 else x for x in (dilation, padding, stride, output_padding)]
    if (
        not 1 <= rank <= 3
        or any(len(each) != rank for each in (weight.sizes[2:], *per_dim))
        or not all(0 <= each < _LARGEST_ARGUMENT for values in per_dim for each in values)
        or 0 in input.sizes + weight.sizes
        or weight.dtype != input.dtype
        or groups < 1
        or weight.sizes[0] % groups
    ):
        raise Decline(_INVALID)
    slides, extras = tuple(map(Slide, weight.sizes[2:], *per_dim[:3])), per_dim[3]
    spatial = list(zip(slides, input.sizes[2:], extras, strict=True))
    if not all(each.is_valid for each in slides):
        raise Decline(_INVALID)
    if any(extra >= (slide.stride if is_transposed else 1) for slide, _, extra in spatial):
        raise Decline(LONG_OUTPUT_PADDING)
    read, written = weight.sizes[1] * groups, weight.sizes[0]
    if is_transposed:
        read, written = written, read
        size = [(n - 1) * x.stride + x.span - 2 * x.padding + extra for x, n, extra in spatial]
    else:
        size = [slide.windows(n) for slide, n, _ in spatial]
    if input.sizes[1] != read or any(each < 1 for each in size):
        raise Decline(_INVALID)
    layer = Layer(Window(slides), groups, plan.policy.tf32 and input.itemsize == 4)
    return _Convolution(layer, is_transposed, (input.sizes[0], written, *size))
