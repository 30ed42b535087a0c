"""Unfold and fold under autograd, `torch.func`, `torch.compile` and `torch.export`."""

import functools
import itertools
from unittest import mock

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import torch_tritonops as tto
from tests.families.windows.support import MODES, ORDERS, Windows, by_kernels
from tests.support import DEVICE
from tests.support.checks import compiled_for_any_size
from tests.support.tensors import random_tensor
from torch_tritonops.functional import fold2d, unfold1d, unfold2d
from torch_tritonops.functional.geometry import parse_geometry
from torch_tritonops.functional.windows import derivatives

SMALL = Windows.of((4, 5), (2, 3), padding=((1, 0), (1, 2)), stride=(1, 2))


def hann(*sizes):
    windows = [torch.hann_window(size + 2, periodic=False, device=DEVICE)[1:-1] for size in sizes]
    return windows[0][:, None] * windows[1]


def linear_maps(layout, dtype=torch.float64, mode="zeros"):
    """Each with an input."""
    windows, weight = SMALL.but(layout=layout, mode=mode), hann(*SMALL.kernel)
    matrix = random_tensor(windows.matrix_shape(1, 2), dtype)
    return {
        "unfold": (windows.unfold, random_tensor((1, 2, *windows.size), dtype)),
        "sum": (windows.fold, matrix),
        "mean": (functools.partial(windows.fold, reduce="mean"), matrix),
        "weighted sum": (functools.partial(windows.fold, weight=weight), matrix),
        "weighted mean": (functools.partial(windows.fold, reduce="mean", weight=weight), matrix),
    }


MAPS = "unfold", "sum", "mean", "weighted sum", "weighted mean"


@pytest.mark.parametrize(("mode", "layout"), list(itertools.product(MODES, ORDERS)))
def test_the_gradient_of_unfold_is_that_of_the_reference(mode, layout):
    windows = SMALL.but(mode=mode, layout=layout)
    image = random_tensor((2, 3, *windows.size), torch.float64).requires_grad_()
    expected = windows.reference_unfold(image)
    with by_kernels():
        gradient = torch.autograd.grad(windows.unfold(image), image, expected)
    assert_close(gradient, torch.autograd.grad(expected, image, expected))


@pytest.mark.parametrize(("name", "layout"), list(itertools.product(MAPS, ORDERS)))
def test_a_gradient_is_the_adjoint(name, layout):
    function, tensor = linear_maps(layout, torch.complex128, "reflect")[name]
    with by_kernels():
        result = function(tensor.requires_grad_())
        cotangent = torch.randn_like(result)
        (gradient,) = torch.autograd.grad(result, tensor, cotangent)
    assert_close((result.conj() * cotangent).sum(), (tensor.conj() * gradient).sum())


@pytest.mark.parametrize("name", ["unfold", "weighted mean"])
def test_derivatives_of_two_orders_and_both_modes(name):
    function, tensor = linear_maps("patches")[name]
    arguments = lambda x: function(x).sin(), tensor.requires_grad_()
    quick = {"fast_mode": True, "check_undefined_grad": False}
    with by_kernels():
        assert torch.autograd.gradcheck(*arguments, **quick, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(*arguments, **quick, check_fwd_over_rev=True)


def test_a_third_derivative():
    signal = random_tensor((1, 5), torch.float64).requires_grad_()
    with by_kernels():
        value = unfold1d(signal, 3) ** 3
        for _ in range(3):
            (value,) = torch.autograd.grad(value.sum(), signal, create_graph=True)
    assert value.tolist() == [[6, 12, 18, 12, 6]]


def test_a_narrow_gradient_survives_tiny_weights():
    matrix = torch.ones(1, 4, 1, dtype=torch.float16, device=DEVICE, requires_grad=True)
    with by_kernels():
        weight = torch.full((2, 2), 1e-7, device=DEVICE)
        fold2d(matrix, 2, 2, reduce="mean", weight=weight).sum().backward()
    assert matrix.grad.flatten().tolist() == [1] * 4


@pytest.mark.parametrize("name", ["unfold", "weighted mean"])
def test_function_transforms(name):
    function, tensor = linear_maps("patches_channels_last")[name]
    samples = random_tensor((3, *tensor.shape), torch.float64)

    def loss(x):
        return function(x).square().sum()

    with by_kernels():
        each = torch.stack([function(sample) for sample in samples])
        assert_close(torch.vmap(function)(samples), each)
        assert_close(torch.vmap(function, in_dims=2)(samples.movedim(0, 2)), each)
        assert_close(torch.vmap(function)(samples[:, 0]), each[:, 0])
        assert_close(torch.vmap(torch.vmap(function))(samples[None]), each[None])
        assert_close(torch.func.jvp(function, (tensor,), (samples[0],))[1], each[0])
        by_sample = torch.vmap(torch.func.grad(loss))(samples)
        torch.vmap(loss)(samples.requires_grad_()).sum().backward()
        assert_close(by_sample, samples.grad)
        assert_close(torch.func.jacfwd(function)(tensor), torch.func.jacrev(function)(tensor))


def test_vmap_over_weights():
    matrices, weights = random_tensor((3, *SMALL.matrix_shape(1, 2))), random_tensor((3, 2, 3))

    def fold(matrix, weight):
        return SMALL.fold(matrix, weight=weight)

    with by_kernels():
        both, one = torch.vmap(fold), torch.vmap(fold, in_dims=(None, 0))
        assert_close(both(matrices, weights)[1], fold(matrices[1], weights[1]))
        assert_close(one(matrices[0], weights)[2], fold(matrices[0], weights[2]))


@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 1, 1, 2, 4, 5)], ids=str)
def test_vmap_does_not_hide_a_wrong_rank(shape):
    with pytest.raises(tto.InvalidProblemError, match="with or without a batch"):
        torch.vmap(SMALL.unfold)(random_tensor(shape))


