"""The plugin in every process of a job, under TORCH_TRITONOPS or `torch-tritonops run`.

A job's options are in the environment, where the autoload hook of each process finds them. The
first of its processes to import torch is its leader, and gives the verdict on them all.
"""

import dataclasses
import threading
from pathlib import Path

from ..dispatch import switch, verify
from ..dispatch.setting import Setting
from ..profiling.stretches import Stretches
from ..runtime import loader
from . import ledger
from .options import Options, inherited_options
from .record import recorder
from .summary import Summary

_summary: Summary | None = None


def join() -> None:
    """Take part in the job that the environment describes, if there is one."""
    if options := inherited_options():
        setting = checked_setting(options)
        start(options)
        switch.install_when_cuda_starts(setting)


def start(options: Options) -> Summary:
    """Apply all of a job's options but those of the switch, and lead it if nobody does."""
    global _summary
    leave()
    is_leader = options.has_summary and not options.ledger
    if is_leader:
        options = dataclasses.replace(options, ledger=ledger.create())
        options.export()
    verify.wanted = options.verify
    loader.recorders[:] = [recorder(Path(options.record))] if options.record else []
    can_profile = threading.current_thread() is threading.main_thread()
    _summary = Summary(options, is_leader, Stretches() if options.profile and can_profile else None)
    return _summary


def leave() -> None:
    """Give no summary of the job that this process has joined, since it goes on to another."""
    if _summary:
        _summary.cancel()


def checked_setting(options: Options) -> Setting:
    """Return what the options ask of the switch. Raises `ValueError`."""
    setting = switch.select(**options.of_the_switch())
    switch.check_environment()
    return setting
