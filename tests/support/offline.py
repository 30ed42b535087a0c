"""Compiles kernels with no GPU, and prints what their code shows as JSON.

Usage: python -m tests.support.offline CAPABILITY. It needs a process without TRITON_INTERPRET.
"""

import json
import re
import sys

import torch

from benchmarks.cases import all_cases
from torch_tritonops.runtime.compiler import compile_variant, is_launched_plainly

from .opinfos import OPINFOS
from .planning import element_of, launch_of, meta, plan_for, tile_of


def launches(capability):
    """Each kernel in each of its modes; for the GPU that it was tuned on, every workload too."""
    for case in all_cases():
        if case.dtype == "bfloat16" and (capability == 90 or case.workload in ("volo", "tnt")):
            yield case.name, launch_of(case)
    for op, info in OPINFOS.items():
        shape, arguments = info.typical.shape, info.typical.arguments
        for dtype in torch.bool, torch.float16, torch.float32, torch.complex128:
            yield f"{op}/{dtype}", plan_for(op, meta(shape, dtype), *arguments).launches[0]
        yield f"{op}/wide", plan_for(op, meta((2**27 + 1, *shape[1:])), *arguments).launches[0]
        for name in {"huge_window", "long_window"} & info.samples.keys():
            sample = info.samples[name]
            yield f"{op}/{name}", plan_for(op, meta(sample.shape), *sample.arguments).launches[0]


def access_bytes(ptx, instruction):
    accesses = re.findall(rf"\b{instruction}\.global(?:\.L[12]::\w+)*(?:\.v(\d))?\.[a-z](\d+)", ptx)
    return sorted({int(count or 1) * int(bits) // 8 for count, bits in accesses})


def facts(launch, capability):
    kernel, tile = compile_variant(launch.variant, capability), tile_of(launch)
    ptx = kernel.asm["ptx"]
    itemsize = int(re.sub(r"\D", "", element_of(launch))) // 8
    return {
        "name": kernel.name,
        "plain": is_launched_plainly(kernel, launch.variant),
        "loads": access_bytes(ptx, "ld"),
        "stores": access_bytes(ptx, "st"),
        "planned": [tile.load_vector * itemsize, tile.store_vector * itemsize],
        "divides": bool(re.search(r"\b(div|rem)\.", ptx)),
        "atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
        "shared_bytes": kernel.metadata.shared,
        "transposed": tile.transposed,
        "index_bits": tile.index_bits,
    }


if __name__ == "__main__":
    capability = int(sys.argv[1])
    print(json.dumps({name: facts(launch, capability) for name, launch in launches(capability)}))
