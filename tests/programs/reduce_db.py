"""Verifies PyTorch's samples of the ops that reduce, and prints each one's count as JSON.

Usage: python -m tests.programs.reduce_db SHARD SHARDS
"""

import json
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import tensors_among
from torch_tritonops.families.expressions.ops import REDUCTIONS

NORMS = "layer_norm", "group_norm", "batch_norm", "instance_norm", "rms_norm"
NAMES = (
    *("sum", "mean", "var", "std", "var_mean", "std_mean", "linalg.vector_norm", "logsumexp"),
    *("amax", "amin", "max", "min", "argmax", "argmin", "any", "all"),
    *("softmax", "log_softmax", "_softmax_backward_data", "torch.ops.aten._safe_softmax.default"),
    *(f"nn.functional.{each}" for each in (*NORMS, "nll_loss", "cross_entropy")),
)


def verify(entry, dtype):
    # With a bare "cuda", the gradient of a softmax has samples that ATen itself refuses.
    device = "cuda:0" if DEVICE == "cuda" else DEVICE
    for sample in entry.sample_inputs(device, dtype, requires_grad=dtype.is_floating_point):
        is_training = sample.kwargs.get("training", "batch" not in entry.name)
        if DEVICE == "cpu" and not (is_training and sample.kwargs.get("use_input_stats", 1)):
            continue
        result = tensors_among(entry(sample.input, *sample.args, **sample.kwargs))[0]
        leaves = [x for x in tensors_among(sample.input, sample.args) if x.requires_grad]
        if result.requires_grad:
            torch.autograd.grad(result, leaves, torch.randn_like(result), allow_unused=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    shard, shards = map(int, sys.argv[1:])
    # On the CPU, ATen saves the statistics of 16 bits otherwise, and none in evaluation.
    dtypes = torch.float32, torch.int32, torch.bool, *[torch.bfloat16] * (DEVICE == "cuda")
    counts = {}
    for name in NAMES[shard::shards]:
        with tto.enable(include=[op.name for op in REDUCTIONS], force=True, verify=True) as report:
            for entry in (each for each in op_db if each.name == name):
                for dtype in filter(entry.supported_dtypes(DEVICE).__contains__, dtypes):
                    verify(entry, dtype)
        counts[name] = sum(each.verified for each in report.values())
    print(json.dumps(counts))
