"""The default mode has ATen's bits wherever ATen repeats its own."""

import itertools
import math
import random

import pytest
import torch
from torch.utils._pytree import tree_leaves

import torch_tritonops as tto
from benchmarks.families.copy import random_copies
from benchmarks.families.elementwise import random_expressions
from benchmarks.families.indexed import random_indexing
from benchmarks.families.resample import random_resamplings
from tests.support import DEVICE
from tests.support.checks import accelerated, deterministic
from tests.support.planning import meta, plan_for
from tests.support.tensors import LAYOUTS, assert_same_bits, random_tensor, skewed
from torch_tritonops.core.plan import Coverage, Decline
from torch_tritonops.dispatch import switch
from torch_tritonops.families import OPS

FLOATS = torch.float16, torch.bfloat16, torch.float32

IDS, TABLE, ROWS = meta(2**20, torch.int64), meta((999, 64)), meta((2**20, 64))
SPREAD = IDS[:, None].expand(-1, 64)


@pytest.mark.parametrize(
    ("op", "arguments", "is_deterministic"),
    [
        ("index_put", (TABLE, [IDS], ROWS, True, False), False),
        ("index_put", (meta((9, 9, 64)), [IDS, IDS], ROWS, True, False), False),
        ("index_add", (TABLE, 0, IDS, ROWS, 1), True),
        ("scatter_add", (TABLE, 0, SPREAD, ROWS), True),
        ("scatter_reduce", (TABLE, 0, SPREAD, ROWS, "sum", True), True),
        ("scatter_reduce", (TABLE, 0, SPREAD, ROWS, "mean", True), True),
        ("index_reduce", (meta((3, 2**20)), 0, IDS[:16], meta((16, 2**20)), "mean", True), False),
    ],
)
def test_a_sum_in_an_order_of_our_own_needs_the_mode_max(op, arguments, is_deterministic):
    facts = {"force": False, "deterministic": is_deterministic, "in_place": True}
    assert plan_for(op, *arguments, coverage=Coverage.ALL, **facts).launches
    with pytest.raises(Decline, match='needs mode="max"'):
        plan_for(op, *arguments, **facts)


@pytest.mark.both_routes
@pytest.mark.parametrize(("mode", "taken"), [("default", 0), ("max", 1)])
def test_the_gradient_of_many_ids(mode, taken):
    x, ids = random_tensor((1000,)).requires_grad_(), skewed(1000, 2**18)
    gradient = random_tensor(ids.shape)
    with deterministic():  # on the CPU, ATen's threads would race
        expected = torch.autograd.grad(x[ids], x, gradient)[0]
        with tto.enable(mode=mode) as report:
            result = torch.autograd.grad(x[ids], x, gradient)[0]
    assert report["index_put"].accelerated == taken
    torch.testing.assert_close(result, expected, rtol=1e-4 * taken, atol=1e-2 * taken)


@pytest.mark.sampled(12)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("entries", [2, 5, 16])
@pytest.mark.parametrize(
    ("shape", "dim"), [((3, 4096), 0), ((3, 777), 0), ((500, 3), 1), ((3,), 0)]
)
def test_a_few_slices_are_added_one_after_another(shape, dim, entries, dtype):
    table, ids = random_tensor(shape, dtype), skewed(3, entries)
    terms = random_tensor((*shape[:dim], entries, *shape[dim + 1 :]), dtype)
    expected = table.clone()
    for row, term in zip(ids.tolist(), terms.unbind(dim), strict=True):
        expected.select(dim, row).add_(term * torch.tensor(0.3, dtype=dtype, device=DEVICE))
    with accelerated("index_add", force=False):
        result = table.index_add(dim, ids, terms, alpha=0.3)
    assert_same_bits(result, expected)
    if DEVICE == "cuda":
        assert_same_bits(result, table.index_add(dim, ids, terms, alpha=0.3))


