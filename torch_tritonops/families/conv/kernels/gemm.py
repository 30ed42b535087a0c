"""An implicit GEMM on tensor cores. A convolution and both its gradients are such."""

from typing import NamedTuple

from ....core.device.addressing import Nest, offsets_at
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, to_accumulator
from .matrix import Matrix, load_matrix, store_matrix


class Pipeline(NamedTuple):
    stages: int
    tf32: bool


@triton.jit
def zero_tile(result: Matrix) -> tl.tensor:
    WIDE: tl.constexpr = result.pointer.dtype.element_ty == tl.float64
    SHAPE: tl.constexpr = result.rows.partition.extent, result.columns.partition.extent
    return tl.full(SHAPE, 0, tl.float64 if WIDE else tl.float32)


@triton.jit
def store_sums(
    total: tl.tensor, bias: Matrix, result: Matrix, tile: tl.tuple, offsets: tl.tuple
) -> None:
    if bias is not None:
        total += to_accumulator(load_matrix(bias, tile, offsets[1], ()))
    store_matrix(result, tile, offsets[0], from_accumulator(total, result.pointer.dtype.element_ty))


@triton.jit(repr=lambda _: "tritonops_multiply")
def gemm(
    result: Matrix,
    left: Matrix,
    right: Matrix,
    bias: Matrix,
    grid: Nest,
    steps: tl.tensor,
    split_stride: tl.tensor,
    pipeline: Pipeline,
) -> None:
    """One tile of the result, over `steps` tiles of the inner side. `bias` may be None.

    With split-K each split has a partial result, and those lie `split_stride` apart.
    """
    column, row, split, at_result, at_bias, at_left, at_right = offsets_at(tl.program_id(0), grid)
    total, first = zero_tile(result), split * steps
    for step in tl.range(steps, num_stages=pipeline.stages):
        total = tl.dot(
            load_matrix(left, (row, first + step), at_left, ()),
            load_matrix(right, (first + step, column), at_right, ()),
            total,
            input_precision="tf32" if pipeline.tf32 else "ieee",
            out_dtype=total.dtype,
        )
    store_sums(total, bias, result, (row, column), (at_result + split * split_stride, at_bias))


@triton.jit(repr=lambda _: "tritonops_sum_parts")
def reduce_splits(
    result: Matrix, partials: Matrix, bias: Matrix, grid: Nest, count: tl.tensor, stride: tl.tensor
) -> None:
    """Add up split-K's partial results, always in the same order."""
    column, row, at_result, at_bias, at_partials = offsets_at(tl.program_id(0), grid)
    total = zero_tile(result)
    for split in tl.range(count, loop_unroll_factor=8):
        total += load_matrix(partials, (row, column), at_partials + split * stride, ())
    store_sums(total, bias, result, (row, column), (at_result, at_bias))
