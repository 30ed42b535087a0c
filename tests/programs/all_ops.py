"""Runs the first samples of every op in PyTorch's table natively and installed, and prints JSON.

Usage: python -m tests.programs.all_ops SHARD SHARDS
"""

import itertools
import json
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import ELEMENTWISE
from torch_tritonops.families.resample.ops import RESAMPLING

SAMPLES = 3
RERUNS = 100  # ATen's own atomics often land in the same order twice


def outcome(entry, number):
    """The results and gradients of a sample made afresh, or the error. It may write its input."""
    torch.manual_seed(0)
    differentiable = torch.float32 in entry.supported_backward_dtypes(DEVICE)
    with tto.disable():
        samples = entry.sample_inputs(DEVICE, torch.float32, requires_grad=differentiable)
        sample = next(itertools.islice(samples, number, None), None)
    if sample is None:
        return None
    arguments = tree_leaves((sample.input, sample.args, sample.kwargs))
    inputs = [each for each in arguments if getattr(each, "requires_grad", False)]
    try:
        results = tree_leaves(entry(sample.input, *sample.args, **sample.kwargs))
        if entry.name.endswith("attention_forward"):  # without dropout its seeds are never written
            results = [each for each in results if getattr(each, "dtype", None) == torch.float32]
        outputs = [each for each in results if getattr(each, "requires_grad", False)]
        if outputs and inputs:
            results += torch.autograd.grad(outputs, inputs, outputs, allow_unused=True)
    except Exception as error:
        return [f"{type(error).__name__}: {error}"]
    return results


def difference(results, expected, has_values, tolerance):
    if len(results) != len(expected):
        return f"{results} for {expected}"
    for ours, native in zip(results, expected, strict=True):
        if not isinstance(native, torch.Tensor):
            if repr(ours) != repr(native):
                return f"{ours!r} for {native!r}"
            continue
        if not has_values:
            ours, native = ours.detach().zero_(), native.detach().zero_()
        try:
            torch.testing.assert_close(
                ours, native, rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True
            )
        except AssertionError as error:
            return str(error)
    return None


def compare(entry, number):
    """What differs, if anything. A sum may differ by rounding, if its order is not fixed."""
    with tto.disable():
        expected = outcome(entry, number)
    if expected is None:
        return None, 0
    with tto.enable(force=True) as report:
        results = outcome(entry, number)
    with tto.disable():
        has_values = "empty" not in entry.name and not entry.name.startswith("resize")
        found = difference(results, expected, has_values, 0)
        sums = "scatter_add", "index_add", "index_put", "col2im", "scatter_reduce"
        sums += "cumsum", "cumprod"  # `force` lets them take floats, in an order of their own
        sums += tuple(op.name for op in RESAMPLING if op.name.endswith("_backward"))
        reruns = (outcome(entry, number) for _ in range(RERUNS))
        # Our arithmetic is that of ATen's GPU kernels, and the interpreter's stands in for it.
        sums += (*ELEMENTWISE, *(op.name for op in RESAMPLING)) * (DEVICE == "cpu")
        if found and (
            any(report[op].accelerated for op in sums)
            or any(difference(again, expected, has_values, 0) for again in reruns)
        ):
            found = difference(results, expected, has_values, 1e-4)
        return found, 1


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    shard, shards = map(int, sys.argv[1:])
    tto.install(force=True)
    entries = [each for each in op_db if torch.float32 in each.supported_dtypes(DEVICE)]
    differences, samples = {}, 0
    for entry, number in itertools.product(entries[shard::shards], range(SAMPLES)):
        found, ran = compare(entry, number)
        samples += ran
        if found:
            differences[f"{entry.full_name} {number}"] = found
    calls = {op: counts.accelerated for op, counts in tto.report().items()}
    summary = {"ops": len(entries[shard::shards]), "samples": samples, "accelerated": calls}
    print(json.dumps(summary | {"differences": differences}))
