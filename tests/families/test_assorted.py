"""PyTorch's samples of scans, top-k and embedding bags, and the benchmark's calls when small."""

import pytest
import torch

from benchmarks import assorted
from benchmarks.families.reduce.accuracy import errors_of, is_as_accurate
from benchmarks.families.reduce.reduce_case import ReduceCase
from benchmarks.families.resample.cases import ResampleCase
from benchmarks.families.resample.checking import check_results
from tests.families.opinfos import case_of
from tests.support import DEVICE
from tests.support.binaries import compiled, for_each_architecture
from tests.support.checks import accelerated, python
from tests.support.planning import H100, kernels_of, meta, plan_of
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops.core.plan import Coverage
from torch_tritonops.dispatch.switch import scope_of, select
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.schedule import many

NAMES = "cumsum", "cumprod", "logcumsumexp", "topk", "nn.functional.embedding_bag"


@pytest.mark.gate
@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", NAMES)
def test_pytorchs_samples_and_error_inputs(name):
    assert int(python("-m", "tests.programs.assorted_db", name)) > 3


@pytest.mark.sampled(12)
@pytest.mark.parametrize(
    ("op", "case"),
    [case_of(OPS[x.op], x, name=x.workload) for x in assorted.random_cases(68, bits=(13, 15))],
)
def test_random_calls(op, case):
    inputs = case.make_inputs(DEVICE)
    if isinstance(case, ReduceCase):
        for error, native_error in errors_of(case, inputs):
            # On the CPU, ATen totals in float64.
            assert is_as_accurate(error, native_error) or (DEVICE == "cpu" and error < 32)
    elif isinstance(case, ResampleCase):
        check_results(case, inputs)
    else:
        with accelerated(op.name):
            result = case.function()(*inputs)
        assert_same_bits(result, case.function()(*inputs))


@pytest.mark.sampled(3)
@for_each_architecture
@pytest.mark.parametrize("case", list(assorted.reported_cases()), ids=lambda case: case.name)
def test_a_reported_call_is_taken_and_needs_no_atomics(case, capability):
    device = H100._replace(capability=capability)
    for launch in plan_of(case, force=False, coverage=Coverage.ALL, device=device).launches:
        assert not compiled(launch, capability).has_atomics


@pytest.mark.sampled(3)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("count", [1, 40, 130])
def test_a_few_entries_are_added_to_the_same_columns_of_many_rows(count, dtype):
    table, values = (
        torch.randint(9, (1030, *x), device=DEVICE).to(dtype) for x in ((9, 7), (count,))
    )
    indices = [None, *[torch.randint(-n, n, (count,), device=DEVICE) for n in (9, 7)]]
    expected = torch.ops.aten.index_put(table.double(), indices, values.double(), True).to(dtype)
    with accelerated("index_put"):
        assert_same_bits(torch.ops.aten.index_put(table, indices, values, True), expected)
    assert (
        kernels_of("index_put", table, indices, values, True, False, in_place=True)[-1]
        == "add_to_columns"
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8], ids=str)
@pytest.mark.parametrize("widths", [[3, 1], [1, 1, 1], [3] * 21, [2, 1] * 20, [1, 7] * 35], ids=len)
def test_a_large_thin_cat_is_taken_unforced(widths, dtype, monkeypatch, fresh_plans):
    monkeypatch.setattr(many, "_ENOUGH_PROGRAMS", 1)  # so that each takes several steps
    rows = 2**20 // sum(widths) + 1
    inputs = [random_tensor((rows, each), dtype) for each in widths]
    with scope_of(select()._replace(admits_all=True)) as report:
        result = torch.cat(inputs, 1)
    assert report["cat"].accelerated == 1
    assert_same_bits(result, torch.cat(inputs, 1))
    assert set(kernels_of("cat", [meta(x.shape, dtype) for x in inputs], 1)) == {"cat_many"}
