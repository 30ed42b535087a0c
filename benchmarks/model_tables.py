"""The model suite's results as Markdown tables."""

import operator
import statistics
from typing import Any

from .programs import PROGRAMS
from .results import Results
from .suite import SUITE
from .suite.whole_programs import WHOLE_PROGRAMS
from .tables import gpu_of, markdown

PARTS = {"models": "default", "models_max": '`"max"`'}

_CLOCKS = {"speedup": "wall time", "device_speedup": "device time"}
_OVER_UNFUSED = "over unfused, wall / device", "peak memory over unfused"


def of_the_suite(results: Results, part: str = "models") -> dict[str, Any]:
    return {name: each for name, each in results[part].items() if name in SUITE}


def headline(results: Results) -> str:
    def row(part: str, clock: str) -> list[str]:
        speeds = {name: figures[clock] for name, figures in of_the_suite(results, part).items()}
        extremes = (choose(speeds, key=speeds.__getitem__) for choose in (min, max))
        mean = f"**{statistics.geometric_mean(speeds.values()):.2f}**"
        return [_CLOCKS[clock], PARTS[part], mean, *(f"{speeds[x]:.2f} ({x})" for x in extremes)]

    title = f"speed-up of {len(SUITE)} models, on an {gpu_of(results, *PARTS)}"
    rows = [row(part, clock) for part in PARTS for clock in _CLOCKS]
    return markdown([title, "mode", "geometric mean", "worst", "best"], rows, text_columns=2)


def models(results: Results, part: str = "models") -> str:
    def row(name: str, figures: dict[str, Any]) -> list[str]:
        native, enabled = figures["native"], figures["enabled"]
        return [
            name,
            next((f"`{each['op']}`" for each in figures["remaining"]), ""),
            f"{native['wall_ms']:.1f}",
            f"**{figures['speedup']:.2f}**",
            "{:.2f} to {:.2f}".format(*figures["speedup_interval"]),
            f"{figures['device_speedup']:.2f}",
            f"{enabled['peak_bytes'] / native['peak_bytes']:.3f}",
            *(_over_unfused(figures) if is_fused else ()),
        ]

    is_fused = all("over_unfused" in each for each in results[part].values())
    title = f"model, on an {gpu_of(results, part)}"
    speeds = "speed-up", "its interval", "in device time"
    header: tuple[str, ...] = (
        title,
        "slowest call that remains",
        "native, ms",
        *speeds,
        "peak memory",
    )
    header += _OVER_UNFUSED * is_fused
    return markdown(header, [row(*model) for model in results[part].items()], text_columns=2)


def _over_unfused(figures: dict[str, Any]) -> list[str]:
    pair = figures["over_unfused"]
    memory = figures["enabled"]["peak_bytes"] / pair["native"]["peak_bytes"]
    return [" / ".join(f"{pair[clock]:.2f}" for clock in _CLOCKS), f"{memory:.3f}"]


_RIVALS = {"unfused": '`"max"`', "fused": '`"max"`, fused', "compiled": "`torch.compile`"}


def _speedups(figures: dict[str, Any], name: str, side: str, over: str = "native") -> list[float]:
    """Return a side's gain in wall time and in device time.

    The host's speed wanders, so steps are compared within a round. Where shapes change, a total
    counts what comes once for a shape.
    """
    theirs, own = (figures[each]["steps_ms"] for each in (over, side))
    ratios = map(operator.truediv, theirs, own)
    wall = sum(theirs) / sum(own) if name in PROGRAMS else statistics.median(ratios)
    return [wall, figures[over]["device_ms"] / figures[side]["device_ms"]]


def _mean_speedups(results: Results, names: list[str], side: str, over: str = "native") -> str:
    if not all(side in results["compiled"][name] for name in names):
        return ""
    pairs = (_speedups(results["compiled"][name], name, side, over) for name in names)
    return " / ".join(f"{statistics.geometric_mean(x):.2f}" for x in zip(*pairs, strict=True))


def _groups(results: Results) -> dict[str, list[str]]:
    """Return the workloads of each mean: those that `torch.compile` ran too."""
    ran = [name for name, each in results["compiled"].items() if "compiled" in each]
    groups = {
        "models": SUITE.keys(),
        "whole programs": WHOLE_PROGRAMS.keys(),
        "models and programs": SUITE.keys() | WHOLE_PROGRAMS.keys(),
    }
    chosen = {label: [name for name in ran if name in each] for label, each in groups.items()}
    return {f"{len(names)} {label}": names for label, names in chosen.items() if names}


def compiled_means(results: Results) -> str:
    rows = [
        [label, *(_mean_speedups(results, names, side) for side in _RIVALS)]
        for label, names in _groups(results).items()
    ]
    title = f"mean speed-up, wall / device, on an {gpu_of(results, 'compiled')}"
    return markdown([title, *_RIVALS.values()], rows)


def compiled(results: Results) -> str:
    def row(name: str, figures: dict[str, Any]) -> list[str]:
        waits = (f"{each:.0f}" for each in figures["seconds_to_full_speed"].values())
        speeds = (_mean_speedups(results, [name], side) for side in _RIVALS)
        return [name, *speeds, " / ".join(waits)]

    title = f"speed-up, wall / device, on an {gpu_of(results, 'compiled')}"
    header = title, *_RIVALS.values(), "seconds to full speed, fused / compiled"
    return markdown(header, [row(*each) for each in results["compiled"].items()])


def fused(results: Results) -> str:
    def row(name: str, figures: dict[str, Any]) -> list[str]:
        memory = figures["fused"]["peak_bytes"] / figures["unfused"]["peak_bytes"]
        return [name, _mean_speedups(results, [name], "fused", "unfused"), f"{memory:.2f}"]

    title = f"fused over unfused, on an {gpu_of(results, 'compiled')}"
    rows = [row(*each) for each in results["compiled"].items()]
    return markdown([title, "speed-up, wall / device", "peak memory"], rows)
