"""The chains of `chains.py`: native, in `mode="max"`, and fused."""

import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from torch_tritonops.profiling.trace import traced

from .chains import CHAINS, ROWS, WIDE
from .results import Results
from .tables import gpu_of, markdown
from .timing import enable_waiting, wall_microseconds, without_overrides

_SIDES = {"unfused": False, "fused": True}
_PROFILED_STEPS = 5


def _step_of(name: str) -> Callable[[], Sequence[torch.Tensor]]:
    """Return a step in which each op's results are used by an op that cannot be held.

    A model has a product between a chain's forward and its backward. Here nothing would keep the
    two from sharing a kernel, which no model would gain from.
    """
    chain = CHAINS[name]

    def forward(*inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        return _used(chain.forward(*inputs))

    with torch.device("cuda"):
        step = chain.step(forward=forward)
    return lambda: _used(step())


def _used(results: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    for each in results:
        each.data_ptr()
    return results


def warm_caches(name: str) -> None:
    step = _step_of(name)
    for fuse in _SIDES.values():
        with enable_waiting(mode="max", fuse=fuse):
            step(), step()


def measure_chain(name: str) -> dict[str, Any]:
    """Return the microseconds of a step by contender and clock, and the kernels of a fused one."""
    warm_caches(name)
    step = _step_of(name)
    sides = {"aten": without_overrides} | {
        side: functools.partial(enable_waiting, mode="max", fuse=fuse)
        for side, fuse in _SIDES.items()
    }
    figures = both_clocks_of({side: (context, step) for side, context in sides.items()})
    with sides["fused"]() as report:
        step()
    assert report is not None
    return figures | {"chains": [each.ops for each in report.chains()]}


def both_clocks_of(sides: Mapping[str, tuple[Any, Callable[[], object]]]) -> dict[str, Any]:
    """Return the microseconds of each side's step in its context. A profile comes last."""
    figures: dict[str, Any] = {side: {} for side in sides}
    for clock, measure in ("wall", _wall_microseconds), ("device", _device_microseconds):
        for side, (context, step) in sides.items():
            with context():
                step()
                figures[side][clock] = measure(step)
    return figures


def _wall_microseconds(step: Callable[[], object]) -> float:
    return wall_microseconds({"": step})[""]


def _device_microseconds(step: Callable[[], object]) -> float:
    """Each chain's tensors are several times the size of L2, so that needs no flush."""
    with traced() as trace:
        for _ in range(_PROFILED_STEPS):
            step()
    return round(1000 * trace.device_ms / _PROFILED_STEPS, 2)


def table(results: Results) -> str:
    def row(label: str, names: Sequence[str]) -> list[str]:
        figures = [results["chains"][name] for name in names]
        speeds = (
            statistics.geometric_mean(x["aten"][clock] / x[side][clock] for x in figures)
            for side, clock in (("unfused", "device"), ("fused", "device"), ("fused", "wall"))
        )
        return [label, *map("{:.2f}".format, speeds)]

    rows = []
    for label, group in ("along rows", ROWS), ("wider", WIDE):
        if names := list(filter(results["chains"].__contains__, group)):
            rows += [*(row(name, [name]) for name in names), row(f"**all {label}**", names)]
    title = f"speed-up over PyTorch, on an {gpu_of(results, 'chains')}"
    return markdown([title, "unfused", "fused", "fused, in wall time"], rows)
