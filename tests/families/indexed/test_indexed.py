"""What only the ops with an index tensor have to get right. Their sums have a file of their own."""

import contextlib

import pytest
import torch

import torch_tritonops as tto
from tests.families.indexed.opinfos import INDEXED, by_slice, sliced
from tests.support import DEVICE
from tests.support.checks import (
    accelerated,
    check_against_reference,
    declined,
    deterministic,
    finish,
    start_python,
    tensors_among,
)
from tests.support.planning import H100, kernels_of, meta, plan_for, tile_of
from tests.support.tensors import LAYOUTS, assert_same_bits, random_tensor
from torch_tritonops.core.plan import Decline
from torch_tritonops.families.indexed import launch as launches
from torch_tritonops.families.indexed import plan as plans
from torch_tritonops.families.indexed import tiles

WRITES = {name: info for name, info in INDEXED.items() if info.in_place}

each_op = pytest.mark.parametrize("info", INDEXED.values(), ids=INDEXED)
each_write = pytest.mark.parametrize("info", WRITES.values(), ids=WRITES)


def is_in_slabs(variant):
    return variant.parameters[variant.kernel.arg_names.index("moves")].width is not None


def index_of(arguments):
    return tensors_among(*arguments)[0]


@each_write
@pytest.mark.parametrize("layout", ["channels_last", "reversed", "sliced", "misaligned"])
def test_in_place_writes_its_own_elements_and_no_others(info, layout):
    dense, *arguments = info.inputs(info.typical)
    tensor = LAYOUTS[layout](dense)
    memory = tensor.new_empty(0).set_(tensor.untyped_storage())
    expected, version = memory.clone(), tensor._version
    view = expected.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    view.copy_(info.reference(tensor, *arguments))
    with accelerated(info.name):
        assert info.op_in_place(tensor, *arguments) is tensor
    assert_same_bits(memory, expected)
    assert tensor._version > version


@each_write
def test_in_place_spares_a_copy_on_write_twin(info):
    twin, *arguments = info.inputs(info.typical)
    before = twin.clone()
    with accelerated(info.name):
        result = info.op_in_place(twin._lazy_clone(), *arguments)
    assert_same_bits(result, info.reference(before, *arguments))
    assert_same_bits(twin, before)


@each_write
def test_in_place_on_an_expanded_tensor_fails_as_in_pytorch(info):
    tensor, *arguments = info.inputs(info.typical)
    complaint = pytest.raises(RuntimeError, match="single memory location")
    if info.name == "index_put":  # which only warns
        complaint = contextlib.nullcontext()
    with declined(info.name, "the input may overlap itself"), complaint:
        info.op_in_place(LAYOUTS["expanded"](tensor), *arguments)


def test_a_source_that_overlaps_the_input_fails_as_in_pytorch():
    memory, ids = random_tensor((8, 4)), torch.tensor([3, 0], device=DEVICE)
    with accelerated("index_add"):
        memory[:4].index_add_(0, ids, memory[4:6])
    with declined("index_add", "out overlaps an input", force=True), pytest.raises(RuntimeError):
        memory[:4].index_add_(0, ids, memory[3:5])


@each_op
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_a_narrow_index_times_a_long_stride(info, dtype):
    dense, *arguments = info.inputs(info.typical, min(info.dtypes, key=lambda each: each.itemsize))
    strides = (40, 2**28, 8, 1)
    assert (index_of(arguments) % 16 * strides[1]).max() >= 2**31
    tensor = torch.empty_strided(dense.shape, strides, dtype=dense.dtype, device=DEVICE).copy_(
        dense
    )
    if info.name != "index_copy":
        index_of(arguments).data = index_of(arguments).to(dtype)
    with accelerated(info.name):
        result = info.op_in_place(tensor, *arguments)
    assert_same_bits(result, info.reference(dense, *arguments))


def test_subscripts_and_index_select_differ_on_permuted_input():
    table, ids = random_tensor((5, 6, 7)).permute(2, 1, 0), torch.tensor([4, 1], device=DEVICE)
    with accelerated("index", "index_select"):
        subscripted, selected = table[:, ids], table.index_select(1, ids)
    assert (subscripted.stride(), selected.stride()) == (table[:, ids].stride(), (10, 5, 1))
    assert not subscripted.is_contiguous()
    assert_same_bits(subscripted, selected)


