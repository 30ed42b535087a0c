"""The benchmark's command: python -m benchmarks --help"""

import argparse
import functools
import multiprocessing
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import triton
from tqdm import tqdm

from . import (
    compiled,
    fusion,
    measure,
    model_tables,
    models,
    new_shapes,
    optimizers,
    random_calls,
    results,
    sweep,
    tables,
    untaken,
)
from .cases import all_cases, all_function_cases, case_named
from .chains import CHAINS
from .cold_start import measure_cold_start, measure_first_minute
from .families.conv import filters, overrides
from .families.conv import tables as filter_tables
from .families.indexed import tables as indexed_tables
from .families.reduce import tables as reduce_tables
from .families.resample import tables as resample_tables
from .families.windows import tables as window_tables
from .families.windows.scan import measure_scan
from .first_use import measure_first_use
from .host import SMALL, measure_host
from .overheads import measure_overheads
from .programs import PROGRAMS
from .series import SERIES
from .suite import OTHERS, SUITE
from .timing import Options

# In the order in which they run: `host` and `overheads` need kernels that are not loaded yet.
_TABLES: dict[str, list[Callable[[results.Results], str]]] = {
    "first_use": [tables.first_use],
    "cold_start": [tables.cold_start],
    "first_minute": [tables.first_minute],
    "host": [tables.host],
    "overheads": [tables.overheads],
    "cases": [tables.cases, tables.summary],
    "functions": [tables.functions, tables.functions_summary],
    "scan": [window_tables.scan],
    "filters": [
        filter_tables.convolutions,
        filter_tables.convolutions_summary,
        filter_tables.dynamic_filters,
    ],
    "layers": [filter_tables.layers, filter_tables.layers_summary],
    "random_layers": [filter_tables.random_layers],
    "random": [tables.random_copies],
    "random_elementwise": [tables.random_expressions],
    "random_functions": [tables.random_functions],
    "random_reductions": [reduce_tables.random_reductions],
    "random_along_a_dim": [
        functools.partial(reduce_tables.random_reductions, part="random_along_a_dim")
    ],
    "random_assorted": [functools.partial(reduce_tables.random_reductions, part="random_assorted")],
    "random_resamplings": [resample_tables.random_resamplings],
    "random_windows": [window_tables.random_windows],
    "random_indexed": [indexed_tables.random_indexed],
    "chains": [fusion.table],
    "optimizers": [optimizers.table],
    "models": [model_tables.models],
    "models_max": [functools.partial(model_tables.models, part="models_max")],
    "models_fused": [functools.partial(model_tables.models, part="models_fused")],
    "compiled": [model_tables.compiled, model_tables.compiled_means, model_tables.fused],
    "programs": [tables.programs],
    "programs_max": [functools.partial(tables.programs, part="programs_max")],
    "programs_fused": [functools.partial(tables.programs, part="programs_fused")],
    "new_shapes": [tables.new_shapes],
    "sweep": [tables.sweep],
    "untaken": [untaken.table],
}

# The options of `enable`, by the end of a part's name.
_MODES: dict[str, Options] = {
    "": {},
    "_max": {"mode": "max"},
    "_fused": {"mode": "max", "fuse": True},
}

# What compiles a name's kernels in another process, and what measures it.
_BY_NAME: dict[str, tuple[Callable[[str], None], Callable[[str], Any]]] = {
    "cases": (measure.warm_caches, lambda name: measure.measure(case_named(name))),
    "functions": (measure.warm_caches, lambda name: measure.measure(case_named(name))),
    "filters": (filters.warm_caches, filters.measure_filter),
    "layers": (overrides.warm_caches, overrides.measure_layer),
    "random_layers": (overrides.warm_caches, overrides.measure_layer),
    **{
        f"programs{suffix}": (
            functools.partial(new_shapes.warm_program, mode),
            functools.partial(new_shapes.measure_program, mode),
        )
        for suffix, mode in _MODES.items()
    },
    "chains": (fusion.warm_caches, fusion.measure_chain),
    "new_shapes": (new_shapes.warm_calls, new_shapes.measure_call),
    "sweep": (sweep.warm_caches, sweep.measure_series),
}

