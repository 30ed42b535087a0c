"""Verifies PyTorch's samples of one sum or norm, and prints how many calls were compared.

Usage: python -m tests.programs.reduce_db SHARD
"""

import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import tensors_among
from torch_tritonops.families.reduce.ops import REDUCTIONS

NORMS = "layer_norm", "group_norm", "batch_norm", "instance_norm", "rms_norm"
NAMES = "sum", "mean", *(f"nn.functional.{each}" for each in NORMS)

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    entry = next(each for each in op_db if each.name == NAMES[int(sys.argv[1])])
    # On the CPU, ATen saves the statistics of 16 bits otherwise, and none in evaluation.
    dtypes = (torch.float32, torch.bfloat16) if DEVICE == "cuda" else (torch.float32,)
    with tto.enable(include=[op.name for op in REDUCTIONS], verify=True) as report:
        for dtype in dtypes:
            for sample in entry.sample_inputs(DEVICE, dtype, requires_grad=True):
                is_training = sample.kwargs.get("training", "batch" not in entry.name)
                if DEVICE == "cpu" and not (
                    is_training and sample.kwargs.get("use_input_stats", 1)
                ):
                    continue
                result = entry(sample.input, *sample.args, **sample.kwargs)
                leaves = [x for x in tensors_among(sample.input, sample.args) if x.requires_grad]
                torch.autograd.grad(result, leaves, torch.randn_like(result), allow_unused=True)
    print(sum(each.verified for each in report.values()))
