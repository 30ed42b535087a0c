"""The model suite's results as Markdown tables."""

import statistics
from collections.abc import Iterable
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


def compiled(results: Results) -> str:
    """A run may have measured only some of the workloads, or of our modes."""
    measured = results["compiled"]
    sides = {f"ours, {mode}": results.get(part, {}) for part, mode in PARTS.items()}
    waits = {}
    if fused := {name: each["fused"] for name, each in measured.items() if "fused" in each}:
        sides["ours, fused"] = waits["fused at full speed, s"] = fused
    sides["compiled"] = waits["compiled first step, s"] = measured

    def cell(figures: dict[str, Any], keys: Iterable[str], chosen: list[str], form: str) -> str:
        if not figures.keys() >= set(chosen):
            return ""
        means = (statistics.geometric_mean(figures[x][key] for x in chosen) for key in keys)
        return " / ".join(format(mean, form) for mean in means)

    def row(label: str, chosen: list[str]) -> list[str]:
        speeds = (cell(each, _CLOCKS, chosen, ".2f") for each in sides.values())
        return [label, *speeds, *(cell(x, ["first_step"], chosen, ".0f") for x in waits.values())]

    rows = []
    groups = {"geometric mean": [*SUITE, *WHOLE_PROGRAMS], "mean with new shapes": [*PROGRAMS]}
    for label, group in groups.items():
        if names := [name for name in group if name in measured]:
            rows += [*(row(name, [name]) for name in names), row(label, names)]
    title = f"speed-up, wall / device, on an {gpu_of(results, 'compiled')}"
    return markdown([title, *sides, *waits], rows)
