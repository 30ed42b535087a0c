"""Newer torches, those whose private parts have changed, and machines that we do not support."""

import re
from unittest import mock

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE, ROOT
from tests.support.checks import accelerated, python, run_script
from tests.support.planning import meta, plan_for
from tests.support.tensors import random_tensor, whole_numbers
from torch_tritonops.core.plan import BULK_ROWS, Decline, Device
from torch_tritonops.runtime import backend, cuda

pytestmark = pytest.mark.both_routes


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="needs torch._native")
@pytest.mark.sampled(1)
@pytest.mark.parametrize("order", ["theirs_first", "ours_first"])
def test_torchs_own_override_may_come_and_go(order):
    output = run_script(f"""
        from torch._native import registry

        def add():
            with tto.enable(force=True):
                pass
            index, ones = torch.zeros(3, dtype=torch.long, device=DEVICE), torch.ones(3).to(DEVICE)
            return int(torch.scatter_add(ones, 0, index, ones)[0])

        asked = []
        if {order == "ours_first"}:
            add()
        condition = lambda *arguments: bool(asked.append(1))
        key = DEVICE.upper()
        registry.register_op_override("cutedsl", "aten", "scatter_add", key, condition, print)
        registry._register_all_overrides()
        print(add(), len(asked))
        for _ in range(2):
            with torch.backends.python_native.operations_disabled("scatter_add"):
                print(add(), len(asked))
            print(add(), len(asked))
            with tto.enable(force=True) as report:
                assert add() == 4
            del asked[1:]
    """)
    assert output.splitlines() == ["4 1", *["4 1", "4 2"] * 2]


def rows(*strides):
    return torch.empty_strided((100, 64), strides, dtype=torch.int64, device="meta")


@pytest.mark.parametrize(
    ("op", "arguments", "is_left"),
    [
        ("scatter_add", (meta((9, 64)), 0, rows(1, 0), meta((100, 64))), True),
        ("scatter_add", (meta((9, 64)), 0, rows(2, 0), meta((100, 64))), False),
        ("scatter_add", (meta((9, 64)), 0, rows(64, 1), meta((100, 64))), False),
        ("index_add", (meta((9, 63)), 0, rows(1, 0)[:, 0], meta((100, 63)), 1), False),
        ("index_add", (meta((64, 9)), 1, rows(1, 0)[:, 0], meta((64, 100)), 1), False),
    ],
)
def test_sums_of_whole_rows_are_left_to_a_torch_with_new_kernels(op, arguments, is_left):
    new = Device(has_bulk_scatter_add=True)
    assert plan_for(op, *arguments, force=False).launches
    assert plan_for(op, *arguments, device=new, force=True).launches
    if is_left:
        with pytest.raises(Decline, match=BULK_ROWS):
            plan_for(op, *arguments, device=new, force=False)
    else:
        assert plan_for(op, *arguments, device=new, force=False).launches


@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.parametrize(("alpha", "is_left"), [(1, True), (1.0, True), (2, False), (-1.0, False)])
def test_an_index_add_of_whole_rows_is_left_only_with_an_alpha_of_1(alpha, is_left, monkeypatch):
    table, source = whole_numbers((9, 64)), whole_numbers((100, 64))
    facts = backend.describe(table.device)._replace(has_bulk_scatter_add=True)
    monkeypatch.setattr(backend, "describe", lambda _: facts)
    ids = torch.randint(9, (100,), device=DEVICE)
    with tto.enable(include="index_add") as report:
        result = table.index_add(0, ids, source, alpha=alpha)
    assert report["index_add"].declined == ({BULK_ROWS: 1} if is_left else {})
    assert report["index_add"].accelerated == (not is_left)
    assert result.equal(table.index_add(0, ids, source, alpha=alpha))


