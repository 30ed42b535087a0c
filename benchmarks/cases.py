"""The workloads, as cases."""

import json
from collections.abc import Iterator
from pathlib import Path

from .aten_case import workload_case
from .case import Case
from .families.copy.cases import copy_case, mover_case
from .families.indexed.cases import indexed_cases
from .families.indexed.embeddings import embedding_case
from .families.indexed.subscripts import mask_cases, subscript_cases
from .families.reduce.reduce_case import ReduceCase
from .families.resample.cases import ResampleCase
from .families.windows.cases import window_cases
from .families.windows.functions import function_cases

WORKLOADS = json.loads(Path(__file__).with_name("workloads.json").read_text())


def all_cases() -> Iterator[Case]:
    for workload in WORKLOADS["windows"]:
        for dtype in ("float32", "bfloat16"):
            yield from window_cases(workload, dtype)
    for workload in WORKLOADS["copies"]:
        yield from (copy_case(workload, dtype) for dtype in workload["dtypes"])
    for workload in WORKLOADS["movers"]:
        yield from (mover_case(workload, dtype) for dtype in ("float32", "bfloat16"))
    for workload in WORKLOADS["indexed"]:
        for dtype in ("float32", "bfloat16"):
            yield from indexed_cases(workload, dtype)
    for dtype in ("float32", "bfloat16"):
        for workload in WORKLOADS["subscripts"]:
            yield from subscript_cases(workload, dtype)
        for workload in WORKLOADS["masks"]:
            yield from mask_cases(workload, dtype)
        yield from (embedding_case(workload, dtype) for workload in WORKLOADS["embeddings"])
    yield from map(workload_case, WORKLOADS["elementwise"])
    yield from (workload_case(each, ReduceCase) for each in WORKLOADS["reductions"])
    yield from (workload_case(each, ResampleCase) for each in WORKLOADS["resampling"])


def all_function_cases() -> Iterator[Case]:
    for workload in WORKLOADS["functions"]:
        for dtype in ("float32", "bfloat16"):
            yield from function_cases(workload, dtype)


def case_named(name: str) -> Case:
    return next(case for case in (*all_cases(), *all_function_cases()) if case.name == name)
