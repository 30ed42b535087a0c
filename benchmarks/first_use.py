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
from collections.abc import Callable

import torch

import torch_tritonops as tto

from .host import SMALL


def measure_first_use() -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as empty:
        caches = {
            "TORCH_TRITONOPS_CACHE_DIR": f"{empty}/gate",
            "TRITON_CACHE_DIR": f"{empty}/triton",
        }
        command = [sys.executable, "-m", __name__]
        return {
            state: json.loads(subprocess.check_output(command, env=os.environ | caches))
            for state in ("cold", "cached")
        }


def _seconds_for_each_step() -> dict[str, float]:
    steps: dict[str, Callable[[], object]]
    steps = {"install": functools.partial(tto.install, force=True)} | {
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
