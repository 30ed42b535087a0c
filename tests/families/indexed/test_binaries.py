"""The kernels compile for each supported architecture, into the code that their plans expect."""

from dataclasses import replace

import pytest
import torch

from benchmarks.cases import all_cases
from benchmarks.families.indexed.cases import READS
from tests.families.indexed.opinfos import INDEXED
from tests.support.binaries import ARCHITECTURES, compiled, for_each_architecture
from tests.support.planning import H100, meta, plan_for, plan_of, planned
from torch_tritonops.families.indexed.plan import plan_offsets

CHECKING = {"gather", "gather_columns", "scatter", "scatter_value", "scatter_add"}
CHECKING |= {"sort_keys", "offsets"}
OTHERS = {"sum_runs", "elect_hubs", "merge_hubs"}
CASES = [
    pytest.param(case.op, case, capability, id=f"{case.name}-{capability}")
    for case in all_cases()
    if case.op in INDEXED and not case.waits and "deberta" not in case.name
    for capability in (ARCHITECTURES if case.workload.startswith("graph_edges") else (90,))
]


def check(launch, capability, widest=None):
    """`widest` is the bytes that it should write at once. Returns the kernel's name."""
    binary = compiled(launch, capability)
    name = binary.name.removeprefix("tritonops_")
    assert name in CHECKING | OTHERS
    assert binary.has("__assertfail") == (name in CHECKING)
    assert not binary.shared_bytes or name in OTHERS or not widest
    if widest and name not in ("sort_keys", "elect_hubs", "merge_hubs"):
        assert max(binary.access_bytes("(?:st|atom|red)")) == widest
    return name


@pytest.mark.sampled(5)
@pytest.mark.parametrize(("op", "case", "capability"), CASES)
def test_a_workload_writes_whole_vectors(op, case, capability):
    widest = 16 if op in READS or "ordered" in case.name or capability >= 90 else 4
    widest = getattr(torch, case.dtype).itemsize if "columns" in case.name else widest
    # Triton emulates bfloat16 atomics before sm_90, so those calls are declined.
    case = replace(case, dtype=case.dtype.replace("bf", "f")) if widest == 4 else case
    launches = plan_of(case, device=H100._replace(capability=capability)).launches
    assert {check(launch, capability, widest) for launch in launches} & CHECKING


@pytest.mark.sampled(1, per="kernel")
@for_each_architecture
@pytest.mark.parametrize("rows", [9, 2**33])
@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.complex128], ids=str)
@pytest.mark.parametrize("kernel", ["scatter", "scatter_value"])
def test_an_expanded_index_scatters_whole_vectors(kernel, dtype, rows, capability):
    index = meta((rows, 1), torch.int32).expand(rows, 16)
    source = meta((rows, 16), dtype) if kernel == "scatter" else 1
    plan = plan_for("scatter", meta((rows, 16), dtype), 0, index, source)
    assert check(plan.launches[-1], capability, 16) == kernel


@pytest.mark.sampled(1, per="deterministic")
@for_each_architecture
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("dtype", INDEXED["index_add"].dtypes, ids=str)
def test_a_sum_into_a_huge_table_checks_its_indices(dtype, deterministic, capability):
    inputs = meta(2**33, dtype), 0, meta(99, torch.int32), meta(99, dtype), 1
    facts = {"device": H100._replace(capability=capability), "deterministic": deterministic}
    launches = plan_for("index_add", *inputs, **facts).launches[1:]
    assert {check(launch, capability) for launch in launches} & CHECKING


_HALVES, _IDS = meta((2**16, 512), torch.float16), meta(2**16, torch.int64)
CALLS = {
    "gather_odd_rows": ("index_select", meta((9, 77), torch.float16), 0, _IDS),
    "pack_mask": ("masked_select", _HALVES, meta(_HALVES.shape, torch.bool)),
    "scatter_add": ("index_add", meta((9, 77), torch.float16), 0, _IDS, _HALVES[:, :77], 1),
    "scatter_extremum": ("index_reduce", meta(9), 0, _IDS, meta(2**16), "amin", False),
    "sum_runs": ("index_reduce", _HALVES, 0, _IDS, _HALVES, "mean", True),
}


@pytest.mark.sampled(2)
@for_each_architecture
@pytest.mark.parametrize("kernel", CALLS)
def test_the_other_kernels_compile(kernel, capability):
    launches = plan_for(*CALLS[kernel], device=H100._replace(capability=capability)).launches
    binaries = {each.name: each for each in (compiled(x, capability) for x in launches)}
    binary = binaries[f"tritonops_{kernel}"]
    assert binary.has("__assertfail") == (kernel not in ("pack_mask", "sum_runs"))
    assert not binary.shared_bytes or kernel in ("pack_mask", "sum_runs")


@pytest.mark.sampled(1, per="extent")
@for_each_architecture
@pytest.mark.parametrize("entries", [2049, 2**16])
@pytest.mark.parametrize("extent", [509, 504])
def test_no_write_to_shared_memory_is_repeated(extent, entries, capability):
    """Triton repeats an instruction for each layout, and rows of odd length have three."""
    source = meta((2**10, entries))
    inputs = meta((2**10, extent)), 1, meta(source.shape, torch.int64), source
    launch = plan_for("scatter_add", *inputs, device=H100._replace(capability=capability))
    binary = compiled(launch.launches[-1], capability)
    assert binary.has("__assertfail")
    assert not binary.shared_bytes
    # A thread has 8 terms, and clears 9 totals with their gaps, 4 at a time.
    counts = [binary.ptx.count(each) for each in (".f32 sums[", "red.shared", "st.shared")]
    assert counts == [1, 8, 3]


@pytest.mark.sampled(1)
@for_each_architecture
def test_offsets_checks_its_indices(capability):
    (launch,) = planned(plan_offsets, meta(9, torch.int64), (3, 3), (5, 1)).launches
    assert check(launch, capability, 8) == "offsets"
