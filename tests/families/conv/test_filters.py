"""The values and gradients of the convolutions and the dynamic filter."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F

from tests.families.conv.support import (
    FLOATS,
    Convolution,
    DynamicFilter,
    by_kernels,
    check_filter,
    in_tf32,
    operands_for,
    with_gradients,
)
from tests.families.windows.support import MODES, Windows, random_windows
from tests.support import DEVICE
from tests.support.tensors import LAYOUTS, assert_same_bits, laid_out, random_tensor, whole_numbers
from torch_tritonops.functional import conv1d, conv2d, dynamic_filter2d

channels_last = LAYOUTS["channels_last"]

STORAGES = {
    "contiguous": lambda x: x,
    "channels last with gaps": lambda x: laid_out(x, [0, *range(2, x.ndim), 1][: x.ndim], gap=4),
    "channels last, misaligned": lambda x: laid_out(
        x, [0, *range(2, x.ndim), 1][: x.ndim], offset=2
    ),
    **LAYOUTS,
}


def check_stored_anyhow(chance, filter):
    def store(tensor):
        return chance.choice([channels_last, channels_last, *STORAGES.values()])(tensor)

    dtype = chance.choice(FLOATS)
    operands = operands_for(filter, chance.choice([1, 2, 3]), dtype)
    tf32 = dtype == torch.float32 and chance.random() < 0.5
    check_filter(filter, list(map(store, operands)), tf32, store)


@pytest.mark.sampled(4, per="rank")
@pytest.mark.parametrize(
    ("rank", "mode", "seed"),
    [
        *itertools.product((1, 2, 3), MODES, [0, 1]),
        *itertools.product((1, 2), MODES[:1], range(2, 7)),
    ],
)
def test_random_convolutions(rank, mode, seed):
    chance = random.Random(f"{rank} {mode} {seed}")
    windows = random_windows(chance, rank, mode, "columns")
    sizes = chance.choice([1, 3, 4, 8, 16]), chance.choice([1, 2, 5, 8, 24])
    groups, bias = chance.choice([1, 1, 2, 3]), chance.random() < 0.5
    check_stored_anyhow(chance, Convolution(windows, *sizes, groups, bias))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("rank", "mode"), [(1, "zeros"), (3, "zeros"), *itertools.product([2], MODES)]
)
def test_random_depthwise_convolutions(rank, mode):
    chance = random.Random(f"depthwise {rank} {mode}")
    for groups in chance.choice([2, 7]), chance.choice([16, 72]):
        windows = random_windows(chance, rank, mode, "columns")
        check_stored_anyhow(chance, Convolution(windows, 1, 1, groups, chance.random() < 0.5))


@pytest.mark.parametrize("seed", range(10))
def test_random_dynamic_filters(seed):
    chance = random.Random(seed)
    windows = random_windows(chance, 2, "zeros", "columns")
    sizes = chance.choice([1, 3, 16, 37]), chance.choice([1, 2, 3])
    check_stored_anyhow(chance, DynamicFilter(windows, *sizes))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("storage", ["contiguous", "channels_last"])
@pytest.mark.both_routes
def test_a_plain_layer_keeps_its_memory_format(storage, dtype):
    layer = Convolution(Windows.of((6, 8), 3, padding=1), 16, 8)
    operands = list(map(STORAGES[storage], operands_for(layer, 2, dtype)))
    output, *gradients = check_filter(layer, operands, store_gradient=STORAGES[storage])
    assert output.stride() == STORAGES[storage](output).stride()
    assert [each.stride() for each in gradients] == [each.stride() for each in operands]


@pytest.mark.parametrize("storage", ["contiguous", "channels_last"])
def test_the_orders_that_tf32_reads_in(storage):
    layer = Convolution(Windows.of((6, 8), 3, padding=1, stride=(2, 1)), 8, 12)
    operands = list(map(STORAGES[storage], operands_for(layer, 2, torch.float32)))
    check_filter(layer, operands, True, STORAGES[storage])


def test_a_channels_last_weight_is_enough_for_a_channels_last_output():
    image, weight = random_tensor((2, 4, 5, 5)), channels_last(random_tensor((6, 4, 3, 3)))
    with by_kernels():
        assert conv2d(image, weight).stride() == F.conv2d(image, weight).stride()


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "filter",
    [
        Convolution(Windows.of((9, 8), 2, padding=1, stride=(1, 2)), 64, 136, bias=False),
        Convolution(Windows.of((300,), 3, padding=1, mode="reflect"), 72, 8),
        Convolution(Windows.of((10, 9), 3, padding=1), 3, 5, groups=2),
        Convolution(Windows.of((9, 8), (1, 3), padding=1), 1, 1, groups=40),
        DynamicFilter(Windows.of((9, 8), (1, 3), padding=1), 20, 2),
    ],
    ids=["wide", "long", "odd", "depthwise", "dynamic"],
)
def test_the_gpus_own_tiles(filter, gpu_tiles):
    check_filter(filter, list(map(channels_last, operands_for(filter, 2, torch.bfloat16))))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize(
    ("filter", "batch"),
    [
        (Convolution(Windows.of((28, 30), 3, padding=1), 128, 264), 9),
        (Convolution(Windows.of((33, 31), 3, padding=1, stride=2, mode="circular"), 64, 64), 16),
        (Convolution(Windows.of((1501,), 5, 2, 3), 96, 72, groups=2), 4),
        (Convolution(Windows.of((6, 14, 14), 3, padding=1), 32, 40), 3),
        (Convolution(Windows.of((64, 64), 7, padding=3, stride=2), 3, 64), 4),
        (Convolution(Windows.of((56, 56), 7, padding=3), 1, 1, groups=96), 4),
        (DynamicFilter(Windows.of((28, 28), 7, padding=3), 16, 4), 4),
    ],
    ids=["wide", "strided", "signal", "volume", "stem", "depthwise", "involution"],
)
def test_layers_that_fill_the_gpu_are_right_and_deterministic(filter, batch, dtype):
    operands, tf32 = (
        list(map(channels_last, operands_for(filter, batch, dtype))),
        dtype.itemsize == 4,
    )
    output, *_ = check_filter(filter, operands, tf32)
    with by_kernels():
        first, *others = (with_gradients(filter, operands, output) for _ in range(4))
    for results in others:
        list(map(assert_same_bits, results, first))


@pytest.mark.gpu
def test_tf32_follows_pytorchs_setting():
    signal, weight = torch.full((1, 16, 64), 1 + 2**-15, device=DEVICE), torch.ones(16, 16, 1)
    for allowed, expected in (True, 16), (False, 16 + 2**-11), (True, 16):
        with in_tf32(allowed), by_kernels():
            assert conv1d(signal, weight.to(DEVICE)).unique().tolist() == [expected]


def test_a_stride_wider_than_the_window_leaves_zeros_in_the_gradient():
    signal, weight = random_tensor((1, 1, 9)), torch.tensor([[[2.0, torch.inf]]], device=DEVICE)
    with by_kernels():
        _, gradient, _ = with_gradients(
            lambda x, w: conv1d(x, w, stride=4), [signal, weight], signal.new_ones(1, 1, 2)
        )
    assert gradient.flatten().tolist() == [2, torch.inf, 0, 0] * 2 + [0]


def test_a_nan_stays_in_its_own_windows_and_group():
    image, weight = whole_numbers((2, 4, 6, 6)), whole_numbers((2, 2, 3, 3))
    image[1, 3, 0, 0] = torch.nan
    with by_kernels():
        is_nan = conv2d(image, weight, padding=1, groups=2).isnan()
    assert is_nan.nonzero().tolist() == [[1, 1, 0, 0], [1, 1, 0, 1], [1, 1, 1, 0], [1, 1, 1, 1]]


@pytest.mark.parametrize(
    "filter",
    [
        Convolution(Windows.of((5, 4), 3, padding=1, mode="reflect"), 8, 8, bias=False),
        DynamicFilter(Windows.of((5, 4), 3, padding=1), 8),
    ],
    ids=["convolution", "dynamic"],
)
@pytest.mark.parametrize("dim", [0, 2], ids=["batch", "rows"])
def test_offsets_past_2_31(filter, dim):
    """Few elements, far apart. On the CPU the pages between them are never touched."""
    dense, weight = (whole_numbers(shape, torch.half) for shape in filter.shapes(2))
    strides = list((channels_last(dense) if isinstance(filter, Convolution) else dense).stride())
    strides[dim] = 2**31 // (dense.shape[dim] - 1) + 2**10
    image = torch.empty_strided(dense.shape, strides, dtype=torch.half, device=DEVICE).copy_(dense)
    with by_kernels():
        results = with_gradients(filter, [image, weight], image)
    exact = [each.cpu().double() for each in (dense, weight)]
    expected = with_gradients(filter.reference, exact, exact[0])
    assert [each.tolist() for each in results] == [each.tolist() for each in expected]


@pytest.mark.gpu
def test_a_result_past_2_31():
    signal = torch.randint(-2, 3, (2, 2**24 + 5, 64), dtype=torch.half, device=DEVICE).mT
    shift = torch.zeros(64, 64, 3, dtype=torch.half, device=DEVICE)
    shift[:, :, 0] = torch.eye(64)
    with by_kernels():
        output = conv1d(signal, shift, padding=1)
    assert output.numel() > 2**31
    assert output[..., 1:].equal(signal[..., :-1])
    assert not output[..., 0].any()


@pytest.mark.gpu
def test_a_graph_captures_a_step():
    layer = Convolution(Windows.of((20, 20), 3, padding=1, stride=2), 16, 16)
    operands, graph = operands_for(layer, 8), torch.cuda.CUDAGraph()
    gradient = random_tensor((8, 16, 10, 10), torch.float64)
    with by_kernels(), torch.cuda.graph(graph):
        results = with_gradients(layer, operands, gradient)
    operands[0].normal_()
    graph.replay()
    torch.testing.assert_close(results, with_gradients(layer.reference, operands, gradient))


def test_an_input_without_a_batch():
    image, weight = random_tensor((4, 5, 6)), random_tensor((2, 9, 5, 6))
    with by_kernels():
        alone = dynamic_filter2d(image, weight, 3, padding=1)
        assert_same_bits(alone, dynamic_filter2d(image[None], weight[None], 3, padding=1)[0])
        filters = whole_numbers((3, 4, 2, 2))
        assert conv2d(image.round(), filters).equal(F.conv2d(image.round(), filters))


@pytest.mark.parametrize("mode", ["zeros", "reflect"])
@pytest.mark.both_routes
def test_an_empty_batch_has_gradients_of_zero(mode):
    layer = Convolution(Windows.of((5, 4), 3, padding=1, mode=mode), 2, 3)
    operands = operands_for(layer, 0)
    output, *gradients = with_gradients(layer, operands, operands[0].new_ones(0, 3, 5, 4))
    assert output.shape == (0, 3, 5, 4)
    torch.testing.assert_close(gradients, list(map(torch.zeros_like, operands)))


def test_a_lazy_negation():
    image, weight = whole_numbers((1, 2, 4, 4)), whole_numbers((2, 2, 3, 3))
    with by_kernels():
        assert conv2d(torch._neg_view(image), weight).equal(-F.conv2d(image, weight))
