"""The results for convolutions and dynamic filters, as Markdown tables."""

from typing import Any

from benchmarks.cases import WORKLOADS
from benchmarks.results import Results
from benchmarks.tables import clocks, gpu_of, markdown, mean_and_worst

from .layers import KINDS
from .overrides import is_accurate

_TAKEN = {(True, True): "both", (True, False): "forward", (False, True): "backward"}
_TAKEN[False, False] = "neither"
_PASSES = {"forward": "forward", "step": "forward and backward"}


def convolutions_summary(results: Results) -> str:
    """Our speed over each rival's, by device time."""
    every = _measured(results, "convolutions")
    reflected = {each["name"] for each in WORKLOADS["convolutions"] if "padding_mode" in each}
    plain = {name: each for name, each in every.items() if name not in reflected}

    def row(label: str, cases: dict[str, Any], rival: str) -> list[str]:
        by_pass = ([_speed(case[key], rival) for case in cases.values()] for key in _PASSES)
        return [label, *(mean_and_worst(list(filter(None, each))) for each in by_pass)]

    rows = [
        row("cuDNN", every, "cudnn"),
        row("cuDNN, without the case that needs `F.pad`", plain, "cudnn"),
        row("unfold and matmul", every, "unfold"),
    ]
    title = f"our speed over that of, on an {gpu_of(results, 'filters')}"
    return markdown([title, *_PASSES.values()], rows)


def convolutions(results: Results) -> str:
    cases = _measured(results, "convolutions") | _measured(results, "other_convolutions")
    return _table(results, cases, {"cudnn": "cuDNN", "unfold": "unfold and matmul"})


def dynamic_filters(results: Results) -> str:
    rivals = {"unfold": "recipe", "compile": "recipe, compiled"}
    return _table(results, _measured(results, "dynamic_filters"), rivals)


def _table(results: Results, cases: dict[str, Any], rivals: dict[str, str]) -> str:
    names, rows = [*rivals, "ours"], []
    for name, case in cases.items():
        for key, label in _PASSES.items():
            times = case[key]
            rows.append([name, label, *clocks(times, names), f"{_speed(times, names[0]):.2f}"])
        peaks = (f"{case['memory'][n]:.0f}" if n in case["memory"] else "" for n in names)
        label = f"peak MB (results {case['results']:.0f}, columns {case['columns']:.0f})"
        rows.append([name, label, *peaks, ""])
    title, first = f"case, on an {gpu_of(results, 'filters')}", rivals[names[0]]
    return markdown([title, "measure", *rivals.values(), "ours", f"speed over {first}"], rows, 2)


def _measured(results: Results, kind: str) -> dict[str, Any]:
    names = (each["name"] for each in WORKLOADS[kind])
    return {name: results["filters"][name] for name in names if name in results["filters"]}


def _speed(times: dict[str, dict[str, float]], rival: str) -> float | None:
    return times[rival]["device"] / times["ours"]["device"] if rival in times else None


def layers_summary(results: Results) -> str:
    return _by_kind(results, "layers")


def random_layers(results: Results) -> str:
    figures = results["random_layers"].values()
    slower = sum(_gain(each) < 1 / 1.05 for each in figures)
    accurate = sum(is_accurate(each["errors"]) for each in figures)
    return (
        f"{_by_kind(results, 'random_layers')}\n\nOf the {len(figures)} layers, {slower} are over "
        f"5% slower in device time. With our kernels forced, {accurate}\nerr by at most 1.25 times "
        "cuDNN's error or one unit in the last place."
    )


def layers(results: Results) -> str:
    rows = [
        [name, _TAKEN[tuple(each["taken"])], *clocks(each, ["aten", "ours"]), f"{_gain(each):.2f}"]
        for name, each in results["layers"].items()
    ]
    title = f"layer, on an {gpu_of(results, 'layers')}"
    return markdown([title, "we take", "cuDNN", "ours", "speed-up"], rows, 2)


def _by_kind(results: Results, part: str) -> str:
    def row(label: str, cases: list[Any]) -> list[object]:
        speeds = ([_gain(each, clock) for each in cases] for clock in ("device", "wall"))
        return [label, len(cases), *map(mean_and_worst, speeds)]

    every = results[part]
    kinds = {kind: [x for name, x in every.items() if name.startswith(kind)] for kind in KINDS}
    rows = [row(kind.replace("_", " "), cases) for kind, cases in kinds.items() if cases]
    title = f"speed-up over cuDNN, on an {gpu_of(results, part)}"
    header = title, "layers", "device time", "wall time"
    return markdown(header, [*rows, row("**all**", list(every.values()))])


def _gain(figures: dict[str, Any], clock: str = "device") -> float:
    return float(figures["aten"][clock] / figures["ours"][clock])