@pytest.mark.parametrize(
    ("major", "minor", "megabytes", "is_bulk"),
    [(8, 0, 40, False), (8, 6, 6, False), (9, 0, 50, True)],
)
def test_a_planner_is_told_of_the_gpu_that_it_plans_for(
    major, minor, megabytes, is_bulk, monkeypatch
):
    gpu = mock.Mock(major=major, minor=minor, L2_cache_size=megabytes * 2**20)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(cuda, "HAS_BULK_SCATTER_ADD", True)
    facts = cuda._facts.__wrapped__(0)
    assert (facts.l2_bytes, facts.has_bulk_scatter_add) == (megabytes * 2**20, is_bulk)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("index_select", (meta((4096, 512)), 0, meta(65536, torch.int64))),
        ("index_add", (meta((4096, 512)), 0, meta(65536, torch.int64), meta((65536, 512)), 1)),
        ("unfold_backward", (meta((64, 255, 256)), [64, 32768], 1, 256, 128)),
        ("native_layer_norm", (meta((512, 100000)), [100000], None, None, 1e-5)),
    ],
)
def test_a_smaller_l2_gets_another_plan(op, arguments):
    small = Device(l2_bytes=4 * 2**20)
    assert plan_for(op, *arguments, device=small).steps != plan_for(op, *arguments).steps


def test_an_index_add_that_aten_passes_to_scatter_add_stays_native_and_counts_once():
    # ATen's own does so for rows on CUDA from 2.13, and on the CPU for a middle dim.
    dim, table = int(DEVICE == "cpu"), random_tensor((32, 32, 32))
    ids = torch.randint(32, (32,), device=DEVICE)
    table = table[0] if DEVICE == "cpu" else table
    with accelerated("scatter_add"):
        table.scatter_add(0, torch.zeros_like(table, dtype=torch.long), table)
    with tto.enable(exclude="index_add", force=True) as excluded:
        table.index_add(dim, ids, table)
    with tto.enable(force=True) as declined:
        table.short().index_add(dim, ids, table.short())
    for report, calls in (excluded, 0), (declined, 1):
        assert sum(report["index_add"].declined.values()) == calls
        assert (report["scatter_add"].accelerated, report["scatter_add"].declined) == (0, {})


NATIVE_WITH_ONE_WARNING = """
import sys, warnings, torch, torch.nn.functional as F
{change}
with warnings.catch_warnings(record=True) as caught:
    warnings.filterwarnings("always", "torch_tritonops")
    import torch_tritonops as tto
    from torch_tritonops.runtime import gpus

    {later}
    image = torch.ones(1, 1, 3, 3)
    for _ in range(2):
        with tto.enable() as report:
            assert F.unfold(image, 2).sum() == tto.functional.unfold2d(image, 2).sum() == 16
            assert not tto.is_enabled()
        tto.wait()
assert not report["im2col"].accelerated
print(*[each.message for each in caught if "torch_tritonops" in str(each.message)], sep="\\n")
"""


def warning_of(folder, change="", later="", **variables):
    """Nothing may be built."""
    script = NATIVE_WITH_ONE_WARNING.format(change=change, later=later)
    (warning,) = python("-c", script, TORCH_TRITONOPS_CACHE_DIR=folder, **variables).splitlines()
    assert "every op runs natively" in warning
    assert not list(folder.iterdir())
    return warning


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("sys.modules['triton'] = None", "triton.compiler.ASTSource"),
        ("import triton.compiler; del triton.compiler.ASTSource", "triton.compiler.ASTSource"),
        ("del torch._C._dynamo.eval_frame._FrameAction", "_FrameAction"),
        ("torch._C._dynamo.eval_frame._FrameExecStrategy = lambda: 0", "frame hook"),
        ("del torch._C._data_address", "_data_address"),
        ("del torch.library.get_kernel", "get_kernel"),
    ],
    ids=["no_triton", "triton", "dynamo", "dynamo_signature", "torch", "library"],
)
def test_where_private_parts_have_changed_all_is_native(tmp_path, change, named):
    assert named in warning_of(tmp_path, change)


@pytest.mark.parametrize(
    ("later", "named"),
    [("torch.version.hip = '7.0'", "ROCm"), ("gpus.capabilities = lambda: [75]", "sm_80")],
    ids=["rocm", "old"],
)
def test_on_an_unsupported_gpu_nothing_is_built(tmp_path, later, named):
    assert named in warning_of(tmp_path, later=later, TRITON_INTERPRET=None)


def test_importing_needs_no_fcntl():
    script = "import sys, torch, triton; sys.modules['fcntl'] = None; import torch_tritonops.cli"
    assert python("-c", script + "; print('imported')") == "imported\n"


def test_triton_is_required_on_linux_alone():
    assert re.search(
        r'"triton[^"]*; *sys_platform == .linux."', (ROOT / "pyproject.toml").read_text()
    )
