"""`x[mask]`, `x[mask] = y` and `masked_select`."""

import random
import warnings

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE, references
from tests.support.checks import accelerated, declined, deterministic
from tests.support.sanitizer import sanitized
from tests.support.tensors import (
    LAYOUTS,
    assert_same_bits,
    laid_out,
    poison_free_memory,
    random_tensor,
    whole_numbers,
)
from torch_tritonops.families import OPS
from torch_tritonops.families.indexed import ranks
from torch_tritonops.runtime.planning import MISCOUNTED

pytestmark = pytest.mark.both_routes


def random_call(seed):
    chance = random.Random(seed)
    shape = chance.choices([1, 2, 3, 8, 16, 33], k=chance.randint(1, 3))
    start = chance.randrange(len(shape))
    share = chance.choice([0, 0.1, 0.5, 0.5, 1])
    mask = torch.rand(shape[start : chance.randint(start + 1, len(shape))], device=DEVICE) < share
    mask = laid_out(mask, offset=chance.choice([0, 0, 4, 1]), step=chance.choice([1, 1, 2]))
    dtype = chance.choice([torch.bfloat16, torch.float32, torch.int64, torch.complex128])
    table = laid_out(whole_numbers(shape, dtype), gap=chance.choice([0, 0, 3]))
    return chance, table, [None] * start + [mask]


@pytest.mark.sampled(10)
@pytest.mark.parametrize("seed", range(80))
def test_random_reads(seed):
    _, table, indices = random_call(seed)
    native = torch.ops.aten.index(table, indices)
    poison_free_memory(native)
    with accelerated("index", force=False), sanitized():
        result = torch.ops.aten.index(table, indices)
    assert_same_bits(result, references.index(table, indices))
    assert result.stride() == native.stride() or not native.numel()
    assert result.untyped_storage().nbytes() == native.nbytes


@pytest.mark.sampled(10)
@pytest.mark.parametrize("seed", range(80))
def test_random_writes_and_sums(seed):
    chance, table, indices = random_call(seed)
    table = laid_out(table, chance.sample(range(table.ndim), table.ndim))
    shape = [chance.choice([x, x, 1]) or 1 for x in references.index(table, indices).shape]
    values, adds = (
        whole_numbers(shape[chance.randint(0, len(shape) - 1) :], table.dtype),
        seed % 2 > 0,
    )
    expected = references.index_put(table, indices, values, adds)
    with deterministic(seed % 3 == 0), accelerated("index_put", force=False), sanitized():
        torch.ops.aten.index_put_(table, indices, values, adds)
    assert_same_bits(table, expected)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", OPS["masked_select"].dtypes, ids=str)
def test_masked_select_broadcasts_both_and_keeps_the_order_of_dims(dtype, layout):
    tensor = LAYOUTS[layout](random_tensor((3, 1, 5, 8), dtype))
    mask = LAYOUTS[layout](random_tensor((4, 1, 8), torch.bool))
    with accelerated("masked_select", force=False):
        result = tensor.masked_select(mask)
    tensor, mask = torch.broadcast_tensors(tensor, mask)
    assert_same_bits(result, references.index(tensor, [mask]))


def test_masked_select_of_no_dims():
    one, yes = torch.tensor(1.0, device=DEVICE), torch.tensor(True, device=DEVICE)
    with accelerated("masked_select"):
        assert (one.masked_select(yes).tolist(), one.masked_select(~yes).tolist()) == ([1], [])


@pytest.mark.parametrize("length", [3 * 8192, 3 * 8192 + 1, 70_004])
@pytest.mark.usefixtures("fresh_plans")
def test_ranks_go_on_from_one_share_and_one_step_to_the_next(length, monkeypatch):
    monkeypatch.setattr(ranks, "_MOST_SHARES", 3)
    numbers = torch.arange(length, device=DEVICE)
    # Any byte but 0 is true.
    flags = torch.randint(256, (length,), dtype=torch.uint8, device=DEVICE) * (numbers % 3 > 0)
    with accelerated("index"):
        result = numbers[flags.view(torch.bool)]
    assert result.tolist() == [at for at, flag in enumerate(flags.tolist()) if flag]


@pytest.mark.parametrize("count", [2, 4])
def test_too_few_or_too_many_values_raise_pytorchs_error_and_write_nothing(count):
    table, values = random_tensor((5, 2)), random_tensor((count, 2))
    mask, before = torch.arange(5, device=DEVICE) % 2 == 0, table.clone()
    with pytest.raises(RuntimeError) as native:
        table[mask] = values
    with declined("index_put", MISCOUNTED), pytest.raises(RuntimeError) as ours:
        table[mask] = values
    assert str(ours.value) == str(native.value)
    assert_same_bits(table, before)


@pytest.mark.parametrize(
    "mask", [torch.ones(3, 4), torch.ones(3, 4, dtype=torch.uint8), torch.ones(5) > 0], ids=str
)
def test_a_bad_mask_for_masked_select_raises_pytorchs_error(mask):
    table, mask = random_tensor((3, 4)), mask.to(DEVICE)
    with pytest.raises(RuntimeError) as native:
        table.masked_select(mask)
    with tto.enable(force=True), pytest.raises(RuntimeError) as ours:
        table.masked_select(mask)
    assert str(ours.value) == str(native.value)


def test_a_result_that_aten_would_permute_is_left_to_it():
    table, mask = random_tensor((3, 4, 5)).mT, torch.tensor([True, False, True], device=DEVICE)
    with declined("index", "the result of the mask would not be contiguous"):
        assert not table[mask].is_contiguous()


def test_the_gradient_goes_back_under_the_mask():
    table, mask = random_tensor((6, 7)).requires_grad_(), random_tensor((6, 7), torch.bool)
    with accelerated("index", "index_put"):
        table[mask].backward(table.detach()[mask])
    assert table.grad.equal(table.detach() * mask)


@pytest.mark.gpu
def test_no_call_waits_more_often_than_atens():
    table, mask = random_tensor((64, 8)), torch.arange(64, device=DEVICE) % 2 == 0
    values = random_tensor((32, 8))

    def waits(call):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            call()
            torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(each.message) for each in caught)

    calls = [
        lambda: table[mask],
        lambda: table.masked_select(mask[:, None]),
        lambda: table.index_put_((mask,), values),
        lambda: table.index_put_((mask,), values[0]),
    ]
    assert min(map(waits, calls)) >= 1
    with accelerated("index", "masked_select", "index_put"):
        assert list(map(waits, calls)) == [1, 1, 1, 0]


@pytest.mark.parametrize(("width", "keeps_sign"), [(1, False), (32, False), (33, True)])
def test_a_sum_of_negative_zeros_has_the_sign_that_aten_gives_on_a_gpu(width, keeps_sign):
    table = torch.full((3, width), -0.0, device=DEVICE)
    with accelerated("index_put"):
        result = table.index_put((torch.ones(3, dtype=torch.bool, device=DEVICE),), table, True)
    assert (result.signbit() == keeps_sign).all()