def test_a_weight_cannot_be_differentiated():
    matrix, weight = random_tensor(SMALL.matrix_shape(1, 2)), hann(2, 3)
    with forward_ad.dual_level(), pytest.raises(tto.UnsupportedError, match="constant"):
        SMALL.fold(matrix, weight=forward_ad.make_dual(weight, weight))
    with pytest.raises(tto.UnsupportedError, match="constant"):
        SMALL.fold(matrix, weight=weight.requires_grad_())


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_tracer_sees_the_op():
    image = random_tensor((1, 2, 4, 5))

    def round_trip(x):
        return SMALL.fold(SMALL.unfold(x))

    with by_kernels():
        traced, jitted = make_fx(round_trip)(image), torch.jit.trace(round_trip, image)
        expected = round_trip(image + 1)
        assert traced(image + 1).equal(expected)
        assert jitted(image + 1).equal(expected)
    assert "torch_tritonops.unfold" in traced.code


def test_a_plain_call_skips_the_dispatcher():
    image = random_tensor((1, 2, 4, 5))
    with by_kernels(), mock.patch.multiple(derivatives, UNFOLD=None, FOLD=None):
        assert SMALL.fold(SMALL.unfold(image), reduce="mean").allclose(image)


def test_a_subclass_is_kept():
    class Tagged(torch.Tensor):
        pass

    with by_kernels():
        assert type(SMALL.unfold(random_tensor((1, 2, 4, 5)).as_subclass(Tagged))) is Tagged


@pytest.mark.sampled(1)
@pytest.mark.parametrize("padding", [((1, 0), (1, 2)), "same", "cover"], ids=str)
def test_opcheck(padding):
    geometry = parse_geometry(2, (2, 3), 1, padding, (1, 2), "reflect", "patches")
    ops, image = torch.ops.torch_tritonops, random_tensor((2, 2, 4, 6)).requires_grad_()
    matrix = ops.unfold(image, *geometry).detach().requires_grad_()
    with by_kernels():
        torch.library.opcheck(ops.unfold.default, (image, *geometry))
        torch.library.opcheck(ops.fold.default, (matrix, hann(2, 3), (4, 6), "mean", *geometry))


class Stitcher(torch.nn.Module):
    def __init__(self, padding):
        super().__init__()
        self.options = {"padding": padding, "stride": 3, "padding_mode": "reflect"}
        self.unfold = tto.nn.Unfold2d(4, **self.options)
        self.register_buffer("weight", hann(4, 4))

    def forward(self, image):
        tiles, size = self.unfold(image).sin(), image.shape[-2:]
        return fold2d(tiles, size, 4, reduce="mean", weight=self.weight, **self.options)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("padding", [1, "same", "cover"])
def test_one_compiled_graph_serves_every_size(padding):
    model = Stitcher(padding)
    compiled, graphs = compiled_for_any_size(model)
    for shape in (2, 3, 9, 11), (5, 2, 13, 8), (3, 4, 10, 12):
        image = random_tensor(shape).requires_grad_()
        with by_kernels():
            results = [
                (each := f(image), *torch.autograd.grad(each, image, each))
                for f in (compiled, model)
            ]
        assert_close(*results)
    assert len(graphs) == 1


def test_inductor_with_arguments_that_are_symbolic_too():
    def function(image, kernel, stride):
        patches = unfold2d(image + 1, kernel, padding=[1, (0, 2)], stride=stride, layout="patches")
        return patches.sum(1)

    torch.compiler.reset()
    compiled, image = (
        torch.compile(function, fullgraph=True, dynamic=True),
        random_tensor((2, 3, 9, 8)),
    )
    for arguments in (3, 2), ((2, 4), 3):
        with by_kernels():
            assert_close(compiled(image, *arguments), function(image, *arguments))


@pytest.mark.parametrize(
    ("function", "fullgraph"),
    [
        (lambda x: torch.vmap(SMALL.unfold)(x), True),
        (lambda x: torch.func.jvp(SMALL.unfold, (x,), (x.sin(),))[1], False),
        (lambda x: torch.func.jvp(torch.vmap(SMALL.unfold), (x,), (x.sin(),))[1], False),
        (lambda x: torch.func.grad(lambda y: SMALL.unfold(y).square().sum())(x), False),
    ],
    ids=["vmap", "jvp", "jvp of vmap", "grad"],
)
def test_compiled_transforms(function, fullgraph):
    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=fullgraph)
    image = random_tensor((3, 2, 4, 5))
    with by_kernels():
        assert_close(compiled(image), function(image))


@pytest.mark.sampled(1, per="strict")
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("padding", [1, "same", "cover"])
def test_export_with_dynamic_sizes(padding, strict):
    model, dynamic = Stitcher(padding), torch.export.Dim.DYNAMIC
    program = torch.export.export(
        model, (random_tensor((2, 3, 9, 11)),), dynamic_shapes=[(dynamic,) * 4], strict=strict
    )
    targets = {node.target for node in program.graph.nodes}
    assert {
        torch.ops.torch_tritonops.unfold.default,
        torch.ops.torch_tritonops.fold.default,
    } <= targets
    image = random_tensor((3, 2, 14, 8))
    with by_kernels():
        assert_close(program.module()(image), model(image))
