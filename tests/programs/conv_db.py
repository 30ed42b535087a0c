"""Verifies PyTorch's samples and error inputs of one convolution, and prints how many calls.

Usage: python -m tests.programs.conv_db NAME
"""

import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db

import torch_tritonops as tto
from tests.programs.op_db import compare_errors
from tests.support import DEVICE
from torch_tritonops.families.conv.lowering import LONG_OUTPUT_PADDING

OPS = "convolution", "convolution_backward"

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    entry = next(x for x in op_db if x.full_name == f"nn.functional.{sys.argv[1]}")
    with tto.enable(include=OPS, force=True, verify=True) as report:
        for dtype in (torch.float32, torch.bfloat16)[: 1 + (DEVICE == "cuda")]:
            for sample in entry.sample_inputs(DEVICE, dtype, requires_grad=True):
                result = entry(sample.input, *sample.args, **sample.kwargs)
                result.backward(torch.randn_like(result))
    assert {reason for op in OPS for reason in report[op].declined} <= {LONG_OUTPUT_PADDING}, report
    compare_errors(entry)
    print(sum(report[op].verified for op in OPS))
