"""What the convolutions and the dynamic filter accept, and the errors for all else."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.families.conv.support import by_kernels
from tests.support import DEVICE
from tests.support.tensors import whole_numbers
from torch_tritonops import InvalidProblemError, UnsupportedError
from torch_tritonops.functional import conv1d, conv2d, dynamic_filter2d
from torch_tritonops.functional.geometry import parse_geometry


def ones(*shape, **options):
    return torch.ones(shape, **{"device": DEVICE, **options})


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "options",
    [
        {"padding": "same", "dilation": (1, 3)},
        {"padding": "valid", "stride": [2]},
        {"padding": (1,), "stride": torch.Size([2, 1]), "groups": np.int64(1)},
    ],
    ids=str,
)
def test_arguments_mean_what_they_do_to_pytorch(options):
    image, weight = whole_numbers((1, 2, 6, 7)), whole_numbers((3, 2, 4, 2))
    with by_kernels():
        assert conv2d(image, weight, **options).equal(F.conv2d(image, weight, **options))


def test_a_signals_padding_may_be_a_pair():
    signal, weight = whole_numbers((1, 2, 6)), whole_numbers((3, 2, 3))
    with by_kernels():
        assert conv1d(signal, weight, padding=(2, 0)).equal(F.conv1d(F.pad(signal, (2, 0)), weight))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": [1.0]}, "input must be a tensor, got list"),
        ({"weight": None}, "weight must be a tensor, got NoneType"),
        ({"bias": 1.0}, "bias must be a tensor, got float"),
        ({"input": ones(5, 5)}, r"weight must have 4 dims.*\(6, 4, 3, 3\) and \(5, 5\)"),
        ({"weight": ones(6, 4, 3)}, r"weight must have 4 dims.*\(6, 4, 3\)"),
        ({"input": ones(2, 3, 5, 5)}, r"input must have 4 channels for weight .* got 3"),
        ({"input": ones(2, 4, 0, 5)}, "input's dims must be positive"),
        ({"weight": ones(0, 4, 3, 3)}, r"all positive, got shape \(0, 4, 3, 3\)"),
        ({"weight": ones(6, 4, 0, 3)}, r"kernel_size must be positive, got \(0, 3\)"),
        ({"weight": ones(6, 4, 6, 3)}, "no window fits"),
        ({"groups": 0}, "groups must be positive, got 0"),
        ({"groups": 2.0}, "groups must hold integers, got 2.0"),
        ({"groups": 4}, "groups must divide the 6 output channels of weight, got 4"),
        ({"groups": 2}, "input must have 8 channels"),
        ({"bias": ones(5)}, r"bias must have shape \(6,\), got \(5,\)"),
        ({"bias": ones(6, 1)}, r"bias must have shape \(6,\), got \(6, 1\)"),
        ({"bias": ones(6).double()}, "bias must have the input's dtype torch.float32"),
        ({"weight": ones(6, 4, 3, 3).half()}, "weight must have .* got torch.float16"),
        ({"weight": ones(6, 4, 3, 3, device="meta")}, "weight must have .* on meta"),
        ({"stride": 0}, "stride must be positive, got 0"),
        ({"dilation": (1, 1, 1)}, "dilation must be an integer or have one entry"),
        ({"padding": -1}, "padding must not be negative"),
        ({"padding": 5, "padding_mode": "reflect"}, "padding must be less than the size"),
        ({"padding_mode": "mirror"}, "padding_mode must be one of"),
        ({"padding": 2**31 - 1}, "the sizes overflow"),
    ],
)
def test_a_bad_convolution(changes, message):
    with pytest.raises(InvalidProblemError, match=message):
        conv2d(**{"input": ones(2, 4, 5, 5), "weight": ones(6, 4, 3, 3), **changes})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"weight": ones(2, 2, 9, 5, 5)},
            r"is \(2, groups, 9, 3, 3\), got shape \(2, 2, 9, 5, 5\)",
        ),
        ({"weight": ones(1, 2, 9, 3, 3)}, r"is \(2, groups, 9, 3, 3\)"),
        ({"weight": ones(2, 18, 3, 3)}, r"is \(2, groups, 9, 3, 3\)"),
        ({"weight": ones(2, 3, 9, 3, 3)}, "groups must divide the 4 channels of input, got 3"),
        ({"weight": ones(2, 0, 9, 3, 3)}, "groups must divide the 4 channels of input, got 0"),
        ({"input": ones(4, 5, 5)}, r"must have a batch.*got shape \(4, 5, 5\)"),
        ({"input": ones(5, 5)}, "with or without a batch"),
        ({"kernel_size": 7}, "no window fits"),
    ],
)
def test_a_bad_dynamic_filter(changes, message):
    good = {"input": ones(2, 4, 5, 5), "weight": ones(2, 2, 9, 3, 3), "kernel_size": 3}
    with pytest.raises(InvalidProblemError, match=message):
        dynamic_filter2d(**good | changes)


@pytest.mark.parametrize("dtype", [torch.int64, torch.complex64, torch.float8_e5m2], ids=str)
def test_a_dtype_that_is_not_supported(dtype):
    with pytest.raises(UnsupportedError, match=f"got dtype {dtype}"):
        conv1d(ones(1, 1, 4).to(dtype), ones(1, 1, 2).to(dtype))


def test_the_op_checks_a_gradient_as_it_does_an_input():
    geometry = parse_geometry(1, 3, 1, 0, 1, "zeros", "columns")
    with pytest.raises(InvalidProblemError, match=r"gradient must have shape \(1, 2, 6\)"):
        torch.ops.torch_tritonops.convolution(
            ones(2, 4, 3), ones(1, 2, 5), None, 0, (1, 4, 8), False, 1, *geometry
        )


def test_meta_tensors_give_the_shape():
    image, weight = ones(2, 4, 9, 9, device="meta"), ones(6, 2, 3, 3, device="meta")
    assert conv2d(image, weight, stride=2, groups=2).shape == (2, 6, 4, 4)
