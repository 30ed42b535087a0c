"""`x[i, j]` with several indices, and with indices or values that are on the host."""

import random
from unittest import mock

import pytest
import torch

from tests.families.indexed.opinfos import INDEXED
from tests.support import DEVICE, references
from tests.support.checks import accelerated, check_against_reference, declined, deterministic
from tests.support.planning import H100, meta, plan_for
from tests.support.tensors import assert_same_bits, laid_out, random_tensor, whole_numbers
from torch_tritonops.core.plan import Decline, Upload
from torch_tritonops.runtime import planning


def strided(chance, tensor):
    order = chance.sample(range(tensor.ndim), tensor.ndim)
    tensor = laid_out(tensor, order, chance.choice([1, 1, 2]))
    return tensor.as_strided(tensor.shape, [x * (chance.random() < 0.8) for x in tensor.stride()])


def random_subscripts(chance, shape, sizes):
    """For some of the dims, in shapes that broadcast together."""
    common = chance.choices(sizes, k=chance.randint(0, 3))
    dims = chance.sample(range(len(shape)), chance.randint(1, min(len(shape), 3)))

    def index(extent):
        own = [chance.choice([size, size, 1]) for size in common[chance.randint(0, 1) :]]
        dtype = chance.choice([torch.int32, torch.int64])
        return strided(chance, torch.randint(-extent, extent or 1, own, dtype=dtype, device=DEVICE))

    return [index(shape[dim]) if dim in dims else None for dim in range(max(dims) + 1)]


def test_the_strides_of_a_subscript_are_atens():
    chance, sizes = random.Random(0), [1, 1, 2, 2, 3, 3, 3, 0]
    for _ in range(3000):
        table = strided(chance, torch.zeros(chance.choices(sizes, k=chance.randint(1, 4))))
        table = table if DEVICE == "cpu" else strided(chance, table.to(DEVICE))
        indices = random_subscripts(chance, table.shape, sizes)
        if all(size or index is None for size, index in zip(table.shape, indices, strict=False)):
            native = torch.ops.aten.index(table, indices)
            plan = plan_for("index", table, indices, device=H100._replace(type=DEVICE))
            assert plan.result[:2] == (native.shape, native.stride())


@pytest.mark.sampled(8)
@pytest.mark.parametrize("seed", range(60))
def test_random_subscripts_read_and_add(seed):
    chance = random.Random(seed)
    dtype = chance.choice([torch.bfloat16, torch.float32, torch.int64, torch.complex128])
    table = whole_numbers(chance.choices([1, 2, 3, 8], k=chance.randint(2, 4)), dtype)
    table = laid_out(table, chance.sample(range(table.ndim), table.ndim))
    indices = random_subscripts(chance, table.shape, [1, 2, 3])
    chosen = check_against_reference(INDEXED["index"], table, indices)
    check_against_reference(
        INDEXED["index_put"], table, indices, whole_numbers(chosen.shape, dtype), True
    )


@pytest.mark.both_routes
def test_a_paged_cache_is_written_in_one_launch():
    pages, keys = random_tensor((6, 4, 2, 8)), random_tensor((5, 2, 8))
    slots = torch.randperm(24, device=DEVICE)[:5]
    indices = [slots // 4, slots % 4]
    expected = references.index_put(pages, indices, keys)
    assert len(plan_for("index_put", pages, indices, keys, False, False, in_place=True).steps) == 1
    with accelerated("index_put", force=False):
        pages[indices[0], indices[1]] = keys
    assert_same_bits(pages, expected)


@pytest.mark.interpreter
@pytest.mark.parametrize("bad", [(0, 4), (-4, 0), (1, -5)])
def test_each_index_is_checked_against_its_own_dim(bad):
    """Together they would still name an element."""
    table, (i, j) = random_tensor((3, 4)), torch.tensor([(2, 2), bad]).T
    before = table.clone()
    with accelerated(), pytest.raises(IndexError, match="^index out of bounds$"):
        table[i, j] = 0
    assert_same_bits(table, before)


def test_a_mask_among_indices_is_left_to_aten():
    table, ids = random_tensor((3, 3)), torch.tensor([2, 0], device=DEVICE)
    mask = torch.tensor([True, False, True], device=DEVICE)
    with declined("index", "there is a mask among several indices"):
        result = table[mask, ids]
    assert_same_bits(result, table[mask, ids])


@pytest.mark.both_routes
@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.complex128], ids=str)
def test_lists_and_numbers(dtype):
    table = random_tensor((5, 4, 6), dtype)
    expected, ids = table.cpu().clone(), torch.tensor([3, 9, 0, 9], device="cpu")[::2]
    with accelerated("index", "index_put", force=False):
        chosen = table[[0, -1], :, ids]
        table[[1, 2]] = 1
        table[:, ids.to(DEVICE)] = 0
    assert_same_bits(chosen, expected[[0, -1], :, ids])
    expected[[1, 2]], expected[:, ids] = 1, 0
    assert_same_bits(table, expected)


@pytest.mark.gpu
@pytest.mark.gate
def test_a_number_is_read_from_the_call_even_in_deterministic_mode():
    table, ids = torch.ones(4, 8, device=DEVICE), torch.tensor([1, 1], device=DEVICE)
    with deterministic(), accelerated("index_put"):
        table[ids] = 5
    assert table[:, 0].tolist() == [1, 5, 1, 1]


@pytest.mark.both_routes
@pytest.mark.usefixtures("fresh_plans")
def test_an_index_on_the_host_is_uploaded_first():
    table, ids = random_tensor((5, 4)), torch.tensor([3, 9, 0, 9], device=DEVICE)[::2]
    assert plan_for("index", table, [ids], on_host=[1]).steps[0] == Upload(1, 2)
    with mock.patch.object(planning, "_check_tensors", return_value=[1]), accelerated("index"):
        result = table[ids]
    assert_same_bits(result, table[ids])


def test_large_sums_by_several_indices_keep_atens_bits_unless_forced():
    ids = meta(2**20, torch.int64)
    inputs = meta((99, 99, 64)), [ids, ids], meta((2**20, 64)), True, False
    assert plan_for("index_put", *inputs, in_place=True).launches
    with pytest.raises(Decline, match="could change them"):
        plan_for("index_put", *inputs, in_place=True, force=False)
