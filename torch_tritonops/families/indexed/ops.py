"""ATen's ops that read, write or reduce into a tensor by an index or a mask."""

import functools
from typing import Any

import torch
import torch.nn.functional as F

from ...core.dtypes import COMMON, COMPLEX, FLOAT8, FLOATS, SHORT_FLOATS
from ...core.expected import in_float64
from ...core.record import EVERY_PLAN, Op
from . import bags, reads, reductions, tolerance, writes
from .reductions import ADDED


def _example_index(like: torch.Tensor, *indices: int) -> torch.Tensor:
    return torch.tensor(indices, device=like.device)


GATHER = Op(
    name="gather",
    overloads=("gather", "gather.out"),
    dtypes=COMMON,
    lower=reads.lower_gather,
    reached_by=("`torch.gather`", "`torch.take_along_dim`", "the backward of scatter"),
    example=lambda x: x.gather(2, x.argsort(2)),
    fuses=True,
)

INDEX_SELECT = Op(
    name="index_select",
    overloads=("index_select", "index_select.out"),
    dtypes=(*COMMON, *FLOAT8),
    lower=reads.lower_index_select,
    reached_by=("`torch.index_select`", "`nn.Embedding`", "the backward of `index_add`"),
    example=lambda x: x.index_select(1, _example_index(x, 2, 0, 2)),
    fuses=True,
)

INDEX = Op(
    name="index",
    overloads=("index.Tensor", "index.Tensor_out"),
    dtypes=(*COMMON, *FLOAT8),
    lower=reads.lower_index,
    reached_by=("`x[ids]`", "`x[:, i, j]`", "`x[mask]`"),
    example=lambda x: x[:, _example_index(x, -1, 0)],
    fuses=True,
    takes_host_tensors=True,
)

MASKED_SELECT = Op(
    name="masked_select",
    overloads=("masked_select",),
    dtypes=COMMON,
    lower=reads.lower_masked_select,
    reached_by=("`torch.masked_select`",),
    example=lambda x: x.masked_select(x > 0),
)

SCATTER = Op(
    name="scatter",
    overloads=(
        *("scatter.src", "scatter_.src", "scatter.src_out"),
        *("scatter.value", "scatter_.value", "scatter.value_out"),
    ),
    dtypes=COMMON,
    lower=writes.lower_scatter,
    reached_by=("`torch.scatter` without `reduce`", "the backward of `topk` and `sort`"),
    example=lambda x: x.scatter(2, x.argsort(2), -x),
    scalars=("value",),
    tolerance=tolerance.of_scatter,
)

