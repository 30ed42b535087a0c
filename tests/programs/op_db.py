"""Runs PyTorch's samples natively and enabled, and prints each op's counts as JSON."""

import json
import warnings

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.opinfos import OPINFOS


def compare(info, entry):
    """Returns the number of calls."""
    calls = 0
    for dtype in {torch.float32, torch.float16, torch.int64} & set(info.dtypes):
        for sample in entry.sample_inputs(DEVICE, dtype):
            for function in filter(None, (entry.op, entry.inplace_variant)):
                expected = function(
                    tree_map(torch.clone, sample.input), *sample.args, **sample.kwargs
                )
                with tto.enable(include=info.name, force=True):
                    result = function(
                        tree_map(torch.clone, sample.input), *sample.args, **sample.kwargs
                    )
                # Sums are rounded after each term, in any order.
                tolerance = {torch.float32: 1e-5, torch.float16: 0.1}.get(dtype, 0) * info.sums
                torch.testing.assert_close(
                    result, expected, rtol=0, atol=tolerance, check_stride=True
                )
                calls += 1
    return calls


def compare_errors(entry):
    for bad in entry.error_inputs(DEVICE) if entry.error_inputs_func else ():
        sample = bad.sample_input
        if "out of bounds for dimension" in bad.error_regex:
            continue  # a bad index, which on a GPU would end the process
        with tto.enable(force=True), pytest.raises(bad.error_type, match=bad.error_regex):
            entry(sample.input, *sample.args, **sample.kwargs)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    counts = {}
    for name, info in OPINFOS.items():
        for entry in (entry for entry in op_db if entry.name == info.op_db_name):
            with tto.disable() as report:
                calls = compare(info, entry)
            counts[name] = calls, report[name].accelerated, report[name].declined
            compare_errors(entry)
    print(json.dumps(counts))
