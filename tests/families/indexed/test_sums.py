"""Indexed sums: their order, their accuracy, and hot rows."""

import contextlib

import pytest
import torch

from tests.families.indexed.opinfos import INDEXED
from tests.support import DEVICE, references
from tests.support.checks import (
    accelerated,
    check_against_reference,
    declined,
    deterministic,
)
from tests.support.planning import kernels_of, meta, plan_for, tile_of
from tests.support.sanitizer import sanitized
from tests.support.tensors import assert_same_bits, random_tensor, skewed, whole_numbers
from torch_tritonops.core.plan import Coverage, Decline, Sort
from torch_tritonops.families.indexed import atomics, tiles

pytestmark = pytest.mark.both_routes

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]

SUMS = {
    "index_put": lambda table, ids, terms: table.index_put((ids,), terms, accumulate=True),
    "index_add": lambda table, ids, terms: table.index_add(0, ids, terms),
    "scatter_add": lambda table, ids, terms: table.scatter_add(
        0, ids[:, None].expand(terms.shape), terms
    ),
}

each_sum = pytest.mark.parametrize("op", SUMS)


def error_of(result, table, ids, terms):
    exact = references.index_add(table.double(), 0, ids, terms.double())
    return float((result.cpu().double() - exact).norm() / exact.norm())


@pytest.mark.parametrize(
    ("op", "name"),
    [(op, name) for op in ("index_add", "scatter_add") for name in INDEXED[op].samples],
)
def test_the_samples_in_deterministic_mode(op, name):
    info = INDEXED[op]
    inputs = info.inputs(info.samples[name])
    with deterministic():
        if "no_dims" not in name:
            check_against_reference(info, *inputs)
            return
        # ATen raises for these on a GPU, and not on the CPU.
        refusal = contextlib.suppress(IndexError, RuntimeError)
        with declined(op, "a tensor has no dims in deterministic mode"), refusal:
            info.op(*inputs)


@pytest.mark.parametrize("dtype", INDEXED["scatter_add"].dtypes, ids=str)
def test_subscripts_add_in_every_dtype_that_scatter_does(dtype):
    info = INDEXED["index_put"]
    check_against_reference(info, *info.inputs(info.samples["long_runs"], dtype))


def test_subscripts_leave_other_sums_to_aten():
    table, ids = (
        torch.zeros(2, dtype=torch.int8, device=DEVICE),
        torch.tensor([1, 1], device=DEVICE),
    )
    with declined("index_put", "sums of torch.int8 are not supported"):
        assert table.index_put((ids,), table + 3, accumulate=True).tolist() == [0, 6]


@each_sum
@pytest.mark.parametrize("width", [1, 64])
def test_ordered_sums_round_once(op, width):
    """Rounded after each term, the sum would never pass 256."""
    ones = torch.ones(3000, width, dtype=torch.bfloat16, device=DEVICE)
    with deterministic(op != "index_put"), accelerated(op):
        total = SUMS[op](0 * ones[:2], torch.ones(3000, dtype=torch.int64, device=DEVICE), ones)
    assert total.tolist() == [[0] * width, [3008] * width]


@pytest.mark.parametrize("count", [63, 64, 65, 96, 97, 1024, 1025, 20_000])
def test_segments_that_end_anywhere_in_a_chunk(count):
    table, terms = whole_numbers((200, 4)), whole_numbers((count, 4))
    for ids in skewed(200, count), torch.arange(count, device=DEVICE) // 32 % 200:
        check_against_reference(INDEXED["index_put"], table, [ids], terms, True)


@each_sum
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_ordered_sums_repeat_bit_for_bit(op, dtype):
    count, runs = (1_000_000, 10) if DEVICE == "cuda" else (500, 2)
    inputs = (
        random_tensor((5000, 24), dtype),
        skewed(5000, count),
        random_tensor((count, 24), dtype),
    )
    with deterministic(op != "index_put"), accelerated(op):
        first, *later = (SUMS[op](*inputs) for _ in range(runs))
    for result in later:
        assert_same_bits(result, first)
    assert error_of(first, *inputs) < 2 * torch.finfo(dtype).eps


