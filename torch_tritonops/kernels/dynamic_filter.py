"""Window sums whose weights differ at each position.

A tile is channels by positions. A thread has all the channels of one position, so it loads each
weight once and sums over channels without help. The taps of a window find their pixels in L1.
"""

import triton
import triton.language as tl

from .addressing import Axis, Nest, dot, integer, offsets_at, unravel
from .loops import turns_up_to
from .matrix import Form, Matrix, Side, load_matrix, store_matrix
from .numbers import from_accumulator, to_accumulator
from .product import zero_tile


@triton.jit
def _tap(taps: Axis, number: tl.tensor, form: Form) -> tl.tuple:
    """How far a tap shifts the planes and the weights, and how it moves the positions."""
    turns = unravel(integer(number, form.index_bits), taps.divisors)
    moves: tl.tuple = ()
    for coordinate in tl.static_range(len(taps.positions)):
        moves += (dot(turns, taps.positions[coordinate], form.index_bits),)
    BITS: tl.constexpr = form.offset_bits
    return dot(turns, taps.source, BITS), dot(turns, taps.target, BITS), moves


@triton.jit(repr=lambda _: "tritonops_weigh_taps")
def weigh_taps(result: Matrix, planes: Matrix, weights: Matrix, taps: Side, grid: Nest) -> None:
    """The filter, or with its taps run backwards the gradient of its input."""
    row, column, at_result, at_planes, at_weights = offsets_at(tl.program_id(0), grid)
    total = zero_tile(result)
    for number in tl.range(taps.axis.length, loop_unroll_factor=taps.cut.tile):
        to_planes, to_weights, moves = _tap(taps.axis, number, planes.form)
        values = load_matrix(planes, (row, column), at_planes + to_planes, moves)
        weight = load_matrix(weights, (row, column), at_weights + to_weights, moves)
        total += to_accumulator(values) * to_accumulator(weight)
    STORED: tl.constexpr = result.pointer.dtype.element_ty
    store_matrix(result, (row, column), at_result, from_accumulator(total, STORED))


@triton.jit(repr=lambda _: "tritonops_correlate_taps")
def correlate_taps(
    weights: Matrix,
    planes: Matrix,
    gradient: Matrix,
    taps: Side,
    grid: Nest,
    more_rows: tl.tensor,
) -> None:
    """The gradient of the weights. A group's first tile of channels stays in registers."""
    STORED: tl.constexpr = weights.pointer.dtype.element_ty
    column, at_weights, at_planes, at_gradient = offsets_at(tl.program_id(0), grid)
    held = to_accumulator(load_matrix(gradient, (0, column), at_gradient, ()))
    for number in tl.range(taps.axis.length, loop_unroll_factor=taps.cut.tile):
        to_planes, to_weights, moves = _tap(taps.axis, number, planes.form)
        values = load_matrix(planes, (0, column), at_planes + to_planes, moves)
        products = held * to_accumulator(values)
        if more_rows is not None:
            for row in turns_up_to(more_rows):
                values = load_matrix(planes, (row + 1, column), at_planes + to_planes, moves)
                factors = load_matrix(gradient, (row + 1, column), at_gradient, ())
                products += to_accumulator(factors) * to_accumulator(values)
        total = from_accumulator(tl.sum(products, 0, keep_dims=True), STORED)
        store_matrix(weights, (0, column), at_weights + to_weights, total)
