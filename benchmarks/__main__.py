"""python -m benchmarks [--filter REGEX] [--output FILE]"""

import argparse
import json
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import triton
from tqdm import tqdm

import torch_tritonops as tto

from . import overheads, tables
from .cases import Case, all_cases
from .measure import measure_ours, measure_rivals, warm_caches


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time the overrides against their rivals."
    )
    parser.add_argument(
        "--filter",
        type=re.compile,
        help="run only the cases whose op/workload/dtype matches, and skip the overheads",
    )
    parser.add_argument("--output", type=Path, default=Path("build/results.json"))
    options = parser.parse_args()
    cases = [case for case in all_cases() if not options.filter or options.filter.search(case.name)]
    if not cases:
        parser.error("no case matches; a name looks like im2col/resnet_56/bfloat16")
    if not torch.cuda.is_available():
        parser.error("the benchmark needs a GPU")
    options.output.parent.mkdir(parents=True, exist_ok=True)

    results = _measure(cases, with_overheads=not options.filter)
    options.output.write_text(json.dumps(results, indent=1) + "\n")
    print(tables.cases(results), tables.summary(results), sep="\n\n")
    if "overheads" in results:
        print("\n" + tables.overheads(results))


def _measure(cases: list[Case], with_overheads: bool) -> dict[str, Any]:
    _compile_in_parallel(cases)
    results: dict[str, Any] = {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "triton": triton.__version__,
        "cases": {case.name: measure_rivals(case) for case in tqdm(cases, "rivals")},
    }
    if with_overheads:
        results["overheads"] = _measure_overheads(cases)
    for case in tqdm(cases, "ours"):
        results["cases"][case.name] |= measure_ours(case)
    return results


def _measure_overheads(cases: list[Case]) -> dict[str, Any]:
    """This is the first to enable anything."""

    def both(measure: Any) -> dict[str, Any]:
        return {"aten": measure(), "ours": tto.enable()(measure)()}

    def peak_memory() -> dict[str, float]:
        ratios = [(case.op, overheads.peak_memory_over_output(case)) for case in cases]
        return {op: round(max(r for name, r in ratios if name == op), 2) for op, _ in ratios}

    workloads = "resnet_56", "resnet_stem", "tnt", "volo"
    grown = "im2col/resnet_56", "col2im/resnet_56", "unsqueeze_copy/nchw_to_nhwc"
    return {
        "small_call": both(overheads.small_call_microseconds),
        "compiles": {name: overheads.compiles_for_many_sizes(name) for name in workloads},
        "first_call": {
            f"{height}x{width}": overheads.first_call_seconds((height, width))
            for height, width in [(1, 1), (5, 5), (16, 16), (384, 384), (1, 2048)]
        },
        "peak_memory": both(peak_memory),
        "growth": {
            name: overheads.growth_at_ten_times_the_batch(f"{name}/bfloat16") for name in grown
        },
    }


def _compile_in_parallel(cases: list[Case]) -> None:
    """One at a time, compiles would be most of the run."""
    workers = min(len(os.sched_getaffinity(0)), len(cases), 12)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each worker starts a pool of its own
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        done = pool.map(warm_caches, [case.name for case in cases])
        list(tqdm(done, "compile", total=len(cases)))


if __name__ == "__main__":
    main()