@pytest.mark.gpu
@each_sum
@pytest.mark.parametrize("ordered", [False, True], ids=["plain", "deterministic"])
@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("count", [20_000, 600_000])
def test_no_sum_is_less_accurate_than_atens(op, ordered, dtype, count):
    """Atomics add in a random order, so their error varies a little from run to run."""
    ids = 1 + skewed(5000, count) + 5000 * torch.randint(8, (count,), device=DEVICE)
    inputs = random_tensor((40_002, 16), dtype), ids, random_tensor((count, 16), dtype)
    with deterministic(ordered):
        native = SUMS[op](*inputs)
        with accelerated(op):
            ours = SUMS[op](*inputs)
    margin = 1.001 if ordered or op == "index_put" else 1.3
    assert error_of(ours, *inputs) <= margin * error_of(native, *inputs)


@each_sum
@pytest.mark.parametrize("ordered", [False, True], ids=["plain", "deterministic"])
def test_special_values_stay_in_their_own_rows(op, ordered):
    table = torch.tensor([[-0.0], [1], [1], [1], [-0.0], [1]], device=DEVICE).repeat(1, 4)
    ids = torch.tensor([0, 1, 2, 2, 3, 5], device=DEVICE).repeat(30)
    terms = torch.tensor([-0.0, torch.inf, torch.inf, -torch.inf, torch.nan, 1], device=DEVICE)
    with deterministic(ordered), accelerated(op):
        total = SUMS[op](table, ids, terms.repeat(30)[:, None].repeat(1, 4))[:, 3].cpu()
    expected = torch.tensor([0, torch.inf, torch.nan, torch.nan, 0, 31])
    torch.testing.assert_close(total, expected, rtol=0, atol=0, equal_nan=True)
    assert total[[0, 4]].signbit().all()


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("ordered", [False, True], ids=["plain", "deterministic"])
def test_alpha(dtype, ordered):
    info = INDEXED["index_add"]
    for alpha in 0, -3, *[0.25] * dtype.is_floating_point:
        with deterministic(ordered):
            check_against_reference(info, *info.inputs(info.typical, dtype), alpha)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_alpha_is_rounded_as_aten_rounds_it(dtype):
    table, terms = random_tensor((64, 8), dtype), random_tensor((64, 8), dtype)
    ids = torch.randperm(64, device=DEVICE)
    with accelerated("index_add"):
        result = table.index_add(0, ids, terms, alpha=0.3)
    assert_same_bits(result, table.index_add(0, ids, terms, alpha=0.3))


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["index_add", "scatter_add"])
def test_deterministic_sums_wrap_negative_indices_as_atens_do_on_a_gpu(op):
    inputs = whole_numbers((5, 8)), torch.tensor([-1, 4, -5], device=DEVICE), whole_numbers((3, 8))
    with deterministic():
        native = SUMS[op](*inputs)
        with accelerated(op):
            assert_same_bits(SUMS[op](*inputs), native)


@pytest.mark.parametrize(
    ("rows", "width", "transposed", "reason"),
    [
        (2**18, 1, False, None),
        (2**14, 2**14, False, None),
        (3000, 64, False, "few entries"),
        (2**18, 7, False, "few entries"),
        (2**20, 64, True, "transposed"),
    ],
)
def test_which_ordered_sums_are_left_to_aten(rows, width, transposed, reason):
    table = meta((width, 99)).T if transposed else meta((99, width))
    inputs = table, [meta(rows, torch.int64)], meta((rows, width)), True, False
    with pytest.raises(Decline, match=reason) if reason else contextlib.nullcontext():
        plan = plan_for("index_put", *inputs, force=False, in_place=True, coverage=Coverage.ALL)
        assert Sort in map(type, plan.steps)


