"""Adding up: within each thread, and then across the threads of a program."""

from ....core.device.language import tl, triton
from .formulas import partial_moments, shift_of
from .lanes import Layout
from .statistic import Statistic


@triton.jit
def added(totals: tl.tuple, terms: tl.tuple) -> tl.tuple:
    sums: tl.tuple = ()
    for at in tl.static_range(len(terms)):
        sums += (totals[at] + terms[at],)
    return sums


@triton.jit
def step_totals(
    TERMS: tl.constexpr,
    tiles: tl.tuple,
    shift: tl.tuple,
    exists: tl.tuple,
    layout: Layout,
    DTYPE: tl.constexpr = tl.float32,
) -> tl.tuple:
    """Each thread's own. `exists` has a mask for each tile, or is empty if none needs one."""
    VECTOR: tl.constexpr = layout.tile.load_vector
    THREADS: tl.constexpr = layout.tile.height * layout.tile.width // VECTOR
    totals: tl.tuple = ()
    for number in tl.static_range(len(tiles)):
        terms = TERMS(*(tiles[number] + shift))
        own: tl.tuple = ()
        for at in tl.static_range(len(terms)):
            term = terms[at].to(DTYPE)
            term = tl.broadcast_to(term, [THREADS, VECTOR if layout.is_inner else term.shape[1]])
            if layout.is_inner:
                term = tl.sum(term, 1, keep_dims=True)
            if len(exists) > 0:
                term = tl.where(exists[number][:, None], term, 0)
            own += (term,)
        totals = added(totals, own) if number > 0 else own
    return totals


@triton.jit
def _column_totals(parts: tl.tensor) -> tl.tensor:
    """Over axis 1 of (runs, rows, run, vector), by a transpose in shared memory.

    That gives a thread several terms of one column. Triton's own sum would pass every element of a
    vector through each round of shuffles, and then to shared memory with conflicts in every bank.
    """
    RUNS: tl.constexpr = parts.shape[0]
    ROWS: tl.constexpr = parts.shape[1]
    WIDTH: tl.constexpr = RUNS * parts.shape[2] * parts.shape[3]
    OWN: tl.constexpr = min(ROWS, parts.shape[3])
    SHARERS: tl.constexpr = ROWS // OWN
    place = tl.arange(0, ROWS * WIDTH)
    row, column = place // (WIDTH * SHARERS) * SHARERS + place % SHARERS, place // SHARERS % WIDTH
    terms = tl.gather(tl.ravel(tl.permute(parts, 1, 0, 2, 3)), row * WIDTH + column, 0)
    totals = tl.sum(tl.sum(tl.reshape(terms, [OWN, WIDTH, SHARERS]), 0), 1)
    columns = tl.reshape(tl.arange(0, WIDTH), [RUNS, 1, parts.shape[2], parts.shape[3]])
    columns = tl.broadcast_to(columns, parts.shape)
    return tl.reshape(tl.gather(totals, tl.ravel(columns), 0), parts.shape)


@triton.jit
def _summed(values: tl.tensor, layout: Layout, ACROSS: tl.constexpr) -> tl.tensor:
    RUNS: tl.constexpr = values.shape[0] // (layout.tile.height * layout.run)
    parts = tl.reshape(values, [RUNS, layout.tile.height, layout.run, values.shape[1]])
    if ACROSS:
        totals = tl.sum(tl.sum(parts, 2, keep_dims=True), 0, keep_dims=True)
    elif values.shape[1] > 1 and layout.tile.height > 1:
        totals = _column_totals(parts)
    else:
        totals = tl.sum(parts, 1, keep_dims=True)
    return tl.reshape(tl.broadcast_to(totals, parts.shape), values.shape)


@triton.jit
def across_threads(totals: tl.tuple, layout: Layout, ACROSS: tl.constexpr) -> tl.tuple:
    """Over those of each row if ACROSS, or else of each column. All of them get the total."""
    sums: tl.tuple = ()
    for at in tl.static_range(len(totals)):
        sums += (_summed(totals[at], layout, ACROSS),)
    return sums


@triton.jit
def _converted(totals: tl.tuple, DTYPE: tl.constexpr) -> tl.tuple:
    results: tl.tuple = ()
    for at in tl.static_range(len(totals)):
        results += (totals[at].to(DTYPE) + 0.0,)  # as in ATen, no sum is -0
    return results


@triton.jit
def with_step(
    totals: tl.tuple,
    statistic: Statistic,
    tiles: tl.tuple,
    exists: tl.tuple,
    layout: Layout,
    STEP: tl.constexpr,
    TOTAL: tl.constexpr,
) -> tl.tuple:
    """Return each thread's totals after one more step. Before the first step there are none.

    A variance's shift follows the mean of all that the thread has seen, this step included, so no
    order of the data can leave it far from the terms.
    """
    if statistic.counts is None:
        own = step_totals(statistic.terms, tiles, (), exists, layout, STEP)
        results = added(totals, own) if len(totals) > 0 else _converted(own, TOTAL)
    else:
        counts = step_totals(statistic.counts, tiles, (), exists, layout, STEP)
        counts = added(totals, counts) if len(totals) > 0 else _converted(counts, TOTAL)
        shift = shift_of(counts[0], counts[1])
        own = step_totals(statistic.terms, tiles, (shift,), exists, layout, STEP)
        if len(totals) > 0:
            results = counts + added(partial_moments(*(totals + (shift,))), own)
        else:
            results = counts + _converted(own, TOTAL)
    return results


@triton.jit
def program_totals(totals: tl.tuple, statistic: Statistic, layout: Layout) -> tl.tuple:
    """Return the totals of all the threads that share a result, from each one's own."""
    if statistic.counts is None:
        results = across_threads(totals, layout, layout.is_inner)
    else:
        counts = across_threads((totals[0], totals[1]), layout, layout.is_inner)
        own = partial_moments(*(totals + (shift_of(counts[0], counts[1]),)))
        results = counts + across_threads(own, layout, layout.is_inner)
    return results
