"""The file of results. Each record has its figures, and says where they were measured."""

import json
from pathlib import Path
from typing import Any

from torch_tritonops.files import replace_text

RECORDED = Path(__file__).with_name("results.json")

BY_NAME = (
    *("cases", "functions", "filters", "layers", "random_layers"),
    *("models", "models_max", "models_fused", "compiled", "chains"),
    *("programs", "programs_max", "programs_fused", "new_shapes", "sweep"),
)
"""The parts with a record for each name, as in "cases roll/swin_56/float32". Another is one."""

Records = dict[str, dict[str, Any]]

Results = dict[str, Any]
"""Figures by part, and then by name if the part has names. The records are under "records"."""


def read(path: Path) -> Records:
    records: Records = json.loads(path.read_text())
    return records


def write(path: Path, records: Records) -> None:
    """Write a record on each line. A run that is killed here keeps its earlier records."""
    lines = (f"{json.dumps(key)}: {json.dumps(record)}" for key, record in records.items())
    replace_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def key_of(part: str, name: str) -> str:
    return f"{part} {name}"


def records_of(part: str, figures: dict[str, Any], provenance: dict[str, str]) -> Records:
    if part not in BY_NAME:
        return {part: provenance | {"figures": figures}}
    return {key_of(part, name): provenance | {"figures": each} for name, each in figures.items()}


def by_part(records: Records) -> Results:
    results: Results = {"records": records}
    for key, record in records.items():
        part, _, name = key.partition(" ")
        results.setdefault(part, {}).update(
            {name: record["figures"]} if name else record["figures"]
        )
    return results


def load() -> Results:
    """Those that the docs show."""
    return by_part(read(RECORDED))


def chosen(results: Results, *keys: str) -> list[dict[str, Any]]:
    """The records with these keys, or of these parts."""
    records = results["records"].items()
    return [each for key, each in records if key in keys or key.partition(" ")[0] in keys]
