"""Verifies PyTorch's samples of one pooling, upsampling or padding, and prints how many calls.

Usage: python -m tests.programs.resample_db SHARD SHARDS
"""

import itertools
import math
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

import torch_tritonops as tto
from tests.programs.op_db import compare_errors
from tests.support import DEVICE
from torch_tritonops.families.resample.ops import RESAMPLING

POOLS = "avg", "max", "adaptive_avg", "adaptive_max"
NAMES = (
    *(f"{kind}_pool{rank}d" for kind in POOLS for rank in (1, 2, 3)),
    *(f"interpolate.{x}" for x in ("nearest", "nearest-exact", "linear", "bilinear", "trilinear")),
    *("interpolate.bicubic", "pad.reflect", "pad.replicate"),
)
# Max pooling has up to 1,440 samples, which need a hundred kernels, so it is cut into parts.
PARTS = {name: 4 if name.startswith("max") else 1 for name in NAMES}
SHARDS = [(name, part) for name, count in PARTS.items() for part in range(count)]
DECLINED = {"the input is empty", "the divisor is not positive", "the size does not change"}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    assert len(SHARDS) == int(sys.argv[2])
    function, part = SHARDS[int(sys.argv[1])]
    entry = next(x for x in op_db if x.full_name == f"nn.functional.{function}")
    names = [op.name for op in RESAMPLING]
    with tto.enable(include=names, force=True, verify=True) as report:
        samples = list(entry.sample_inputs(DEVICE, torch.float32, requires_grad=True))
        share = math.ceil(len(samples) / PARTS[function])
        samples = samples[part * share : (part + 1) * share]
        # The interpreter takes a while for each.
        step = 1 if DEVICE == "cuda" else len(samples) // 12 + 1
        for sample in itertools.islice(samples, 0, None, step):
            result = tree_leaves(entry(sample.input, *sample.args, **sample.kwargs))[0]
            torch.autograd.grad(result, sample.input, torch.randn_like(result))
    assert {reason for name in names for reason in report[name].declined} <= DECLINED, report
    compare_errors(entry)
    print(sum(each.verified for each in report.values()))
