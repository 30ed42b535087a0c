"""An implicit GEMM on tensor cores. A convolution and both its gradients are such."""

from typing import Any, NamedTuple

from ....core.device.addressing import Nest, offsets_at
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, to_accumulator
from .matrix import Matrix, load_matrix, store_matrix

_NARROWEST = tl.constexpr(16)  # side that `tl.dot` takes


class Pipeline(NamedTuple):
    stages: int
    tf32: bool
    rounds: bool  # the operands are not in TF32 yet, so they pass through the registers


class Depth(NamedTuple):
    """This counts the tiles along the inner side: all of them, and those of one split."""

    steps: Any
    split_steps: Any


@triton.jit
def zero_tile(result: Matrix) -> tl.tensor:
    WIDE: tl.constexpr = result.pointer.dtype.element_ty == tl.float64
    SHAPE: tl.constexpr = result.rows.partition.extent, result.columns.partition.extent
    return tl.full(SHAPE, 0, tl.float64 if WIDE else tl.float32)


@triton.jit
def to_tf32(values: tl.tensor) -> tl.tensor:
    """Round float32 for the tensor cores, which would cut it short and so shrink every product."""
    ROUND: tl.constexpr = "cvt.rna.tf32.f32 $0, $1;"
    return tl.inline_asm_elementwise(ROUND, "=r,r", [values], tl.float32, True, 1)


@triton.jit
def _product(
    total: tl.tensor,
    left: Matrix,
    right: Matrix,
    place: tl.tuple,
    pipeline: Pipeline,
    SUMS_ROWS: tl.constexpr,
) -> tl.tuple:
    """Return the total, and the left's row sums if it SUMS_ROWS.

    Elements of 16 bits never reach the registers, so they are summed as a product with ones.
    """
    row, column, first, last, at_left, at_right = place
    PRECISION: tl.constexpr = "tf32" if pipeline.tf32 else "ieee"
    DEPTH: tl.constexpr = left.columns.partition.extent
    IS_NARROW: tl.constexpr = left.pointer.dtype.element_ty.primitive_bitwidth == 16
    sums = tl.zeros([total.shape[0], _NARROWEST if IS_NARROW else DEPTH], total.dtype)
    for step in tl.range(first, last, num_stages=pipeline.stages):
        lefts = load_matrix(left, (row, step), at_left, ())
        rights = load_matrix(right, (step, column), at_right, ())
        factors = (to_tf32(lefts), to_tf32(rights)) if pipeline.rounds else (lefts, rights)
        total = tl.dot(*factors, total, input_precision=PRECISION, out_dtype=total.dtype)
        if SUMS_ROWS and IS_NARROW:
            sums = tl.dot(lefts, tl.full([DEPTH, _NARROWEST], 1, tl.float32).to(lefts.dtype), sums)
        elif SUMS_ROWS:
            sums += lefts
    return total, tl.sum(sums, 1, keep_dims=True) * (1 / _NARROWEST if IS_NARROW else 1)


@triton.jit(repr=lambda _: "tritonops_multiply")
def gemm(
    result: Matrix,
    left: Matrix,
    right: Matrix,
    bias: Matrix,
    row_sums: Matrix,
    grid: Nest,
    depth: Depth,
    pipeline: Pipeline,
) -> None:
    """Make one tile of the result, over one split of the depth. `bias` and `row_sums` may be None.

    The programs of the first column also sum the rows that they load, for a bias's gradient.
    """
    column, row, split, at_result, at_left, at_right, at_bias, at_sums = offsets_at(
        tl.program_id(0), grid
    )
    first = split * depth.split_steps
    place = (
        row,
        column,
        first,
        tl.minimum(first + depth.split_steps, depth.steps),
        at_left,
        at_right,
    )
    total = zero_tile(result)
    if row_sums is None:
        total, _ = _product(total, left, right, place, pipeline, False)
    elif column == 0:
        total, sums = _product(total, left, right, place, pipeline, True)
        store_matrix(row_sums, (row, 0), at_sums, sums)
    else:
        total, _ = _product(total, left, right, place, pipeline, False)
    if bias is not None:
        total += to_accumulator(load_matrix(bias, (row, column), at_bias, ()))
    STORED: tl.constexpr = result.pointer.dtype.element_ty
    store_matrix(result, (row, column), at_result, from_accumulator(total, STORED))
