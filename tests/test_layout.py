"""Layouts, loops and windows."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torch_tritonops.layout import Dim, Layout, coalesce
from torch_tritonops.window import Slide, Window

SHAPES = st.lists(st.integers(0, 4), max_size=5).map(tuple)


@given(SHAPES, st.data())
def test_a_layout_agrees_with_torch(shape, data):
    strides = data.draw(st.tuples(*[st.integers(0, 4)] * len(shape)))
    tensor, layout = torch.empty_strided(shape, strides), Layout(shape, strides, 4)
    assert layout.is_contiguous == tensor.is_contiguous()
    assert layout.span == tensor.untyped_storage().nbytes()
    if tensor.numel():
        assert layout.is_dense == (torch._debug_has_internal_overlap(tensor) == 0)
    places = torch.arange(100).as_strided(shape, strides).flatten()
    assert not layout.is_injective or len(places.unique()) == len(places)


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


@pytest.mark.parametrize(
    ("sizes", "strides", "run"),
    [((3, 5), (8, 1), 10), ((5, 3), (1, 5), 30), ((4, 1, 2), (2, 9, 1), 16), ((3,), (2,), 2)],
)
def test_a_run_ends_at_the_first_gap(sizes, strides, run):
    assert Layout(sizes, strides, 2).run == run
