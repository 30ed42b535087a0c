"""The kernels compile for each supported architecture, into the code that their plans expect."""

import re

import pytest
import torch

from benchmarks.cases import WORKLOADS
from tests.families.conv.support import convolution_plans, filter_plans
from tests.support.binaries import compiled, for_each_architecture
from tests.support.planning import H100
from torch_tritonops.families.conv.problem import DGRAD, FPROP, WGRAD
from torch_tritonops.functional.filters.calls import DYNAMIC_FILTER, Call
from torch_tritonops.functional.geometry import parse_geometry

LAYERS = {each["name"]: each for each in WORKLOADS["convolutions"]}
LAYER = LAYERS["resnet_14"]
SIGNAL = {"out_channels": 8, "kernel": 3, "padding": 1, "stride": 1}
ONE_ELEMENT = {"shape": [1, 1, 1], "out_channels": 1, "kernel": 1, "padding": 0, "stride": 1}

for_each_direction = pytest.mark.parametrize("direction", [DGRAD, WGRAD, FPROP])


def gpu(capability):
    return H100._replace(capability=capability)


def binaries_of(plan, capability=90, divides=False):
    binaries = [compiled(launch, capability) for launch in plan.launches]
    assert binaries
    assert not any(each.has_atomics for each in binaries)
    assert divides or not any(each.divides for each in binaries if each.name != "tritonops_reduce")
    return binaries


def check_gemm(plan, capability, tensor_cores):
    gemms = [each for each in binaries_of(plan, capability) if each.name == "tritonops_multiply"]
    assert gemms
    for gemm in gemms:
        assert tensor_cores in (None, "mma" in gemm.ptx)
        assert set(re.findall(r"cp\.async\.c[ag].*\], (0x\w+)", gemm.ptx)) == {"0x10"}


@pytest.mark.sampled(1)
@for_each_architecture
@for_each_direction
def test_each_direction_has_tensor_cores_and_wide_asynchronous_copies(direction, capability):
    plans = convolution_plans(LAYER, device=gpu(capability))
    check_gemm(plans[direction], capability, True)


@pytest.mark.sampled(1)
@for_each_architecture
@pytest.mark.parametrize("kind", ["tf32", "float32", "float64"])
def test_wider_floats_use_tensor_cores_unless_that_would_round_them(kind, capability):
    dtype = torch.float64 if kind == "float64" else torch.float32
    is_left_out = kind == "float64" and capability not in (80, 90)  # by the GPU or by Triton
    plan = convolution_plans(LAYER, dtype, kind == "tf32", gpu(capability))[FPROP]
    check_gemm(plan, capability, None if is_left_out else kind != "float32")


@pytest.mark.exhaustive
def test_64_bit_offsets_keep_the_wide_copies():
    wide = LAYERS["cyclegan"] | {"shape": [4096, 256, 64, 64]}
    check_gemm(convolution_plans(wide)[FPROP], 90, True)


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("layer", "direction"),
    [
        *[(LAYER | {"groups": 256}, each) for each in (DGRAD, WGRAD, FPROP)],
        *[(SIGNAL | {"shape": [1, 8, 2**31 + 5]}, each) for each in (WGRAD, FPROP)],
        *[(LAYER | {"groups": 256, "padding_mode": "reflect"}, each) for each in (WGRAD, FPROP)],
        (ONE_ELEMENT, FPROP),
    ],
)
def test_an_unusual_layer_has_no_atomics_and_divides_only_64_bit_indices(layer, direction):
    binaries_of(convolution_plans(layer)[direction], divides=max(layer["shape"]) > 2**31)


def test_split_k_is_summed_without_atomics():
    launch = convolution_plans(LAYER)[WGRAD].launches[-1]
    binary = compiled(launch, 90)
    assert (binary.name, binary.has_atomics) == ("tritonops_reduce", False)


@pytest.mark.sampled(1)
@for_each_direction
def test_in_a_dynamic_filter_each_thread_has_all_of_its_channels(direction):
    geometry = parse_geometry(2, 3, 1, 1, 1, "zeros", "columns")
    shapes = [(2, 40, 9, 9), (2, 1, 9, 9, 9), (2, 40, 9, 9)]
    call = Call(DYNAMIC_FILTER, FPROP, (), False, 1, geometry)
    plan = filter_plans(call, shapes, torch.bfloat16)[direction]
    assert not any(binary.shared_bytes for binary in binaries_of(plan))
