"""Sums into rows that a program keeps in shared memory."""

import random

import pytest
import torch

from tests.support import DEVICE, references
from tests.support.checks import accelerated
from tests.support.planning import kernels_of, meta
from tests.support.sanitizer import sanitized
from tests.support.tensors import assert_same_bits, laid_out, random_bits, whole_numbers
from torch_tritonops.families.indexed import on_chip


@pytest.fixture
def _however_few_rows(monkeypatch, fresh_plans):
    monkeypatch.setattr(on_chip, "_FEWEST_THREADS", 0)
    monkeypatch.setattr(on_chip, "CROWDED", 0)
    monkeypatch.setattr(on_chip, "_ENOUGH_THREADS", 1024)


@pytest.mark.sampled(8)
@pytest.mark.parametrize("seed", range(80))
@pytest.mark.usefixtures("_however_few_rows")
def test_random_calls(seed):
    chance = random.Random(seed)
    dtype, dim = chance.choice(on_chip.SHORT_FLOATS), chance.choice([1, 2, 2])
    shape = [chance.choice([1, 3]), chance.choice([2, 37]), chance.choice([2, 37])]
    shape[dim] = extent = chance.choice([1, 8, 69, 200, 264])
    sizes = [chance.choice([size, max(size - 1, min(size, 2))]) for size in shape]
    sizes[dim] = chance.choice([132, 177, 256, 1100])
    index = torch.randint(extent, (chance.choice([1, sizes[0]]), *sizes[1:]), device=DEVICE)
    index = index.sort(dim).values if chance.random() < 0.3 else index
    index = index.to(chance.choice([torch.int32, torch.int64])).expand(sizes)
    table = laid_out(whole_numbers(shape, dtype), gap=chance.choice([0, 0, 2]))
    source = laid_out(whole_numbers(sizes, dtype), chance.choice([(0, 1, 2), (0, 2, 1)]))
    expected = references.scatter_add(table, dim, index, source)
    assert kernels_of("scatter_add", table, dim, index, source)[-1] == "sum_on_chip"
    with accelerated("scatter_add"), sanitized() as accesses:
        result = (table.scatter_add_ if seed % 2 else table.scatter_add)(dim, index, source)
    accesses.assert_within([table, index, source, result], result)
    assert_same_bits(result, expected)


@pytest.mark.usefixtures("_however_few_rows")
def test_elements_with_no_term_keep_their_bits_and_sums_round_once():
    table = random_bits((4, 64), torch.bfloat16)
    table[:, 0], table[:, 1] = 0, -0.0
    table.view(torch.int16)[:, 2] = -1
    ids, ones = torch.zeros(600, dtype=torch.int64, device=DEVICE), table.new_ones(4, 600)
    with accelerated("index_add"):
        result = table.index_add(1, ids, ones, alpha=2)
    assert result[:, 0].tolist() == [1200] * 4
    assert_same_bits(result[:, 1:], table[:, 1:])


@pytest.mark.parametrize("run", [100, 700, 2048])
@pytest.mark.usefixtures("_however_few_rows")
def test_a_warp_with_one_index_adds_once(run):
    index = (torch.arange(2000, device=DEVICE) // run).expand(3, 2000)
    inputs = whole_numbers((3, 2048)), 1, index, whole_numbers((3, 2000))
    assert kernels_of("scatter_add", *inputs) == ["sum_on_chip"]
    with accelerated("scatter_add"):
        result = torch.scatter_add(*inputs)
    assert_same_bits(result, references.scatter_add(*inputs))


@pytest.mark.parametrize("shape", [(7,), (3, 64)])
@pytest.mark.usefixtures("_however_few_rows")
def test_few_rows_with_many_entries_are_shared_among_programs(shape):
    table, source = whole_numbers(shape), whole_numbers((*shape[:-1], 9001))
    inputs = table, len(shape) - 1, torch.randint(6, source.shape, device=DEVICE), source
    assert kernels_of("scatter_add", *inputs) == ["tiled", "sum_on_chip"]
    with accelerated("scatter_add"), sanitized():
        result = torch.scatter_add(*inputs)
    assert_same_bits(result, references.scatter_add(*inputs))


@pytest.mark.interpreter
@pytest.mark.parametrize("at", [3, 99])
@pytest.mark.usefixtures("_however_few_rows")
def test_a_bad_index_raises_before_any_write(at):
    table, index = whole_numbers((4, 20)), torch.zeros(4, 100, dtype=torch.int64)
    index[2, at], before = 20, table.clone()
    with accelerated(), pytest.raises(IndexError, match="^index out of bounds$"):
        table.scatter_add_(1, index, torch.ones(4, 100))
    assert_same_bits(table, before)


@pytest.mark.parametrize(
    ("table", "entries", "kernels"),
    [
        ((9000, 512), 512, ["sum_on_chip"]),
        ((9, 512), 512, ["tiled", "scatter_add"]),
        ((9000, 512), 4, ["tiled", "scatter_add"]),
        ((9000, 9000), 9000, ["tiled", "scatter_add"]),
    ],
)
def test_it_needs_many_short_rows_with_many_entries_and_then_saves_the_copy(
    table, entries, kernels
):
    shape = table[0], entries
    assert (
        kernels_of("scatter_add", meta(table), 1, meta(shape, torch.int64), meta(shape)) == kernels
    )
