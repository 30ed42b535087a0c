"""Running an op so that a silent fallback cannot pass."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
import warnings
from pathlib import Path
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

import torch_tritonops as tto
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.switch import ops_of
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.ops import REDUCTIONS, SCANS
from torch_tritonops.runtime import loader

from . import DEVICE, ROOT
from .sanitizer import sanitized
from .tensors import assert_same_bits, poison_free_memory

ELEMENTWISE = {name for name, op in OPS.items() if op.is_elementwise}
_IN_TESTS = (
    ELEMENTWISE | {op.name for op in (*REDUCTIONS, *SCANS)} | {"slice_backward", "select_backward"}
)

_PYTHONPATH = list(filter(None, [os.environ.get("PYTHONPATH")]))


@contextlib.contextmanager
def accelerated(*ops, force=True):
    """Each of `ops` must run our kernel, and nothing may be declined.

    PyTorch itself copies what we do not, such as dense tensors, so `copy_` is exempt. A
    test's own arithmetic stays native.
    """
    with tto.enable(force=force, include={*ops_of("default")} - _IN_TESTS | {*ops}) as report:
        yield report
    assert all(report[op].accelerated for op in ops), report
    assert not any(report[op].declined for op in report if op != "copy_"), report


@contextlib.contextmanager
def declined(op, reason, force=False):
    with tto.enable(force=force, mode=OPS[op].mode) as report:
        yield
    assert report[op].accelerated == 0, report
    assert report[op].declined == {reason: 1}, report


def outcome(call):
    """Return what a call raises, if anything, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            call()
            error = None
        except Exception as raised:
            error = type(raised), str(raised)
    return error, [str(each.message) for each in caught]


def same_outcome(call, *ops, raises=True):
    """The call must be declined, and so end as it does natively. With no `ops`, all are on."""
    expected = outcome(call)
    with tto.enable(force=True, mode="max", include=ops or None) as report:
        assert outcome(call) == expected
    assert bool(expected[0]) == raises
    assert sum(sum(each.declined.values()) for each in report.values()) >= 1
    assert not any(report[op].accelerated for op in report if op != "fill_")


@contextlib.contextmanager
def without_fallback(*refusals):
    """A function must run a plan. `refusals` are patches that make plain PyTorch fail."""
    routes.choose()
    execute, results = routes.execute, []

    def recorded(*arguments):
        result = execute(*arguments)
        results.append(result is not None)
        return result

    with contextlib.ExitStack() as stack:
        for patch in mock.patch.object(routes, "execute", recorded), *refusals:
            stack.enter_context(patch)
        yield
    assert any(results)


@contextlib.contextmanager
def without_kernels():
    with mock.patch.object(routes, "execute", return_value=None) as execute:
        yield
    assert execute.called


@contextlib.contextmanager
def variants_loaded():
    """A list that gains the variant of each launch that is planned."""
    forget_plans()
    load, variants = loader.load, []

    def recorded(variant, *rest):
        variants.append(variant)
        return load(variant, *rest)

    with mock.patch.object(loader, "load", recorded):
        yield variants


def compiled_for_any_size(model):
    """And a list that gains each graph that is compiled for it."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    return torch.compile(model, backend=backend, fullgraph=True, dynamic=True), graphs


def check_against_reference(info, tensor, *arguments):
    expected = info.reference(tensor, *arguments)
    with accelerated(info.name), sanitized() as accesses:
        poison_free_memory(expected)
        result = info.op(tensor, *arguments)
    if not info.sums:  # whose workspace only compute-sanitizer can see
        accesses.assert_within(tensors_among(tensor, *arguments), result)
    if not info.in_place:
        accesses.assert_wrote_once(result)
    assert result.device == tensor.device
    assert_same_bits(result, expected)
    return result


@contextlib.contextmanager
def deterministic(on=True):
    torch._C._set_deterministic_algorithms(on)  # the public function imports the compiler
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


def tensors_among(*arguments):
    return [each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor)]


def forget_plans():
    routes.choose().forget_plans()


@contextlib.contextmanager
def lowered_by(op, lower):
    """`op` is planned by another function."""
    forget_plans()
    try:
        with mock.patch.dict(vars(OPS[op]), lower=lower):
            yield
    finally:
        forget_plans()


def start_python(*arguments, cwd=ROOT, wrapper=(), **variables):
    """A fresh Python that leads a process group. A variable set to None is removed."""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *_PYTHONPATH])} | variables
    return subprocess.Popen(
        [*wrapper, sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={name: str(value) for name, value in variables.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, status=0):
    """What it printed to either stream. A deadlock fails the test instead of hanging the suite."""
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == status, output + errors
    return output, errors


def has_ended(process):
    status = Path(f"/proc/{process}/stat")
    for _ in range(600):
        try:
            if status.read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.1)
    return False


def python(*arguments, **options):
    return finish(start_python(*arguments, **options))[0]


def with_imports(script):
    header = (
        "import warnings, torch, torch.nn.functional as F, torch_tritonops as tto\n"
        f"DEVICE = {DEVICE!r}\n"
        "tto.runtime.patience.SECONDS = float('inf')\n"
    )
    return header + textwrap.dedent(script)


def run_script(script, **options):
    return python("-c", with_imports(script), **options)
