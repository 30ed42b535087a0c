"""ATen's convolution and its backward, as unedited programs reach them."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from benchmarks.families.conv.layers import Layer
from tests.families.conv.support import in_tf32
from tests.support import DEVICE
from tests.support.checks import accelerated, declined, forget_plans, python
from tests.support.tensors import (
    LAYOUTS,
    assert_same_bits,
    poison_free_memory,
    random_tensor,
    whole_numbers,
)
from torch_tritonops.dispatch import routes
from torch_tritonops.families.conv import lowering

OPS = "convolution", "convolution_backward"
DTYPES = "float16", "bfloat16", "float32"

# The channels and the filters of one group, and the numbers of groups.
CHANNELS = {
    "dense": ([1, 3, 4, 8, 16, 18], [1, 2, 5, 8, 24], [1]),
    "grouped": ([2, 3, 8], [1, 3, 8], [2, 3]),
    "depthwise": ([1], [1, 1, 1, 2, 3], [2, 5, 8, 36]),
}


def small_layer(chance, kind, rank, is_transposed):
    channels, filters, groups = map(chance.choice, CHANNELS[kind])
    kernels = [[1, 2, 3, 4, 7, 34], [1, 2, 3, 3, 5, 8], [1, 2, 3]][rank - 1]
    kernel = [chance.choice(kernels) for _ in range(rank)]
    stride = [chance.choice([1, 1, 2, 2, 3, 5, min(each, 4)]) for each in kernel]
    dilation = [chance.choice([1, 1, 1, 2, 3]) for _ in kernel]
    padding = [chance.choice([0, each // 2, each // 2, 2]) for each in kernel]
    spans = [step * (each - 1) + 1 for each, step in zip(kernel, dilation, strict=True)]
    size = [
        chance.choice([1, 2, 5, 8]) + (pad if is_transposed else max(span - 2 * pad, 0)) * 2
        for span, pad in zip(spans, padding, strict=True)
    ]
    return Layer(
        kind,
        chance.choice(DTYPES),
        (chance.choice([1, 2, 3]), groups * (filters if is_transposed else channels), *size),
        (groups * filters, channels, *kernel),
        *(stride, padding, dilation, groups, chance.random() < 0.5),
        [chance.choice(["contiguous", "channels_last"]) for _ in range(3)],
        chance.random() < 0.8,
        list(map(chance.randrange, stride)) if is_transposed else None,
    )


def check_exactly(layer, tensors):
    """Sums of small whole numbers are exact in any order, so each result is rounded only once."""
    on_the_host = [None if x is None else x.cpu().double().contiguous() for x in tensors]
    expected = [each.to(tensors[0].dtype) for each in layer.step(*on_the_host)]
    list(map(poison_free_memory, [each.to(DEVICE) for each in expected]))
    with accelerated(*OPS):
        results = layer.step(*tensors)
    torch.testing.assert_close([each.cpu() for each in results], expected, rtol=0, atol=0)
    if DEVICE == "cuda":
        assert [x.stride() for x in results] == [x.stride() for x in layer.step(*tensors)]


def whole_tensors(layer):
    return [None if each is None else each.round_() for each in layer.tensors(DEVICE)]


@pytest.mark.sampled(6, per="kind")
@pytest.mark.parametrize("kind", CHANNELS)
@pytest.mark.parametrize(
    ("rank", "is_transposed", "seed"), [*itertools.product((1, 2, 2, 3), (False, True), range(6))]
)
def test_random_layers(kind, rank, is_transposed, seed, request):
    chance = random.Random(request.node.name)
    layer = small_layer(chance, kind, rank, is_transposed)
    tensors = whole_tensors(layer)
    if chance.random() < 0.3:
        stores = [chance.choice(list(LAYOUTS.values())) for _ in tensors]
        tensors = [x if x is None else store(x) for x, store in zip(tensors, stores, strict=True)]
    with in_tf32(chance.random() < 0.5):
        check_exactly(layer, tensors)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("input", "weight", "stride", "padding", "groups"),
    [
        ((2, 3, 16, 16), (24, 3, 4, 4), 4, 0, 1),
        ((2, 3, 18, 18), (16, 3, 7, 7), 2, 3, 1),
        ((3, 40, 7, 7), (24, 40, 1, 1), 1, 0, 1),
        ((2, 16, 8, 8), (8, 16, 1, 1), 2, 0, 1),
        ((2, 16, 10, 8), (16, 16, 3, 3), 2, 1, 1),
        ((3, 8, 16, 16), (8, 1, 3, 3), 2, 1, 8),
        ((2, 4, 14, 14), (4, 1, 5, 5), 1, 2, 4),
        ((1, 1, 1, 1), (1, 1, 1, 1), 1, 0, 1),
        ((1, 8, 2, 2), (1, 8, 1, 1), 1, 0, 1),
    ],
    ids=["patches", "stem", "pointwise", "shortcut", "strided", "depthwise", "wide", "one", "sum"],
)
def test_each_kind_on_the_gpus_own_tiles(input, weight, stride, padding, groups, layout, gpu_tiles):
    window = [stride] * 2, [padding] * 2, [1, 1]
    layer = Layer("", "bfloat16", input, weight, *window, groups, True, [layout] * 3)
    check_exactly(layer, whole_tensors(layer))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("groups", [1, 4])
def test_a_nan_that_no_window_reads_spoils_nothing(groups, layout):
    shapes, window = ((2, 4, 12, 12), (4, 4 // groups, 3, 3)), ([2, 2], [0, 0], [1, 1])
    layer = Layer("", "float16", *shapes, *window, groups, False, [layout] * 3)
    tensors = whole_tensors(layer)
    tensors[0][..., -1] = tensors[0][..., -1, :] = torch.nan
    check_exactly(layer, tensors)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(("dtype", "stride"), [("float32", 1), ("float32", 3), ("float16", 1)])
def test_a_weight_that_is_larger_than_the_images(dtype, stride, layout):
    """Its gradient is transposed by a copy, and in TF32 each operand is rounded by one."""
    shapes, window = ((2, 336, 4, 4), (352, 168, 3, 3)), ([stride, 1], [1, 1], [1, 1])
    layer = Layer("", dtype, *shapes, *window, 2, True, [layout] * 3)
    with in_tf32(True):
        check_exactly(layer, whole_tensors(layer))


PLAIN = Layer("", "float32", (2, 4, 6), (6, 2, 3), [1], [1], [1], 2, True, ["contiguous"] * 3)


@pytest.mark.both_routes
@pytest.mark.parametrize(
    "mask", [x for x in itertools.product((False, True), repeat=3) if any(x[:2])]
)
def test_a_backward_gives_only_the_gradients_that_are_asked_for(mask):
    input, weight, _, gradient = whole_tensors(PLAIN)
    arguments = gradient, input, weight, [6], *PLAIN.options
    expected = torch.ops.aten.convolution_backward(*arguments, [True] * 3)
    with accelerated("convolution_backward"):
        results = torch.ops.aten.convolution_backward(*arguments, mask)
    wanted = [each if is_wanted else None for each, is_wanted in zip(expected, mask, strict=True)]
    torch.testing.assert_close(list(results), wanted, rtol=0, atol=0)


@pytest.mark.both_routes
@pytest.mark.parametrize("verify", [False, True])
@pytest.mark.parametrize("verdicts", [[True, False], [False, True]])
def test_aten_gives_the_gradient_on_which_we_would_lose(verdicts, verify, monkeypatch, fresh_plans):
    tensors = whole_tensors(PLAIN)
    expected = PLAIN.backward(*tensors)
    monkeypatch.setattr(lowering, "beats_cudnn", lambda *_: verdicts)
    with tto.enable(mode="max", include="convolution_backward", verify=verify) as report:
        results = PLAIN.backward(*tensors)
    assert report["convolution_backward"].accelerated == 1
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.both_routes
def test_the_default_mode_leaves_convolutions_alone():
    with tto.enable() as report:
        PLAIN.step(*PLAIN.tensors(DEVICE))
    assert not any(report[op].accelerated or report[op].declined for op in OPS)


@pytest.mark.both_routes
def test_a_call_is_declined_while_cudnn_is_disabled():
    tensors = PLAIN.tensors(DEVICE)
    with accelerated("convolution"):
        PLAIN.forward(*tensors)
    disabled = torch.backends.cudnn.flags(enabled=False)
    with disabled, declined("convolution", lowering.WITHOUT_CUDNN, force=True):
        PLAIN.forward(*tensors)


@pytest.mark.gpu
@pytest.mark.both_routes
def test_tf32_follows_pytorchs_flags_from_call_to_call():
    signal, weight = torch.full((1, 16, 64), 1 + 2**-15), torch.ones(16, 16, 1)
    for allowed, expected in (True, 16), (False, 16 + 2**-11), (True, 16):
        with in_tf32(allowed), accelerated("convolution"):
            assert F.conv1d(signal.cuda(), weight.cuda()).unique().tolist() == [expected]


@pytest.mark.gpu
@pytest.mark.parametrize("channels", [16, 512], ids=["as it loads", "in copies"])
def test_tf32_rounds_to_the_nearest(channels):
    shapes = (1, channels, channels), (channels, channels, 1)
    layer = Layer("", "float32", *shapes, [1], [0], [1], 1, False, ["contiguous"] * 3)
    tensors = [x if x is None else x.fill_(1 + 2**-10 - 2**-15) for x in layer.tensors()]
    with in_tf32(True), accelerated(*OPS):
        results = layer.step(*tensors)
    exact = torch.tensor(channels * (1 + 2**-10) ** 2, device="cuda")
    for each in results:
        torch.testing.assert_close(each, exact.expand_as(each), rtol=2**-14, atol=0)


@pytest.mark.parametrize(
    "changes",
    [
        *[{"stride": each} for each in ([0], [-1], [1, 1], [])],
        *[{"padding": [-1]}, {"dilation": [0]}, {"dilation": [9]}, {"groups": 0}, {"groups": 4}],
        *[{"weight": each} for each in ((6, 4, 3), (5, 2, 3), (6, 2, 3, 3), (6, 2, 0))],
        *[{"bias": each} for each in ((5,), (6, 1))],
        {"input": (4, 6)},
        {"dtype": torch.float16},
        {"transposed": True},
        {"transposed": True, "weight": (4, 3, 3), "output_padding": [1]},
        {"transposed": True, "weight": (4, 3, 3), "padding": [9]},
    ],
    ids=str,
)
def test_an_invalid_call_raises_the_native_error(changes):
    call = {"input": (2, 4, 6), "weight": (6, 2, 3), "bias": (6,), "stride": [1], "padding": [1]}
    call |= {"dilation": [1], "transposed": False, "output_padding": [0], "groups": 2} | changes
    dtypes = {"input": call.pop("dtype", torch.float32)}
    for name in "input", "weight", "bias":
        call[name] = random_tensor(call[name], dtypes.get(name, torch.float32))
    with pytest.raises(RuntimeError) as native:
        torch.convolution(**call)
    with tto.enable(mode="max", force=True) as report, pytest.raises(RuntimeError) as raised:
        torch.convolution(**call)
    assert (str(raised.value), report["convolution"].accelerated) == (str(native.value), 0)


def _loss(input, weight):
    return F.conv2d(input, weight, stride=2, padding=1, groups=2).square().sum()


def _penalty_gradients(input, weight):
    leaves = input.detach().requires_grad_(), weight.detach().requires_grad_()
    (slope,) = torch.autograd.grad(_loss(*leaves), leaves[0], create_graph=True)
    return torch.autograd.grad(slope.sum(), leaves)


def _gradients_by_sample(input, weight):
    return torch.func.vmap(torch.func.grad(_loss, 1), (0, None))(input[:, None], weight)


def _tangents(input, weight):
    return torch.func.jvp(torch.func.grad(_loss), (input, weight), (input.flip(0), weight))


@pytest.mark.parametrize("transform", [_penalty_gradients, _gradients_by_sample, _tangents])
def test_double_backward_and_torch_func(transform):
    operands = whole_numbers((2, 4, 6, 5)).sign(), whole_numbers((4, 2, 3, 3)).sign()
    with in_tf32(False):
        expected = transform(*operands)
        with tto.enable(include=OPS, force=True) as report:
            results = transform(*operands)
    assert all(report[op].accelerated for op in OPS)
    torch.testing.assert_close(results, expected)


def test_autocast():
    layer = torch.nn.Conv2d(4, 4, 3, groups=4, device=DEVICE)
    with accelerated(*OPS), torch.autocast(DEVICE, torch.bfloat16):
        output = layer(random_tensor((2, 4, 6, 6)))
        output.sum().backward()
    assert (output.dtype, layer.weight.grad.dtype) == (torch.bfloat16, torch.float32)
    assert layer.bias.grad.tolist() == [32] * 4


@pytest.mark.gpu
@pytest.mark.parametrize("groups", [1, 64])
def test_results_repeat(groups):
    window = [2, 2], [1, 1], [1, 1]
    shapes = (32, 64, 56, 56), (64, 64 // groups, 3, 3)
    layer = Layer("", "float32", *shapes, *window, groups, True, ["contiguous"] * 3)
    tensors = layer.tensors()
    with accelerated(*OPS):
        first = layer.step(*tensors)
        forget_plans()
        list(map(assert_same_bits, layer.step(*tensors), first))


@pytest.mark.sampled(1)
@pytest.mark.parametrize("name", [f"conv{x}{n}d" for x in ("", "_transpose") for n in (1, 2, 3)])
def test_pytorchs_samples_and_error_inputs(name):
    assert int(python("-m", "tests.programs.conv_db", name)) >= 10


@pytest.mark.sampled(1)
@pytest.mark.gate
@pytest.mark.parametrize(
    ("channels", "groups"), [(3, 1), (24, 24), (24, 1)], ids=["stem", "depthwise", "dense"]
)
def test_plans_that_the_gate_derives_for_new_sizes_are_right(channels, groups, fresh_plans):
    planned = routes.choose().new_shapes().by_python
    for length in range(17, 81, 2):
        shapes, window = ((2, channels, length), (24, channels // groups, 3)), ([2], [1], [1])
        layer = Layer("", "float16", *shapes, *window, groups, True, ["contiguous"] * 3)
        check_exactly(layer, whole_tensors(layer))
    assert routes.choose().new_shapes().by_python - planned < 64
