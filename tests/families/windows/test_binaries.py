"""The kernels compile for each supported architecture, into the code that their plans expect."""

import pytest
import torch

from benchmarks.cases import WORKLOADS, all_cases, all_function_cases
from benchmarks.families.windows.functions import function_cases
from tests.families.opinfos import OPINFOS
from tests.families.windows.support import function_launch
from tests.support.binaries import (
    ARCHITECTURES,
    check_tiled,
    compiled,
    for_each_architecture,
    planned_bytes,
)
from tests.support.planning import bits_of, launch_of, meta, plan_for, planned
from torch_tritonops.families.windows.plan import plan_accumulate

KERNELS = {"im2col": "unfold", "col2im": "fold", "unfold_backward": "fold"}
WORKLOAD_CASES = [
    pytest.param(case.op, case, capability, id=f"{case.name}-{capability}")
    for case in all_cases()
    if case.op in KERNELS and case.dtype == "bfloat16"
    for capability in (ARCHITECTURES if case.workload in ("volo", "tnt") else (90,))
]
FUNCTION_CASES = [
    pytest.param(case, capability, id=f"{case.name}-{capability}")
    for case in all_function_cases()
    if case.dtype == "bfloat16"
    for capability in (ARCHITECTURES if case.workload == "spectrogram" else (90,))
]
SAMPLES = [
    *[
        (op, "typical", dtype)
        for op in ("im2col", "col2im")
        for dtype in (torch.bool, torch.float16, torch.float32, torch.complex128)
    ],
    *[
        (op, name, torch.float32)
        for op in ("im2col", "col2im")
        for name in ("huge_window", "long_window")
        if name in OPINFOS[op].samples
    ],
]


def kernel_of(launch, op):
    """Windows that do not overlap are a plain copy."""
    return "copy" if launch.variant.kernel.__name__ == "tiled" else KERNELS[op]


def check_function(launch, capability):
    """A border's loads may be narrower than planned."""
    binary, (load, store) = compiled(launch, capability), planned_bytes(launch)
    assert load in binary.access_bytes("ld")
    assert binary.access_bytes("st") == [store]
    assert not binary.has_atomics
    assert binary.shared_bytes <= 16 * 1024


@pytest.mark.sampled(1, per="op")
@pytest.mark.parametrize(("op", "case", "capability"), WORKLOAD_CASES)
def test_a_workload_has_its_planned_vectors(op, case, capability):
    launch = launch_of(case)
    check_tiled(launch, capability, kernel_of(launch, op))


@pytest.mark.sampled(1, per="capability")
@for_each_architecture
@pytest.mark.parametrize(("op", "name", "dtype"), SAMPLES, ids=str)
def test_a_sample_has_its_planned_vectors(op, name, dtype, capability):
    sample = OPINFOS[op].samples[name]
    (launch,) = plan_for(op, meta(sample.shape, dtype), *sample.arguments).launches
    check_tiled(launch, capability, kernel_of(launch, op))


@pytest.mark.sampled(1)
@for_each_architecture
@pytest.mark.parametrize("op", ["im2col", "col2im"])
def test_64_bit_indices_keep_the_planned_vectors(op, capability):
    sample = OPINFOS[op].typical
    (launch,) = plan_for(op, meta((2**31 + 1, *sample.shape[1:])), *sample.arguments).launches
    assert bits_of(launch).indices == 64
    check_tiled(launch, capability, KERNELS[op])


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("case", "capability"), FUNCTION_CASES)
def test_each_padding_mode_and_layout_has_its_planned_vectors(case, capability):
    check_function(function_launch(case), capability)


@pytest.mark.sampled(1)
@for_each_architecture
@pytest.mark.parametrize("dtype", ["uint8", "int64", "complex128"])
def test_a_mean_of_a_huge_signal_has_its_planned_vectors(dtype, capability):
    (workload,) = [each for each in WORKLOADS["functions"] if each["name"] == "whisper_frames"]
    for case in function_cases(workload | {"shape": [2**14, 1, 2**18]}, dtype):
        check_function(function_launch(case, "mean"), capability)


@pytest.mark.parametrize("is_tapered", [False, True])
def test_a_blend_moves_whole_vectors_whether_or_not_its_weights_vary_along_rows(is_tapered):
    weights = meta((8, 16)) if is_tapered else meta((8, 1)).expand(-1, 16)
    operands = meta((3, 8, 32)), meta((3, 3, 8, 16)), weights, meta((8, 32))
    (launch,) = planned(plan_accumulate, *operands, (0, 8, 16), (4, 0)).launches
    binary = compiled(launch, 90)
    assert binary.access_bytes("st") == [16]
    assert binary.access_bytes("ld") == ([16] if is_tapered else [4, 16])
