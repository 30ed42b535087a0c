"""What a verified run has shown. It fails if a call differed, and also if none was compared."""

import atexit
import ctypes
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..locks import after_fork
from . import machine, verify
from .report import Report, label, open_report

DIFFERED, COMPARED_NOTHING = 1, 3


class NothingVerifiedError(RuntimeError):
    pass


class Verdict(NamedTuple):
    status: int
    lines: list[str]


def verdict(reports: Iterable[Mapping[str, Any]], mismatches: Sequence[str] = ()) -> Verdict:
    """Return the verdict on the calls of one process or of several, each as `Report.to_dict` gives
    them.
    """
    if mismatches:
        return Verdict(DIFFERED, [mismatches[0]])
    ops = [each for report in reports for each in report["ops"].items()]
    verified: Counter[str] = Counter()
    for op, counts in ops:
        verified[op] += counts["verified"]
    if not verified.total():
        return Verdict(COMPARED_NOTHING, [f"verified nothing: {_why_not([x for _, x in ops])}"])
    by_op = ", ".join(f"{op} {calls}" for op, calls in (+verified).most_common())
    return Verdict(0, [f"compared {by_op}", f"verified {verified.total()} calls; none differed"])


def require_a_comparison(report: Report) -> None:
    status, lines = verdict([report.to_dict()])
    if status:
        raise NothingVerifiedError(f"{label()} {lines[0]}")


def _why_not(ops: Sequence[Mapping[str, Any]]) -> str:
    if any(counts["accelerated"] for counts in ops):
        return "the accelerated calls were captured in CUDA graphs, or were not being verified"
    if reasons := sum((Counter(counts["declined"]) for counts in ops), Counter[str]()):
        listed = "; ".join(f"{calls} because {why}" for why, calls in reasons.most_common(5))
        return f"every call was declined: {listed}. With force, none is declined for speed."
    return machine.obstacle() or "no op that it accelerates was switched on and called"


def exit_with(status: int) -> None:
    """Set the process's status from an exit handler, which cannot raise it.

    Python first ends as usual, closing its files.
    """
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(status), None)
    libc["__cxa_atexit"](libc.fflush, None, None)  # these run newest first


_installed: Report | None = None  # since `install(verify=True)`


def begin() -> None:
    """Give a verdict when the process ends, unless `end` comes first."""
    global _installed
    if _installed is None and not verify.wanted:  # or else `run --verify` gives it
        _installed = open_report()
        atexit.register(_give_verdict, _installed, len(verify.mismatches))


def end() -> None:
    if (report := _installed) is not None:
        _forget()
        require_a_comparison(report)


def _forget() -> None:
    global _installed
    _installed = None
    atexit.unregister(_give_verdict)


def _give_verdict(report: Report, earlier_mismatches: int) -> None:
    status, lines = verdict([report.to_dict()], verify.mismatches[earlier_mismatches:])
    sys.stderr.write("".join(f"{label()}: {line}\n" for line in lines))
    if status and not hasattr(sys, "last_value"):  # an uncaught exception has set its own
        exit_with(status)


after_fork(_forget)
