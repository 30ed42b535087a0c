"""A record of the kernels that a program needs: a text file with a variant's name on each line."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from ..core.variant import Variant


def read_record(path: Path) -> list[Variant]:
    """Return the variants that a file records. Raise `OSError` or `ValueError` for a bad one."""
    variants = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), start=1):
        try:
            variants += [Variant.from_name(line)] if line.strip() else []
        except (ValueError, TypeError, AttributeError, ImportError, RecursionError):
            raise ValueError(f"line {number} names no kernel of this release") from None
    return list(dict.fromkeys(variants))


def recorder(path: Path) -> Callable[[Variant], None]:
    """Return a function that appends a line at a time, so that ranks and runs may share the file.

    Raises `OSError` or `ValueError` now, if at all. The function runs inside the program's ops.
    """
    _append(path, "")
    known, has_complained = set(read_record(path)), False

    def record(variant: Variant) -> None:
        nonlocal has_complained
        if variant in known:
            return
        try:
            _append(path, f"{variant.name}\n")
            known.add(variant)
        except OSError as error:
            # A warning could be made an error, and would then be raised by the program's op.
            if not has_complained:
                print(f"torch_tritonops: {path} lacks some kernels: {error}", file=sys.stderr)
            has_complained = True

    return record


def _append(path: Path, line: str) -> None:
    """Add all of the line or none of it, as a part would make the file no record."""
    import fcntl  # Windows has none

    with path.open("a+b", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        size = file.seek(0, os.SEEK_END)
        is_ended = os.pread(file.fileno(), 1, max(size - 1, 0)) in b"\n"
        data = (line if is_ended or not line else f"\n{line}").encode()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)
            raise
