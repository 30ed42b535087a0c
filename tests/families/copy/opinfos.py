"""Samples and bad inputs for the ops that are copies."""

import torch

from tests.support import references
from tests.support.samples import FLOAT8, MOVED, OpInfo, Sample, Values
from torch_tritonops.families.expressions.ops.copies import PLAIN_DTYPES

SHAPE = 2, 16, 5, 8

RARE = torch.float8_e8m0fnu, torch.complex32, torch.uint16, torch.uint32, torch.uint64


def copied(tensor, shape, out=None):
    return (tensor.new_empty(shape) if out is None else out).copy_(tensor)


def joined(first, others, dim, **out):
    return torch.cat([first, *others], dim, **out)


COPY = OpInfo(
    name="copy_",
    function=copied,
    reference=references.copy,
    dtypes=(*MOVED, *FLOAT8, *RARE),
    samples={
        "typical": Sample(SHAPE, (SHAPE,)),
        "new_dims": Sample((5, 8), (SHAPE,)),
        "grown_dims": Sample((2, 1, 5, 1), (SHAPE,)),
        "one_element": Sample((), ((3, 4),)),
        "no_dims": Sample((), ((),)),
        "empty": Sample((1, 3), ((0, 3),)),
        "rank_twelve": Sample((2, 1) * 6, ((2,) * 12,)),
    },
    errors={
        "other_size": Sample((2, 3), ((2, 4),)),
        "more_dims": Sample((1, 2, 3), ((2, 3),)),
        "would_shrink": Sample((2, 3), ((1, 3),)),
    },
    op_db_name=None,
)


UNSQUEEZE_COPY = OpInfo(
    name="unsqueeze_copy",
    reference=references.unsqueeze_copy,
    dtypes=COPY.dtypes,
    samples={
        "typical": Sample((2, 16, 5, 8), (1,)),
        "last": Sample((3, 5), (2,)),
        "first_by_negative": Sample((3, 5), (-3,)),
        "no_dims": Sample((), (-1,)),
        "empty": Sample((3, 0, 2), (1,)),
        "ones": Sample((1, 7, 1), (0,)),
        "several_tiles": Sample((3, 130, 70), (0,)),
        "three_colours": Sample((2, 3, 20, 24), (0,)),
        "rank_twelve": Sample((2,) * 12, (5,)),
    },
    errors={
        "dim_too_large": Sample((2, 3), (3,)),
        "dim_too_small": Sample((2, 3), (-4,)),
        "dim_of_no_dims": Sample((), (1,)),
        "huge_dim": Sample((2, 3), (2**63 - 1,)),
    },
    op_db_name="unsqueeze_copy",
)


def pieces(dim, first, *others):
    return Sample(first, (list(map(Values, others)), dim))


CAT = OpInfo(
    name="cat",
    function=joined,
    reference=references.cat,
    dtypes=(*MOVED, *FLOAT8),
    samples={
        "typical": pieces(1, SHAPE, (2, 3, 5, 8)),
        "first_dim": pieces(0, (3, 7), (1, 7), (2, 7)),
        "last_dim": pieces(-1, (3, 4, 8), (3, 4, 16)),
        "interleaved": pieces(2, *[(9, 5, 1)] * 3),
        "alone": pieces(0, (4, 3)),
        "vectors": pieces(0, (5,), (1,), (12,)),
        "five_dims": pieces(2, (2, 3, 1, 4, 2), (2, 3, 2, 4, 2)),
        "an_empty_one": pieces(1, (2, 3), (2, 0), (2, 1)),
        "after_an_empty_vector": pieces(1, (0,), (2, 3), (0,), (2, 1)),
        "all_empty": pieces(1, (0, 2), (0, 3)),
        "twenty": pieces(1, *[(2, 1 + n % 3, 4) for n in range(20)]),
    },
    errors={
        "other_size": pieces(0, (2, 3), (2, 4)),
        "other_rank": pieces(0, (2, 3), (2, 3, 1)),
        "empty_but_no_vector": pieces(0, (2, 3), (0, 0)),
        "no_dims": pieces(0, (), ()),
        "one_without_dims": pieces(0, (2,), ()),
        "dim_too_large": pieces(2, (2, 3), (2, 3)),
        "dim_too_small": pieces(-3, (2, 3), (2, 3)),
    },
    op_db_name="cat",
)

ROLL = OpInfo(
    name="roll",
    reference=references.roll,
    dtypes=MOVED,
    samples={
        "typical": Sample(SHAPE, ((3, -2), (1, 2))),
        "last": Sample((3, 16), ((4,), (-1,))),
        "every_dim": Sample((3, 4, 5), ((1, 2, 3), (0, 1, 2))),
        "a_dim_twice": Sample((3, 7), ((2, 4), (1, -1))),
        "whole_turns": Sample((3, 4), ((-6, 400), (0, 1))),
        "flattened": Sample((3, 1, 5), ((7,), ())),
        "no_dims": Sample((), ((1,), ())),
        "empty": Sample((3, 0), ((1, 1), (0, 1))),
    },
    errors={
        "no_shifts": Sample((2, 3), ((), ())),
        "too_few_dims": Sample((2, 3), ((1, 1), (0,))),
        "two_shifts_flattened": Sample((2, 3), ((1, 1), ())),
        "dim_too_large": Sample((2, 3), ((1,), (2,))),
        "dim_of_no_dims": Sample((), ((1,), (0,))),
    },
    op_db_name="roll",
)

