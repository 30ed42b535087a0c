"""python -m benchmarks [--parts PART ...] [--filter REGEX] [--output FILE]"""

import argparse
import json
import multiprocessing
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import triton
from tqdm import tqdm

from . import measure, sweep, tables
from .case import Case
from .cases import all_cases
from .first_use import measure_first_use
from .host import measure_host
from .overheads import measure_overheads
from .series import SERIES

# In the order in which they run: `host` and `overheads` need kernels that are not loaded yet.
_TABLES = {
    "first_use": [tables.first_use],
    "host": [tables.host],
    "overheads": [tables.overheads],
    "cases": [tables.cases, tables.summary],
    "sweep": [tables.sweep],
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time the overrides against their rivals."
    )
    parser.add_argument("--parts", nargs="+", choices=_TABLES, help="run only these")
    parser.add_argument(
        "--filter",
        type=re.compile,
        help="run only the cases, or with --parts the series, whose op/workload/dtype matches",
    )
    parser.add_argument("--output", type=Path, default=Path("build/results.json"))
    options = parser.parse_args()
    parts = options.parts or (["cases"] if options.filter else list(_TABLES))
    matches = (options.filter or re.compile("")).search
    cases = [case for case in all_cases() if matches(case.name)]
    series = list(filter(matches, SERIES))
    if ("cases" in parts and not cases) or ("sweep" in parts and not series):
        parser.error("nothing matches; a name looks like im2col/resnet_56/bfloat16")
    if not torch.cuda.is_available():
        parser.error("the benchmark needs a GPU")
    options.output.parent.mkdir(parents=True, exist_ok=True)

    results: dict[str, Any] = {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "triton": triton.__version__,
    }
    for part in filter(parts.__contains__, _TABLES):
        results[part] = _measure(part, cases, series)
        options.output.write_text(json.dumps(results, indent=1) + "\n")
        print(*(table(results) for table in _TABLES[part]), sep="\n\n", end="\n\n", flush=True)


def _measure(part: str, cases: list[Case], series: list[str]) -> dict[str, Any]:
    if part == "sweep":
        _compile_in_parallel(sweep.warm_caches, series)
        return {name: sweep.measure_series(name) for name in tqdm(series, "sweep")}
    if part == "cases":
        _compile_in_parallel(measure.warm_caches, [case.name for case in cases])
        return {case.name: measure.measure(case) for case in tqdm(cases, "measure")}
    if part == "overheads":
        return measure_overheads(cases)
    return measure_host() if part == "host" else measure_first_use()


def _compile_in_parallel(warm_caches: Callable[[str], None], names: list[str]) -> None:
    """One at a time, compiles would be most of the run."""
    workers = min(len(os.sched_getaffinity(0)), len(names), 16)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each worker starts a pool of its own
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(tqdm(pool.map(warm_caches, names), "compile", total=len(names)))


if __name__ == "__main__":
    main()
