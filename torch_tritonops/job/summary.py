"""What a process of a job prints when it ends, and the files that it keeps current until then.

A signal may end the process at any time. We handle none, since that changes how a program ends.
"""

import contextlib
import json
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch.distributed

from ..dispatch import verify
from ..dispatch.rank import index_in_spawn
from ..dispatch.report import label, open_report
from ..dispatch.verdict import COMPARED_NOTHING, exit_with, verdict
from ..files import replace_text
from ..profiling.op_table import op_table, op_times
from ..profiling.stretches import Stretches
from . import ledger
from .options import Options

# Below 0 a finalizer runs once the process's children have been joined. Unlike an exit handler, it
# runs in a forked child too.
_AFTER_THE_CHILDREN = -1000

_SECONDS_BETWEEN_SAVES = 0.5


class Summary:
    def __init__(self, options: Options, is_leader: bool, stretches: Stretches | None) -> None:
        self.has_failed = False  # the program has a status of its own
        self._options, self._is_cancelled = options, not options.has_summary
        if options.has_summary:
            self._begin(is_leader, stretches)
            multiprocessing.util.register_after_fork(self, Summary._begin_in_a_child)
            verify.listeners.append(self._save)

    def cancel(self) -> None:
        if not self._is_cancelled and self._stretches:
            self._stretches.finish()
        if not self._is_cancelled and self._is_leader and self._options.ledger:
            ledger.collect(self._options.ledger)
        self._is_cancelled = True

    def _begin(self, is_leader: bool, stretches: Stretches | None) -> None:
        self._is_leader, self._stretches, self._pid = is_leader, stretches, os.getpid()
        self._report, self._earlier_mismatches = open_report(), len(verify.mismatches)
        self._lock, self._is_given = threading.RLock(), False
        self._name = f"{time.time_ns()}-{self._pid}"  # in the ledger, as a pid may be used again
        self._saved: tuple[ledger.Entry, int] | None = None
        self._written: Path | None = None
        self._arrange()
        threading.Thread(target=self._keep_saving, name=__package__, daemon=True).start()

    def _begin_in_a_child(self) -> None:
        """Begin again in a child.

        `multiprocessing` has dropped the finalizer, in a spawned child too.
        """
        self._arrange() if self._pid == os.getpid() else self._begin(False, None)

    def _arrange(self) -> None:
        multiprocessing.util.Finalize(None, self._give, exitpriority=_AFTER_THE_CHILDREN)

    @property
    def _is_over(self) -> bool:
        """Return whether the summary is no longer to be given.

        A child of a bare `os.fork` has its parent's summary, which is not its own to give.
        """
        return self._is_given or self._is_cancelled or self._pid != os.getpid()

    def _keep_saving(self) -> None:
        """Save now and then, and note the rank, whose process group may be gone by the end."""
        while not self._is_over:
            time.sleep(_SECONDS_BETWEEN_SAVES)
            self._save()

    def _save(self) -> None:
        """Bring the report's file and the ledger up to date, in case this is the last chance."""
        if self._pid != os.getpid():  # in a child of a bare fork, only a mismatch is news
            self._tell_the_leader({"ops": {}}, f"{self._name}-{os.getpid()}")
            return
        with self._lock:
            if self._is_over:
                return
            own = self._report.to_dict()
            state = own, len(verify.mismatches)
            if state == self._saved or not own["ops"]:
                return
            self._saved = state
            if not self._is_leader:
                self._tell_the_leader(own, self._name)
            if self._options.report_file:
                with contextlib.suppress(OSError):  # the last attempt will tell of it
                    self._replace_file(own)

    def _tell_the_leader(self, own: ledger.Entry, name: str) -> None:
        mismatches = verify.mismatches[self._earlier_mismatches :]
        if mismatches:
            own = own | {"mismatch": f"{mismatches[0]}, in process {os.getpid()}"}
        if self._options.ledger and (own["ops"] or mismatches):
            ledger.write(self._options.ledger, name, own)

    def _give(self) -> None:
        with self._lock:
            if self._is_over:
                return
            self._is_given = True
            times = self._stretches.finish() if self._stretches else {}
            self._report._close()
            own, others = self._report.to_dict(), []
            if self._is_leader and self._options.ledger:
                others = ledger.collect(self._options.ledger)
            else:
                self._tell_the_leader(own, self._name)
            lines = []
            if own["ops"] or (self._is_leader and not others):
                lines += self._own_lines(own, times)
            if self._options.verify:
                lines += self._verdict_lines([own, *others])
            # One write, so that the ranks' tables do not interleave.
            sys.stderr.write("".join(line + "\n" for line in lines))

    def _own_lines(self, own: dict[str, Any], times: dict[str, tuple[float, float]]) -> list[str]:
        counts = self._report._labelled_text()
        lines = [counts] if self._options.report else []
        if self._options.profile:
            rows = op_times(own["ops"], times)
            own = own | {"profile": [row._asdict() for row in rows]}
            about = "device time of the calls that were sampled" if times else _NO_TIMES
            lines += [f"{label()}: {about}", op_table(rows)]
        if self._options.report_file:
            try:
                self._write_file(own)
            except OSError as error:
                lines += [f"{label()}: cannot write the report: {error}", counts]
        return lines

    def _write_file(self, own: dict[str, Any]) -> None:
        try:
            self._replace_file(own)
        except OSError:  # it is a pipe or a device, or its folder is not ours to write
            self._own_file(own["rank"]).write_text(_as_json(own))

    def _replace_file(self, own: dict[str, Any]) -> None:
        path = self._own_file(own["rank"])
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise OSError(f"{path} is no plain file")
        replace_text(path, _as_json(own))
        if self._written and self._written != path:  # from before the rank was known
            self._written.unlink(missing_ok=True)
        self._written = path

    def _own_file(self, rank: int | None) -> Path:
        """Return this process's report file.

        A rank's helpers inherit its variables, and must not take its file.
        """
        path = Path(self._options.report_file or "")
        is_in_a_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        is_helper = multiprocessing.parent_process() and index_in_spawn() is None
        if rank is not None and (is_in_a_group or not is_helper):
            return path.with_stem(f"{path.stem}.rank{rank}")
        return path if self._is_leader else path.with_stem(f"{path.stem}.pid{os.getpid()}")

    def _verdict_lines(self, entries: list[ledger.Entry]) -> list[str]:
        """Return the verdict's lines. The leader's verdict is for the whole job."""
        mismatches = verify.mismatches[self._earlier_mismatches :]
        mismatches += [each["mismatch"] for each in entries if "mismatch" in each]
        status, lines = verdict(entries, mismatches)
        if not self._is_leader and status == COMPARED_NOTHING and not entries[0]["ops"]:
            return []
        has_failed = self.has_failed or hasattr(sys, "last_value")  # by an uncaught exception
        if self._is_leader and status and not has_failed:
            exit_with(status)
        who = label() + ", with its children" * any(each["ops"] for each in entries[1:])
        return [f"{who}: {line}" for line in lines]


def _as_json(report: dict[str, Any]) -> str:
    return json.dumps(report, indent=1) + "\n"


_NO_TIMES = "no device times, which need a GPU and some tenths of a second of calls"
