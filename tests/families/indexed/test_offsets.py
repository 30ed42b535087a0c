"""functional.offsets"""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import DEVICE
from tests.support.checks import variants_loaded, without_fallback, without_kernels
from tests.support.tensors import LAYOUTS
from torch_tritonops.functional import offsets


def expected_offsets(index, shape, strides, skip_dim=None, order="C"):
    positions = np.unravel_index(index.cpu().numpy(), shape, order) if shape else ()
    total = np.zeros(index.shape, np.int64)
    for dim, (position, stride) in enumerate(zip(positions, strides, strict=True)):
        total += position * stride * (skip_dim not in (dim, dim - len(shape)))
    return total.tolist()


def by_one_launch(*arguments, **options):
    with variants_loaded() as variants, without_fallback():
        result = offsets(*arguments, **options)
    assert len(variants) == 1
    assert (result.dtype, result.is_contiguous()) == (torch.int64, True)
    return result.tolist()


@settings(max_examples=40)
@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 7, 100]), max_size=4),
    order=st.sampled_from("CF"),
    dtype=st.sampled_from([torch.int32, torch.int64]),
    layout=st.sampled_from(["reversed", "sliced", "expanded"]),
    data=st.data(),
)
def test_offsets_are_numpys(shape, order, dtype, layout, data):
    strides = data.draw(st.tuples(*[st.sampled_from([0, 1, 3, 21, -5, 2**33])] * len(shape)))
    skip_dim = data.draw(st.sampled_from([None, *range(-len(shape), len(shape))]))
    index = LAYOUTS[layout](torch.randint(math.prod(shape), (3, 11), dtype=dtype, device=DEVICE))
    arguments, options = (index, shape, strides), {"skip_dim": skip_dim, "order": order}
    expected = expected_offsets(*arguments, **options)
    assert by_one_launch(*arguments, **options) == expected
    with without_kernels():
        assert offsets(*arguments, **options).tolist() == expected


@pytest.mark.parametrize("shape", [(2,) * 30, (2**31 - 1,), (46341, 46340), (3, 2**20, 2**34 + 1)])
def test_high_ranks_and_huge_arrays(shape):
    count, strides = math.prod(shape), range(1, len(shape) + 1)
    index = torch.tensor([0, 1, count // 3, count - 2, count - 1], device=DEVICE)
    assert by_one_launch(index, shape, strides) == expected_offsets(index, shape, strides)


def test_an_index_of_no_dims_or_no_elements():
    assert by_one_launch(torch.tensor(5, device=DEVICE), (2, 3), (1, 10)) == 21
    assert offsets(torch.empty(0, 2, dtype=torch.int32, device=DEVICE), (0,), (1,)).shape == (0, 2)


def test_the_fixed_part_and_the_index_make_a_gather():
    table = torch.randn(6, 5, 4, device=DEVICE).permute(2, 0, 1)
    index = torch.randint(6, (4, 9, 3), device=DEVICE)
    linear = torch.arange(index.numel(), device=DEVICE).view(index.shape)
    fixed = offsets(linear, index.shape, table.stride(), skip_dim=1)
    memory = table.as_strided((table.numel(),), (1,))
    assert memory[fixed + index * table.stride(1)].equal(table.gather(1, index))


@pytest.mark.parametrize("bad", [-1, 6, 2**32])
def test_an_index_outside_the_array_raises_on_the_cpu(bad):
    with pytest.raises(IndexError, match="out of bounds"):
        offsets(torch.tensor([0, bad]), (2, 3), (3, 1))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"index": torch.zeros(1)}, TypeError, "got torch.float32"),
        ({"index": [0]}, TypeError, "got list"),
        ({"shape": (2, 1.5)}, TypeError, "integer"),
        ({"shape": (2,)}, ValueError, "differ in length"),
        ({"shape": (2, -3)}, ValueError, "negative"),
        ({"shape": (2, 0)}, ValueError, "no element"),
        ({"shape": (2**32, 2**32)}, ValueError, "overflows"),
        ({"strides": (2**62, 2**62)}, ValueError, "overflows"),
        ({"skip_dim": -3}, ValueError, "skip_dim -3"),
        ({"order": "K"}, ValueError, "got 'K'"),
    ],
)
def test_bad_arguments_are_refused(change, error, message):
    good = {"index": torch.tensor([0], device=DEVICE), "shape": (2, 3), "strides": (3, 1)}
    with pytest.raises(error, match=message):
        offsets(**good | change)


def test_it_compiles_as_one_call():
    index = torch.arange(6, device=DEVICE)
    compiled = torch.compile(offsets, fullgraph=True, backend="aot_eager")
    assert compiled(index, (2, 3), (1, 10), order="F").tolist() == [0, 1, 10, 11, 20, 21]
