"""A product of matrices on tensor cores. A convolution and both its gradients are such products."""

from typing import NamedTuple

import triton
import triton.language as tl

from .addressing import Nest, offsets_at
from .loops import turns_up_to
from .matrix import Matrix, load_matrix, store_matrix
from .numbers import from_accumulator, to_accumulator, to_factor


class Pipeline(NamedTuple):
    stages: int
    tf32: bool


@triton.jit
def zero_tile(result: Matrix) -> tl.tensor:
    WIDE: tl.constexpr = result.pointer.dtype.element_ty == tl.float64
    SHAPE: tl.constexpr = result.rows.cut.tile, result.columns.cut.tile
    return tl.full(SHAPE, 0, tl.float64 if WIDE else tl.float32)


@triton.jit
def store_sums(
    total: tl.tensor, bias: Matrix, result: Matrix, tile: tl.tuple, offsets: tl.tuple
) -> None:
    if bias is not None:
        total += to_accumulator(load_matrix(bias, tile, offsets[1], ()))
    store_matrix(result, tile, offsets[0], from_accumulator(total, result.pointer.dtype.element_ty))


@triton.jit(repr=lambda _: "tritonops_multiply")
def multiply(
    result: Matrix,
    left: Matrix,
    right: Matrix,
    bias: Matrix,
    grid: Nest,
    steps: tl.tensor,
    part_stride: tl.tensor,
    pipeline: Pipeline,
) -> None:
    """One tile of the result, over `steps` tiles of the inner side. `bias` may be None.

    A product that is split along that side has a result for each part, `part_stride` apart.
    """
    column, row, part, at_result, at_bias, at_left, at_right = offsets_at(tl.program_id(0), grid)
    total, first = zero_tile(result), part * steps
    for step in turns_up_to(steps, num_stages=pipeline.stages):
        total = tl.dot(
            to_factor(load_matrix(left, (row, first + step), at_left, ())),
            to_factor(load_matrix(right, (first + step, column), at_right, ())),
            total,
            input_precision="tf32" if pipeline.tf32 else "ieee",
            out_dtype=total.dtype,
        )
    store_sums(total, bias, result, (row, column), (at_result + part * part_stride, at_bias))


@triton.jit(repr=lambda _: "tritonops_sum_parts")
def sum_parts(
    result: Matrix, parts: Matrix, bias: Matrix, grid: Nest, count: tl.tensor, stride: tl.tensor
) -> None:
    """Add up a product that was split along its inner side, always in the same order."""
    column, row, at_result, at_bias, at_parts = offsets_at(tl.program_id(0), grid)
    total = zero_tile(result)
    for part in turns_up_to(count, loop_unroll_factor=8):
        total += load_matrix(parts, (row, column), at_parts + part * stride, ())
    store_sums(total, bias, result, (row, column), (at_result, at_bias))
