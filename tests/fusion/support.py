"""Running a function fused and unfused, and requiring the same of both."""

import contextlib
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from tests.support import DEVICE
from tests.support.tensors import assert_same_bits
from torch_tritonops.dispatch import switch, trials
from torch_tritonops.runtime import loader, planning


@contextlib.contextmanager
def scope(fuse=True, mode="max", **options):
    """No call waits to be admitted. Without a GPU, ATen's kernels have other bits than ours.

    A planner's fault or a failed trial only leaves calls unfused, so it would pass any comparison.
    """
    setting = switch.select(mode=mode, fuse=fuse, **{"force": DEVICE == "cpu"} | options)
    with (
        mock.patch.object(planning, "warn_once") as faults,
        mock.patch.object(loader, "warn_once", faults),
        mock.patch.object(trials, "warn_once", faults),
        switch.scope_of(setting._replace(admits_all=True)) as report,
    ):
        yield report
    assert not faults.called, faults.call_args.args[1][-500:]


def assert_same(results, expected):
    results, expected = tree_leaves(results), tree_leaves(expected)
    assert len(results) == len(expected)
    for result, other in zip(results, expected, strict=True):
        if isinstance(result, torch.Tensor):
            assert result.stride() == other.stride()
            assert_same_bits(result, other)
        else:
            assert result == other


def fused_calls(report):
    return sum(each["fused"] for each in report.to_dict()["ops"].values())


def check(function, **options):
    """Return the report of a fused run, in which something must have been fused."""
    report = compared(function, **options)
    assert fused_calls(report), report
    return report


def compared(function, **options):
    """Return the report of a fused run that has the results of an unfused one.

    On a GPU a kernel's first run is its trial, whose results are those of the calls one by one.
    """
    torch.manual_seed(0)
    with scope(fuse=False, **options):
        expected = function()
    for _ in range(1 if DEVICE == "cpu" else 2):
        torch.manual_seed(0)
        with scope(**options) as report:
            results = function()
        assert_same(results, expected)
    return report


def chains_of(report):
    return sorted(each.ops for each in report.chains() for _ in range(each.launches))
