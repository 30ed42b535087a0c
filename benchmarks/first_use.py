"""What a fresh process waits for, with empty caches and with full ones.

Run as a module, this is that process.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

import torch_tritonops as tto

from .host import SMALL


def measure_first_use() -> dict[str, dict[str, float]]:
    with empty_caches() as variables:
        return {state: in_a_new_process(__name__, variables) for state in ("cold", "cached")}


@contextmanager
def empty_caches() -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:  # a build may go on
        yield {"TORCH_TRITONOPS_CACHE_DIR": f"{empty}/gate", "TRITON_CACHE_DIR": f"{empty}/triton"}


def in_a_new_process(module: str, variables: dict[str, str], *arguments: str) -> Any:
    """The figures that it prints."""
    command = [sys.executable, "-m", module, *arguments]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def _seconds_for_each_step() -> dict[str, float]:
    steps: dict[str, Callable[[], object]]
    steps = {"install": functools.partial(tto.install, force=True, mode="max")} | {
        case.op: case.call() for case in SMALL
    }
    seconds = {}
    for name, step in steps.items():
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        seconds[name] = round(time.perf_counter() - start, 3)
    return seconds


if __name__ == "__main__":
    print(json.dumps(_seconds_for_each_step()))
