"""Compiles kernels with no GPU, and prints what their code shows as JSON.

Usage: python -m tests.programs.offline CAPABILITY. It needs a process without TRITON_INTERPRET.
"""

import itertools
import json
import re
import sys
from dataclasses import replace

import torch

from benchmarks.cases import WORKLOADS, all_cases, all_function_cases
from benchmarks.families.indexed.cases import READS
from benchmarks.families.windows.functions import function_cases
from tests.families.conv.support import convolution_plans, filter_plans
from tests.families.indexed.opinfos import INDEXED
from tests.families.opinfos import OPINFOS
from tests.families.windows.support import function_launch
from tests.support.planning import (
    H100,
    bits_of,
    meta,
    plan_for,
    plan_of,
    planned,
    pointers_of,
    tile_of,
)
from torch_tritonops.families.indexed.plan import plan_offsets
from torch_tritonops.functional.filters.calls import DYNAMIC_FILTER, Call
from torch_tritonops.functional.geometry import parse_geometry
from torch_tritonops.runtime.compiler import compile_variant, is_launched_plainly


def launches(capability):
    """Each kernel in each of its modes; for the GPU that it was tuned on, every workload too."""
    for case in all_cases():
        tuned = capability == 90 or case.workload in ("volo", "tnt")
        if case.dtype == "bfloat16" and case.op not in INDEXED and tuned:
            yield from (
                (f"{case.name} {at}", each) for at, each in enumerate(plan_of(case).launches)
            )
    for source, target in itertools.permutations((torch.float16, torch.bfloat16, torch.float64), 2):
        plan = plan_for("copy_", meta((512, 512), target), meta((512, 512), source).T, False)
        yield f"{source} to {target}", plan.launches[0]
    deep = meta((4, 5, 6, 7, 8, 16)).permute(4, 3, 2, 1, 0, 5)
    yield "many loops", plan_for("unsqueeze_copy", deep, 0).launches[0]
    yield "words", plan_for("unsqueeze_copy", meta((999, 1001), torch.uint8).T, 0).launches[0]
    for op in "im2col", "col2im", "unsqueeze_copy":
        info = OPINFOS[op]
        shape, arguments = info.typical.shape, info.typical.arguments
        for dtype in torch.bool, torch.float16, torch.float32, torch.complex128:
            yield f"{op}/{dtype}", plan_for(op, meta(shape, dtype), *arguments).launches[0]
        yield f"{op}/wide", plan_for(op, meta((2**27 + 1, *shape[1:])), *arguments).launches[0]
        for name in {"huge_window", "long_window"} & info.samples.keys():
            sample = info.samples[name]
            yield f"{op}/{name}", plan_for(op, meta(sample.shape), *sample.arguments).launches[0]


def function_launches(capability):
    """Every padding mode, layout and reduction. A border's loads may be narrower than planned."""
    for case in all_function_cases():
        if case.dtype == "bfloat16" and (capability == 90 or case.workload == "spectrogram"):
            yield case.name, function_launch(case)
    (workload,) = [each for each in WORKLOADS["functions"] if each["name"] == "whisper_frames"]
    for dtype in "uint8", "int64", "complex128":
        for case in function_cases(workload | {"shape": [2**14, 1, 2**18]}, dtype):
            yield case.name, function_launch(case, "mean")


def filter_facts(capability):
    """Each pass of a convolution, and for the GPU that it was tuned on, each kind of tile."""
    workloads = {each["name"]: each for each in WORKLOADS["convolutions"]}
    layer, wide = workloads["resnet_14"], workloads["cyclegan"] | {"shape": [4096, 256, 64, 64]}
    plans = {
        "bfloat16": convolution_plans(layer),
        "tf32": convolution_plans(layer, torch.float32, tf32=True)[2:],
        "float64": convolution_plans(layer, torch.float64)[2:],
    }
    if capability == 90:
        geometry = parse_geometry(2, 3, 1, 1, 1, "zeros", "columns")
        shapes = [(2, 40, 9, 9), (2, 1, 9, 9, 9), (2, 40, 9, 9)]
        call = Call(DYNAMIC_FILTER, 2, (), False, 1, geometry)
        plans["wide"] = convolution_plans(wide)[2:]
        plans["float32"] = convolution_plans(layer, torch.float32)[2:]
        single = {"shape": [1, 1, 1], "out_channels": 1, "kernel": 1, "padding": 0, "stride": 1}
        plans["depthwise"] = convolution_plans(layer | {"groups": 256})
        long = {
            "shape": [1, 8, 2**31 + 5],
            "out_channels": 8,
            "kernel": 3,
            "padding": 1,
            "stride": 1,
        }
        plans["long"] = convolution_plans(long)[1:]
        plans["one element"] = convolution_plans(single)[2:]
        plans["dynamic"] = filter_plans(call, shapes, torch.bfloat16)
    for case, each in plans.items():
        for launch in itertools.chain.from_iterable(plan.launches for plan in each):
            kernel = compile_variant(launch.variant, capability)
            ptx = kernel.asm["ptx"]
            yield {
                "case": case,
                "name": kernel.name.removeprefix("tritonops_"),
                "tensor_cores": "mma" in ptx,
                "copies": sorted(set(re.findall(r"cp\.async\.c[ag].*\], (0x\w+)", ptx))),
                "divides": bool(re.search(r"\b(div|rem)\.", ptx)),
                "atomics": bool(re.search(r"\b(atom|red)\.global", ptx)),
                "shared_bytes": kernel.metadata.shared,
            }