def with_special_values(tensor):
    """Zeros of either sign, subnormals and infinities, with each in about one element of 64."""
    if tensor.is_floating_point() and 0 not in tensor.stride():
        kinds = torch.randint(64, tensor.shape, device=DEVICE)
        for kind, value in enumerate((0.0, -0.0, torch.finfo(tensor.dtype).tiny / 4, -math.inf)):
            tensor.masked_fill_(kinds == kind, value)
    return tensor


def compared_with_aten(op, call):
    """Return whether our kernel ran. It is not forced, but no call waits for admission."""
    expected = tree_leaves(call())
    with switch.scope_of(switch.select(include=op)._replace(admits_all=True)) as report:
        results = tree_leaves(call())
    for result, native in zip(results, expected, strict=True):
        assert result.stride() == native.stride()
        if result.is_floating_point():  # a NaN has no number to keep
            result, native = (x.where(x == x, math.nan) for x in (result, native))
        bits = [x.contiguous().view(-1).view(torch.uint8) for x in (result, native)]
        assert torch.equal(*bits), op
    return bool(report[op].accelerated)


def has_atomics(case):
    if case.op in ("index_add", "scatter_add", "scatter_reduce", "index_reduce"):
        return True
    return getattr(case, "has_atomics", False)


def is_corrected(case, inputs, monkeypatch):
    """By the plan's own word. `test_corrections.py` has those calls."""
    lower, plans = OPS[case.op].lower, []
    with monkeypatch.context() as patch:
        patch.setitem(
            vars(OPS[case.op]), "lower", lambda x, *rest: plans.append(x) or lower(x, *rest)
        )
        plan_for(case.op, *case.aten_arguments(inputs), in_place=case.in_place)
    return plans[0].corrects


@pytest.mark.gpu
@pytest.mark.gate
@pytest.mark.sampled(1, per="family")
@pytest.mark.parametrize("shard", range(8))
@pytest.mark.parametrize(
    "family", [random_copies, random_expressions, random_indexing, random_resamplings]
)
def test_random_calls_of_each_family(family, shard, monkeypatch):
    taken = 0
    for case in itertools.islice(family.random_cases(seed=40), shard, 96, 8):
        inputs, function = case.make_inputs(), case.function()
        if not case.op.endswith("indices_backward"):
            with_special_values(inputs[0])
        if OPS[case.op].reference and is_corrected(case, inputs, monkeypatch):
            continue

        def call(case=case, inputs=inputs, function=function):
            return case.result(function, inputs) if case.in_place else function(*inputs)

        is_sum = has_atomics(case)
        if not is_sum or case.op in ("index_add", "scatter_add", "scatter_reduce"):
            with deterministic(is_sum):
                taken += compared_with_aten(case.op, call)
    assert taken


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(4))
def test_random_windows_and_masks(seed):
    chance, taken = random.Random(seed), 0
    for _ in range(4):
        dtype, size = chance.choice(FLOATS), [chance.randint(9, 40) for _ in range(2)]
        layout = chance.choice([torch.clone, *LAYOUTS.values()])
        image = layout(with_special_values(random_tensor((3, 5, *size), dtype)))
        window = [[chance.randint(least, 3) for _ in range(2)] for least in (1, 1, 0, 1)]
        columns = with_special_values(torch.randn_like(torch.ops.aten.im2col(image, *window)))
        frames = with_special_values(torch.randn_like(image.unfold(2, 5, 2)))
        mask = random_tensor(image.shape[:3], torch.bool)
        values = with_special_values(torch.randn_like(image[mask]))
        for op, arguments in (
            ("im2col", (image, *window)),
            ("col2im", (columns, size, *window)),
            ("unfold_backward", (frames, image.shape, 2, 5, 2)),
            ("index_put", (image, [mask], values, True)),
            ("masked_select", (image, mask[..., None])),
        ):
            taken += compared_with_aten(
                op, lambda x=op, y=arguments: getattr(torch.ops.aten, x)(*y)
            )
    assert taken >= 16
