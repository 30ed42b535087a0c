"""Rows that an index chooses are a chain's loads, and sums into such rows are its stores."""

import pytest
import torch
import torch.nn.functional as F

from tests.fusion.support import chains_of, check, compared, scope
from tests.support import DEVICE
from tests.support.checks import deterministic
from tests.support.tensors import random_tensor
from torch_tritonops.errors import OutOfBoundsError

pytestmark = pytest.mark.gate

ROWS, EDGES = 1100, 300


def whole_numbers(*shape):
    """Their sums are exact, so atomics give the same bits in any order."""
    return torch.randint(-9, 9, shape, device=DEVICE).float()


def indices(*shape, dtype=torch.int64):
    return torch.randint(40, shape or (EDGES,), device=DEVICE, dtype=dtype) * 27


READS = {
    "index_select": lambda x, ids: x.index_select(0, ids),
    "embedding": lambda x, ids: F.embedding(ids.view(6, -1), x),
    "subscript": lambda x, ids: x[ids.view(-1, 3).T],
    "from the end": lambda x, ids: x.view(4, 275, -1)[:, ids - 275],
    "gather": lambda x, ids: x.gather(0, ids[:, None].expand(-1, x.size(1) - 1)),
    "a slice of it": lambda x, ids: x.index_select(0, ids)[7:, 4:],
}


@pytest.mark.sampled(12)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
@pytest.mark.parametrize("columns", [24, 37, 512])
@pytest.mark.parametrize("name", READS)
def test_chosen_rows_are_never_stored(name, columns, dtype):
    x, ids = whole_numbers(ROWS, columns).to(dtype), indices() // 4
    (chain,) = chains_of(check(lambda: (READS[name](x, ids) * 3).relu()))
    assert chain.endswith("+mul+relu")


def test_embeddings_are_added_and_normalised_in_one_kernel():
    words, places = (random_tensor((ROWS, 96)) for _ in range(2))
    ids, positions = indices(5, 12), indices(1, 12, dtype=torch.int32)

    def embed():
        return F.layer_norm(F.embedding(ids, words) + F.embedding(positions, places), (96,))

    assert chains_of(check(embed)) == ["index_select+index_select+add+native_layer_norm"]


def test_a_table_or_an_index_that_is_held_is_stored_first():
    x, ids = random_tensor((ROWS, 16)), indices()
    report = check(lambda: (x + 1).relu().index_select(0, (ids + 1) // 1).exp())
    assert chains_of(report) == ["add+relu", "index_select+exp"]
    assert chains_of(check(lambda: x[ids + 1].exp())) == ["index+exp"]


def test_a_table_is_not_written_while_its_rows_are_read():
    x, ids = random_tensor((EDGES, 16)), torch.randperm(EDGES, device=DEVICE)

    def shuffle():
        table = x.cumsum(0)
        return table.add_(table[ids] * 2)

    assert chains_of(check(shuffle)) == ["index+mul"]


SUMS = {
    "scatter_add_": lambda total, ids, x: total.scatter_add_(0, ids[:, None].expand_as(x), x),
    "index_add_": lambda total, ids, x: total.index_add_(0, ids, x, alpha=2),
}


@pytest.mark.parametrize("columns", [8, 37, 256])
@pytest.mark.parametrize("name", SUMS)
def test_a_graphs_messages_are_never_stored(name, columns):
    x, weights = whole_numbers(ROWS, columns).requires_grad_(), whole_numbers(EDGES, 1)
    sources, targets, seed = indices(), indices(), whole_numbers(ROWS, columns)

    def step():
        y = SUMS[name](torch.zeros_like(x), targets, x.index_select(0, sources) * weights)
        y = (y + 1).relu()
        y.data_ptr()
        return y.detach(), torch.autograd.grad(y, x, seed)

    chains = chains_of(check(step))
    assert f"index_select+mul+{name}" in chains
    assert sum(each.endswith("add_") for each in chains) == 2


def test_sums_into_memory_follow_each_other():
    x, ids = whole_numbers(EDGES, 16), indices()

    def run():
        total = torch.ones(ROWS, 16, device=DEVICE).cumsum(0)
        total.index_add_(0, ids, x * 2).index_add_(0, ids, total[ids] * 3)
        return total

    assert chains_of(check(run)) == ["index+mul", "mul+index_add_"]


@pytest.mark.parametrize("rows", [ROWS, 1])
def test_an_ordered_sum_or_one_into_few_rows_is_not_held(rows):
    x, ids = whole_numbers(EDGES, 16), indices() % rows
    with deterministic(rows == ROWS):
        report = compared(lambda: x.new_zeros(rows, 16).index_add_(0, ids, x * 2))
    assert not report["index_add"].fused


@pytest.mark.interpreter
@pytest.mark.parametrize("wrong", [-1, ROWS])
def test_an_index_out_of_bounds_asserts_and_writes_nothing(wrong):
    x, ids, total = whole_numbers(ROWS, 16), indices(), torch.zeros(ROWS, 16)
    ids[5] = wrong
    with pytest.raises(OutOfBoundsError), scope():
        total.index_add_(0, ids, x[:EDGES] * 2)
    with pytest.raises(OutOfBoundsError), scope():
        (x.index_select(0, ids) * 2).data_ptr()
    assert not total.any()
