"""The plans that a GPU would get for a convolution."""

import math
import random

import pytest
import torch

from benchmarks.cases import WORKLOADS
from torch_tritonops.plans.product_tiles import Gpu

from .support.planning import convolution_plans


@pytest.mark.parametrize("workload", WORKLOADS["convolutions"], ids=lambda each: each["name"])
def test_scratch_is_far_smaller_than_the_columns(workload):
    of_image, of_weight, forward = convolution_plans(workload)
    windows = math.prod(forward.sizes) // workload["out_channels"]
    columns = 2 * windows * math.prod(of_weight.sizes[1:])
    assert (forward.scratch, of_image.scratch) == ((), ())
    assert sum(map(math.prod, of_weight.scratch)) <= columns / 2


def test_new_image_sizes_soon_stop_compiling():
    chance, variants = random.Random(0), []
    for _ in range(200):
        shape = [chance.randint(2, 32), 64, chance.randint(20, 200), chance.randint(20, 200)]
        workload = {"shape": shape, "out_channels": 64, "kernel": 3, "padding": 1, "stride": 1}
        variants += [each.variant for plan in convolution_plans(workload) for each in plan.launches]
    assert len(set(variants)) <= 20


def test_a_wide_stride_needs_few_launches():
    workload = {"shape": [4, 8, 16000], "out_channels": 8, "kernel": 400, "padding": 7}
    of_image, *_ = convolution_plans(workload | {"stride": 160})
    assert len(of_image.launches) <= 4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_tiles_fit_the_smallest_shared_memory(dtype):
    """That of sm_86."""
    gpu = Gpu(82, 99 * 1024)
    for workload in WORKLOADS["convolutions"]:
        for plan in convolution_plans(workload, dtype, True, gpu):
            for launch in plan.launches:
                if launch.variant.kernel.__name__ == "multiply":
                    _, left, right, *_, pipeline = launch.variant.parameters
                    step = (left.rows.cut.tile + right.columns.cut.tile) * left.columns.cut.tile
                    assert pipeline.stages * step * dtype.itemsize <= gpu.shared_bytes
