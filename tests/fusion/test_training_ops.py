"""The norms of two passes, dropout and the losses, with what comes before and after them."""

import pytest
import torch
import torch.nn.functional as F

from tests.fusion.support import chains_of, check, compared, fused_calls, scope
from tests.support import DEVICE
from tests.support.tensors import assert_same_bits, random_tensor

pytestmark = pytest.mark.gate

# Few channels are summed in float64, and many elements of each in shares.
SHAPES = (4, 6, 5, 7), (8, 64, 4, 4), (16, 4, 48, 48), (64, 48, 12, 12), (200, 40, 1, 1)
LAYOUTS = torch.contiguous_format, torch.channels_last


def step_of(forward, *inputs):
    """Return a step whose forward and backward are apart, as in a model."""
    leaves = [each.requires_grad_() for each in inputs]

    def step():
        result, *others = forward(*leaves)
        result.data_ptr()
        seed = torch.randn_like(result)
        return result.detach(), others, torch.autograd.grad(result, leaves, seed)

    return step


def image(shape, layout=torch.contiguous_format):
    return (random_tensor(shape, torch.bfloat16) + 3).contiguous(memory_format=layout)


def vectors(shape):
    return [random_tensor(shape[1:2]) for _ in range(2)]


def running_for(x):
    return [torch.full(x.shape[1:2], each, device=DEVICE) for each in (0.5, 2.0)]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_batch_norm_that_trains_takes_what_follows_it_and_its_gradient(shape, layout):
    def block(x, shortcut, *affine):
        running = running_for(x)
        y = torch.native_batch_norm(x, *affine, *running, True, 0.1, 1e-5)[0]
        return y.add_(shortcut).relu_(), *running

    report = check(step_of(block, image(shape, layout), image(shape, layout), *vectors(shape)))
    assert report["batch_norm_update_stats"].accelerated == 1
    expected = {"native_batch_norm+add_+relu_", "threshold_backward+native_batch_norm_backward"}
    assert expected <= set(chains_of(report))


def test_running_statistics_are_written_while_the_result_is_still_held():
    x = image(SHAPES[0])
    expected, running = running_for(x), running_for(x)
    with scope(fuse=False):
        F.batch_norm(x, *expected, training=True)
    with scope() as report:
        y = F.batch_norm(x, *running, training=True).relu_()
        seen = [each.sort().values for each in running]
        assert not report["native_batch_norm"].accelerated
    assert y.any()
    for ours, other in zip(seen, expected, strict=True):
        assert_same_bits(ours, other.sort().values)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_frozen_batch_norm_is_one_kernel_with_its_activation(layout):
    x = image(SHAPES[1], layout)
    running = running_for(x)
    report = check(lambda: F.silu(F.batch_norm(x * 2, *running)))
    assert chains_of(report) == ["mul+native_batch_norm+silu"]


AFTERWARDS = {
    **{
        f"sum {dims}": lambda y, dims=dims: y.sum(dims) for dims in (0, 1, 3, (2, 3), (0, 2, 3), ())
    },
    **{f"softmax {dim}": lambda y, dim=dim: y.softmax(dim) for dim in (0, 1, 3)},
    "a gate": lambda y: y * y[:, :, :1, :1].sigmoid(),
    "a mask": lambda y: y * torch.ones_like(y[:1, :1]).tril(),
    "a slice": lambda y: y[:, 2:].relu(),
    "a shuffle": lambda y: y.unflatten(1, (2, -1)).transpose(1, 2).contiguous(),
    "padding": lambda y: F.pad(y, (1, 1)),
    "a norm": lambda y: F.group_norm(y, 2),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[3]], ids=str)
