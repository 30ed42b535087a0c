"""The model suite's results as Markdown tables."""

import statistics
from typing import Any

from .results import Results
from .suite import SUITE
from .tables import gpu_of, markdown

_CLOCKS = {"speedup": "wall time", "device_speedup": "device time"}


def of_the_suite(results: Results) -> dict[str, Any]:
    return {name: each for name, each in results["models"].items() if name in SUITE}


def headline(results: Results) -> str:
    def row(clock: str, label: str) -> list[str]:
        speeds = {name: figures[clock] for name, figures in suite.items()}
        extremes = (choose(speeds, key=speeds.__getitem__) for choose in (min, max))
        mean = statistics.geometric_mean(speeds.values())
        return [label, f"**{mean:.2f}**", *(f"{speeds[name]:.2f} ({name})" for name in extremes)]

    suite = of_the_suite(results)
    title = f"speed-up of {len(suite)} models, on an {gpu_of(results, 'models')}"
    return markdown([title, "geometric mean", "worst", "best"], [row(*x) for x in _CLOCKS.items()])


def models(results: Results) -> str:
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

    title = f"model, on an {gpu_of(results, 'models')}"
    speeds = "speed-up", "its interval", "in device time"
    header = title, "slowest call that remains", "native, ms", *speeds, "peak memory"
    return markdown(header, [row(*model) for model in results["models"].items()], text_columns=2)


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
