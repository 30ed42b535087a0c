"""Random calls of ops that reduce, as a Markdown table."""

import statistics

from benchmarks.results import Results
from benchmarks.tables import gpu_of, markdown
from torch_tritonops.families import OPS

from .accuracy import is_as_accurate


def random_reductions(results: Results, part: str = "random_reductions") -> str:
    figures = results[part]

    def row(label: str, prefix: str) -> list[object]:
        cases = [each for name, each in figures["cases"].items() if name.startswith(prefix)]
        shares = ([x["limit"] / x[side] for x in cases] for side in ("aten", "ours"))
        speeds = *map(statistics.median, shares), min(x["aten"] / x["ours"] for x in cases)
        accurate = sum(all(is_as_accurate(*pair) for pair in x.get("errors", ())) for x in cases)
        return [label, len(cases), *(f"{each:.2f}" for each in speeds), accurate]

    title = f"op, on an {gpu_of(results, part)}"
    header = title, "count", "ATen, median", "ours, median", "least speed-up", "as accurate"
    measured = {name.split("/")[0] for name in figures["cases"]}
    ops = [op for op in OPS if op in measured]
    rows = [row("all", ""), *(row(f"`{op}`", f"{op}/") for op in ops)]
    return f"{markdown(header, rows)}\n\nThey need {figures['compiles']} compiles between them."