def indexed_variants(capability):
    """Each with the bytes that it should access at once."""
    device = H100._replace(capability=capability)
    for case in all_cases():
        if case.op in INDEXED and (capability == 90 or case.workload.startswith("graph_edges")):
            widest = 16 if case.op in READS or "ordered" in case.name or capability >= 90 else 4
            widest = getattr(torch, case.dtype).itemsize if "columns" in case.name else widest
            # Triton emulates bfloat16 atomics before sm_90, so those calls are declined.
            case = replace(case, dtype=case.dtype.replace("bf", "f")) if widest == 4 else case
            yield from (
                (launch.variant, widest) for launch in plan_of(case, device=device).launches
            )
    for dtype in torch.bool, torch.float16, torch.complex128:
        for rows in 9, 2**33:
            index = meta((rows, 1), torch.int32).expand(rows, 16)
            for source in 1, meta((rows, 16), dtype):
                plan = plan_for("scatter", meta((rows, 16), dtype), 0, index, source)
                yield plan.launches[-1].variant, 16
    for dtype, deterministic in itertools.product(INDEXED["index_add"].dtypes, (False, True)):
        inputs = meta(2**33, dtype), 0, meta(99, torch.int32), meta(99, dtype), 1
        plan = plan_for("index_add", *inputs, device=device, deterministic=deterministic)
        yield from ((launch.variant, 0) for launch in plan.launches[1:])
    yield planned(plan_offsets, meta(9, torch.int64), (3, 3), (5, 1)).launches[0].variant, 8


def indexed_facts(variant, widest, capability):
    kernel = compile_variant(variant, capability)
    ptx = kernel.asm["ptx"]
    return {
        "name": kernel.name,
        "plain": is_launched_plainly(kernel, variant),
        "writes": access_bytes(ptx, "(?:st|atom|red)"),
        "planned": widest,
        "asserts": "__assertfail" in ptx,
        "shared_bytes": kernel.metadata.shared,
    }


def access_bytes(ptx, instruction):
    pattern = rf"\b{instruction}\.global[.:\w]*?(?:\.v(\d))?\.b?[bfsu](\d+)(?:x(2))?\s"
    accesses = re.findall(pattern, ptx)
    return sorted({int(n or 1) * int(bits) * int(pair or 1) // 8 for n, bits, pair in accesses})


def facts(launch, capability):
    kernel, tile = compile_variant(launch.variant, capability), tile_of(launch)
    ptx = kernel.asm["ptx"]
    first, last, *_ = (int(re.sub(r"\D", "", each)) // 8 for _, each in pointers_of(launch))
    if launch.variant.kernel.__name__ == "copy":
        first, last = last, first  # it takes its target first
    # The transpose in words moves the ends of its rows element by element.
    widths = (
        [tile.load_vector * first, tile.store_vector * last] if tile else [first, 4 * first] * 2
    )
    return {
        "name": kernel.name,
        "plain": is_launched_plainly(kernel, launch.variant),
        "loads": access_bytes(ptx, "ld"),
        "stores": access_bytes(ptx, "st"),
        "planned": widths,
        "divides": bool(re.search(r"\b(div|rem)\.", ptx)),
        "atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
        "shared_bytes": kernel.metadata.shared,
        "transposed": not tile or tile.transposed,
        "index_bits": bits_of(launch).indices,
    }


if __name__ == "__main__":
    capability = int(sys.argv[1])
    tiled = {name: facts(launch, capability) for name, launch in launches(capability)}
    variants = dict(indexed_variants(capability))
    indexed = [indexed_facts(*each, capability) for each in variants.items()]
    functions = {name: facts(each, capability) for name, each in function_launches(capability)}
    print(json.dumps([tiled, indexed, functions, list(filter_facts(capability))]))
