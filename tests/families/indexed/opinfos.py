"""Samples and bad inputs for the ops that take an index tensor."""

import itertools
from dataclasses import replace

import torch

from tests.support import references
from tests.support.samples import ADDED, COMPLEX, FLOAT8, MOVED, Index, OpInfo, Sample, Values


def by_element(shape, dim, chosen, **options):
    return Sample(shape, (dim, Index(chosen, shape[dim] if shape else 1, **options)))


def by_slice(shape, dim, count, **options):
    return by_element(shape, dim, (count,), **options)


def by_subscript(shape, dim, chosen, **options):
    return Sample(shape, ([None] * dim + [Index(chosen, shape[dim], -shape[dim], **options)],))


def followed_by(sample, *arguments):
    return Sample(sample.shape, (*sample.arguments, *arguments))


def distinct(sample, along="all"):
    """Of several writes to one element any may win, so a test makes only one."""
    *before, index = sample.arguments
    if isinstance(index, list):
        return Sample(sample.shape, ([*index[:-1], replace(index[-1], distinct=along)],))
    return Sample(sample.shape, (*before, replace(index, distinct=along if index.shape else "all")))


def scattered(sample, is_distinct):
    dim, index = sample.arguments
    source = Values(index.expanded or index.shape)
    return followed_by(distinct(sample, dim) if is_distinct else sample, source)


def sliced(sample, is_distinct):
    shape, (dim, index) = list(sample.shape), sample.arguments
    if shape:
        shape[dim] = (*(index.expanded or index.shape), 1)[0]
    return followed_by(distinct(sample) if is_distinct else sample, Values(tuple(shape)))


def put(sample, accumulate):
    ((*before, index),) = sample.arguments
    shape = sample.shape[: len(before)] + index.shape + sample.shape[len(before) + 1 :]
    return followed_by(sample if accumulate else distinct(sample), Values(shape), accumulate)


ELEMENTS = {
    "typical": by_element((2, 16, 5, 8), 1, (2, 7, 5, 8)),
    "last_dim": by_element((6, 40), -1, (6, 33)),
    "smaller_index": by_element((5, 9, 7), 1, (3, 4, 2)),
    "int32": by_element((9, 6), 0, (4, 6), dtype=torch.int32),
    "whole_rows": by_element((30, 24), 0, (21, 1), expanded=(21, 24)),
    "rows_of_each_sample": by_element((3, 12, 16), 1, (3, 5, 1), expanded=(3, 5, 16)),
    "same_columns": by_element((7, 20), 1, (1, 9), expanded=(7, 9)),
    "vector": by_element((700,), 0, (600,)),
    "no_dims": by_element((), 0, ()),
    "no_dims_by_a_vector": by_element((), -1, (1,)),
    "empty_index": by_element((4, 3), 0, (0, 3)),
    "empty_input": by_element((4, 0), 0, (2, 0)),
    "rank_eight": by_element((2, 3) * 4, 3, (2,) * 8),
}
SLICES = {
    "typical": by_slice((2, 16, 5, 8), 1, 7),
    "rows": by_slice((90, 64), 0, 70),
    "odd_rows": by_slice((20, 7), 0, 13),
    "rows_of_two": by_slice((20, 2), 0, 13),
    "columns": by_slice((9, 50), -1, 31),
    "int32": by_slice((9, 6), 0, 4, dtype=torch.int32),
    "vector": by_slice((700,), 0, 600),
    "one_pack": by_slice((1, 4), 0, 1),
    "index_of_no_dims": by_element((5, 4), 1, ()),
    "no_dims": by_slice((), 0, 1),
    "empty_index": by_slice((4, 3), 0, 0),
    "empty_rows": by_slice((4, 0), 0, 2),
    "rank_eight": by_slice((2, 3) * 4, 3, 2),
}
SUBSCRIPTS = {
    "typical": by_subscript((2, 16, 5, 8), 1, (7,)),
    "rows": by_subscript((90, 64), 0, (70,)),
    "columns": by_subscript((9, 50), 1, (31,)),
    "matrix_of_indices": by_subscript((3, 14, 4), 1, (2, 5)),
    "int32": by_subscript((9, 6), 0, (4,), dtype=torch.int32),
    "vector": by_subscript((700,), 0, (600,)),
    "index_of_no_dims": by_subscript((5, 4), 0, ()),
    "empty_index": by_subscript((4, 3), 0, (0,)),
    "empty_rows": by_subscript((4, 0), 0, (2,)),
}

