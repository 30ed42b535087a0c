"""What users stored with format version 1 still opens.

The files in stored/ were written by commit 84d6524 with torch 2.11. Never write them again.
"""

import pickle

import pytest
import torch
from torch.testing import assert_close

import torch_tritonops as tto
from tests.families.conv.support import Convolution, DynamicFilter
from tests.families.windows.support import Windows
from tests.support import DEVICE, ROOT
from tests.support.tensors import whole_numbers

STORED = ROOT / "tests" / "stored"
PATCHES = {"padding": 1, "stride": 2, "mode": "reflect", "layout": "patches"}


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pickled_modules(rank):
    unfold, fold = torch.load(STORED / "modules.pt", DEVICE, weights_only=False)[rank - 1]
    assert type(unfold) is getattr(tto.nn, f"Unfold{rank}d")
    assert type(fold) is getattr(tto.nn, f"Fold{rank}d")
    windows, weight = Windows.of((6,) * rank, 3, **PATCHES), torch.arange(1.0, 1 + 3**rank)
    image, matrix = whole_numbers((1, 2, *windows.size)), whole_numbers(windows.matrix_shape(1, 2))
    assert_close(unfold(image).cpu(), windows.expected_unfold(image))
    assert_close(fold(matrix).cpu(), windows.expected_fold(matrix, "mean", weight.view([3] * rank)))


def test_pickled_descriptors():
    options = {"padding_mode": "circular", "layout": "patches", "reduce": "mean"}
    descriptors = pickle.loads((STORED / "descriptors.pkl").read_bytes())
    assert descriptors == [
        tto.Im2ColDescriptor(2, 3, (6, 8), 3, 1, ((1, 0), (0, 2)), 2, torch.float64, **options),
        tto.Im2ColDescriptor(1, 2, 9, 4, 2, "same"),
    ]
    shapes = [tto.Im2ColPlan.select(each).output_shape for each in descriptors]
    assert shapes == [(2, 12, 27), (1, 8, 9)]


def test_an_exported_program_with_each_of_our_ops():
    program = torch.export.load(STORED / "program.pt2")
    assert str(program.graph).count("torch.ops.torch_tritonops.") == 5
    size, index = (6, 4), torch.arange(6, device=DEVICE)
    image, weight, bias = map(whole_numbers, [(3, 4, *size), (6, 4, 3, 3), (6,)])
    # It was traced on the CPU, and asserts nothing of devices.
    folded, offsets = program.module()(image, weight, bias, index)

    layer = Convolution(Windows.of(size, 3, padding=1, mode="replicate"), 4, 6)
    taps = layer.reference(image, weight, bias).unflatten(1, (2, 3))
    dynamic = DynamicFilter(Windows.of(size, (1, 3), padding=(0, 1)), 2, 2)
    windows = Windows.of(size, 3, **PATCHES)
    expected = windows.expected_fold(windows.expected_unfold(dynamic.reference(image, taps)))
    assert_close(folded.cpu(), expected)
    assert offsets.tolist() == [0, 10, 20, 1, 11, 21]


def test_the_schemas_are_those_of_stored_programs():
    geometry = (
        "int[] kernel_size, int[] dilation, int[] before, int[] after, int[] stride, str rule, "
        "str padding_mode, str layout"
    )
    filter = (
        "Tensor first, Tensor second, Tensor? bias, int wanted, SymInt[] shape, "
        f"bool channels_last, int groups, {geometry}"
    )
    for name, arguments in {
        "unfold": f"Tensor input, {geometry}",
        "fold": f"Tensor input, Tensor? weight, SymInt[] size, str reduce, {geometry}",
        "convolution": filter,
        "dynamic_filter": filter,
        "offsets": "Tensor index, SymInt[] sizes, SymInt[] steps",
    }.items():
        schema = getattr(torch.ops.torch_tritonops, name).default._schema
        assert str(schema) == f"torch_tritonops::{name}({arguments}) -> Tensor"
