"""A temporary file in which a job's other processes tell its leader what they did."""

import contextlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


def create() -> str:
    descriptor, path = tempfile.mkstemp(prefix="torch_tritonops-", suffix=".jsonl")
    os.close(descriptor)
    return path


def append(path: str, entry: Entry) -> None:
    """Nobody is told if the leader has ended, or is on another machine."""
    with (
        contextlib.suppress(OSError),
        open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb", 0) as file,
    ):
        file.write(f"{json.dumps(entry)}\n".encode())


def collect(path: str) -> list[Entry]:
    """And remove the file."""
    try:
        *whole_lines, _ = Path(path).read_text().split("\n")
        os.unlink(path)
    except FileNotFoundError:
        return []
    return list(map(json.loads, whole_lines))
