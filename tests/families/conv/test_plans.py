"""The plans that a GPU would get for a convolution."""

import math
import random

import pytest
import torch

from benchmarks.cases import WORKLOADS
from tests.families.conv.support import convolution_plans
from torch_tritonops.core.plan import Device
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
