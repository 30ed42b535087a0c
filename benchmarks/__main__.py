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

from . import tables
from .cases import Case, all_cases
from .measure import measure, warm_caches
from .overheads import measure_overheads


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
    }
    if with_overheads:
        results["overheads"] = measure_overheads(cases)
    results["cases"] = {case.name: measure(case) for case in tqdm(cases, "measure")}
    return results


def _compile_in_parallel(cases: list[Case]) -> None:
    """One at a time, compiles would be most of the run."""
    workers = min(len(os.sched_getaffinity(0)), len(cases), 16)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each worker starts a pool of its own
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        done = pool.map(warm_caches, [case.name for case in cases])
        list(tqdm(done, "compile", total=len(cases)))


if __name__ == "__main__":
    main()
