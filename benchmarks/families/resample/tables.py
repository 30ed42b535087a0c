"""The random pooling, upsampling and padding as a Markdown table."""

from benchmarks.results import Results
from benchmarks.tables import random_by_kind

_KINDS = {
    "average pooling": "avg_pool.d",
    "max pooling": "max_pool.d_with_indices",
    "adaptive pooling": "_adaptive_avg_pool.d",
    "nearest": "_?upsample_nearest(_exact)?.d",
    "linear": "upsample_[a-z]*linear.d",
    "padding": "[a-z]+_pad.d",
}


def random_resamplings(results: Results) -> str:
    kinds = {"all": ""}
    for label, pattern in _KINDS.items():
        kinds |= {label: pattern + "/", f"{label}, backward": pattern + "_backward/"}
    return random_by_kind(results, "random_resamplings", kinds)
