"""The plugin in every process of a job, under `torch-tritonops run` or TORCH_TRITONOPS=1.

`run` leaves its options in the environment, where the autoload hook of each child finds them.
"""

import dataclasses
import json
import os
import threading
from pathlib import Path

from ..dispatch import switch, verify
from ..dispatch.setting import Setting
from ..environment import flag
from ..profiling.stretches import Stretches
from ..runtime import loader
from . import ledger
from .options import Options
from .record import recorder
from .summary import Summary

_SWITCH, _OPTIONS = "TORCH_TRITONOPS", "_TORCH_TRITONOPS_RUN"

_summary: Summary | None = None


def lead(options: Options) -> Summary:
    """Start a job in this process. Raises `ValueError` for a bad option or variable."""
    _checked_setting(options)
    if options.has_summary:
        options = dataclasses.replace(options, ledger=ledger.create())
    summary = _apply(options, is_leader=True)
    switch.install(**options.of_the_switch())
    os.environ.update({_SWITCH: "1", _OPTIONS: json.dumps(dataclasses.asdict(options))})
    return summary


def join() -> None:
    """Take part in the job that the environment describes."""
    if flag(_SWITCH, default=False):
        options = Options(**json.loads(os.environ.get(_OPTIONS, "{}")))
        setting = _checked_setting(options)
        _apply(options, is_leader=False)
        switch.install_when_cuda_starts(setting)


def _checked_setting(options: Options) -> Setting:
    setting = switch.select(**options.of_the_switch())
    switch.check_environment()
    return setting


def _apply(options: Options, is_leader: bool) -> Summary:
    """A process that has joined one job may go on to lead another."""
    global _summary
    if _summary:
        _summary.cancel()
    verify.wanted = options.verify
    loader.recorders[:] = [recorder(Path(options.record))] if options.record else []
    can_profile = threading.current_thread() is threading.main_thread()
    _summary = Summary(options, is_leader, Stretches() if options.profile and can_profile else None)
    return _summary
