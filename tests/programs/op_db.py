"""Runs PyTorch's samples natively and enabled, and prints the counts by routing and op as JSON.

Usage: python -m tests.programs.op_db OP...
"""

import json
import sys
import warnings

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import torch_tritonops as tto
from tests.families.opinfos import OPINFOS
from tests.support import DEVICE
from torch_tritonops.families import OPS


class Reaching(TorchDispatchMode):
    """Counts the calls of an op's overloads. Some samples are views, or of another overload."""

    def __init__(self, name):
        super().__init__()
        self.calls = 0
        # The dispatcher turns each form of `index_put` into ours beneath any mode.
        self._overloads = (name, name + "_") if name == "index_put" else OPS[name].overloads

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls += op.name().removeprefix("aten::") in self._overloads
        return op(*args, **kwargs or {})


def compare(info, entry, force):
    """Returns how many calls reach the op."""
    reaching = Reaching(info.name)
    for dtype in {torch.float32, torch.float16, torch.int64} & set(info.dtypes):
        for sample in entry.sample_inputs(DEVICE, dtype):
            for function in filter(None, (entry.op, entry.inplace_variant)):
                native, ours = (tree_map(torch.clone, sample.input) for _ in range(2))
                with reaching:
                    expected = function(native, *sample.args, **sample.kwargs)
                with tto.enable(include=info.name, force=force, mode="max", compile="wait"):
                    result = function(ours, *sample.args, **sample.kwargs)
                # Sums are rounded after each term, in any order.
                tolerance = {torch.float32: 1e-5, torch.float16: 0.1}.get(dtype, 0) * info.sums
                torch.testing.assert_close(
                    result, expected, rtol=0, atol=tolerance, check_stride=True
                )
    return reaching.calls


def compare_errors(entry):
    for bad in entry.error_inputs(DEVICE) if entry.error_inputs_func else ():
        sample = bad.sample_input
        if "out of bounds for dimension" in bad.error_regex:
            continue  # a bad index, which on a GPU would end the process
        with (
            tto.enable(force=True, mode="max"),
            pytest.raises(bad.error_type, match=bad.error_regex),
        ):
            entry(sample.input, *sample.args, **sample.kwargs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    counts = {"forced": {}, "default": {}}
    for name in sys.argv[1:]:
        info = OPINFOS[name]
        entries = [entry for entry in op_db if entry.name == info.op_db_name]
        for routing, by_op in counts.items() if entries else ():
            with tto.disable() as report:
                calls = sum(compare(info, entry, routing == "forced") for entry in entries)
            by_op[name] = calls, report[name].accelerated, report[name].declined
        for entry in entries:
            compare_errors(entry)
    print(json.dumps(counts))