@pytest.mark.parametrize("rows", [2**15, 2**15 + 1])
def test_the_last_row_that_a_narrow_key_can_name(rows):
    ids = torch.tensor([-1, 0, -1, -2], device=DEVICE)
    inputs = whole_numbers((rows, 2)), [ids], whole_numbers((4, 2)), True
    check_against_reference(INDEXED["index_put"], *inputs)


def test_16_bit_sums_that_do_not_pair_up_in_a_table_with_gaps_are_left_to_aten():
    table, ids = whole_numbers((4, 5), torch.float16)[:, :3], torch.tensor([1, 1], device=DEVICE)
    with declined("index_add", "ATen is faster for 16-bit sums that are not added in pairs"):
        table.index_add_(0, ids, table[:2].clone())


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize(("width", "skew"), [(1, 1), (3, 0), (5, 3), (21, 2)])
def test_odd_rows_leave_their_neighbours_as_they_are(width, skew, dtype):
    """Those in the table are -0, and those outside it NaNs that an add would change."""
    memory = torch.full((5 * width + 8,), -1, dtype=torch.int16, device=DEVICE)
    table, expected = memory.view(dtype)[skew : skew + 5 * width].view(5, width), memory.clone()
    ids, terms = torch.tensor([4, 0, 0, 2], device=DEVICE), whole_numbers((4, width), dtype).abs()
    sums = references.index_add(table.fill_(-0.0), 0, ids, terms, -1)
    expected[skew : skew + 5 * width] = sums.view(torch.int16).flatten()
    with accelerated("index_add", force=False), sanitized():
        table.index_add_(0, ids, terms, alpha=-1)
    assert_same_bits(memory, expected)


@pytest.mark.parametrize("dtype", FLOATS[1:3], ids=str)
@pytest.mark.parametrize(
    ("shape", "dim"), [((9, 16), 0), ((9, 7), 0), ((2, 9, 16), 1), ((3, 9), 1)]
)
@pytest.mark.usefixtures("fresh_plans")
def test_neighbouring_entries_with_one_index_share_an_atomic(shape, dim, dtype, monkeypatch):
    monkeypatch.setattr(atomics, "LAUNCH_BOUND_ITERATIONS", 0)
    ids, terms = skewed(9, 43), whole_numbers((*shape[:dim], 43, *shape[dim + 1 :]), dtype)
    for each in ids, ids.sort().values:
        inputs = whole_numbers(shape, dtype), dim, each, terms, 2
        assert tile_of(plan_for("index_add", *inputs).launches[-1]).depth > 1
        check_against_reference(INDEXED["index_add"], *inputs)


@pytest.mark.parametrize("dtype", FLOATS[1:3], ids=str)
@pytest.mark.usefixtures("fresh_plans")
def test_a_threads_entries_lie_a_warp_apart_in_a_sparse_row(dtype, monkeypatch):
    monkeypatch.setattr(atomics, "LAUNCH_BOUND_ITERATIONS", 0)
    inputs = whole_numbers((3, 301), dtype), 1, skewed(5, 243), whole_numbers((3, 243), dtype), 1
    assert tile_of(plan_for("index_add", *inputs).launches[-1]).depth > 1
    check_against_reference(INDEXED["index_add"], *inputs)


@pytest.mark.parametrize("row", [(), (3,)])
@pytest.mark.usefixtures("gpu_tiles")
def test_programs_take_turns_among_the_parts_of_a_table(row, monkeypatch):
    monkeypatch.setattr(atomics, "_TERMS_FOR_WIDE_STRIPES", 0)
    inputs = whole_numbers((5, 9000, *row)), 1, skewed(9000, 1100), whole_numbers((5, 1100, *row))
    assert plan_for("index_add", *inputs, 1).launches[-1].programs == (35 if row else 15)
    check_against_reference(INDEXED["index_add"], *inputs, 1)


