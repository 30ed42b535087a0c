"""Rewrites the generated parts of the docs from the op records and benchmarks/results.json.

Run it from the project's root: python -m scripts.generate_docs
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import fusion, model_tables, optimizers, results, tables, untaken
from benchmarks.families.conv import tables as filter_tables
from benchmarks.families.indexed.tables import random_indexed
from benchmarks.families.reduce.tables import random_reductions
from benchmarks.families.resample.tables import random_resamplings
from benchmarks.families.windows.tables import random_windows, scan
from torch_tritonops.families import OPS

from .draw_layouts import draw_layouts

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RESULTS = results.load()

_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_IN_THE_TITLE = re.compile(r", ordered|native_[a-z]+_norm")
_MARKS = {"aten": ("#999999", "s"), "compile": ("#e69f00", "^"), "ours": ("#0072b2", "o")}


def regenerate(page: str) -> str:
    blocks = {
        "ops": _ops_table(),
        "machine": tables.versions(RESULTS),
        "provenance": tables.provenance(RESULTS),
        "summary": tables.summary(RESULTS),
        "headline": model_tables.headline(RESULTS),
        "models": model_tables.models(RESULTS),
        "models_max": model_tables.models(RESULTS, "models_max"),
        "chains": fusion.table(RESULTS),
        "compiled": model_tables.compiled(RESULTS),
        "compiled_means": model_tables.compiled_means(RESULTS),
        "fused": model_tables.fused(RESULTS),
        "optimizers": optimizers.table(RESULTS),
        "functions_summary": tables.functions_summary(RESULTS),
        "functions": tables.functions(RESULTS),
        "layers_summary": filter_tables.layers_summary(RESULTS),
        "layers": filter_tables.layers(RESULTS),
        "random_layers": filter_tables.random_layers(RESULTS),
        "convolutions_summary": filter_tables.convolutions_summary(RESULTS),
        "convolutions": filter_tables.convolutions(RESULTS),
        "dynamic_filters": filter_tables.dynamic_filters(RESULTS),
        "random": tables.random_copies(RESULTS),
        "random_elementwise": tables.random_expressions(RESULTS),
        "random_functions": tables.random_functions(RESULTS),
        "random_assorted": random_reductions(RESULTS, "random_assorted"),
        "untaken": untaken.table(RESULTS),
        "random_reductions": random_reductions(RESULTS),
        "random_along_a_dim": random_reductions(RESULTS, "random_along_a_dim"),
        "random_resamplings": random_resamplings(RESULTS),
        "random_windows": random_windows(RESULTS),
        "random_indexed": random_indexed(RESULTS),
        "scan": scan(RESULTS),
        "by_elements": tables.by_elements(RESULTS),
        "overheads": tables.overheads(RESULTS),
        "host": tables.host(RESULTS),
        "programs": tables.programs(RESULTS),
        "programs_max": tables.programs(RESULTS, "programs_max"),
        "new_shapes": tables.new_shapes(RESULTS),
        "cold_start": tables.cold_start(RESULTS),
        "first_minute": tables.first_minute(RESULTS),
        "first_use": tables.first_use(RESULTS),
        "sweep": tables.sweep(RESULTS),
        "cases": tables.cases(RESULTS),
    }
    return _BLOCK.sub(lambda match: f"{match[1]}{blocks[match[2]]}\n{match[3]}", page)


def _ops_table() -> str:
    rows = [
        [
            f"`{op.name}`",
            op.mode,
            "yes" if op.fuses else "",
            ", ".join(op.reached_by),
            ", ".join(f"`{overload}`" for overload in op.overloads),
            ", ".join(str(dtype).removeprefix("torch.") for dtype in op.dtypes),
        ]
        for op in OPS.values()
    ]
    header = "op", "mode", "[fuses](fusion.md)", "reached by", "ATen overloads", "dtypes"
    return tables.markdown(header, rows, len(header))


def _draw_efficiencies(path: Path) -> None:
    figure = Figure(figsize=(24, 46), layout="constrained")
    panels = {group: [group] for group in tables.GROUPS if group not in tables.MOVERS}
    panels["other movers"] = list(tables.MOVERS)
    for place, (title, groups) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(7, 3, place)
        for contender, label in tables.CONTENDERS.items():
            by_group = (tables.efficiencies(RESULTS, group, contender) for group in groups)
            values = {name: value for each in by_group for name, value in each.items()}
            names = [_IN_THE_TITLE.sub("", name).lstrip("_/") for name in values]
            colour, marker = _MARKS[contender]
            axes.plot(list(values.values()), names, marker, color=colour, label=label)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xlabel="share of the limit", xlim=(0, 1.2))
        axes.grid(axis="y", alpha=0.3)
        axes.invert_yaxis()

    randoms = {"random": "random copies", "random_elementwise": "random elementwise"}
    for place, (part, title) in enumerate(randoms.items(), start=len(panels) + 1):
        axes, cases = figure.add_subplot(7, 3, place), RESULTS[part]["cases"].values()
        for contender in "aten", "ours":
            shares = [times["limit"] / times[contender] for times in cases]
            axes.ecdf(shares, color=_MARKS[contender][0])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=title, xlabel="share of the limit", xlim=(0, 1.2))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=80)


def _draw_models(path: Path) -> None:
    figure = Figure(figsize=(9, 7), layout="constrained")
    axes = figure.add_subplot()
    models = sorted(model_tables.of_the_suite(RESULTS).items(), key=lambda x: x[1]["speedup"])
    names = [name for name, _ in models]
    wall, device = ([each[key] for _, each in models] for key in ("speedup", "device_speedup"))
    axes.barh(
        names, [each - 1 for each in wall], left=1, color=_MARKS["ours"][0], label="wall time"
    )
    axes.plot(device, names, "D", color=_MARKS["compile"][0], label="device time")
    most = [RESULTS["models_max"][name]["speedup"] for name in names]
    axes.plot(most, names, "o", color="black", label='wall time with mode="max"')
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="speed-up of a step; 1 is native", xlim=(min(0.95, *wall, *device), None))
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(regenerate(path.read_text()))
    _draw_efficiencies(ROOT / "docs" / "efficiency.png")
    _draw_models(ROOT / "docs" / "models.png")
    draw_layouts(ROOT / "docs" / "layouts.png")
