"""Verifies PyTorch's samples and error inputs of one function, and prints how many calls.

Usage: python -m tests.programs.assorted_db NAME
"""

import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db

import torch_tritonops as tto
from tests.programs.op_db import compare_errors
from tests.support import DEVICE
from tests.support.checks import tensors_among
from torch_tritonops.families.expressions.ops import SCANS, TOPK
from torch_tritonops.families.indexed.ops import BAGS

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    entry = next(each for each in op_db if each.full_name == sys.argv[1])
    dtypes = torch.float32, torch.int32, *[torch.bfloat16] * (DEVICE == "cuda")
    with tto.enable(
        include=[x.name for x in (*SCANS, TOPK, *BAGS)], force=True, verify=True
    ) as report:
        for dtype in filter(entry.supported_dtypes(DEVICE).__contains__, dtypes):
            is_trained = dtype in entry.supported_backward_dtypes(DEVICE)
            for sample in entry.sample_inputs(DEVICE, dtype, requires_grad=is_trained):
                result = tensors_among(entry(sample.input, *sample.args, **sample.kwargs))[0]
                leaves = tensors_among(sample.input, sample.kwargs)
                if result.requires_grad:
                    leaves = [each for each in leaves if each.requires_grad]
                    torch.autograd.grad(result, leaves, torch.randn_like(result), allow_unused=True)
    compare_errors(entry)
    print(sum(each.verified for each in report.values()))