@pytest.mark.parametrize(
    ("shape", "dtype", "is_taken"),
    [
        ((2000, 20_000), torch.float32, False),
        ((200, 20_000), torch.float32, True),
        ((20_000, 2001), torch.float32, True),
        ((2000, 20_000), torch.bfloat16, True),
    ],
)
def test_which_sums_of_single_elements_are_left_to_aten(shape, dtype, is_taken):
    inputs = meta(shape, dtype), 1, meta(shape, torch.int64), meta(shape, dtype)
    with contextlib.nullcontext() if is_taken else pytest.raises(Decline, match="long rows"):
        assert kernels_of("scatter_add", *inputs, force=False, in_place=True) == ["scatter_add"]


@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
@pytest.mark.parametrize("in_steps", [False, True])
@pytest.mark.usefixtures("fresh_plans")
def test_a_transposed_table_is_added_to_a_slab_at_a_time(in_steps, dtype, monkeypatch):
    """The last slab is not whole."""
    monkeypatch.setattr(tiles, "_RESIDENT_PARTS", 2**25 // 256)
    monkeypatch.setattr(atomics, "LAUNCH_BOUND_ITERATIONS", 0 if in_steps else 2**20)
    table = whole_numbers((77, 9), dtype).T
    inputs = table, 0, skewed(9, 19), whole_numbers((19, 77), dtype)
    (launch,) = plan_for("index_add", *inputs, 1, in_place=True).launches
    assert (
        launch.variant.parameters[launch.variant.kernel.arg_names.index("moves")].width is not None
    )
    expected = references.index_add(*inputs)
    with accelerated("index_add"):
        assert_same_bits(torch.Tensor.index_add_(*inputs), expected)


@pytest.mark.parametrize("width", [4, pytest.param(200, marks=pytest.mark.gpu)])
@pytest.mark.usefixtures("fresh_plans")
def test_hot_rows_are_summed_through_replicas(width, monkeypatch):
    monkeypatch.setattr(atomics, "_ENTRIES_FOR_HOT_ROWS", 1024)
    ids = torch.randperm(3000, device=DEVICE)[skewed(3000, 4100)].int()[::2]
    inputs = whole_numbers((3000, width)), 0, ids, whole_numbers((2050, width)), 2
    kernels = kernels_of("index_add", *inputs)
    assert kernels == ["tiled", "find_hot_rows", "scatter_add", "merge_replicas"]
    check_against_reference(INDEXED["index_add"], *inputs)


@pytest.mark.gpu
def test_a_hot_row_is_found():
    """Only through replicas can a sum of bfloat16 ones pass 256."""
    ids = torch.randint(100_000, (2**19,), device=DEVICE)
    ids[torch.rand(2**19, device=DEVICE) < 0.05] = 77_777
    ones = torch.ones(2**19, 8, dtype=torch.bfloat16, device=DEVICE)
    with accelerated("index_add"):
        assert ones.new_zeros(100_000, 8).index_add_(0, ids, ones)[77_777].min() > 2000


@pytest.mark.gpu
@each_sum
@pytest.mark.parametrize("ordered", [False, True], ids=["plain", "deterministic"])
def test_a_graph_replays_sums_with_new_indices(op, ordered):
    inputs = whole_numbers((900, 8)), skewed(900, 2**19), whole_numbers((2**19, 8))
    graph = torch.cuda.CUDAGraph()
    with deterministic(ordered), accelerated(op), torch.cuda.graph(graph):
        result = SUMS[op](*inputs)
    for _ in range(2):
        inputs[1].copy_(898 - inputs[1])
        graph.replay()
        assert_same_bits(result, references.index_add(inputs[0], 0, *inputs[1:]))


def test_the_backward_of_a_subscript_is_an_ordered_sum():
    table = random_tensor((5, 8)).requires_grad_()
    ids, gradient = skewed(5, 200), whole_numbers((200, 8))
    with accelerated("index", "index_put"):
        table[ids].backward(gradient)
    assert_same_bits(table.grad, references.index_add(torch.zeros(5, 8), 0, ids, gradient))
