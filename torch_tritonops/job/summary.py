"""What a process of a job prints and writes when it ends."""

import json
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
from pathlib import Path
from typing import Any

import torch.distributed

from ..dispatch import verify
from ..dispatch.rank import index_in_spawn
from ..dispatch.report import label, open_report
from ..dispatch.verdict import COMPARED_NOTHING, exit_with, verdict
from ..profiling.op_table import op_table, op_times
from ..profiling.stretches import Stretches
from . import ledger
from .options import Options
from .sigterm import before_sigterm

# Below 0 a finalizer runs once the process's children have been joined. Unlike an exit handler, it
# runs in a forked child too.
_AFTER_THE_CHILDREN = -1000


class Summary:
    def __init__(self, options: Options, is_leader: bool, stretches: Stretches | None) -> None:
        self.has_failed = False  # the program has a status of its own
        self._options, self._is_cancelled = options, not options.has_summary
        if options.has_summary:
            self._begin(is_leader, stretches)
            multiprocessing.util.register_after_fork(self, Summary._begin_in_a_child)
            verify.listeners.append(self._tell_of_the_mismatch)

    def cancel(self) -> None:
        if not self._is_cancelled and self._stretches:
            self._stretches.finish()
        self._is_cancelled = True

    def _begin(self, is_leader: bool, stretches: Stretches | None) -> None:
        self._is_leader, self._stretches, self._pid = is_leader, stretches, os.getpid()
        self._report, self._earlier_mismatches = open_report(), len(verify.mismatches)
        self._lock, self._is_given = threading.RLock(), False
        self._arrange()

    def _begin_in_a_child(self) -> None:
        """`multiprocessing` has dropped the finalizer, in a spawned child too."""
        self._arrange() if self._pid == os.getpid() else self._begin(False, None)

    def _arrange(self) -> None:
        multiprocessing.util.Finalize(None, self._give, exitpriority=_AFTER_THE_CHILDREN)
        before_sigterm(self._give)

    def _tell_of_the_mismatch(self) -> None:
        """At once, since the process may not end in order."""
        if self._options.ledger and not self._is_cancelled:
            text = f"{verify.mismatches[-1]}, in process {os.getpid()}"
            ledger.append(self._options.ledger, {"ops": {}, "mismatch": text})

    def _give(self) -> None:
        with self._lock:
            if self._is_given or self._is_cancelled:
                return
            self._is_given = True
            times = self._stretches.finish() if self._stretches else {}
            self._report._close()
            own = self._report.to_dict()
            others = self._exchange(own)
            lines = []
            if own["ops"] or (self._is_leader and not others):
                lines += self._own_lines(own, times)
            if self._options.verify:
                lines += self._verdict_lines([own, *others])
            # One write, so that the ranks' tables do not interleave.
            sys.stderr.write("".join(line + "\n" for line in lines))

    def _exchange(self, own: ledger.Entry) -> list[ledger.Entry]:
        assert self._options.ledger
        if self._is_leader:
            return ledger.collect(self._options.ledger)
        if own["ops"]:
            ledger.append(self._options.ledger, own)
        return []

    def _own_lines(self, own: dict[str, Any], times: dict[str, tuple[float, float]]) -> list[str]:
        counts = self._report._labelled_table()
        lines = [counts] if self._options.report else []
        if self._options.profile:
            rows = op_times(own["ops"], times)
            own = own | {"profile": [row._asdict() for row in rows]}
            about = "device time of the calls that were sampled" if times else _NO_TIMES
            lines += [f"{label()}: {about}", op_table(rows)]
        if self._options.report_file:
            path = self._own_file(Path(self._options.report_file), own["rank"])
            try:
                path.write_text(json.dumps(own, indent=1) + "\n")
            except OSError as error:
                lines += [f"{label()}: cannot write the report: {error}", counts]
        return lines

    def _own_file(self, path: Path, rank: int | None) -> Path:
        """A rank's helpers inherit its variables, and must not take its file."""
        is_in_a_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        is_helper = multiprocessing.parent_process() and index_in_spawn() is None
        if rank is not None and (is_in_a_group or not is_helper):
            return path.with_stem(f"{path.stem}.rank{rank}")
        return path if self._is_leader else path.with_stem(f"{path.stem}.pid{os.getpid()}")

    def _verdict_lines(self, entries: list[ledger.Entry]) -> list[str]:
        """The leader's is for the whole job."""
        mismatches = verify.mismatches[self._earlier_mismatches :]
        mismatches += [each["mismatch"] for each in entries if "mismatch" in each]
        status, lines = verdict(entries, mismatches)
        if not self._is_leader and status == COMPARED_NOTHING and not entries[0]["ops"]:
            return []
        if self._is_leader and status and not self.has_failed:
            exit_with(status)
        who = label() + ", with its children" * any(each["ops"] for each in entries[1:])
        return [f"{who}: {line}" for line in lines]


_NO_TIMES = "no device times, which need a GPU and some tenths of a second of calls"
