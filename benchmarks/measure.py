"""One case: each contender is checked, and then timed."""

import functools
from collections.abc import Callable

import torch

import torch_tritonops as tto

from .aten_case import AtenCase
from .case import Case, Function, Inputs
from .cases import case_named
from .families.indexed.cases import ORDERED
from .timing import both_clocks, without_overrides

Times = dict[str, dict[str, float]]
"""Microseconds by contender and by clock."""


def measure(case: Case) -> Times:
    inputs, function, compiled = case.make_inputs(), case.function(), _compile(case)
    call = functools.partial(function, *inputs)

    with case.mode():
        with without_overrides():
            expected, tolerance = case.expected(inputs)
            if compiled:
                # torch.compile folds with atomic adds in the output's dtype.
                folds = case.op in ("col2im", "unfold_backward", "fold")
                rounds_otherwise = folds or isinstance(case, AtenCase)
                check(case, compiled, inputs, expected, 0.02 if rounds_otherwise else tolerance)
        check_ours(case, inputs, expected, tolerance)

        rivals = {"compile": functools.partial(compiled, *inputs)} if compiled else {}
        with without_overrides():
            times = both_clocks(
                {"aten": functools.partial(case.rival(), *inputs), **rivals}, case.waits
            )
        limits = {name: limit_for(size) for name, size in case.limits(inputs, expected).items()}
        declined = case.settle(call)
        with case.enabled():
            times |= both_clocks({**limits, "ours": call}, case.waits)
    times["ours"]["declined"] = declined
    return times


def warm_caches(name: str) -> None:
    """Leave the case's kernels in the caches on disk, for another process to find."""
    case = case_named(name)
    inputs = case.make_inputs()
    if compiled := _compile(case):
        compiled(*inputs)
    with case.mode(), case.enabled(force=True):
        case.function()(*inputs)


def _compile(case: Case) -> Function | None:
    if case.workload.endswith(ORDERED) or case.op == "embedding_dense_backward":
        return None  # it would use atomics, or else call ATen
    if case.waits or case.op.endswith("_reduce"):
        return None  # it would call ATen
    torch.compiler.reset()  # or the shapes of earlier cases would count as recompiles
    rival = case.rival()
    return torch.compile(lambda *inputs: rival(*inputs), dynamic=False, fullgraph=True)


def limit_for(total_bytes: int) -> Callable[[], object]:
    """A plain elementwise kernel that reads half of the bytes and writes the other half."""
    source = torch.randn(total_bytes // 8, device="cuda")
    return functools.partial(torch.neg, source, out=torch.empty_like(source))


def check_ours(case: Case, inputs: Inputs, expected: torch.Tensor, tolerance: float) -> None:
    """Only the call itself is forced, so that no kernel of ours has a part in the comparison."""
    with tto.disable() as report:
        check(case, case.enabled(force=True)(case.function()), inputs, expected, tolerance)
    case.check_accelerated(report)


def check(
    case: Case, function: Function, inputs: Inputs, expected: torch.Tensor, tolerance: float
) -> None:
    size = case.result(function, inputs).nbytes  # and compiling may allocate
    # A recycled block often holds the right answer already. With no other block cached, the
    # poisoned one is the one to be recycled.
    torch.cuda.empty_cache()
    torch.full((size,), 0xFF, dtype=torch.uint8, device="cuda")
    result, exact = case.result(function, inputs), expected.to(torch.result_type(expected, 1.0))
    error, norm = (result - exact).norm(dtype=torch.float64), exact.norm(dtype=torch.float64)
    if result.shape != expected.shape or not error <= tolerance * norm:
        raise RuntimeError(f"{case.name} is wrong: its relative error is {error / norm:.3g}")
