"""What this machine has, and whether each op works on it."""

import importlib.metadata
import platform

import torch

from ..core.device.language import triton
from ..core.record import EXAMPLE_SHAPE, Op
from ..dispatch import machine, routes, verify
from ..dispatch.switch import enable, is_enabled
from ..families import OPS
from ..internals import MISSING
from ..runtime import INTERPRETED, backend


def doctor() -> int:
    """The status is 1 if an op fails. Having no GPU is no failure: an image's build has none."""
    _show("torch_tritonops", _own_version())
    _show("Python", platform.python_version())
    _show("torch", torch.__version__)
    _show("Triton", getattr(triton, "__version__", "not installed"))
    can_run = INTERPRETED or torch.cuda.is_available()
    _show("device", _devices() if can_run else "no GPU, so every op runs natively")
    if obstacle := ", ".join(MISSING) or machine.unsupported_gpu():
        _show("unsupported", f"every op runs natively, because it cannot use {obstacle}")
        return 1

    route = routes.choose()
    verify.wanted = True
    results = {name: _check(op, can_run) for name, op in OPS.items()}
    _show("gate", route.description)  # only now does it know whether it can launch the kernels
    for name, result in results.items():
        _show(name, result)
    return int(any(result.startswith("FAILED") for result in results.values()))


def _show(label: str, value: str) -> None:
    print(f"{label:<16} {value}", flush=True)


def _own_version() -> str:
    installed = importlib.metadata.distributions(name="torch-tritonops")
    return next((each.version for each in installed), "from a checkout")


def _devices() -> str:
    if INTERPRETED:
        return "the CPU, in Triton's interpreter"
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return ", ".join(f"{gpu.name} (sm_{gpu.major}{gpu.minor})" for gpu in gpus)


def _check(op: Op, can_run: bool) -> str:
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
