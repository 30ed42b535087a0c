"""Compiling the kernels of a record, which needs no GPU."""

import functools
import sys
from collections.abc import Sequence
from concurrent.futures import Future

from ..core.variant import Variant
from ..dispatch import routes
from ..dispatch.gate import Gate
from ..runtime import workers
from ..runtime.compiler import Binary, binary_of


def warm(variants: Sequence[Variant], capabilities: Sequence[int]) -> int:
    """Build the gate and compile the variants.

    The status is 1 if the gate or a kernel could not be built.
    """
    pool, failures = workers.Pool(min(workers.cores(), workers.MOST_WORKERS)), []

    def finish(label: str, compiled: "Future[Binary]") -> None:
        if error := compiled.exception():
            failures.append(label)
            print(f"{label} FAILED: {error}", file=sys.stderr)

    for capability in capabilities:
        for variant in variants:
            callback = functools.partial(finish, f"{variant.label} for sm_{capability}")
            pool.submit(workers.Task(functools.partial(binary_of, variant, capability), callback))
    route = routes.choose()
    print(f"gate: {route.description}", flush=True)
    pool.wait()
    wanted, targets = len(variants) * len(capabilities), [f"sm_{each}" for each in capabilities]
    print(f"kernels: {wanted - len(failures)} of {wanted} compiled for {', '.join(targets)}")
    return int(bool(failures) or (routes.is_gate_wanted() and not isinstance(route, Gate)))
