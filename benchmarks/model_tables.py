"""The model suite's results as Markdown tables."""

import statistics
from typing import Any

from .results import Results
from .suite import SUITE
from .tables import gpu_of, markdown

PARTS = {"models": "default", "models_max": '`"max"`'}

_CLOCKS = {"speedup": "wall time", "device_speedup": "device time"}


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
        ]

    title = f"model, on an {gpu_of(results, part)}"
    speeds = "speed-up", "its interval", "in device time"
    header = title, "slowest call that remains", "native, ms", *speeds, "peak memory"
    return markdown(header, [row(*model) for model in results[part].items()], text_columns=2)


def compiled(results: Results) -> str:
    """A run may have measured only some of our models, or none."""
    names = [name for name in SUITE if name in results["compiled"]]

    def speeds(part: str, chosen: list[str]) -> str:
        figures = [results.get(part, {}).get(name) for name in chosen]
        if not all(figures):
            return ""
        means = (statistics.geometric_mean(each[clock] for each in figures) for clock in _CLOCKS)
        return " / ".join(f"{mean:.2f}" for mean in means)

    def row(label: str, chosen: list[str]) -> list[str]:
        wait = statistics.geometric_mean(results["compiled"][name]["first_step"] for name in chosen)
        return [label, *(speeds(part, chosen) for part in (*PARTS, "compiled")), f"{wait:.0f}"]

    title = f"speed-up, wall / device, on an {gpu_of(results, 'compiled')}"
    ours = (f"ours, {mode}" for mode in PARTS.values())
    rows = [*(row(name, [name]) for name in names), row("geometric mean", names)]
    return markdown([title, *ours, "compiled", "compiled first step, s"], rows)
