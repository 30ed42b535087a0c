"""What this machine has, and whether each op works on it."""

import platform
import warnings
from collections import Counter

import torch

from .. import __version__
from ..core.device.language import triton
from ..core.record import EXAMPLE_SHAPE, Op
from ..dispatch import machine, routes, verify
from ..dispatch.gate import Gate
from ..dispatch.switch import check_environment, enable, is_enabled
from ..families import OPS
from ..internals import MISSING
from ..job.options import options_of_the_switch
from ..runtime import INTERPRETED, backend
from .run import why_no_autoload

_OK, _FAILED = "ok", "FAILED"


def doctor() -> int:
    """Print the findings and a verdict, and return 1 if anything is wrong.

    Having no GPU is no failure, since an image's build has none.
    """
    _show("torch_tritonops", __version__)
    _show("Python", platform.python_version())
    _show("torch", torch.__version__)
    _show("Triton", triton.__version__)
    can_run = INTERPRETED or torch.cuda.is_available()
    _show("device", _devices() if can_run else "no GPU")
    if MISSING or machine.unsupported_gpu():
        _show("verdict", f"unsupported: every op runs natively, because {machine.obstacle()}")
        return 1

    try:
        check_environment()
        options_of_the_switch()
    except ValueError as error:
        _show("environment", f"{_FAILED}: {error}")
        _show("verdict", "it stays off until that variable is mended")
        return 1

    cause = why_no_autoload()
    _show("autoload", f"off, so TORCH_TRITONOPS does nothing: {cause}" if cause else _OK)
    route = routes.choose()
    verify.wanted = True
    # If autograd's own thread still frees a gradient as Python exits, the process aborts.
    with torch.autograd.set_multithreading_enabled(False), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # PyTorch's, such as that an op is in beta
        results = {name: _check(op, can_run) for name, op in OPS.items()}
    _show("gate", route.description)  # only now does it know whether it can launch the kernels
    failures = {name: each for name, each in results.items() if each.startswith(_FAILED)}
    kinds = Counter(_FAILED if name in failures else each for name, each in results.items())
    _show("ops", ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()))
    for name, failure in failures.items():
        _show(name, failure)
    _show("verdict", _verdict(list(failures), can_run, isinstance(route, Gate)))
    return int(bool(failures))


def _verdict(failures: list[str], can_run: bool, has_gate: bool) -> str:
    if failures:
        return f"some ops fail, so set TORCH_TRITONOPS_EXCLUDE={','.join(failures)}"
    if not can_run:
        return "every op runs natively here, because there is no GPU"
    if INTERPRETED:
        return "it works, in the interpreter, which shows results and not speed"
    return "it works" if has_gate else "it works, but gains far less without the gate"


def _show(label: str, value: str) -> None:
    print(f"{label:<16} {value}", flush=True)


def _devices() -> str:
    if INTERPRETED:
        return "the CPU, in Triton's interpreter"
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return ", ".join(f"{gpu.name} (sm_{gpu.major}{gpu.minor})" for gpu in gpus)


def _check(op: Op, can_run: bool) -> str:
    if op.needs_gpu and INTERPRETED:
        return "off without a GPU"
    if can_run:
        routes.register(frozenset([op.name]), frozenset(), in_background=False)
    if not routes.choose().serves(op.name):
        return "off without the gate"
    if not can_run:
        return "not checked"
    with enable(include=op.name, force=True) as report:
        if not is_enabled(op.name):
            return "off by TORCH_TRITONOPS_EXCLUDE"
        try:
            op.example(torch.randn(EXAMPLE_SHAPE, device=backend.DEVICE_TYPE))
        except Exception as error:
            return f"{_FAILED}: {type(error).__name__}: {error}"
    if not report[op.name].accelerated:
        return f"{_FAILED}: it ran natively: {', '.join(report[op.name].declined)}"
    return _OK