@pytest.mark.parametrize("name", AFTERWARDS)
def test_a_batch_norm_saves_its_statistics_whatever_follows_it(name, shape, layout):
    x, affine = image(shape, layout), vectors(shape)

    def run():
        running = running_for(x)
        y, *saved = torch.native_batch_norm(x, *affine, *running, True, 0.1, 1e-5)
        return AFTERWARDS[name](y * 2), saved, running

    report = compared(run)
    assert report["batch_norm_update_stats"].accelerated == 1
    assert fused_calls(report) or x.numel() > 2**18  # from where a transpose keeps calls apart


@pytest.mark.parametrize("shape", SHAPES[:4], ids=str)
def test_a_group_norm_takes_its_casts_and_its_activation(shape):
    def block(x, *affine):
        return [F.silu(F.group_norm(x.float(), 2, *affine)).bfloat16()]

    assert chains_of(check(step_of(block, image(shape), *vectors(shape)))) == [
        "_to_copy+native_group_norm+silu+_to_copy",
        "_to_copy+silu_backward+native_group_norm_backward+_to_copy",
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_total_in_float64_is_rounded_before_the_next_call_uses_it(dtype):
    x, gradient = (random_tensor((8, 4, 3000), dtype) for _ in range(2))
    weight, mean, rstd = random_tensor((4,), dtype), *vectors(x.shape)

    def run():
        given = gradient, x, weight, None, None, mean, rstd, True, 1e-5, [True] * 3
        *_, of_bias = torch.ops.aten.native_batch_norm_backward(*given)
        return of_bias * 1.7, of_bias.half()

    check(run)


def test_many_inputs_are_not_read_by_both_passes_of_a_norm():
    a, b, c = (image((16, 32, 32, 32), torch.channels_last) for _ in range(3))
    report = check(lambda: F.batch_norm(a * b + c, None, None, training=True).relu_())
    assert chains_of(report) == ["mul+add", "native_batch_norm+relu_"]


def test_the_gradient_of_dropout_joins_that_of_a_softmax():
    def attend(scores):
        return [torch.native_dropout(scores.float().softmax(-1), 0.1, True)[0].bfloat16()]

    chains = chains_of(check(step_of(attend, random_tensor((6, 40, 40), torch.bfloat16))))
    assert "_to_copy+native_dropout_backward+_softmax_backward_data+_to_copy" in chains


@pytest.mark.sampled(4)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(24, 100), (3, 70001), (4, 80, 6, 6)], ids=str)
def test_the_gradient_of_a_cross_entropy_stores_no_zeros(shape, reduction):
    classes = torch.randint(shape[1], (shape[0], *shape[2:]), device=DEVICE)
    classes[0] = -100

    def loss(scores):
        return [F.cross_entropy(scores.float(), classes, reduction=reduction)]

    # Unforced, so that the unfused gradient of many classes is ATen's.
    chains = chains_of(check(step_of(loss, random_tensor(shape, torch.bfloat16)), force=False))
    backward = "nll_loss2d_backward" if len(shape) > 2 else "nll_loss_backward"
    assert chains == ["_to_copy+_log_softmax", f"{backward}+_log_softmax_backward_data+_to_copy"]


@pytest.mark.gpu
@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_batch_norm_for_cudnn_takes_its_activation(dtype, layout, is_training):
    def block(x, *affine):
        running = running_for(x)
        return F.batch_norm(x, *running, *affine, training=is_training).relu_(), *running

    x = image(SHAPES[3], layout).to(dtype)
    chains = chains_of(check(step_of(block, x, *vectors(x.shape))))
    fused = {"native_batch_norm+relu_", "threshold_backward+cudnn_batch_norm_backward"}
    assert (fused if is_training else {"cudnn_batch_norm+relu_"}) <= set(chains)


def test_the_gradients_of_a_gate_and_a_bias_are_further_results_of_a_chain():
    def gated(x, gate, bias):
        return [(x * gate + bias).bfloat16()]

    shapes = (6, 40, 32), (6, 1, 32), (6, 1, 32)
    chains = chains_of(check(step_of(gated, *map(random_tensor, shapes))))
    assert chains == ["_to_copy+sum+mul+mul+sum", "mul+add+_to_copy"]
