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
    def speeds(name: str) -> list[float | None]:
        sides = results.get("models", {}).get(name, {}), results["compiled"][name]
        return [figures.get(clock) for clock in _CLOCKS for figures in sides]

    by_name = {name: speeds(name) for name in SUITE if name in results["compiled"]}
    waits = {name: results["compiled"][name]["first_step"] for name in by_name}
    columns = (list(filter(None, column)) for column in zip(*by_name.values(), strict=True))
    by_name["geometric mean"] = [statistics.geometric_mean(x) if x else None for x in columns]
    waits["geometric mean"] = statistics.geometric_mean(waits.values())
    rows = [
        [name, *(f"{each:.2f}" if each else "" for each in row), f"{waits[name]:.0f}"]
        for name, row in by_name.items()
    ]
    clocks = (f"{who}, {clock}" for clock in _CLOCKS.values() for who in ("ours", "compiled"))
    title = f"speed-up, on an {gpu_of(results, 'compiled')}"
    return markdown([title, *clocks, "compiled first step, s"], rows)
