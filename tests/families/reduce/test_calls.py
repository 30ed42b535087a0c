"""The ops as programs call them: arguments, errors, autograd and verifying."""

import contextlib
import itertools
import json
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import accelerated, declined, lowered_by, python
from tests.support.planning import meta, plan_of
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops.core.plan import Decline
from torch_tritonops.dispatch import verify
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.ops import REDUCTIONS

from .support import (
    BACK,
    BATCH,
    CUDNN,
    DTYPES,
    GROUP,
    LAYER,
    RMS,
    batch,
    check,
    group,
    last,
    layer,
    summed,
)

aten = torch.ops.aten
IMAGES = 3, 6, 5, 4


def images(dtype=torch.float32):
    return random_tensor(IMAGES, dtype)


def test_the_default_mode_leaves_them_alone():
    x = images()
    with tto.enable(force=True) as report:
        x.sum(), F.layer_norm(x, (4,))
    assert all(report[op].accelerated == 0 for op in ("sum", LAYER))


@pytest.mark.both_routes
def test_max_takes_a_small_call_the_first_time_so_that_its_bits_never_change():
    for size in range(2, 14):
        with tto.enable(mode="max") as report:
            random_tensor((2**size, 3)).sum(0)
        assert report["sum"].accelerated == 1


@pytest.mark.both_routes
@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize(
    "arguments", [(), (None,), ([],), (-1,), ((3, 0), True), ((1, 2, 0, 3), True)], ids=str
)
def test_dims_and_keepdim(op, arguments):
    x = images().permute(2, 0, 3, 1)
    expected = getattr(x, op)(*arguments)
    with accelerated(op):
        result = getattr(x, op)(*arguments)
    torch.testing.assert_close(result, expected, check_stride=True)


@pytest.mark.both_routes
@pytest.mark.parametrize(("given", "wanted"), [*itertools.product(DTYPES, DTYPES)], ids=str)
def test_dtype(given, wanted):
    assert check(summed(meta(IMAGES, given), (0, 2), "mean", dtype=wanted))[0].dtype is wanted


@pytest.mark.both_routes
@pytest.mark.parametrize("op", [torch.sum, torch.mean])
def test_out(op):
    x, out = images(), random_tensor((3, 5, 4))
    expected = op(x, 1)
    with accelerated(op.__name__):
        assert op(x, 1, out=out) is out
    torch.testing.assert_close(out, expected)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: x.sum(1, dtype=torch.float64), "torch.float64 is not supported"),
        (lambda x: x[:0].sum(0), "ATen is as fast for an empty tensor"),
        (lambda x: x[0, 0, 0, 0].sum(), "the tensor has no dims"),
        (lambda x: (x > 0).sum(1), "torch.bool is not supported"),
        (lambda x: torch.sum(x, 1, out=x.new_empty(0)), "out has to be resized"),
    ],
)
def test_other_sums_are_atens(call, reason):
    x = images()
    with declined("sum", reason):
        result = call(x)
    assert_same_bits(result, call(x))


def with_mask(case, mask):
    return replace(case, arguments=(*case.arguments[:-1], mask))


@pytest.mark.both_routes
@pytest.mark.sampled(12)
@pytest.mark.parametrize("mask", [*itertools.product([True, False], repeat=3)][:-1], ids=str)
@pytest.mark.parametrize(
    "case",
    [
        layer(LAYER + BACK, meta(IMAGES), dims=2),
        layer(LAYER + BACK, meta(IMAGES), dims=4),
        group(GROUP + BACK, meta(IMAGES), 3),
        batch(BATCH + BACK, meta(IMAGES)),
        batch(BATCH + BACK, last(meta(IMAGES)), is_training=False),
    ],
    ids=["layer", "one row", "group", "batch", "frozen"],
)
def test_output_mask(case, mask):
    assert [each is not None for each in check(with_mask(case, mask))] == list(mask)


