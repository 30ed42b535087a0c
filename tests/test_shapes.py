"""The integer maths."""

import itertools

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from torch_tritonops.layout import Dim, Layout, Slide, Window, coalesce
from torch_tritonops.shapes import INT32_MAX, c_contiguous_stride, reciprocal

SHAPES = st.lists(st.integers(0, 4), max_size=5).map(tuple)


@given(st.integers(1, INT32_MAX) | st.integers(1, 1000), st.integers(0, INT32_MAX))
@example(1, INT32_MAX)
@example(INT32_MAX, INT32_MAX)
@example(2**30 + 1, 0)
def test_a_reciprocal_divides_exactly(divisor, dividend):
    multiplier, shift = reciprocal(divisor)
    assert multiplier < 2**32
    last_multiple = INT32_MAX // divisor * divisor
    for n in dividend, INT32_MAX, last_multiple, last_multiple - 1:
        assert (2 * n * multiplier) >> 32 >> shift == n // divisor


@pytest.mark.parametrize("divisor", [0, -1, 2**31])
def test_a_reciprocal_refuses_what_it_cannot_divide_by(divisor):
    with pytest.raises(ValueError, match=f"got {divisor}"):
        reciprocal(divisor)


@given(SHAPES)
def test_contiguous_strides_are_torchs(shape):
    assert c_contiguous_stride(shape) == torch.empty(shape).stride()


@given(SHAPES, st.data())
def test_a_layout_agrees_with_torch(shape, data):
    strides = data.draw(st.tuples(*[st.integers(0, 4)] * len(shape)))
    tensor, layout = torch.empty_strided(shape, strides), Layout(shape, strides, 4)
    assert layout.is_contiguous == tensor.is_contiguous()
    assert layout.span == tensor.untyped_storage().nbytes()


def visits(dims):
    turns = itertools.product(*(range(dim.size) for dim in reversed(dims)))
    steps = [(dim.source, dim.target, dim.positions[0]) for dim in reversed(dims)]
    return [
        [
            sum(turn * step[side] for turn, step in zip(each, steps, strict=True))
            for side in range(3)
        ]
        for each in turns
    ]


STRIDES = st.sampled_from([0, 1, 2, 4])


@given(
    st.lists(st.builds(Dim, st.integers(1, 2), STRIDES, STRIDES, st.tuples(STRIDES)), max_size=5)
)
def test_coalescing_keeps_the_addresses_and_their_order(dims):
    assert visits(coalesce(dims)) == visits(dims)


def test_coalescing_merges_only_what_continues_on_both_sides():
    assert coalesce([Dim(2, 1, 1), Dim(1, 9, 9), Dim(3, 2, 2)]) == (Dim(6, 1, 1),)
    assert len(coalesce([Dim(2, 1, 1), Dim(3, 4, 2)])) == 2


def test_the_window_count_rounds_down():
    assert Slide(kernel=3, stride=2).windows(2) == 0
    assert Window.of((3, 2), (2, 1), (1, 0), (2, 3)).counts((9, 8)) == (4, 3)


@pytest.mark.parametrize("rank", [0, 4])
def test_a_window_has_one_to_three_dims(rank):
    with pytest.raises(ValueError, match="1 to 3"):
        Window((Slide(2),) * rank)
