"""The random geometries and the scan as Markdown tables."""

import re
import statistics

from benchmarks.results import Results
from benchmarks.tables import gpu_of, markdown

from .random_geometries import KINDS


def random_windows(results: Results) -> str:
    def cell(pattern: str) -> str:
        cases = results["random_windows"]["cases"].items()
        shares = [x["limit"] / x["ours"] for name, x in cases if re.fullmatch(pattern, name)]
        return f"{statistics.median(shares):.2f} ({min(shares):.2f})"

    def row(label: str, kind: str, dtype: str) -> list[str]:
        return [label, *(cell(rf"{op}/\d+ {kind}/{dtype}") for op in ("unfold", "fold"))]

    rows = [row("all", ".*", ".*"), *(row(each, ".*", each) for each in ("float32", "bfloat16"))]
    rows += (row(kind, kind, ".*") for kind in KINDS)
    title = f"median (worst), on an {gpu_of(results, 'random_windows')}"
    return markdown([title, "unfold", "fold"], rows)


def scan(results: Results) -> str:
    rows = []
    for weight, times in results["scan"].items():
        speed_up = f"**{times['MONAI']['wall_ms'] / times['ours']['wall_ms']:.2f}**"
        for name, each in times.items():
            figures = (
                f"{each['wall_ms']:.1f}",
                f"{each['device_ms']:.1f}",
                f"{each['peak'] / 1e9:.2f}",
            )
            rows.append([weight, name, *figures, speed_up * (name == "ours")])
    header = f"weight, on an {gpu_of(results, 'scan')}", "by", "wall, ms", "device, ms", "peak, GB"
    return markdown([*header, "speed-up"], rows, text_columns=2)