@pytest.mark.sampled(8)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("end", ["", BACK])
@pytest.mark.parametrize(
    "make",
    [
        lambda end, x: layer(LAYER + end, x, parameters=0),
        lambda end, x: layer(LAYER + end, x, parameters=1),
        lambda end, x: layer(RMS + end, x, parameters=0),
        lambda end, x: group(GROUP + end, x, 2, is_affine=False),
        lambda end, x: batch(BATCH + end, x, is_affine=False),
        lambda end, x: batch(BATCH + end, x[:, :, 0, 0], dtype=x.dtype),
        lambda end, x: batch(BATCH + end, last(x[..., None]), dtype=x.dtype),
    ],
)
def test_absent_parameters_and_their_dtypes(make, end, dtype):
    check(make(end, meta(IMAGES, dtype)))


def test_an_rms_norm_has_a_default_eps():
    case = with_mask(layer(RMS, meta(IMAGES)), None)
    x, weight = case.make_inputs(DEVICE)
    check(case, (x * 1e-4, weight))


def test_a_new_eps_or_momentum_is_read_from_the_call():
    case = batch(BATCH, meta(IMAGES))
    for numbers in (0.5, 1.0), (0.01, 1e-3):
        check(replace(case, arguments=(*case.arguments[:-2], *numbers)))


def vector(size=6, dtype=torch.float32):
    return torch.ones(size, dtype=dtype, device=DEVICE)


INVALID = {
    "a dim out of range": lambda x: x.sum(4),
    "a dim twice": lambda x: x.mean((1, -3)),
    "a mean in integers": lambda x: x.mean(dtype=torch.int32),
    "a softmax out of range": lambda x: x.softmax(4),
    "a softmax of integers": lambda x: x.view(torch.int32).softmax(1),
    "a maximum of nothing": lambda x: x[:0].amax(0),
    "a place among bools": lambda x: x.view(torch.bool).argmax(1),
    "a narrower norm": lambda x: torch.linalg.vector_norm(x, dtype=torch.float16),
    "too few targets": lambda x: F.nll_loss(x[:, :, 0, 0], vector(2, torch.int64)),
    "float targets": lambda x: F.nll_loss(x[:, :, 0, 0], vector(3)),
    "too few weights": lambda x: F.nll_loss(x[:, :, 0, 0], vector(3, torch.int64), vector(5)),
    "scores with their channels last": lambda x: aten.nll_loss2d_backward(
        x[0, 0, 0, 0], last(x), x[:, 0].long(), None, 1, -100, x[0, 0, 0, 1]
    ),
    "another shape": lambda x: F.layer_norm(x, (5,)),
    "no shape": lambda x: F.layer_norm(x, ()),
    "another weight": lambda x: F.layer_norm(x, (4,), vector()),
    "a weight in float64": lambda x: F.layer_norm(x, (4,), vector(4, torch.float64)),
    "uneven groups": lambda x: aten.native_group_norm(x, None, None, 3, 6, 20, 4, 1e-5),
    "a short bias": lambda x: aten.native_group_norm(x, None, vector(5), 3, 6, 20, 2, 1e-5),
    "one running statistic": lambda x: F.batch_norm(x, vector(), None, training=True),
    "no running statistics": lambda x: F.batch_norm(x, None, None),
    "a long running mean": lambda x: F.batch_norm(x, vector(7), vector(), training=True),
}


@pytest.mark.both_routes
@pytest.mark.parametrize("call", INVALID.values(), ids=INVALID)
def test_errors_are_atens(call):
    errors = []
    for scope in tto.disable(), tto.enable(mode="max", force=True):
        with scope as report, pytest.raises((RuntimeError, IndexError, ValueError)) as raised:
            call(images())
        errors.append((raised.type, str(raised.value).splitlines()[0]))
        assert not any(report[op].accelerated for op in report if OPS[op] in REDUCTIONS)
    assert errors[0] == errors[1]


def test_running_statistics_that_share_memory_are_left_to_aten():
    both = vector()
    with declined(BATCH, "out overlaps an input"):
        aten.native_batch_norm(images(), None, None, both, both, True, 0.1, 1e-5)


def without_cudnn(function):
    return torch.backends.cudnn.flags(enabled=False)(function)


def running():
    return vector(12)[::2] * 0.1, vector(12)[::2]