# More entries than rows, and one entry again and again: too many for a write that does not add.
MANY_ELEMENTS = {
    "long_runs": by_element((3, 5), 0, (300, 5)),
    "one_index": by_element((6, 8), 0, (1, 1), expanded=(70, 8)),
}
MANY_SLICES = {
    "long_runs": by_slice((3, 16), 0, 300),
    "one_index": by_slice((6, 8), 0, 1, expanded=(70,)),
}

BAD_ELEMENTS = {
    "dim_too_large": Sample((3, 4), (2, Index((3, 4), 3))),
    "dim_too_small": Sample((3, 4), (-3, Index((3, 4), 3))),
    "int16_index": by_element((3, 4), 0, (3, 4), dtype=torch.int16),
    "index_too_large": by_element((3, 4), 0, (3, 5)),
    "too_few_dims": by_element((3, 4), 0, (3,)),
}
BAD_SLICES = {
    "dim_too_large": Sample((3, 4), (2, Index((2,), 3))),
    "float_index": by_slice((3, 4), 0, 2, dtype=torch.float32),
    "matrix_index": by_element((3, 4), 0, (2, 2)),
    "two_of_no_dims": by_slice((), 0, 2),
}
BAD_SUBSCRIPTS = {
    "too_many_indices": Sample((3,), ([None, Index((2,), 3)],)),
    "float_index": by_subscript((3, 4), 0, (2,), dtype=torch.float32),
    "no_broadcast": Sample((3, 4), ([Index((2,), 3), Index((3,), 4)],)),
    "mask_of_another_shape": Sample((3, 4), ([Index((3, 5), 2, dtype=torch.bool)],)),
}

_ROWS, _GRID = by_slice((3, 4), 0, 2), by_element((3, 4), 0, (2, 4))
BAD_SCATTERS = {
    **{name: followed_by(each, Values((5, 5))) for name, each in BAD_ELEMENTS.items()},
    "source_too_small": followed_by(_GRID, Values((2, 3))),
    "source_of_another_rank": followed_by(_GRID, Values((2, 4, 1))),
    "source_of_another_dtype": followed_by(_GRID, Values((2, 4), torch.float64)),
}
BAD_SLICE_WRITES = {
    **{name: followed_by(each, Values((2, 4))) for name, each in BAD_SLICES.items()},
    "too_many_slices": followed_by(_ROWS, Values((3, 4))),
    "narrow_slices": followed_by(_ROWS, Values((2, 1))),
    "source_of_another_dtype": followed_by(_ROWS, Values((2, 4), torch.float64)),
}


# Their shapes, and then the shape of what they choose.
_I, _J = Index((4,), 5, -5), Index((3, 1), 7, -7, dtype=torch.int32)
SEVERAL = {
    "adjacent": (Sample((5, 7, 8), ([_I, _J],)), (3, 4, 8)),
    "after_a_dim": (Sample((2, 5, 7), ([None, _I, _J],)), (2, 3, 4)),
    "apart": (Sample((2, 5, 6, 7, 4), ([None, _I, None, _J],)), (3, 4, 2, 6, 4)),
    "one_of_no_dims": (Sample((5, 7, 2), ([Index((), 5), _J],)), (3, 1, 2)),
    "three": (Sample((5, 7, 5), ([_I, _J, _I],)), (3, 4)),
}


def _with_include_self(function):
    def called(*arguments, **out):
        return function(*arguments[:5], include_self=(*arguments, True)[5], **out)

    return called


def _reduced(samples, reductions):
    """Each sample with the next of the reductions. A mean would not be exact."""
    kinds = itertools.cycle(itertools.product(reductions, (True, False)))
    return {name: followed_by(each, *next(kinds)) for name, each in samples.items()}


def _index_add(tensor, dim, index, source, alpha=1, **out):
    return torch.index_add(tensor, dim, index, source, alpha=alpha, **out)


GATHER = OpInfo(
    name="gather",
    reference=references.gather,
    dtypes=MOVED,
    samples=ELEMENTS | MANY_ELEMENTS,
    errors=BAD_ELEMENTS,
    op_db_name="gather",
)

INDEX_SELECT = OpInfo(
    name="index_select",
    reference=references.index_select,
    dtypes=MOVED + FLOAT8,
    samples=SLICES | MANY_SLICES,
    errors=BAD_SLICES,
    op_db_name="index_select",
)

INDEX = OpInfo(
    name="index",
    reference=references.index,
    dtypes=MOVED + FLOAT8,
    samples=SUBSCRIPTS | {name: sample for name, (sample, _) in SEVERAL.items()},
    errors=BAD_SUBSCRIPTS | {"empty_dim": Sample((0, 4), ([Index((2,), 1)],))},
    op_db_name="__getitem__",
)

