"""Combining by pairs: neighbours first, then neighbouring pairs, and so on.

That order is the same whether the terms lie in one thread, in a warp or in several warps.
"""

from ....core.device.language import tl, triton
from ....core.device.reducers import Reducer
from .lanes import Layout


@triton.jit
def by_pairs(values: tl.tensor, reducer: Reducer, COUNT: tl.constexpr) -> tl.tensor:
    """Combine each `COUNT` neighbouring columns of a matrix, all of which are one thread's."""
    if COUNT > 1:
        pairs = tl.reshape(values, [values.numel // 2, 2])
        halved = tl.reshape(reducer.halve(pairs), [values.shape[0], values.shape[1] // 2])
        result = by_pairs(halved, reducer, COUNT // 2)
    else:
        result = values
    return result


@triton.jit
def _shuffled(
    values: tl.tensor, reducer: Reducer, STRIDE: tl.constexpr, COUNT: tl.constexpr
) -> tl.tensor:
    """Give `COUNT` threads of a warp, `STRIDE` apart, their total.

    The shape is restored at each round, or Triton would forget which threads have which total.
    """
    if COUNT > 1:
        pairs = tl.reshape(values, [values.numel // 2 // STRIDE, 2, STRIDE])
        both = tl.broadcast_to(reducer.halve(pairs)[:, None, :], pairs.shape)
        result = _shuffled(tl.ravel(both), reducer, 2 * STRIDE, COUNT // 2)
    else:
        result = values
    return result


@triton.jit
def _own_totals(terms: tl.tensor, reducer: Reducer, THREADS: tl.constexpr) -> tl.tensor:
    """Combine each thread's terms, which are `THREADS` apart in a line."""
    if terms.numel > THREADS:
        halved = reducer.halve(tl.reshape(terms, [terms.numel // 2 // THREADS, 2, THREADS]))
        result = _own_totals(halved, reducer, THREADS)
    else:
        result = tl.ravel(terms)
    return result


@triton.jit
def _across_threads(
    values: tl.tensor,
    reducer: Reducer,
    STRIDE: tl.constexpr,
    COUNT: tl.constexpr,
    SAME: tl.constexpr,
) -> tl.tensor:
    """Give `COUNT` threads, `STRIDE` apart, their total. `SAME` neighbours have equal values.

    Warps meet only once in shared memory. Threads that have equal values then read different
    warps' totals, and combine those by shuffles.
    """
    NEAR: tl.constexpr = min(max(32 // STRIDE, 1), COUNT)
    WARPS: tl.constexpr = COUNT // NEAR
    values = _shuffled(values, reducer, STRIDE, NEAR)
    if WARPS > 1:
        APART: tl.constexpr = 1 if SAME > 1 else STRIDE
        SHARERS: tl.constexpr = min(SAME if SAME > 1 else NEAR, WARPS)
        place = tl.arange(0, WARPS // SHARERS * values.numel)
        thread, own = place % values.numel, place // values.numel
        warp = thread // APART % SHARERS * (WARPS // SHARERS) + own
        source = thread + (warp - thread // (STRIDE * NEAR) % WARPS) * (STRIDE * NEAR)
        totals = _own_totals(tl.gather(values, source, 0), reducer, values.numel)
        values = _shuffled(totals, reducer, APART, SHARERS)
    return values


@triton.jit
def _column_totals(parts: tl.tensor, reducer: Reducer) -> tl.tensor:
    """Combine along axis 1 of (runs, rows, run, vector), by a transpose in shared memory.

    That gives a thread several terms of one column. Otherwise every element of a vector would pass
    through each round of shuffles.
    """
    RUNS: tl.constexpr = parts.shape[0]
    ROWS: tl.constexpr = parts.shape[1]
    WIDTH: tl.constexpr = RUNS * parts.shape[2] * parts.shape[3]
    OWN: tl.constexpr = min(ROWS, parts.shape[3])
    SHARERS: tl.constexpr = ROWS // OWN
    place = tl.arange(0, ROWS * WIDTH)
    row, column = place % SHARERS * OWN + place // (WIDTH * SHARERS), place // SHARERS % WIDTH
    terms = tl.gather(tl.ravel(tl.permute(parts, 1, 0, 2, 3)), row * WIDTH + column, 0)
    totals = _across_threads(_own_totals(terms, reducer, WIDTH * SHARERS), reducer, 1, SHARERS, 1)
    columns = tl.reshape(tl.arange(0, WIDTH), [RUNS, 1, parts.shape[2], parts.shape[3]])
    columns = tl.broadcast_to(columns * SHARERS, parts.shape)
    return tl.reshape(tl.gather(totals, tl.ravel(columns), 0), parts.shape)


@triton.jit
def across_lanes(
    totals: tl.tuple, reducer: Reducer, layout: Layout, ALONG_ROWS: tl.constexpr
) -> tl.tuple:
    """Combine the lanes of each of the tile's rows, or else of each column. All get the total."""
    HEIGHT: tl.constexpr = layout.tile.height
    RUNS: tl.constexpr = layout.tile.width // layout.tile.load_vector // layout.run
    results: tl.tuple = ()
    for at in tl.static_range(len(totals)):
        values = totals[at]
        if ALONG_ROWS:
            line = tl.ravel(by_pairs(values, reducer, values.shape[1]))
            line = _across_threads(line, reducer, 1, layout.run, 1)
            results += (
                _across_threads(line, reducer, layout.run * HEIGHT, RUNS, layout.run)[:, None],
            )
        elif values.shape[1] > 1 and HEIGHT > 1:
            parts = tl.reshape(values, [RUNS, HEIGHT, layout.run, values.shape[1]])
            results += (tl.reshape(_column_totals(parts, reducer), values.shape),)
        else:
            line = _across_threads(tl.ravel(values), reducer, layout.run, HEIGHT, 1)
            results += (tl.reshape(line, values.shape),)
    return results
