"""The shape toolkit, against torch and NumPy."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support import ROOT
from torch_tritonops import shapes
from torch_tritonops.shapes import FastDivmod, MemOverlap

INT32_MAX = 2**31 - 1
SHAPES = st.lists(st.integers(0, 4), max_size=5).map(tuple)
BROADCAST_SHAPES = st.lists(st.sampled_from([0, 1, 1, 1, 3, 3, 4]), max_size=4).map(tuple)
FULL_SHAPES = st.lists(st.integers(2, 4), min_size=1, max_size=5).map(tuple)


@st.composite
def strided(draw, sizes=SHAPES):
    shape = draw(sizes)
    strides = draw(st.tuples(*[st.integers(0, 9)] * len(shape)))
    return torch.arange(400, dtype=torch.int16).as_strided(shape, strides, draw(st.integers(0, 3)))


def test_every_public_name_is_documented():
    page = (ROOT / "docs" / "shapes.md").read_text()
    assert [name for name in shapes.__all__ if f"`{name}" not in page] == []


@given(st.lists(BROADCAST_SHAPES, max_size=4))
def test_broadcasting_many_shapes_is_numpys(many):
    try:
        expected = np.broadcast_shapes(*many)
    except ValueError:
        with pytest.raises(ValueError, match="do not broadcast"):
            shapes.broadcast_shapes(many)
    else:
        assert shapes.broadcast_shapes(map(list, many)) == expected


@given(BROADCAST_SHAPES, BROADCAST_SHAPES)
def test_broadcasting_two_shapes_is_numpys(a, b):
    try:
        expected = np.broadcast_shapes(a, b)
    except ValueError:
        expected = None
    assert shapes.broadcastable(a, b) == (expected is not None)
    assert shapes.broadcastable_to(a, b) == (expected == b)
    assert expected is None or shapes.broadcast(a, b) == expected


@given(strided(BROADCAST_SHAPES), BROADCAST_SHAPES, st.integers(0, 3))
def test_broadcast_strides_are_those_of_expand(tensor, before, grown):
    shape = before + tuple(grown if size == 1 else size for size in tensor.shape)
    strides = shapes.broadcasted_stride(tensor.shape, tensor.stride(), shape)
    for size, ours, torchs in zip(shape, strides, tensor.expand(shape).stride(), strict=True):
        assert ours == torchs or size == 1


@given(SHAPES)
def test_dense_strides_and_volume_are_torchs(shape):
    assert shapes.volume(shape) == torch.empty(shape).numel()
    assert shapes.c_contiguous_stride(shape) == torch.empty(shape).stride()
    fortran = torch.empty_permuted(shape, list(range(len(shape)))[::-1])
    assert shapes.f_contiguous_stride(shape) == fortran.stride()


@given(SHAPES, st.data())
def test_ordered_strides_are_torchs(shape, data):
    order = data.draw(st.permutations(range(len(shape))))
    strides = shapes.ordered_stride(shape, order)
    assert strides == torch.empty_permuted(shape, order[::-1]).stride()
    if min(shape, default=2) > 1:
        assert shapes.stride_order(strides) == tuple(order)


def test_the_order_of_equal_and_negative_strides():
    assert shapes.stride_order((4, 4, 1)) == (2, 1, 0)
    assert shapes.stride_order((-1, 8, -2)) == (0, 2, 1)


@given(st.lists(st.integers(-1, 3), max_size=4))
def test_permutations(perm):
    assert shapes.is_valid_perm(perm) == (tuple(perm) in itertools.permutations(range(len(perm))))


@given(FULL_SHAPES, st.data())
def test_unravelling_is_numpys(shape, data):
    offset = data.draw(st.integers(0, math.prod(shape) - 1))
    assert shapes.unravel_index(offset, shape) == np.unravel_index(offset, shape)


def test_questions_about_several_tensors():
    square = torch.empty(3, 3)
    for question in shapes.all_the_same_shape, shapes.all_the_same_stride, shapes.all_c_contiguous:
        assert question([])
        assert question(iter([square, square.double()]))
        assert not question([square, square, square.T[:2]])
    assert shapes.all_the_same_shape([square, square.T])
    assert shapes.all_the_same_stride([square, square[:2]])


@given(strided())
def test_sizes_and_overlap_of_a_tensor(tensor):
    assert shapes.size_in_bytes(tensor) == tensor.numpy().nbytes
    repeats = len(tensor.unique()) < tensor.numel()
    verdict = shapes.has_internal_overlapping(tensor)
    assert verdict is not (MemOverlap.NO if repeats else MemOverlap.YES)


def test_each_verdict_on_overlap():
    matrix = torch.empty(4, 4)
    views = matrix.T, matrix[:1].expand(4, 4), matrix[:, :2]
    assert list(map(shapes.has_internal_overlapping, views)) == list(MemOverlap)


@pytest.mark.parametrize(
    ("shape", "strides", "fits"),
    [
        ((2, 3), (INT32_MAX - 2, 1), True),
        ((2, 3), (INT32_MAX - 1, 1), False),
        ((2**40,), (0,), True),
        ((0, 2), (1, 2**40), True),
        ((), (), True),
    ],
)
def test_int32_indexing_goes_by_the_largest_offset(shape, strides, fits):
    assert shapes.can_use_int32_index(torch.empty_strided(shape, strides, device="meta")) == fits


def test_restriding_gives_the_fixed_part_of_a_gather():
    tensor = torch.arange(30).view(5, 6)[1:]
    assert shapes.restride_dim(tensor, 0, (7, 2)).equal(tensor[:1, :2].expand(7, 2))
    assert shapes.restride_dim(tensor, -1, (4, 3), step=2).equal(tensor[:, ::2])
    assert shapes.restride_dim(tensor, 1, (2, 1), storage_offset=0).tolist() == [[0], [6]]


@given(FULL_SHAPES, st.data())
def test_compressing_dims_is_numpys_moveaxis(shape, data):
    slowest_first = data.draw(st.permutations(range(len(shape))))
    tensor = torch.empty_permuted(shape, slowest_first).normal_()
    dims = data.draw(st.lists(st.sampled_from(slowest_first), unique=True))
    moved = [dim for dim in slowest_first if dim in dims]
    result = shapes.dim_compress(tensor, [dim - len(shape) * (dim % 2) for dim in dims])
    assert result.is_contiguous()
    assert np.array_equal(result, np.moveaxis(tensor.numpy(), moved, range(-len(moved), 0)))
    assert shapes.dim_compress(tensor, 0).equal(tensor.movedim(0, -1))


@given(st.integers(1, 5000), st.lists(st.integers(0, 300), max_size=4))
def test_tiles_serve_the_innermost_first(max_tile, sizes):
    tile = shapes.tile_sizes(max_tile, *sizes)
    assert math.prod(tile) <= max_tile
    for dim, (side, size) in enumerate(zip(tile, sizes, strict=True)):
        assert side.bit_count() == 1
        assert side < 2 * max(size, 1)
        assert side >= size or 2 * math.prod(tile[dim:]) > max_tile


@given(st.integers(1, INT32_MAX) | st.integers(1, 1000), st.integers(0, INT32_MAX))
@example(1, INT32_MAX)
@example(INT32_MAX, INT32_MAX)
@example(2**30 + 1, 0)
def test_fast_division_is_exact(divisor, dividend):
    fast = FastDivmod(np.int32(divisor))
    assert fast.multiplier < 2**32
    last_multiple = INT32_MAX // divisor * divisor
    for n in dividend, INT32_MAX, last_multiple, last_multiple - 1:
        assert fast.divmod(np.int32(n)) == divmod(n, divisor)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (shapes.broadcast, ((2,), (3,)), "do not broadcast"),
        (shapes.broadcasted_stride, ((2,), (1,), (3,)), "does not broadcast"),
        (shapes.broadcasted_stride, ((2,), (), (2,)), "differ in length"),
        (shapes.unravel_index, (6, (2, 3)), "out of bounds"),
        (shapes.unravel_index, (-1, (2, 3)), "out of bounds"),
        (shapes.ordered_stride, ((2, 3), (0, 0)), "no permutation"),
        (shapes.ordered_stride, ((2, 3), (0,)), "no permutation"),
        (shapes.restride_dim, (torch.empty(2), 1, (2,)), "out of range"),
        (shapes.restride_dim, (torch.empty(2), 0, (2,), 2), "no view"),
        (shapes.dim_compress, (torch.empty(2, 2), (0, -2)), "twice"),
        (shapes.tile_sizes, (0, 4), "positive"),
        (FastDivmod, (0,), "got 0"),
        (FastDivmod, (2**31,), "got 2147483648"),
        (FastDivmod(3).divmod, (-1,), "got -1"),
        (FastDivmod(3).divmod, (2**31,), "got 2147483648"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


TAKING_A_SHAPE = {
    "volume": shapes.volume,
    "c_contiguous_stride": shapes.c_contiguous_stride,
    "f_contiguous_stride": shapes.f_contiguous_stride,
    "unravel_index": lambda shape: shapes.unravel_index(0, shape),
    "broadcast": lambda shape: shapes.broadcast(shape, [1]),
    "broadcast_shapes": lambda shape: shapes.broadcast_shapes([shape]),
    "broadcastable": lambda shape: shapes.broadcastable(shape, [1]),
    "broadcastable_to": lambda shape: shapes.broadcastable_to([1], shape),
    "broadcasted_stride": lambda shape: shapes.broadcasted_stride([1], [1], shape),
    "ordered_stride": lambda shape: shapes.ordered_stride(shape, [2, 1, 0]),
    "restride_dim": lambda shape: shapes.restride_dim(torch.empty(1, 1, 1), 0, shape),
}


@pytest.mark.parametrize("function", TAKING_A_SHAPE.values(), ids=TAKING_A_SHAPE)
def test_what_is_no_shape_is_refused(function):
    for bad, rule in [
        ([3, -2, 4], "no negative size"),
        ([3, 2.0, 4], "must hold integers"),
        (torch.tensor([1.5, 2, 3]), "must hold integers"),
        (7, "must be a sequence"),
        (itertools.repeat(1), "at most 1024 dims"),
    ]:
        with pytest.raises(ValueError, match=rule):
            function(bad)


@pytest.mark.parametrize(
    "call",
    [
        lambda bad: shapes.unravel_index(bad, [2, 2]),
        lambda bad: shapes.stride_order([bad]),
        lambda bad: shapes.is_valid_perm([0, bad]),
        lambda bad: shapes.ordered_stride([2, 2], [0, bad]),
        lambda bad: shapes.broadcasted_stride([2], [bad], [2]),
        lambda bad: shapes.tile_sizes(bad, 4),
        lambda bad: shapes.tile_sizes(4, bad),
        lambda bad: shapes.restride_dim(torch.empty(4), 0, [2], bad),
        lambda bad: shapes.dim_compress(torch.empty(2, 2), bad),
        FastDivmod,
        FastDivmod(3).divmod,
    ],
)
def test_no_other_argument_takes_a_float(call):
    for bad in 1.0, 1.5, None:
        with pytest.raises(ValueError, match="must hold integers"):
            call(bad)


def test_numpys_narrow_integers_do_not_overflow():
    shape = np.array([2, 2**20, 2**20], dtype=np.int32)
    strides = shapes.c_contiguous_stride(shape)
    assert strides == shapes.ordered_stride(shape, [2, 1, 0]) == (2**40, 2**20, 1)
    assert set(map(type, strides)) == {int}
    assert shapes.f_contiguous_stride(shape[::-1]) == strides[::-1]
    assert shapes.volume(shape) == 2**41
    assert shapes.unravel_index(2**40 + 5, shape) == (1, 0, 5)
    assert FastDivmod(np.int32(7)).divmod(np.int32(INT32_MAX)) == divmod(INT32_MAX, 7)
