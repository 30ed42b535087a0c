"""Spreading atomic adds to hubs: the few rows that a large share of the indices choose.

Adds to one cache line queue up. So a sample of the indices elects at most one hub for each hash
bucket, adds to a hub go to one of several replicas of its row, and the replicas are added to the
row at the end. A poor election costs time and nothing else.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from .lookup import Lookup, look_up
from .numbers import from_accumulator, nothing_to_add, to_accumulator

BUCKETS = tl.constexpr(256)
REPLICAS = tl.constexpr(16)
SAMPLES = tl.constexpr(1024)
NEIGHBOURS = tl.constexpr(4)  # samples that share a sector

_CANDIDATES = tl.constexpr(4)
_FEWEST_VOTES = tl.constexpr(3)
_NO_HUB = tl.constexpr(-1)
_COLUMNS = tl.constexpr(128)


class Hubs(NamedTuple):
    elected: Any  # an index for each bucket
    replicas: Any  # [REPLICAS, BUCKETS, width], so that a hub's lie in different cache lines
    width: Any


@triton.jit
def _bucket(index: tl.tensor) -> tl.tensor:
    """Fibonacci hashing, which keeps neighbours apart: hubs often have the lowest numbers."""
    return tl.umulhi(index.to(tl.uint32) * 0x9E3779B9, BUCKETS).to(tl.int32)


@triton.jit
def _replica(hubs: Hubs, number: tl.tensor, bucket: tl.tensor) -> tl.tensor:
    return hubs.replicas + (number * BUCKETS + bucket) * hubs.width


@triton.jit
def _own_replicas(hubs: Hubs, columns: tl.tensor) -> tl.tensor:
    return _replica(hubs, tl.arange(0, REPLICAS), tl.program_id(0))[:, None] + columns[None, :]


@triton.jit
def divert(hubs: Hubs, index: tl.tensor, rows: tl.tensor) -> tl.tensor:
    bucket = _bucket(index)
    is_hub = tl.load(hubs.elected + bucket) == index
    return tl.where(is_hub, _replica(hubs, tl.program_id(0) % REPLICAS, bucket), rows)


@triton.jit(repr=lambda _: "tritonops_elect_hubs")
def elect_hubs(hubs: Hubs, lookup: Lookup, near: tl.tensor, far: tl.tensor) -> None:
    """A program for each bucket. `near` and `far` are the index strides within and between runs."""
    sample = tl.arange(0, SAMPLES)
    places = sample % NEIGHBOURS * near + sample // NEIGHBOURS * far
    index, standing = look_up(lookup, places, sample >= 0)
    standing &= _bucket(index) == tl.program_id(0)

    # A hub has most of its bucket's samples, so it is among the first few that differ.
    hub, most = tl.full((), _NO_HUB, index.dtype), tl.full((), _FEWEST_VOTES - 1, tl.int32)
    for _ in tl.static_range(_CANDIDATES):
        first = tl.min(tl.where(standing, sample, SAMPLES))
        candidate = tl.sum(tl.where(sample == first, index, 0))
        votes = tl.sum((standing & (index == candidate)).to(tl.int32))
        hub, most = tl.where(votes > most, candidate, hub), tl.maximum(votes, most)
        standing &= index != candidate
    tl.store(hubs.elected + tl.program_id(0), hub)

    done = hubs.width * 0
    while (hub != _NO_HUB) & (done < hubs.width):
        columns = done + tl.arange(0, _COLUMNS)
        nothing = nothing_to_add((REPLICAS, _COLUMNS), tl.float32)
        nothing = from_accumulator(nothing, hubs.replicas.dtype.element_ty)
        tl.store(_own_replicas(hubs, columns), nothing, (columns < hubs.width)[None, :])
        done += _COLUMNS


@triton.jit(repr=lambda _: "tritonops_merge_hubs")
def merge_hubs(hubs: Hubs, target: tl.tensor, stride: tl.tensor) -> None:
    """A program for each bucket."""
    hub = tl.load(hubs.elected + tl.program_id(0))
    done = hubs.width * 0
    while (hub != _NO_HUB) & (done < hubs.width):
        columns = done + tl.arange(0, _COLUMNS)
        exists = columns < hubs.width
        row = target + hub * stride + columns
        sums = to_accumulator(tl.load(_own_replicas(hubs, columns), exists[None, :]))
        total = to_accumulator(tl.load(row, exists)) + tl.sum(sums, 0)
        tl.store(row, from_accumulator(total, target.dtype.element_ty), exists)
        done += _COLUMNS
