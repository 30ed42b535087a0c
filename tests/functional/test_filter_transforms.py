"""The filters under autograd, autocast, `torch.func`, `torch.compile` and `torch.export`."""

from unittest import mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from tests.families.conv.support import (
    Convolution,
    DynamicFilter,
    by_kernels,
    operands_for,
    with_gradients,
)
from tests.families.windows.support import Windows
from tests.support import DEVICE
from tests.support.checks import compiled_for_any_size
from tests.support.tensors import LAYOUTS, random_tensor
from torch_tritonops.functional import conv2d, dynamic_filter2d
from torch_tritonops.functional.filters import derivatives
from torch_tritonops.functional.geometry import parse_geometry

WINDOWS = Windows.of((4, 3), (2, 2), padding=((1, 0), (0, 1)))
LAYER = Convolution(WINDOWS.but(mode="reflect"), 2, 1, groups=2)

each_filter = pytest.mark.parametrize(
    "filter", [LAYER, DynamicFilter(WINDOWS, 2, 2)], ids=["convolution", "dynamic"]
)


@each_filter
def test_second_derivatives(filter):
    def penalty_gradients(function):
        leaves = [each.detach().requires_grad_() for each in operands]
        first = torch.autograd.grad(function(*leaves).sin().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    operands = operands_for(filter)
    with by_kernels():
        assert_close(penalty_gradients(filter), penalty_gradients(filter.reference))


@pytest.mark.parametrize("filter", [Convolution(WINDOWS, 2, 1), DynamicFilter(WINDOWS, 2, 2)])
def test_a_plain_step_skips_the_dispatcher_and_a_traced_one_does_not(filter):
    def step(*operands):
        return with_gradients(filter, operands, gradient)

    operands = operands_for(filter)
    gradient = filter.reference(*operands)
    with by_kernels():
        traced = make_fx(step)(*operands)
        with mock.patch.object(derivatives, "OPS", None):
            assert_close(step(*operands), traced(*operands))
    assert traced.code.count("torch.ops.torch_tritonops") == 3


@each_filter
def test_forward_mode(filter):
    operands, tangents = tuple(operands_for(filter)), tuple(operands_for(filter))

    def derivatives(function):
        def of_weight(weight):
            return function(operands[0], weight, *operands[2:]).sin().sum()

        curvature = torch.func.jvp(torch.func.grad(of_weight), operands[1:2], tangents[1:2])
        return torch.func.jvp(function, operands, tangents), curvature

    with by_kernels():
        assert_close(derivatives(filter), derivatives(filter.reference))


@each_filter
@pytest.mark.parametrize("mapped", [(0, None), (None, 1), (2, 0)], ids=str)
def test_vmap_of_values_and_gradients(filter, mapped):
    first, second = operands_for(filter), operands_for(filter)
    operands = [
        one if dim is None else torch.stack([one, other], dim)
        for one, other, dim in zip(first, second, mapped, strict=False)
    ]

    def by_sample(function):
        def loss(image, weight):
            return function(image, weight, *first[2:]).square().sum()

        return torch.vmap(torch.func.grad_and_value(loss, (0, 1)), mapped)(*operands)

    with by_kernels():
        assert_close(by_sample(filter), by_sample(filter.reference))


@each_filter
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast(filter, dtype):
    operands = operands_for(filter, 2, torch.float32)
    lowered = [each.to(dtype) for each in operands]
    with by_kernels():
        gradient = filter(*lowered)
        with torch.autocast(DEVICE, dtype):
            output, *gradients = with_gradients(filter, operands, gradient)
            assert filter(*[each.double() for each in operands]).dtype == torch.float64
        expected = with_gradients(filter, lowered, gradient)
    assert_close(output, expected[0], rtol=0, atol=0)
    assert_close(gradients, [each.float() for each in expected[1:]], rtol=0, atol=0)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("direction", range(3), ids=["dgrad", "wgrad", "fprop"])
@pytest.mark.parametrize("name", ["convolution", "dynamic_filter"])
def test_opcheck(name, direction):
    weight = (2, 2, 2, 2) if name == "convolution" else (1, 1, 4, 2, 2)
    shapes = [(1, 2, 3, 3), weight, (1, 2, 2, 2)]
    shape = shapes.pop(direction)
    operands = [random_tensor(each, torch.float64).requires_grad_() for each in shapes]
    fields = (
        direction,
        shape,
        name == "convolution",
        1,
        *parse_geometry(2, 2, 1, 0, 1, "zeros", "columns"),
    )
    with by_kernels():
        op = getattr(torch.ops.torch_tritonops, name).default
        torch.library.opcheck(op, (*operands, None, *fields))


class Involution(torch.nn.Module):
    def __init__(self, padding=1):
        super().__init__()
        self.layer, self.padding = torch.nn.Conv2d(4, 6, 3, device=DEVICE), padding

    def forward(self, image):
        weight, bias = self.layer.weight, self.layer.bias
        taps = conv2d(image, weight, bias, padding=self.padding, padding_mode="replicate")
        return dynamic_filter2d(image, taps.unflatten(1, (2, 3)), (1, 3), padding=(0, 1))


@pytest.mark.parametrize("padding", [1, "same"])
def test_one_compiled_graph_serves_every_size(padding):
    model = Involution(padding)
    compiled, graphs = compiled_for_any_size(model)
    for shape in (2, 4, 5, 7), (3, 4, 8, 6):
        image = LAYOUTS["channels_last"](random_tensor(shape)).requires_grad_()
        with by_kernels():
            results = [
                (each := f(image), *torch.autograd.grad(each, [image, *model.parameters()], each))
                for f in (compiled, model)
            ]
        assert_close(*results)
    assert len(graphs) == 1


def test_inductor_under_autocast():
    torch.compiler.reset()
    model, image = Involution(), random_tensor((2, 4, 5, 7))
    with by_kernels(), torch.autocast(DEVICE, torch.bfloat16):
        result = torch.compile(model, fullgraph=True)(image)
        assert_close(result, model(image))
    assert result.dtype == torch.bfloat16


def test_compiled_vmap():
    torch.compiler.reset()
    image, *others = operands_for(LAYER)
    mapped, images = torch.vmap(lambda x: LAYER(x, *others)), torch.stack([image, -image])
    with by_kernels():
        assert_close(
            torch.compile(mapped, backend="aot_eager", fullgraph=True)(images), mapped(images)
        )


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_sizes(strict):
    model, dynamic = Involution(), torch.export.Dim.DYNAMIC
    shapes = [(dynamic, None, dynamic, dynamic)]
    program = torch.export.export(
        model, (random_tensor((2, 4, 5, 7)),), dynamic_shapes=shapes, strict=strict
    )
    ops, image = torch.ops.torch_tritonops, random_tensor((3, 4, 6, 4))
    targets = {node.target for node in program.graph.nodes}
    assert {ops.convolution.default, ops.dynamic_filter.default} <= targets
    with by_kernels():
        assert_close(program.module()(image), model(image))
        with torch.autocast(DEVICE, torch.bfloat16):
            assert_close(program.module()(image), model(image))
