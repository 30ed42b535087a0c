"""Running an op so that a silent fallback cannot pass."""

import contextlib
import os
import subprocess
import sys
import textwrap

import torch_tritonops as tto

from . import DEVICE, ROOT
from .sanitizer import sanitized
from .tensors import assert_same_bits, poison_free_memory


@contextlib.contextmanager
def accelerated(*ops):
    """Each of `ops` must run our kernel, and nothing may be declined."""
    with tto.enable(force=True) as report:
        yield report
    assert all(report[op].accelerated for op in ops), report
    assert not any(counts.declined for counts in report.values()), report


@contextlib.contextmanager
def declined(op, reason):
    with tto.enable() as report:
        yield
    assert report[op].accelerated == 0, report
    assert report[op].declined == {reason: 1}, report


def check_against_reference(info, tensor, *arguments):
    expected = info.reference(tensor, *arguments)
    with accelerated(info.name), sanitized(tensor) as accesses:
        poison_free_memory(expected)
        result = info.op(tensor, *arguments)
    accesses.assert_wrote_once(result)
    assert result.device == tensor.device
    assert_same_bits(result, expected)
    return result


def python(*arguments, cwd=ROOT, wrapper=(), **variables):
    """Run a fresh Python and return what it prints. A variable set to None is removed."""
    environment = {
        name: value for name, value in (os.environ | variables).items() if value is not None
    }
    command = [*wrapper, sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_script(script, **options):
    header = (
        "import warnings, torch, torch.nn.functional as F, torch_tritonops as tto\n"
        f"DEVICE = {DEVICE!r}\n"
    )
    return python("-c", header + textwrap.dedent(script), **options)