FLIP = OpInfo(
    name="flip",
    reference=references.flip,
    dtypes=MOVED,
    samples={
        "typical": Sample(SHAPE, ((1, 3),)),
        "first": Sample((5, 16), ((0,),)),
        "every_dim": Sample((3, 4, 5), ((2, 0, -2),)),
        "none": Sample((3, 4), ((),)),
        "ones": Sample((1, 7, 1), ((0, 2),)),
        "no_dims": Sample((), ((-1,),)),
        "empty": Sample((3, 0), ((0, 1),)),
    },
    errors={
        "repeated": Sample((2, 3), ((1, -1),)),
        "dim_too_large": Sample((2, 3), ((2,),)),
        "dim_of_no_dims": Sample((), ((1,),)),
    },
    op_db_name="flip",
)

PAD = OpInfo(
    name="constant_pad_nd",
    reference=references.pad,
    dtypes=MOVED,
    samples={
        "typical": Sample(SHAPE, ((1, 2, 0, 3), 1)),
        "whole_vectors": Sample((3, 16), ((4, 8), -0.0)),
        "first_dim": Sample((3, 4, 8), ((0, 0, 0, 0, 2, 1), 7)),
        "cropped_and_padded": Sample((4, 5), ((-2, 3, 1, -1), 2.5)),
        "only_cropped": Sample((4, 5), ((-1, -2, 0, -3), 0)),
        "cropped_to_nothing": Sample((4, 5), ((-2, -3), 0)),
        "only_padding_left": Sample((4, 5), ((-5, 2), 3)),
        "none": Sample((4, 5), ((), 0)),
        "of_an_empty_dim": Sample((3, 0), ((1, 1), 5)),
        "empty": Sample((0, 3), ((1, 1), 5)),
    },
    errors={
        "odd_length": Sample((2, 3), ((1, 1, 1), 0)),
        "too_many_dims": Sample((3,), ((1, 1, 1, 1), 0)),
        "cropped_too_far": Sample((2, 3), ((-4, 5), 0)),
        "complex_value": Sample((2, 3), ((1, 1), 1j)),
        "value_too_large": Sample((2, 3), ((1, 1), 1e300)),
        "huge": Sample((2, 3), ((2**62, 0), 0)),
    },
    op_db_name="constant_pad_nd",
)

SLICE_BACKWARD = OpInfo(
    name="slice_backward",
    reference=references.slice_backward,
    dtypes=MOVED,
    samples={
        "typical": Sample(SHAPE, ((2, 19, 5, 8), 1, 2, 18, 1)),
        "last_dim": Sample((3, 16), ((3, 32), -1, 16, 2**63 - 1, 1)),
        "from_the_end": Sample((2, 4), ((5, 4), 0, -3, -1, 1)),
        "with_a_step": Sample((3, 3), ((3, 12), 1, 4, 11, 3)),
        "whole": Sample((3, 4), ((3, 4), 1, -9, 9, 1)),
    },
    errors={
        "other_size": Sample((2, 3), ((2, 8), 1, 0, 4, 1)),
        "dim_too_large": Sample((2, 3), ((2, 8), 2, 0, 3, 1)),
        "no_step": Sample((2, 3), ((2, 8), 1, 0, 3, 0)),
    },
    op_db_name=None,
)

SELECT_BACKWARD = OpInfo(
    name="select_backward",
    reference=references.select_backward,
    dtypes=MOVED,
    samples={
        "typical": Sample(SHAPE, ((2, 3, 16, 5, 8), 1, 1)),
        "last": Sample((3, 16), ((3, 16, 2), -1, -1)),
        "of_a_vector": Sample((), ((5,), 0, 3)),
    },
    errors={
        "other_size": Sample((2, 3), ((2, 4, 4), 1, 0)),
        "index_too_large": Sample((2, 3), ((2, 4, 3), 1, 4)),
        "dim_too_large": Sample((2, 3), ((2, 4, 3), 3, 0)),
    },
    op_db_name=None,
)

TRIANGLES = [
    OpInfo(
        name=name,
        reference=getattr(references, name),
        dtypes=PLAIN_DTYPES,
        samples={
            "typical": Sample(SHAPE, (0,)),
            "above": Sample((9, 16), (3,)),
            "below": Sample((33, 7), (-2,)),
            "beyond": Sample((4, 5), (2**40,)),
            "one_row": Sample((1, 6), (2,)),
            "one_column": Sample((2, 6, 1), (-2,)),
        },
        errors={"a_vector": Sample((5,), (0,))},
        op_db_name=name,
    )
    for name in ("tril", "triu")
]
