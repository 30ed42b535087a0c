"""What this machine has, and whether each op works on it."""

import importlib.metadata
import os
import platform

import torch

from .. import __version__
from ..core.device.language import triton
from ..core.record import EXAMPLE_SHAPE, Op
from ..dispatch import machine, routes, verify
from ..dispatch.switch import check_environment, enable, is_enabled
from ..environment import flag
from ..families import OPS
from ..internals import MISSING
from ..runtime import INTERPRETED, backend


def doctor() -> int:
    """The status is 1 if an op fails. Having no GPU is no failure: an image's build has none."""
    _show("torch_tritonops", __version__)
    _show("Python", platform.python_version())
    _show("torch", torch.__version__)
    _show("Triton", triton.__version__)
    can_run = INTERPRETED or torch.cuda.is_available()
    _show("device", _devices() if can_run else "no GPU, so every op runs natively")
    if MISSING or machine.unsupported_gpu():
        _show("unsupported", f"every op runs natively, because {machine.obstacle()}")
        return 1

    try:
        check_environment()
        flag("TORCH_TRITONOPS", default=False)
    except ValueError as error:
        _show("environment", f"FAILED: {error}")
        return 1

    _show("autoload", _autoload())
    route = routes.choose()
    verify.wanted = True
    # If autograd's own thread still frees a gradient as Python exits, the process aborts.
    with torch.autograd.set_multithreading_enabled(False):
        results = {name: _check(op, can_run) for name, op in OPS.items()}
    _show("gate", route.description)  # only now does it know whether it can launch the kernels
    for name, result in results.items():
        _show(name, result)
    return int(any(result.startswith("FAILED") for result in results.values()))


def _show(label: str, value: str) -> None:
    print(f"{label:<18} {value}", flush=True)


def _autoload() -> str:
    lost = "so TORCH_TRITONOPS=1 does nothing, and `run` does not reach child processes"
    if not importlib.metadata.entry_points(group="torch.backends", name="torch_tritonops"):
        return f"off: the package is not installed, {lost}"
    if os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        return f"off by TORCH_DEVICE_BACKEND_AUTOLOAD, {lost}"
    return "ok"


def _devices() -> str:
    if INTERPRETED:
        return "the CPU, in Triton's interpreter"
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return ", ".join(f"{gpu.name} (sm_{gpu.major}{gpu.minor})" for gpu in gpus)


def _check(op: Op, can_run: bool) -> str:
    if op.needs_gpu and INTERPRETED:
        return "off, because it needs a GPU"
    if can_run:
        routes.register(frozenset([op.name]), in_background=False)
    if not routes.choose().serves(op.name):
        return "off, because it needs the gate"
    if not can_run:
        return "not checked"
    with enable(include=op.name, force=True) as report:
        if not is_enabled(op.name):
            return "off, by TORCH_TRITONOPS_EXCLUDE"
        try:
            op.example(torch.randn(EXAMPLE_SHAPE, device=backend.DEVICE_TYPE))
        except Exception as error:
            return f"FAILED: {type(error).__name__}: {error}"
    if not report[op.name].accelerated:
        return f"FAILED: it ran natively: {', '.join(report[op.name].declined)}"
    return "ok"
