"""Rewrites the generated parts of the docs from the op records and benchmarks/results.json.

Run it from the project's root: python -m scripts.generate_docs
"""

import json
import re
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import tables
from torch_tritonops.ops import OPS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RESULTS = json.loads((ROOT / "benchmarks" / "results.json").read_text())

_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_MARKS = {"aten": ("#999999", "s"), "compile": ("#e69f00", "^"), "ours": ("#0072b2", "o")}


def regenerate(page: str) -> str:
    blocks = {
        "ops": _ops_table(),
        "machine": "Measured on an {gpu} with torch {torch} and Triton {triton}.".format(**RESULTS),
        "summary": tables.summary(RESULTS),
        "by_elements": tables.by_elements(RESULTS),
        "overheads": tables.overheads(RESULTS),
        "host": tables.host(RESULTS),
        "first_use": tables.first_use(RESULTS),
        "sweep": tables.sweep(RESULTS),
        "cases": tables.cases(RESULTS),
    }
    return _BLOCK.sub(lambda match: f"{match[1]}{blocks[match[2]]}\n{match[3]}", page)


def _ops_table() -> str:
    rows = [
        [
            f"`{op.name}`",
            ", ".join(op.reached_by),
            ", ".join(f"`{overload}`" for overload in op.overloads),
            ", ".join(str(dtype).removeprefix("torch.") for dtype in op.dtypes),
        ]
        for op in OPS.values()
    ]
    return tables.markdown(["op", "reached by", "ATen overloads", "dtypes"], rows, text_columns=4)


def _draw_chart(path: Path) -> None:
    figure = Figure(figsize=(15, 13), layout="constrained")
    for place, group in enumerate(tables.GROUPS, start=1):
        axes = figure.add_subplot(2, 3, place)
        for contender, label in tables.CONTENDERS.items():
            values = tables.efficiencies(RESULTS, group, contender)
            names = [name.replace(", ordered", "") for name in values]
            colour, marker = _MARKS[contender]
            axes.plot(list(values.values()), names, marker, color=colour, label=label)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=group, xlabel="share of the limit", xlim=(0, 1.2))
        axes.grid(axis="y", alpha=0.3)
        axes.invert_yaxis()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(regenerate(path.read_text()))
    _draw_chart(ROOT / "docs" / "efficiency.png")
