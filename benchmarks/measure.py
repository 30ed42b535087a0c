"""One case: each contender is checked, and then timed."""

import functools
from collections.abc import Callable

import torch

import torch_tritonops as tto

from .cases import Case, case_named
from .timing import Functions, device_microseconds, wall_microseconds, without_overrides

Times = dict[str, dict[str, float]]
"""Microseconds by contender and by clock."""


def measure(case: Case) -> Times:
    tensor, function = case.make_input(), case.function()
    call, compiled = functools.partial(function, tensor), functools.partial(_compile(case), tensor)

    with without_overrides():
        expected = call()
        check(call, expected, tolerance=0)
        # torch.compile folds with atomic adds in the output's dtype.
        check(compiled, expected, tolerance=0.02 if case.op == "col2im" else 0)
        times = _both_clocks({"aten": call, "compile": compiled})

    limit = _limit(tensor.untyped_storage().nbytes() + expected.nbytes)
    with tto.enable() as report:
        check(call, expected, tolerance=0)
        times |= _both_clocks({"limit": limit, "ours": call})
    case.check_accelerated(report)
    return times


def warm_caches(name: str) -> None:
    """Leave the case's kernels in the caches on disk, for another process to find."""
    case = case_named(name)
    tensor = case.make_input()
    _compile(case)(tensor)
    with tto.enable():
        case.function()(tensor)


def _compile(case: Case) -> Callable[[torch.Tensor], torch.Tensor]:
    torch.compiler.reset()  # or the shapes of earlier cases would count as recompiles
    return torch.compile(case.function(), dynamic=False, fullgraph=True)


def _limit(total_bytes: int) -> Callable[[], object]:
    """A plain elementwise kernel that reads half of the bytes and writes the other half."""
    source = torch.randn(total_bytes // 8, device="cuda")
    return functools.partial(torch.neg, source, out=torch.empty_like(source))


def _both_clocks(functions: Functions) -> Times:
    device, wall = device_microseconds(functions), wall_microseconds(functions)
    return {name: {"device": device[name], "wall": wall[name]} for name in functions}


def check(function: Callable[[], torch.Tensor], expected: torch.Tensor, tolerance: float) -> None:
    function()  # compiling may allocate
    # A recycled block often holds the right answer already. With no other block cached, the
    # poisoned one is the one to be recycled.
    torch.cuda.empty_cache()
    torch.full((expected.nbytes,), 0xFF, dtype=torch.uint8, device="cuda")
    result = function()
    error, size = (result.float() - expected.float()).norm(), expected.float().norm()
    if result.shape != expected.shape or not error <= tolerance * size:
        raise RuntimeError(f"wrong result: its relative error is {error / size:.3g}")
