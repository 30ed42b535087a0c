"""Ties, NaNs, infinities and bad targets in extrema, softmaxes and losses."""

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import accelerated, declined, finish, start_python, with_imports
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops.core.plan import REORDERED
from torch_tritonops.families import OPS

pytestmark = pytest.mark.gate

SHAPES = {"rows": ((48, 70), 1), "columns": ((70, 48), 0), "in shares": ((8, 30000), 1)}
each_shape = pytest.mark.parametrize(("shape", "dim"), SHAPES.values(), ids=SHAPES)


def unusual(shape, dim, dtype=torch.float32):
    """Most rows have ties. The first few have a NaN or an infinity, once or throughout."""
    x = torch.randint(1, 9, shape, device=DEVICE).to(dtype)
    if dtype.is_floating_point:
        rows = x.movedim(dim, 1)
        rows[0, [5, 60]], rows[1, 9], rows[2, :65] = torch.nan, torch.inf, -torch.inf
        rows[3], rows[4], rows[5] = -torch.inf, torch.inf, -rows[5]
    elif dtype is not torch.bool:
        x.movedim(dim, 1)[:2] = torch.tensor([[torch.iinfo(dtype).min], [torch.iinfo(dtype).max]])
    return x


@each_shape
@pytest.mark.parametrize("op", ["amax", "amin", "max", "min", "argmax", "argmin", "any", "all"])
def test_an_extremum_is_the_first_and_a_nan_is_beyond_all(op, shape, dim):
    for dtype in OPS[op].dtypes if shape[1] < 100 else [torch.bfloat16]:
        if dtype is torch.int64 and op in ("max", "min"):
            continue
        x = unusual(shape, dim, dtype)
        x = x * (x != 3) if op in ("any", "all") else x
        expected = getattr(x, op)(dim)
        with accelerated(op):
            result = getattr(x, op)(dim)
        torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def test_the_two_zeros_tie():
    x = torch.tensor([[-1, -0.0, 0.0], [-1, 0.0, -0.0]], device=DEVICE)
    with accelerated("max"):
        values, indices = x.max(1)
    assert (values.signbit().tolist(), indices.tolist()) == ([True, False], [1, 1])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    ("op", "pool"),
    [
        ("adaptive_max_pool2d", lambda x: F.adaptive_max_pool2d(x, 1, True)),
        ("max_pool2d_with_indices", lambda x: F.max_pool2d(x, (7, 10), return_indices=True)),
    ],
)
def test_pooling_over_a_whole_plane_takes_the_last_nan(op, pool, layout):
    x = unusual((48, 70), 1).view(4, 12, 7, 10).contiguous(memory_format=layout)
    expected = pool(x.contiguous())
    with accelerated(op):
        results = pool(x)
    torch.testing.assert_close(results, expected, rtol=0, atol=0, equal_nan=True)


@each_shape
@pytest.mark.parametrize("op", ["_softmax", "_log_softmax", "_safe_softmax", "logsumexp"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_infinities_in_a_softmax(op, shape, dim, dtype):
    x, rest = unusual(shape, dim, dtype), (False,) * (op != "_safe_softmax")
    expected = getattr(torch.ops.aten, op)(x.double(), dim, *rest).to(dtype)
    with accelerated(op):
        result = getattr(torch.ops.aten, op)(x, dim, *rest)
    torch.testing.assert_close(result, expected, equal_nan=True)


@each_shape
@pytest.mark.parametrize("offset", [-1e30, -1e4, 1e4])
def test_a_softmax_of_values_far_from_zero(shape, dim, offset):
    x = random_tensor(shape) + offset
    with accelerated("_softmax"):
        result = x.softmax(dim)
    torch.testing.assert_close(result, x.double().softmax(dim).float(), rtol=2e-6, atol=0)


@pytest.mark.parametrize("order", [0, 1, 2, torch.inf, -torch.inf])
def test_each_order_of_a_norm(order):
    x = unusual((48, 70), 1) - 3
    with accelerated("linalg_vector_norm"):
        result = x.norm(order, 1)
    torch.testing.assert_close(result, x.norm(order, 1), equal_nan=True)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("ignored", [[], [0, 3], range(6)], ids=["none", "some", "all"])
def test_an_ignored_target_counts_for_nothing_whatever_its_score(reduction, ignored):
    x, weight = random_tensor((6, 5)), random_tensor((5,)).abs()
    target = torch.tensor([0, 4, 1, 1, 3, 0], device=DEVICE)
    x[list(ignored)], target[list(ignored)] = -torch.inf, 2

    def both():
        loss = F.nll_loss(x.requires_grad_(), target, weight, ignore_index=2, reduction=reduction)
        return loss, *torch.autograd.grad(loss, x, torch.ones_like(loss))

    expected = both()
    with accelerated("nll_loss_forward", "nll_loss_backward"):
        torch.testing.assert_close(both(), expected, equal_nan=True)


@pytest.mark.parametrize("target", [-1, 5, 2**40])
def test_a_target_that_is_no_class_is_refused(target):
    script = f"""
        with tto.enable(mode="max", compile="wait"):
            x, target = torch.zeros(2, 5, device=DEVICE), torch.tensor([0, {target}], device=DEVICE)
            F.nll_loss(x, target).item()
    """
    _, errors = finish(start_python("-c", with_imports(script)), status=1)
    assert "a target is out of bounds" in errors


def test_the_gradient_of_many_classes_is_left_to_a_memset():
    x, target = random_tensor((4, 3000)).requires_grad_(), torch.arange(4, device=DEVICE)
    with tto.disable():
        loss = F.nll_loss(x, target)
    with declined("nll_loss_backward", "ATen is as fast where nearly all of the gradient is zeros"):
        loss.backward()
    assert_same_bits(x.grad, torch.eye(4, 3000, device=DEVICE) * -0.25 + 0.0)


@pytest.mark.parametrize("op", ["amax", "amin", "max", "min"])
def test_the_default_mode_leaves_the_sign_of_a_zero_to_aten(op):
    zeros = torch.randn(2048, 1024, device=DEVICE) * 0
    with tto.enable() as report:
        result = getattr(torch, op)(zeros)
    assert report[op].declined == {REORDERED: 1}
    assert result.signbit() == getattr(torch, op)(zeros).signbit()


@pytest.mark.parametrize("op", ["max", "argmin", "any", "sum", "var_mean", "logsumexp"])
def test_rows_that_a_broadcast_repeats_are_reduced_once(op):
    x = random_tensor((1, 700, 3)).expand(2000, -1, -1)
    expected = getattr(torch, op)(x, 1)
    with accelerated(op):
        result = getattr(torch, op)(x, 1)
    torch.testing.assert_close(result, expected, rtol=1e-5, atol=1e-4)
