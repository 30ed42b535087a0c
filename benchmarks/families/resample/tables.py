"""The random pooling, upsampling and padding as a Markdown table."""

import re
import statistics

from benchmarks.results import Results
from benchmarks.tables import gpu_of, markdown

_KINDS = {
    "average pooling": "avg_pool.d",
    "max pooling": "max_pool.d_with_indices",
    "adaptive pooling": "_adaptive_avg_pool.d",
    "nearest": "_?upsample_nearest(_exact)?.d",
    "linear": "upsample_[a-z]*linear.d",
    "padding": "[a-z]+_pad.d",
}


def random_resamplings(results: Results) -> str:
    figures = results["random_resamplings"]

    def row(label: str, pattern: str) -> list[object]:
        cases = [each for name, each in figures["cases"].items() if re.match(pattern, name)]
        shares = ([x["limit"] / x[side] for x in cases] for side in ("aten", "ours"))
        speeds = *map(statistics.median, shares), min(x["aten"] / x["ours"] for x in cases)
        declined = sum("declined" in each for each in cases)
        return [label, len(cases), *(f"{each:.2f}" for each in speeds), declined]

    title = f"kind, on an {gpu_of(results, 'random_resamplings')}"
    header = title, "count", "ATen, median", "ours, median", "least speed-up", "declined"
    rows = [row("all", "")]
    for label, pattern in _KINDS.items():
        rows += row(label, pattern + "/"), row("its backward", pattern + "_backward/")
    return f"{markdown(header, rows)}\n\nThey need {figures['compiles']} compiles between them."
