"""A dynamic filter's sums over the taps of a window, each of which has weights of its own.

A tile is channels by windows. The taps of a window find their pixels in L1.
"""

from ....core.device.addressing import SOURCE, TARGET, Nest, dot, integer, offsets_at, unravel
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, to_accumulator
from .gemm import zero_tile
from .matrix import Matrix, load_matrix, store_matrix


@triton.jit
def _tap(taps: Nest, number: tl.tensor) -> tl.tuple:
    """Return how far a tap shifts the planes and the weights, and how it moves the positions."""
    counters = unravel(integer(number, taps.bits.indices), taps.divisors)
    moves: tl.tuple = ()
    for coordinate in tl.static_range(2, len(taps.strides)):
        moves += (dot(counters, taps.strides[coordinate], taps.bits.indices),)
    to_planes = dot(counters, taps.strides[SOURCE], taps.bits.offsets)
    return to_planes, dot(counters, taps.strides[TARGET], taps.bits.offsets), moves


@triton.jit(repr=lambda _: "tritonops_weigh_taps")
def weigh_taps(
    result: Matrix, planes: Matrix, weights: Matrix, taps: Nest, grid: Nest, UNROLLED: tl.constexpr
) -> None:
    """Compute the filter, or with its taps run backwards the gradient of its input."""
    STORED: tl.constexpr = result.pointer.dtype.element_ty
    row, column, at_result, at_planes, at_weights = offsets_at(tl.program_id(0), grid)
    total = zero_tile(result)
    for number in tl.range(taps.length, loop_unroll_factor=UNROLLED):
        to_planes, to_weights, moves = _tap(taps, number)
        values = load_matrix(planes, (row, column), at_planes + to_planes, moves)
        weight = load_matrix(weights, (row, column), at_weights + to_weights, moves)
        total += to_accumulator(values) * to_accumulator(weight)
    store_matrix(result, (row, column), at_result, from_accumulator(total, STORED))


@triton.jit(repr=lambda _: "tritonops_correlate_channels")
def correlate_channels(
    weights: Matrix,
    planes: Matrix,
    gradient: Matrix,
    taps: Nest,
    grid: Nest,
    more_rows: tl.tensor,
    UNROLLED: tl.constexpr,
) -> None:
    """Compute the gradient of weights that differ by window. The first channels stay loaded."""
    STORED: tl.constexpr = weights.pointer.dtype.element_ty
    column, at_weights, at_planes, at_gradient = offsets_at(tl.program_id(0), grid)
    held = to_accumulator(load_matrix(gradient, (0, column), at_gradient, ()))
    for number in tl.range(taps.length, loop_unroll_factor=UNROLLED):
        to_planes, to_weights, moves = _tap(taps, number)
        values = load_matrix(planes, (0, column), at_planes + to_planes, moves)
        products = held * to_accumulator(values)
        if more_rows is not None:
            for row in tl.range(more_rows):
                values = load_matrix(planes, (row + 1, column), at_planes + to_planes, moves)
                factors = load_matrix(gradient, (row + 1, column), at_gradient, ())
                products += to_accumulator(factors) * to_accumulator(values)
        total = from_accumulator(tl.sum(products, 0, keep_dims=True), STORED)
        store_matrix(weights, (0, column), at_weights + to_weights, total)
