"""The benchmark's results as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

Results = dict[str, Any]

CONTENDERS = {"aten": "ATen", "compile": "torch.compile", "ours": "ours"}
OP_TITLES = {"im2col": "unfold", "col2im": "fold", "unsqueeze_copy": "strided copy"}


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, rule, *rows])


def efficiencies(results: Results, op: str, contender: str) -> dict[str, float]:
    """The limit's device time over the contender's, by workload and dtype."""
    return {
        name.removeprefix(op + "/"): times["limit"]["device"] / times[contender]["device"]
        for name, times in results["cases"].items()
        if name.startswith(op + "/")
    }


def summary(results: Results) -> str:
    rows = []
    for op, title in OP_TITLES.items():
        values = {name: list(efficiencies(results, op, name).values()) for name in CONTENDERS}
        if values["ours"]:
            gains = [ours / aten for ours, aten in zip(values["ours"], values["aten"], strict=True)]
            cells = (_mean_and_worst(each) for each in values.values())
            rows.append([title, *cells, _mean_and_worst(gains)])
    return markdown(["op", *CONTENDERS.values(), "speed-up over ATen"], rows)


def cases(results: Results) -> str:
    def row(name: str, times: dict[str, dict[str, float]]) -> list[str]:
        limit = times["limit"]["device"]
        clocks = (f"{times[each]['device']:.1f} / {times[each]['wall']:.0f}" for each in CONTENDERS)
        return [name, f"{limit:.1f}", *clocks, f"{limit / times['ours']['device']:.2f}"]

    rows = [row(*case) for case in sorted(results["cases"].items())]
    return markdown(["case", "limit", *CONTENDERS.values(), "efficiency"], rows)


def overheads(results: Results) -> str:
    figures = results["overheads"]

    def compared(label: str, key: str) -> list[list[object]]:
        aten, ours = figures[key]["aten"], figures[key]["ours"]
        return [[label, OP_TITLES[op], aten[op], ours[op]] for op in ours]

    rows = [
        *compared("largest peak memory over the output's size", "peak_memory"),
        *(["time at ten times the batch", name, "", x] for name, x in figures["growth"].items()),
        *(
            ["compiles for 200 image sizes, unfold and fold", f"{name}'s window", "", count]
            for name, count in figures["compiles"].items()
        ),
        *(
            ["first call with an empty cache, s", f"{OP_TITLES[op]} {window}", "", seconds]
            for window, by_op in figures["first_call"].items()
            for op, seconds in by_op.items()
        ),
    ]
    return markdown(["measure", "of", "ATen", "ours"], rows, text_columns=2)


def host(results: Results) -> str:
    by_op = results["host"]["ops"]
    labels = {
        "aten": "a small call in ATen, us",
        "ours": "the same call accelerated, us",
        "ratio": "ours over ATen's",
        "declined": "added to a declined call, us",
        "off": "added to a call that is switched off, us",
        "new_shape": "a call with a new shape, us",
    }
    rows = [[label, *(by_op[op][key] for op in by_op)] for key, label in labels.items()]
    mean = statistics.geometric_mean(figures["ratio"] for figures in by_op.values())
    return (
        markdown(["wall time of", *(OP_TITLES[op] for op in by_op)], rows)
        + f"\n\nThe ratios' geometric mean is {mean:.2f}. Entering and leaving `enable()` takes "
        f"{results['host']['block']:.0f} us."
    )


def first_use(results: Results) -> str:
    cold, cached = results["first_use"]["cold"], results["first_use"]["cached"]
    labels = {"install": "`install()` or the first `enable()`"}
    labels |= {op: f"then the first {title}" for op, title in OP_TITLES.items()}
    rows = [[labels[step], f"{cold[step]:.3f}", f"{cached[step]:.3f}"] for step in cold]
    return markdown(["step", "empty caches, s", "full caches, s"], rows)


def sweep(results: Results) -> str:
    shown = [str(10**power) for power in (2, 4, 6, 8)]
    rows = []
    for name, points in results["sweep"].items():
        worst = max(points, key=lambda elements: points[elements]["ours"])
        cells = (_point(points[elements]) if elements in points else "" for elements in shown)
        rows.append([name, *cells, _point(points[worst]), f"{int(worst):,}"])
    return markdown(["series", *(f"{int(each):,}" for each in shown), "worst", "at"], rows)


def _point(ratios: dict[str, float]) -> str:
    forced = f" ({ratios['forced']:.2f})" if "forced" in ratios else ""
    return f"{ratios['ours']:.2f}{forced}"


def _mean_and_worst(values: list[float]) -> str:
    digits = 3 if min(values) < 0.01 else 2
    return f"{statistics.geometric_mean(values):.2f} ({min(values):.{digits}f})"
