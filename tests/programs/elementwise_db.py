"""Runs PyTorch's samples of the elementwise ops natively and forced, and prints the counts as JSON.

Usage: python -m tests.programs.elementwise_db SHARD SHARDS
"""

import itertools
import json
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db

import torch_tritonops as tto
from tests.families.elementwise.support import assert_as_aten
from tests.support import DEVICE
from tests.support.checks import ELEMENTWISE

DTYPES = torch.float32, torch.bfloat16, torch.int32, torch.bool


def op_of(entry):
    name = entry.name.removeprefix("nn.functional.")
    return {"prelu": "_prelu_kernel", "fill": "fill_", "square": "pow"}.get(name, name)


def samples_of(entry, dtype):
    """On a GPU also the reference inputs, which are larger, strided and extreme."""
    return (entry.reference_inputs if DEVICE == "cuda" else entry.sample_inputs)(DEVICE, dtype)


def compare(entry, samples):
    forms = filter(None, (entry.op, entry.inplace_variant))
    for sample, function in itertools.product(samples, forms):
        native, ours = (
            outcome(scope, function, sample) for scope in (tto.disable(), tto.enable(force=True))
        )
        if isinstance(native, torch.Tensor):
            assert ours.stride() == native.stride(), (entry.name, sample)
            assert_as_aten(ours, native, (sample.input, sample.args))
        else:
            assert repr(ours) == repr(native), (entry.name, sample)


def outcome(scope, function, sample):
    given = sample.input.clone() if isinstance(sample.input, torch.Tensor) else sample.input
    with scope:
        try:
            return function(given, *sample.args, **sample.kwargs)
        except (RuntimeError, TypeError, ValueError) as error:
            return error


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    shard, shards = map(int, sys.argv[1:])
    entries = [
        each
        for each in op_db
        if op_of(each) in ELEMENTWISE and each.variant_test_name in ("", "no_rounding_mode")
    ][shard::shards]
    for entry in entries:
        for dtype in filter(entry.supported_dtypes(DEVICE).__contains__, DTYPES):
            compare(entry, samples_of(entry, dtype))
        # PyTorch itself does not raise for some of these.
        bad_inputs = entry.error_inputs(DEVICE) if entry.error_inputs_func else ()
        compare(entry, (each.sample_input for each in bad_inputs))
    # The exponents in the samples of `pow` are tensors, and those of `square` stand for ours.
    names = [op_of(each) for each in entries if each.name != "pow"]
    print(json.dumps({name: tto.report()[name].accelerated for name in names}))