def test_out_keeps_its_strides_where_a_new_subscript_would_be_permuted():
    table, ids = random_tensor((5, 6)).T, torch.tensor([4, 1], device=DEVICE)
    with accelerated("index"):
        out = torch.ops.aten.index(table, [None, ids], out=table.new_empty(6, 2))
    assert out.is_contiguous()
    assert_same_bits(out, table[:, ids])


@pytest.mark.parametrize("dtype", INDEXED["scatter"].dtypes, ids=str)
@pytest.mark.both_routes
def test_a_scattered_value_is_converted_as_in_pytorch(dtype):
    table = random_tensor((4, 16), dtype)
    rows = torch.tensor([[2]], device=DEVICE).expand(1, 16)
    for value in 1, 1.0, True, 0.0, -0.0, -1, 2.7, 300, 1e30, 2**24 + 1, torch.inf, 2 - 3j:
        for index in rows, rows[:, :3]:
            try:
                expected = table.scatter(0, index, value)
            except RuntimeError as error:
                with tto.enable(), pytest.raises(RuntimeError) as ours:
                    table.scatter(0, index, value)
                assert str(ours.value) == str(error)  # noqa: PT017
            else:
                with accelerated("scatter"):
                    assert_same_bits(table.scatter(0, index, value), expected)


@pytest.mark.parametrize("op", ["scatter", "index_copy", "index_put"])
def test_writes_that_could_race_are_declined_in_deterministic_mode(op):
    inputs = INDEXED[op].inputs(INDEXED[op].typical)
    with deterministic(), declined(op, "writes to one element would race in deterministic mode"):
        result = INDEXED[op].op(*inputs)
    assert_same_bits(result, INDEXED[op].reference(*inputs))


@pytest.mark.parametrize("op", ["gather", "index_select", "index", "scatter"])
def test_reads_and_writes_of_one_value_stay_on_in_deterministic_mode(op):
    info = INDEXED[op]
    with deterministic():
        check_against_reference(info, *info.inputs(info.samples.get("typical_value", info.typical)))


@pytest.mark.parametrize("shared", [True, False], ids=["shared_index", "own_index"])
@pytest.mark.usefixtures("fresh_plans")
def test_many_columns_from_each_row(shared, monkeypatch):
    for module in tiles, launches:
        monkeypatch.setattr(module, "ENOUGH_PROGRAMS", 2)
    table = random_tensor((2, 5, 4100), torch.bfloat16)
    index = torch.randint(4100, (2, 1 if shared else 5, 1100), device=DEVICE).expand(2, 5, 1100)
    (launch,) = plan_for("gather", table, 2, index, False).launches
    assert launch.variant.kernel.__name__ == ("gather_columns" if shared else "gather")
    check_against_reference(INDEXED["gather"], table, 2, index)


@pytest.mark.parametrize(
    ("op", "transposed"), [("index_select", False), ("index_add", False), ("index_copy", True)]
)
@pytest.mark.usefixtures("fresh_plans")
def test_a_large_table_is_visited_a_slab_of_columns_at_a_time(op, transposed, monkeypatch):
    """The last slab is not whole."""
    monkeypatch.setattr(tiles, "_RESIDENT_PARTS", 2**25 // 1024)
    info, sample = INDEXED[op], by_slice((2, 20, 1100), 1, 15)
    table, *arguments = info.inputs(sliced(sample, True) if info.in_place else sample)
    table = table.mT.contiguous().mT if transposed else table
    plan = plan_for(op, table, *arguments, *[1] * info.sums, in_place=True)
    assert is_in_slabs(plan.launches[0].variant)
    expected = info.reference(table, *arguments)
    with accelerated(op):
        assert_same_bits(info.op_in_place(table, *arguments), expected)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("shape", "dim"), [((9, 5), 0), ((9, 9), 0), ((3, 9, 67), 1)])
