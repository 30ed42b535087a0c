"""Operands, loops and windows."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from torch_tritonops.core.loops import (
    Loop,
    coalesce,
    in_groups,
    in_halves,
    max_offset,
    vector_width,
)
from torch_tritonops.core.operand import Operand
from torch_tritonops.core.window import Slide, Window

SHAPES = st.lists(st.integers(0, 4), max_size=5).map(tuple)


@given(SHAPES, st.data())
def test_an_operand_agrees_with_torch(shape, data):
    strides = data.draw(st.tuples(*[st.integers(0, 4)] * len(shape)))
    tensor, operand = torch.empty_strided(shape, strides), Operand(shape, strides, torch.float32)
    assert operand.is_contiguous == tensor.is_contiguous()
    assert operand.span == tensor.untyped_storage().nbytes()
    if tensor.numel():
        assert operand.is_dense == (torch._debug_has_internal_overlap(tensor) == 0)
    places = torch.arange(100).as_strided(shape, strides).flatten()
    assert not operand.is_injective or len(places.unique()) == len(places)


def visits(loops, operands=3):
    """Each operand's offset at each iteration, in order."""
    counters = itertools.product(*(range(loop.size) for loop in reversed(loops)))
    return [
        [
            sum(n * x.strides[at] for n, x in zip(each, loops[::-1], strict=True))
            for at in range(operands)
        ]
        for each in counters
    ]


STRIDES = st.sampled_from([0, 1, 2, 4, -2])
LOOPS = st.lists(
    st.tuples(st.integers(1, 4), st.tuples(*[STRIDES] * 3)).map(lambda x: Loop(*x)), max_size=4
)


@given(LOOPS)
def test_coalescing_keeps_the_addresses_and_their_order(loops):
    assert visits(coalesce(loops)) == visits(loops)


def test_coalescing_merges_only_what_continues_in_every_operand():
    assert coalesce([Loop(2, (1, 1)), Loop(1, (9, 9)), Loop(3, (2, 2))]) == (Loop(6, (1, 1)),)
    assert len(coalesce([Loop(2, (1, 1)), Loop(3, (4, 2))])) == 2


@given(LOOPS)
def test_the_bound_on_an_offset_is_reached(loops):
    offsets = [each[1] for each in visits(loops)]
    assert max_offset(loops, 1) == max(offsets) - min(offsets)


@given(LOOPS, st.integers(0, 4), st.sampled_from([2, 4, 8, 16]), st.sampled_from([0, 1, 2, 8]))
def test_vectors_of_the_proven_width_are_aligned_and_contiguous(loops, fast, alignment, origin):
    loops = (Loop(4, (1, 1, 1)), *loops)
    operand = Operand((), (), torch.half, alignment=alignment, origin=origin)
    width = vector_width(operand, 1, loops[: 1 + fast], loops[1 + fast :])
    vectors = torch.tensor(visits(loops))[:, 1].view(-1, width) + origin
    assert alignment % (2 * width) == 0
    assert not (vectors[:, 0] % width).any()
    assert (vectors.diff() == 1).all()


@pytest.mark.parametrize(("apart", "width"), [(12, 4), (16, 4), (14, 2), (13, 1)])
def test_the_width_of_a_vector_in_rows_of_12_floats(apart, width):
    operand = Operand((), (), torch.float32)
    assert vector_width(operand, 0, (Loop(12, (1,)),), (Loop(5, (apart,)),)) == width


def test_halves_and_groups_reach_the_same_bytes():
    loops = Loop(4, (1, 1)), Loop(3, (4, 6))
    assert in_groups(loops, 2, 2) == (Loop(2, (1, 1)), Loop(3, (2, 3)))
    assert visits(in_halves(in_groups(loops, 2, 2)), 2) == visits(loops, 2)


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
def test_contiguous_bytes_end_at_the_first_gap(sizes, strides, run):
    assert Operand(sizes, strides, torch.half).contiguous_bytes == run
