"""Privatising hot rows: the few that a large share of an atomic sum's indices choose.

Adds to one cache line queue up. So a sample of the indices finds at most one hot row for each hash
bucket, adds to it go to one of several replicas, and the replicas are added to the row at the end.
A poor sample costs time and nothing else.
"""

from typing import Any, NamedTuple

from ....core.device.indices import Lookup, index_at
from ....core.device.language import tl, triton
from ....core.device.numbers import from_accumulator, to_accumulator
from ....core.device.reducers import negative_zeros

BUCKETS = tl.constexpr(256)
REPLICAS = tl.constexpr(16)
SAMPLES = tl.constexpr(1024)
NEIGHBOURS = tl.constexpr(4)  # samples that share a sector

_CANDIDATES = tl.constexpr(4)
_FEWEST_VOTES = tl.constexpr(3)
_NO_ROW = tl.constexpr(-1)
_COLUMNS = tl.constexpr(128)


class HotRows(NamedTuple):
    indices: Any  # an index for each bucket
    replicas: Any  # [REPLICAS, BUCKETS, width], so that a row's lie in different cache lines
    width: Any


@triton.jit
def _bucket(index: tl.tensor) -> tl.tensor:
    """Return an index's bucket by Fibonacci hashing, which keeps neighbours apart: hot rows often
    have the lowest numbers.
    """
    return tl.umulhi(index.to(tl.uint32) * 0x9E3779B9, BUCKETS).to(tl.int32)


@triton.jit
def _replica(hot: HotRows, number: tl.tensor, bucket: tl.tensor) -> tl.tensor:
    return hot.replicas + (number * BUCKETS + bucket) * hot.width


@triton.jit
def _own_replicas(hot: HotRows, columns: tl.tensor) -> tl.tensor:
    return _replica(hot, tl.arange(0, REPLICAS), tl.program_id(0))[:, None] + columns[None, :]


@triton.jit
def divert(hot: HotRows, index: tl.tensor, rows: tl.tensor) -> tl.tensor:
    bucket = _bucket(index)
    is_hot = tl.load(hot.indices + bucket) == index
    return tl.where(is_hot, _replica(hot, tl.program_id(0) % REPLICAS, bucket), rows)


@triton.jit(repr=lambda _: "tritonops_elect_hubs")
def find_hot_rows(hot: HotRows, lookup: Lookup, near: tl.tensor, far: tl.tensor) -> None:
    """Find each bucket's hottest row, with a program for each.

    `near` and `far` are the index strides within and between runs.
    """
    sample = tl.arange(0, SAMPLES)
    places = sample % NEIGHBOURS * near + sample // NEIGHBOURS * far
    index, standing = index_at(lookup, places, sample >= 0)
    standing &= _bucket(index) == tl.program_id(0)

    # A hot row has most of its bucket's samples, so it is among the first few that differ.
    hottest, most = tl.full((), _NO_ROW, index.dtype), tl.full((), _FEWEST_VOTES - 1, tl.int32)
    for _ in tl.static_range(_CANDIDATES):
        first = tl.min(tl.where(standing, sample, SAMPLES))
        candidate = tl.sum(tl.where(sample == first, index, 0))
        votes = tl.sum((standing & (index == candidate)).to(tl.int32))
        hottest, most = tl.where(votes > most, candidate, hottest), tl.maximum(votes, most)
        standing &= index != candidate
    tl.store(hot.indices + tl.program_id(0), hottest)

    done = hot.width * 0
    while (hottest != _NO_ROW) & (done < hot.width):
        columns = done + tl.arange(0, _COLUMNS)
        nothing = negative_zeros((REPLICAS, _COLUMNS), tl.float32)
        nothing = from_accumulator(nothing, hot.replicas.dtype.element_ty)
        tl.store(_own_replicas(hot, columns), nothing, (columns < hot.width)[None, :])
        done += _COLUMNS


@triton.jit(repr=lambda _: "tritonops_merge_hubs")
def merge_replicas(hot: HotRows, target: tl.tensor, stride: tl.tensor) -> None:
    """Add each hot row's replicas to the target, with a program for each bucket."""
    hottest = tl.load(hot.indices + tl.program_id(0))
    done = hot.width * 0
    while (hottest != _NO_ROW) & (done < hot.width):
        columns = done + tl.arange(0, _COLUMNS)
        exists = columns < hot.width
        row = target + hottest * stride + columns
        sums = to_accumulator(tl.load(_own_replicas(hot, columns), exists[None, :]))
        total = to_accumulator(tl.load(row, exists)) + tl.sum(sums, 0)
        tl.store(row, from_accumulator(total, target.dtype.element_ty), exists)
        done += _COLUMNS