SCATTER = OpInfo(
    name="scatter",
    reference=references.scatter,
    dtypes=MOVED,
    samples={
        **{name: scattered(each, True) for name, each in ELEMENTS.items()},
        **{f"{name}_value": followed_by(each, -1.5) for name, each in ELEMENTS.items()},
        "larger_source": followed_by(distinct(_GRID, 0), Values((6, 7))),
    },
    errors=BAD_SCATTERS | {"complex_value": followed_by(_GRID, 1j)},
    op_db_name="scatter",
    in_place=True,
    function=torch.scatter,  # ATen's packet prints the tensors for each overload that does not fit
)

SCATTER_ADD = OpInfo(
    name="scatter_add",
    reference=references.scatter_add,
    dtypes=ADDED + COMPLEX,
    samples={
        **{name: scattered(s, name == "typical") for name, s in (ELEMENTS | MANY_ELEMENTS).items()},
        "larger_source": followed_by(_GRID, Values((6, 7))),
    },
    errors=BAD_SCATTERS,
    op_db_name="scatter_add",
    in_place=True,
    sums=True,
)

INDEX_ADD = OpInfo(
    name="index_add",
    reference=references.index_add,
    dtypes=ADDED,
    samples={
        **{name: sliced(each, name == "typical") for name, each in (SLICES | MANY_SLICES).items()},
        "alpha": followed_by(sliced(SLICES["rows"], False), -0.5),
    },
    errors=BAD_SLICE_WRITES,
    op_db_name="index_add",
    in_place=True,
    sums=True,
    function=_index_add,
)

INDEX_COPY = OpInfo(
    name="index_copy",
    reference=references.index_copy,
    dtypes=MOVED,
    samples={name: sliced(each, True) for name, each in SLICES.items() if name != "int32"},
    errors=BAD_SLICE_WRITES | {"int32": sliced(SLICES["int32"], True)},
    op_db_name="index_copy",
    in_place=True,
)

_PUT = by_subscript((9, 6, 4), 1, (3,))
INDEX_PUT = OpInfo(
    name="index_put",
    reference=references.index_put,
    dtypes=MOVED + FLOAT8,
    samples={
        **{name: put(each, False) for name, each in SUBSCRIPTS.items()},
        **{f"{name}_summed": put(each, True) for name, each in SUBSCRIPTS.items()},
        **{name: followed_by(each, Values(shape), True) for name, (each, shape) in SEVERAL.items()},
        "long_runs": put(by_subscript((3, 16), 0, (300,)), True),
        "long_runs_in_each_sample": put(by_subscript((2, 3, 4), 1, (150,)), True),
        "one_value": followed_by(distinct(_PUT), Values(()), False),
        "broadcast_values": followed_by(distinct(_PUT), Values((3, 1)), False),
        "broadcast_terms": followed_by(_PUT, Values((4,)), True),
    },
    errors={
        **{name: followed_by(each, Values(())) for name, each in BAD_SUBSCRIPTS.items()},
        "values_too_large": followed_by(_PUT, Values((4, 4))),
        "values_of_more_dims": followed_by(_PUT, Values((1, 9, 3, 4))),
        "values_of_another_dtype": followed_by(_PUT, Values((), torch.float64)),
    },
    op_db_name="index_put",
    in_place=True,
    sums=True,
)

SCATTER_REDUCE = OpInfo(
    name="scatter_reduce",
    reference=references.scatter_reduce,
    dtypes=ADDED,
    samples=_reduced(SCATTER_ADD.samples, ("amax", "amin", "sum")),
    errors=_reduced(BAD_SCATTERS, ["amax"])
    | {"other": followed_by(_GRID, Values((2, 4)), "median")},
    op_db_name="scatter_reduce",
    in_place=True,
    sums=True,
    function=_with_include_self(torch.scatter_reduce),
)

INDEX_REDUCE = OpInfo(
    name="index_reduce",
    reference=references.index_reduce,
    dtypes=ADDED,
    samples=_reduced(
        {name: each for name, each in INDEX_ADD.samples.items() if name != "alpha"},
        ("amin", "amax"),
    ),
    errors=_reduced(BAD_SLICE_WRITES, ["amax"])
    | {"sum": followed_by(_ROWS, Values((2, 4)), "sum")},
    op_db_name="index_reduce",
    in_place=True,
    sums=True,
    function=_with_include_self(torch.index_reduce),
)

REDUCING = {info.name: info for info in (SCATTER_REDUCE, INDEX_REDUCE)}

INDEXED = {
    info.name: info
    for info in (
        GATHER,
        INDEX_SELECT,
        INDEX,
        SCATTER,
        SCATTER_ADD,
        INDEX_ADD,
        INDEX_COPY,
        INDEX_PUT,
    )
}