NORMS = {
    LAYER: lambda x, w, b: F.layer_norm(x.movedim(1, 3), (6,), w, b),
    GROUP: lambda x, w, b: F.group_norm(x, 2, w, b),
    BATCH: without_cudnn(lambda x, w, b: F.batch_norm(x, *running(), w, b, training=True)),
    f"{BATCH} frozen": without_cudnn(lambda x, w, b: F.batch_norm(x, *running(), w, b)),
    f"{BATCH} instance": without_cudnn(lambda x, w, b: F.instance_norm(x, weight=w, bias=b)),
    RMS: lambda x, w, b: F.rms_norm(x.view(-1, 6), (6,), w) + b,
    CUDNN: lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    f"{CUDNN} last": lambda x, w, b: F.batch_norm(last(x), None, None, w, b, training=True),
}
each_norm = pytest.mark.parametrize(
    ("op", "norm"),
    [
        pytest.param(op, norm, id=name, marks=[pytest.mark.gpu] * OPS[op].needs_gpu)
        for name, norm in NORMS.items()
        for op in name.split()[:1]
    ],
)


def leaves():
    torch.manual_seed(0)
    return [random_tensor(shape).requires_grad_() for shape in (IMAGES, (6,), (6,))]


def gradients(norm, forward, backward):
    inputs = leaves()
    with forward:
        y = norm(*inputs)
    with backward:
        return y, *torch.autograd.grad(y, inputs, y.detach().cos())


@pytest.mark.both_routes
@each_norm
@pytest.mark.parametrize("taken", ["forward", "backward"])
def test_either_pass_pairs_with_the_native_other(op, norm, taken):
    native = contextlib.nullcontext()
    scopes = (accelerated(op), native) if taken == "forward" else (native, accelerated(op + BACK))
    expected = gradients(norm, native, native)
    torch.testing.assert_close(gradients(norm, *scopes), expected, rtol=1e-4, atol=1e-4)


@each_norm
def test_double_backward(op, norm):
    def penalty():
        inputs = leaves()
        (first,) = torch.autograd.grad(norm(*inputs).sin().sum(), inputs[0], create_graph=True)
        return torch.autograd.grad(first.square().sum(), inputs)

    expected = penalty()
    with accelerated(op):
        torch.testing.assert_close(penalty(), expected, rtol=1e-3, atol=1e-3)


@each_norm
def test_checkpointing_gives_the_same_bits(op, norm):
    def checkpointed(*inputs):
        return checkpoint(norm, *inputs, use_reentrant=False)

    native = contextlib.nullcontext()
    with accelerated(op, op + BACK):
        plain, recomputed = (gradients(each, native, native) for each in (norm, checkpointed))
    for pair in zip(plain, recomputed, strict=True):
        assert_same_bits(*pair)


@pytest.mark.both_routes
@pytest.mark.parametrize("op", [LAYER, GROUP, BATCH])
def test_verify_accepts_another_rounding(op):
    native = contextlib.nullcontext()
    with tto.enable(include=[op, op + BACK, "sum"], verify=True) as report:
        gradients(lambda *inputs: NORMS[op](*inputs).sum(0), native, native)
    assert all(report[each].verified for each in (op, op + BACK, "sum"))


@pytest.mark.both_routes
def test_verify_judges_the_running_statistics_too(monkeypatch):
    lower = OPS[BATCH].lower

    def with_eps_for_momentum(plan, *arguments):
        return lower(plan, *arguments[:-2], arguments[-1], arguments[-1])

    monkeypatch.setattr(verify, "mismatches", [])
    arguments = images(), None, None, vector(), vector(), True, 1e-3, 1e-5
    with (
        lowered_by(BATCH, with_eps_for_momentum),
        pytest.raises(RuntimeError, match=r"differs from PyTorch: 6 of 6 elements of float32\[6\]"),
        tto.enable(include=BATCH, verify=True),
    ):
        aten.native_batch_norm(*arguments)


@pytest.mark.gate
@pytest.mark.sampled(1)
@pytest.mark.parametrize("shard", range(7))
def test_pytorchs_samples(shard):
    counts = json.loads(python("-m", "tests.programs.reduce_db", shard, 7))
    assert len(counts) >= 3
    assert all(counts.values()), counts


def test_cudnn_keeps_the_backward_of_few_pixels_with_many_channels():
    case = batch(CUDNN + BACK, last(meta((128, 2048, 7, 7))))
    assert plan_of(case).launches
    with pytest.raises(Decline, match="ATen is faster"):
        plan_of(case, force=False)
