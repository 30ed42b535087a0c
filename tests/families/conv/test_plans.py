"""The plans that a GPU would get for a convolution."""

import math
import random

import pytest
import torch

from benchmarks.cases import WORKLOADS
from benchmarks.families.conv.layers import Layer
from tests.families.conv.support import convolution_plans
from tests.support.planning import plan_for
from torch_tritonops.core.plan import Decline, Device
from torch_tritonops.families.conv.kernels.gemm import gemm


@pytest.mark.parametrize("workload", WORKLOADS["convolutions"], ids=lambda each: each["name"])
def test_workspace_is_far_smaller_than_the_columns(workload):
    dgrad, wgrad, fprop = convolution_plans(workload)
    windows = math.prod(fprop.result.sizes) // workload["out_channels"]
    columns = 2 * windows * math.prod(wgrad.result.sizes[1:])
    assert fprop.workspace == dgrad.workspace == []
    assert sum(each.span for each in wgrad.workspace) <= columns / 2


def test_new_image_sizes_soon_stop_compiling():
    chance, variants = random.Random(0), []
    for _ in range(200):
        shape = [chance.randint(2, 32), 64, chance.randint(20, 200), chance.randint(20, 200)]
        workload = {"shape": shape, "out_channels": 64, "kernel": 3, "padding": 1, "stride": 1}
        variants += [each.variant for plan in convolution_plans(workload) for each in plan.launches]
    assert len(set(variants)) <= 20


def test_a_wide_stride_needs_few_launches():
    workload = {"shape": [4, 8, 16000], "out_channels": 8, "kernel": 400, "padding": 7}
    dgrad, *_ = convolution_plans(workload | {"stride": 160})
    assert len(dgrad.launches) <= 4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_tiles_fit_the_smallest_shared_memory(dtype):
    """That of sm_86."""
    gpu = Device(capability=86, processors=82, shared_bytes=99 * 1024)
    plans = [
        x for each in WORKLOADS["convolutions"] for x in convolution_plans(each, dtype, True, gpu)
    ]
    gemms = [x.variant for plan in plans for x in plan.launches if x.variant.kernel is gemm]
    assert len(gemms) >= len(plans)
    for variant in gemms:
        _, left, right, *_, pipeline = variant.parameters
        height, depth, width = (
            x.partition.extent for x in (left.rows, left.columns, right.columns)
        )
        assert pipeline.stages * (height + width) * depth * dtype.itemsize <= gpu.shared_bytes


def resnet50_layers():
    """Yield each one's channels, side, filters, kernel and stride."""
    yield 3, 224, 64, 7, 2
    channels, side = 64, 56
    for width, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        yield from [(channels, side, width, 1, 1), (width, side, width, 3, stride)]
        yield channels, side, 4 * width, 1, stride
        channels, side = 4 * width, side // stride
        yield from [(width, side, channels, 1, 1), (channels, side, width, 1, 1)]
        yield width, side, width, 3, 1


def planned_passes(layer, **facts):
    """Return the forward's plan and the backward's, with None for one that is declined."""
    input, weight, bias, gradient = layer.tensors("meta")
    mask, plans = [layer.input_grad, True, layer.bias], []
    for op, *arguments in (
        ("convolution", input, weight, bias, *layer.options),
        ("convolution_backward", gradient, input, weight, None, *layer.options, mask),
    ):
        try:
            plans.append(plan_for(op, *arguments, **facts))
        except Decline:
            plans.append(None)
    return plans


def square_layer(batch, channels, side, filters, kernel, stride, layout, groups=1):
    shapes = (batch, channels, side, side), (filters, channels // groups, kernel, kernel)
    window = [stride] * 2, [kernel // 2] * 2, [1, 1]
    return Layer("", "bfloat16", *shapes, *window, groups, False, [layout] * 3, channels > 3)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("batch", [128, 256])
def test_resnet50_needs_few_variants(batch, layout):
    layers = [square_layer(batch, *each, layout) for each in resnet50_layers()]
    plans = [plan for each in layers for plan in planned_passes(each, force=False) if plan]
    variants = {each.variant for plan in plans for each in plan.launches}
    assert 2 <= sum(each.kernel is gemm for each in variants) <= 40


@pytest.mark.parametrize(
    ("layer", "is_taken"),
    [
        (square_layer(64, 3, 224, 64, 7, 2, "channels_last"), True),
        (square_layer(64, 96, 56, 96, 3, 1, "channels_last", groups=96), True),
        (square_layer(64, 64, 56, 64, 3, 1, "contiguous"), True),
        (square_layer(64, 256, 28, 256, 3, 1, "channels_last"), False),
        (square_layer(64, 256, 28, 256, 3, 1, "channels_last", groups=32), False),
    ],
    ids=["stem", "depthwise", "contiguous", "channels last", "resnext"],
)
def test_only_layers_that_gain_are_taken(layer, is_taken):
    assert [plan is not None for plan in planned_passes(layer, force=False)] == [is_taken] * 2


def test_a_backward_copies_each_contiguous_tensor_once():
    _, backward = planned_passes(square_layer(64, 64, 56, 128, 3, 1, "contiguous"))
    large = [each.span for each in backward.workspace if each.dtype is torch.bfloat16]
    assert sorted(large)[1:] == [2 * 64 * channels * 56 * 56 for channels in (64, 128)]