_WHOLE: dict[str, Callable[[], dict[str, Any]]] = {
    "first_use": measure_first_use,
    "cold_start": measure_cold_start,
    "first_minute": measure_first_minute,
    "host": measure_host,
    "scan": measure_scan,
    "optimizers": optimizers.measure_optimizers,
    "untaken": untaken.measure_untaken,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time the overrides against their rivals."
    )
    parser.add_argument("--parts", nargs="+", choices=_TABLES, help="run only these")
    parser.add_argument(
        "--filter",
        type=re.compile,
        help="run only the cases, or with --parts whatever else, whose name matches",
    )
    parser.add_argument("--output", type=Path, default=Path("build/results.json"))
    parser.add_argument("--update", action="store_true", help="keep the output's other results")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="as --update, and skip what the output has from this commit, GPU and versions",
    )
    parser.add_argument("--commit", help="what to record as the commit, in place of git's answer")
    options = parser.parse_args()
    parts = options.parts or (["cases"] if options.filter else list(_TABLES))
    pattern = options.filter or re.compile("")
    cases = [case.name for case in all_cases()]
    every: dict[str, Iterable[str]] = {
        "overheads": cases,
        "cases": cases,
        "functions": (case.name for case in all_function_cases()),
        "filters": [*filters.CONVOLUTIONS, *filters.DYNAMIC_FILTERS],
        "layers": overrides.LAYERS,
        "random_layers": overrides.RANDOM_LAYERS,
        "sweep": SERIES,
        "chains": CHAINS,
        **{f"models{suffix}": SUITE | OTHERS for suffix in _MODES},
        **{f"programs{suffix}": PROGRAMS for suffix in _MODES},
        "compiled": compiled.NAMES,
        "new_shapes": (case.op for case in SMALL),
    }
    chosen = {part: list(filter(pattern.search, names)) for part, names in every.items()}
    if not all(chosen.get(part, True) for part in parts):
        parser.error("nothing matches; a name looks like im2col/resnet_56/bfloat16")
    if not torch.cuda.is_available():
        parser.error("the benchmark needs a GPU")
    options.output.parent.mkdir(parents=True, exist_ok=True)

    provenance = {
        "commit": options.commit or _commit(),
        "gpu": torch.cuda.get_device_name(),
        "torch": str(torch.__version__),
        "triton": triton.__version__,
    }
    if options.resume and provenance["commit"].endswith("-dirty"):
        parser.error("--resume cannot tell one edited tree from another: commit, or pass --commit")
    keeps_output = options.update or (options.resume and options.output.exists())
    records = results.read(options.output) if keeps_output else {}
    finished = _finished(records, provenance, pattern) if options.resume else set()
    for part in filter(parts.__contains__, _TABLES):
        if not options.filter:
            stale = {key for key in records if key.split()[0] == part} - finished
            records = {key: each for key, each in records.items() if key not in stale}
        names = chosen.get(part, [])
        names = [name for name in names if results.key_of(part, name) not in finished]
        is_finished = not names if part in results.BY_NAME else part in finished
        # One record holds the overheads of all the chosen cases, so it must say which those were.
        choice = {"filter": pattern.pattern} if options.filter and part == "overheads" else {}
        for measured in () if is_finished else _measure(part, names):
            records |= results.records_of(part, measured, provenance | choice)
            results.write(options.output, records)
        printed = (table(results.by_part(records)) for table in _TABLES[part])
        print(*printed, sep="\n\n", end="\n\n", flush=True)


def _commit() -> str:
    return subprocess.check_output(["git", "describe", "--always", "--dirty"], text=True).strip()


def _finished(
    records: results.Records, provenance: dict[str, str], pattern: re.Pattern[str]
) -> set[str]:
    """The keys of the records of this provenance that no interruption or other filter cut short."""
    return {
        key
        for key, record in records.items()
        if provenance.items() <= record.items()
        and record.get("filter") in (None, pattern.pattern)
        and (key not in random_calls.GENERATORS or random_calls.is_whole(key, record["figures"]))
    }


def _measure(part: str, names: list[str]) -> Iterator[dict[str, Any]]:
    """A name at a time, so that a failure loses none of those before it."""
    if part in _BY_NAME:
        warm_caches, measure_one = _BY_NAME[part]
        _compile_in_parallel(warm_caches, names)
        measured: Iterable[tuple[str, Any]] = ((name, measure_one(name)) for name in names)
    elif part == "compiled":
        measured = compiled.measure_compiled(names)
    elif part in results.BY_NAME:
        measured = models.measure_models(_MODES[part.removeprefix("models")], names)
    elif part in random_calls.GENERATORS:
        shards = list(map(str, range(random_calls.SHARDS)))
        _compile_in_parallel(functools.partial(random_calls.warm_shard, part), shards)
        yield from random_calls.measure_random(part)
        return
    else:
        yield _measure_whole(part, names)
        return
    yield from ({name: figures} for name, figures in tqdm(measured, part, len(names)))


def _measure_whole(part: str, names: list[str]) -> dict[str, Any]:
    if part == "overheads":
        return measure_overheads(list(map(case_named, names)))
    return _WHOLE[part]()


def _compile_in_parallel(warm_caches: Callable[[str], None], names: list[str]) -> None:
    """One at a time, compiles would be most of the run."""
    workers = min(len(os.sched_getaffinity(0)), len(names), 16)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # or each worker starts a pool of its own
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(tqdm(pool.map(warm_caches, names), "compile", total=len(names)))


if __name__ == "__main__":
    main()
