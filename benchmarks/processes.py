"""Workloads in processes of their own, since a profile leaves the launches that follow it slower.

A few get ready side by side, which is mostly compiling, and are then timed one at a time.
"""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch

Figures = dict[str, Any]

Prepared = Callable[[str], AbstractContextManager[Callable[[], Figures]]]
"""It gets a workload ready, and gives the function that times it."""

_BYTES_FOR_EACH = 17 * 2**30  # of the GPU's memory; a workload takes 9 GB in the mean, and up to 24


def forkserver() -> Any:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # an import must not initialise CUDA
    multiprocessing.set_forkserver_preload(
        ["benchmarks.models", "timm", "transformers.modeling_utils"]
    )
    return multiprocessing.get_context("forkserver")


def measure_each(prepared: Prepared, names: list[str]) -> Iterator[tuple[str, Figures]]:
    """A failure is raised once the figures of the workloads beside it have been yielded."""
    context = forkserver()
    at_once = torch.cuda.get_device_properties().total_memory // _BYTES_FOR_EACH or 1
    for first in range(0, len(names), at_once):
        batch = names[first : first + at_once]
        with context.Manager() as manager, ProcessPoolExecutor(len(batch), context) as pool:
            turns = manager.Barrier(len(batch)), manager.Lock()
            futures = {pool.submit(_measure, prepared, name, *turns): name for name in batch}
            for future in sorted(as_completed(futures), key=lambda each: bool(each.exception())):
                yield futures[future], future.result()


def _measure(prepared: Prepared, name: str, all_ready: Any, turn: Any) -> Figures:
    with ExitStack() as stack:
        try:
            measure = stack.enter_context(prepared(name))
            torch.cuda.empty_cache()
        finally:
            all_ready.wait()
        with turn:
            figures = measure()
            torch.cuda.empty_cache()
    return figures
