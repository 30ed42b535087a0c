"""Recording the kernels that a program needs, and compiling them where there is no GPU.

A record is a text file with a variant's name on each line.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

from ..core.variant import Variant
from ..dispatch import routes
from ..dispatch.gate import Gate
from ..runtime import workers
from ..runtime.compiler import Binary, binary_of

_MOST_WORKERS = 8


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
    path = path.absolute()  # the program may change its folder
    with path.open("a+b") as file:
        known = set(read_record(path))
        file.write(b"" if path.read_bytes()[-1:] in b"\n" else b"\n")

    def record(variant: Variant) -> None:
        if variant not in known:
            known.add(variant)
            with path.open("ab", buffering=0) as file:
                file.write(f"{variant.name}\n".encode())

    return record


def warm(variants: Sequence[Variant], capabilities: Sequence[int]) -> int:
    """The status is 1 if the gate or a kernel could not be built."""
    pool, failures = workers.Pool(min(workers.cores(), _MOST_WORKERS)), []

    def finish(label: str, compiled: "Future[Binary]") -> None:
        if error := compiled.exception():
            failures.append(label)
            print(f"{label} FAILED: {error}", file=sys.stderr)

    for capability in capabilities:
        for variant in variants:
            callback = functools.partial(finish, f"{variant.label} for sm_{capability}")
            pool.submit(functools.partial(binary_of, variant, capability), callback)
    route = routes.choose()
    print(f"gate: {route.description}", flush=True)
    pool.wait()
    wanted, targets = len(variants) * len(capabilities), [f"sm_{each}" for each in capabilities]
    print(f"kernels: {wanted - len(failures)} of {wanted} compiled for {', '.join(targets)}")
    return int(bool(failures) or (routes.is_gate_wanted() and not isinstance(route, Gate)))
