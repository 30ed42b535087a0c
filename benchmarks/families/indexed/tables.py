"""The random indexed calls as a Markdown table."""

from benchmarks.results import Results
from benchmarks.tables import random_by_kind

from .cases import READS
from .random_indexing import DRAWS

_READS, _SUMS = f"({'|'.join(READS)})/", "(index|scatter)_add/"
_KINDS = {
    "all": "",
    "reads": _READS,
    "sums": _SUMS,
    "writes": "(scatter|index_copy|index_put)/",
    "extrema and means": "(index|scatter)_reduce/",
    **{f"reads, {draw}": f"{_READS}.* {draw}" for draw in DRAWS},
    **{f"sums, {draw}": f"{_SUMS}.* {draw}" for draw in DRAWS},
}


def random_indexed(results: Results) -> str:
    return random_by_kind(results, "random_indexed", _KINDS)