@pytest.mark.usefixtures("gpu_tiles")
def test_odd_rows_are_stored_in_vectors_that_span_two(shape, dim, dtype, monkeypatch):
    monkeypatch.setattr(tiles, "LAUNCH_BOUND_ITERATIONS", 0)
    for count in 20, 21, 23:
        inputs = random_tensor(shape, dtype), dim, torch.randint(9, (count,), device=DEVICE)
        assert kernels_of("index_select", *inputs) == ["gather_odd_rows"]
        check_against_reference(INDEXED["index_select"], *inputs)


@pytest.mark.usefixtures("fresh_plans")
def test_a_value_is_written_once_to_a_row_that_is_chosen_often(monkeypatch):
    monkeypatch.setattr(plans, "_BYTES_FOR_MARKS", 0)
    ids = 3 * torch.randint(20, (130, 1), device=DEVICE)
    inputs = random_tensor((61, 20)), 0, ids.expand(130, 20), 7
    assert "pack_mask" in kernels_of("scatter", *inputs)
    with accelerated("scatter"):
        result = torch.scatter(*inputs)
    assert_same_bits(result, INDEXED["scatter"].reference(*inputs))


def test_plans_that_lean_on_a_cache_are_not_made_where_it_would_not_help():
    def variant(shape, dim, count):
        return (
            plan_for("index_select", meta(shape), dim, meta(count, torch.int64)).launches[0].variant
        )

    assert variant((16, 20_000, 2), 1, 800_000).kernel.__name__ == "gather_columns"
    assert variant((16, 700_000, 2), 1, 800_000).kernel.__name__ == "gather"
    slabbed = [is_in_slabs(variant((15_000, width), 0, 60_000)) for width in (1024, 1000)]
    assert slabbed == [True, False]


def test_many_single_elements_all_over_a_tensor_are_left_to_aten():
    def plan(shape, dim):
        index = meta(shape, torch.int64)
        return plan_for("scatter", meta(shape), dim, index, meta(shape), force=False)

    assert plan((100, 1000), 0).launches
    assert plan((1000, 1000), 1).launches
    with pytest.raises(Decline, match="ATen is as fast"):
        plan((1000, 1000), 0)


def test_parts_of_sectors_all_over_a_large_tensor_are_left_to_aten():
    def plan(rows, width):
        inputs = meta((rows, width)), 0, meta(2**19, torch.int64), meta((2**19, width))
        return plan_for("index_copy", *inputs, force=False)

    assert plan(2**20, 4).launches
    assert plan(2**24, 8).launches
    with pytest.raises(Decline, match="parts of sectors"):
        plan(2**24, 4)


def test_a_gpu_without_vector_atomics_adds_one_word_a_thread():
    def vector(dtype):
        inputs = meta((9, 64), dtype), 0, meta(5, torch.int64), meta((5, 64), dtype), 1
        plan = plan_for("index_add", *inputs, device=H100._replace(capability=80), force=False)
        return tile_of(plan.launches[-1]).width

    assert (vector(torch.float32), vector(torch.float16)) == (1, 2)


def bad_indices(info):
    """Among them some that would be in range if they were cut to 32 bits."""
    extent = info.typical.shape[1]
    below = -extent - 1 if info.name in ("index", "index_put") else -1
    return extent, below, 2**32 + 1, -(2**32), -(2**63)


@pytest.mark.interpreter
@each_op
@pytest.mark.parametrize("ordered", [False, True], ids=["plain", "deterministic"])
def test_a_bad_index_raises_in_the_interpreter_before_any_write(info, ordered):
    tensor, *arguments = info.inputs(
        info.samples.get("typical" + "_summed" * ordered, info.typical)
    )
    before = tensor.clone()
    for bad in bad_indices(info):
        index_of(arguments).view(-1)[3] = bad
        refusal = pytest.raises(IndexError, match="^index out of bounds$")
        with deterministic(ordered and info.name.endswith("add")), accelerated(), refusal:
            info.op_in_place(tensor, *arguments)
        assert_same_bits(tensor, before)


@pytest.mark.gpu
def test_a_bad_index_is_a_device_side_assert():
    output, errors = finish(start_python("-m", "tests.programs.bad_indices"))
    assert set(output.splitlines()) == {"asserted"}
    assert "index out of bounds" in errors
