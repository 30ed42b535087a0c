"""A record of the kernels that a program needs: a text file with a variant's name on each line."""

from collections.abc import Callable
from pathlib import Path

from ..core.variant import Variant


def read_record(path: Path) -> list[Variant]:
    """Raises `OSError` or `ValueError`."""
    variants = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), start=1):
        try:
            variants += [Variant.from_name(line)] if line.strip() else []
        except (ValueError, TypeError, AttributeError, ImportError, RecursionError):
            raise ValueError(f"line {number} names no kernel of this release") from None
    return list(dict.fromkeys(variants))


def recorder(path: Path) -> Callable[[Variant], None]:
    """It appends a line at a time, so that ranks and runs may share the file."""
    with path.open("a+b") as file:
        known = set(read_record(path))
        file.write(b"" if path.read_bytes()[-1:] in b"\n" else b"\n")

    def record(variant: Variant) -> None:
        if variant not in known:
            known.add(variant)
            with path.open("ab", buffering=0) as file:
                file.write(f"{variant.name}\n".encode())

    return record