SCATTER_ADD = Op(
    name="scatter_add",
    overloads=("scatter_add", "scatter_add_", "scatter_add.out"),
    dtypes=(*ADDED, *COMPLEX),
    lower=reductions.lower_scatter_add,
    reached_by=("`torch.scatter_add`", "the backward of `gather`"),
    example=lambda x: x.scatter_add(2, x.argsort(2) // 2, x),
    tolerance=tolerance.of_scatter_add,
    fuses=True,
    is_exact_if_held=True,  # as far as atomics are
)

INDEX_ADD = Op(
    name="index_add",
    overloads=("index_add", "index_add_", "index_add.out"),
    dtypes=ADDED,
    lower=reductions.lower_index_add,
    reached_by=("`torch.index_add`", "the backward of `index_select`"),
    example=lambda x: x.index_add(0, _example_index(x, 1, 1), x, alpha=2),
    scalars=("alpha",),
    tolerance=tolerance.of_index_add,
    fuses=True,
    is_exact_if_held=True,  # as far as atomics are
    delegate="scatter_add",
)

INDEX_COPY = Op(
    name="index_copy",
    overloads=("index_copy", "index_copy_", "index_copy.out"),
    dtypes=COMMON,
    lower=writes.lower_index_copy,
    reached_by=("`torch.index_copy`",),
    example=lambda x: x.index_copy(0, _example_index(x, 1, 0), -x),
    tolerance=tolerance.of_index_copy,
)

INDEX_PUT = Op(
    name="index_put",
    overloads=("_index_put_impl_",),  # every form of `index_put` ends in this one
    dtypes=(*COMMON, *FLOAT8),
    lower=writes.lower_index_put,
    reached_by=("`x[ids] = v`", "`x[mask] = v`", "`torch.index_put`", "the backward of `x[ids]`"),
    example=lambda x: x.index_put((_example_index(x, -1, 1),), x, accumulate=True),
    scalars=("values",),
    takes_host_tensors=True,
    tolerance=tolerance.of_index_put,
    free_plans=EVERY_PLAN,  # its sums repeat, so a call's bits must not depend on earlier calls
)

SCATTER_REDUCE = Op(
    name="scatter_reduce",
    overloads=("scatter_reduce.two", "scatter_reduce_.two", "scatter_reduce.two_out"),
    dtypes=ADDED,
    lower=reductions.lower_scatter_reduce,
    reached_by=("`torch.scatter_reduce`",),
    example=lambda x: x.scatter_reduce(2, x.argsort(2) // 2, -x, "amax"),
    tolerance=tolerance.of_scatter_reduce,
    reference=functools.partial(tolerance.right_mean, torch.scatter_reduce),
)

INDEX_REDUCE = Op(
    name="index_reduce",
    overloads=("index_reduce", "index_reduce_", "index_reduce.out"),
    dtypes=ADDED,
    lower=reductions.lower_index_reduce,
    reached_by=("`torch.index_reduce`",),
    example=lambda x: x.index_reduce(0, _example_index(x, 1, 1), -x, "amin"),
    tolerance=tolerance.of_index_reduce,
    reference=functools.partial(tolerance.right_mean, torch.index_reduce),
)

EMBEDDING_BACKWARD = Op(
    name="embedding_dense_backward",
    overloads=("embedding_dense_backward",),
    dtypes=FLOATS,
    lower=reductions.lower_embedding_backward,
    reached_by=("the backward of `nn.Embedding`",),
    example=lambda x: torch.ops.aten.embedding_dense_backward(x, x[..., 0].argsort(), 27, 3, False),
    tolerance=tolerance.of_embedding_backward,
    free_plans=EVERY_PLAN,
    mode="max",
)


def _bags_example(x: torch.Tensor, trains: bool) -> object:
    table, weights = (each.detach().requires_grad_(trains) for each in (x[0], x[1, 0]))
    offsets = _example_index(x, 0, 3, 3, 11)
    # With no padding, ATen's CPU kernel would not record each entry's bag, as a GPU's does.
    y = F.embedding_bag(
        x[1, 1].argsort(), table, offsets, mode="sum", per_sample_weights=weights, padding_idx=0
    )
    return torch.autograd.grad(y, (table, weights), torch.randn_like(y)) if trains else y


def _bags(name: str, lower: Any, reached_by: str, trains: bool = True, **facts: Any) -> Op:
    example = functools.partial(_bags_example, trains=trains)
    return Op(name, lower, (name,), SHORT_FLOATS, (reached_by,), example, **facts)


def _gradient_of_bags(name: str, lower: Any, reached_by: str) -> Op:
    exact, bound = functools.partial(in_float64, name), tolerance.of_bags_gradient
    return _bags(
        name, lower, reached_by, exact=exact, tolerance=bound, free_plans=EVERY_PLAN, mode="max"
    )


_OF_BAGS: dict[str, Any] = {"tolerance": tolerance.of_bags, "needs_gpu": True}
BAGS = (
    _bags("_embedding_bag", bags.lower_bags, "`nn.EmbeddingBag`", **_OF_BAGS),
    _bags("_embedding_bag_forward_only", bags.lower_bags, "the same, frozen", False, **_OF_BAGS),
    _gradient_of_bags("_embedding_bag_dense_backward", bags.lower_table_gradient, "its gradient"),
    _gradient_of_bags(
        "_embedding_bag_per_sample_weights_backward",
        bags.lower_weights_gradient,
        "the gradient of its `per_sample_weights`",
    ),
)

INDEXED = GATHER, INDEX_SELECT, INDEX, SCATTER, SCATTER_ADD, INDEX_ADD, INDEX_COPY, INDEX_PUT
INDEXED_REDUCTIONS = SCATTER_REDUCE, INDEX_REDUCE, EMBEDDING_BACKWARD
