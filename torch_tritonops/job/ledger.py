"""A temporary folder in which a job's other processes tell its leader what they have done."""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from ..files import replace_text

Entry = dict[str, Any]


def create() -> str:
    return tempfile.mkdtemp(prefix="torch_tritonops-")


def write(folder: str, name: str, entry: Entry) -> None:
    """Replace one process's entry. Nobody is told if the leader has ended, or is elsewhere."""
    with contextlib.suppress(OSError):
        replace_text(Path(folder, f"{name}.json"), json.dumps(entry))


def collect(folder: str) -> list[Entry]:
    """Return the entries, and remove the folder."""
    entries = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.json"))]
    shutil.rmtree(folder, ignore_errors=True)
    return entries
