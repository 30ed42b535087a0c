"""Which of a job's ranks this process is."""

import multiprocessing
import os

import torch.distributed

_last_seen: int | None = None


def rank() -> int | None:
    """Return the rank in the default process group, even once that is destroyed, or else as the
    launcher says.
    """
    global _last_seen
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        _last_seen = getattr(torch.distributed.group.WORLD, "rank", lambda: _last_seen)()
    known = _last_seen, _variable("RANK"), index_in_spawn(), _variable("LOCAL_RANK")
    return next((each for each in known if each is not None), None)


def index_in_spawn() -> int | None:
    """Return the index that `torch.multiprocessing.spawn` gave this process, if that started it."""
    process = vars(multiprocessing.current_process())
    is_spawned = getattr(process.get("_target"), "__module__", "") == "torch.multiprocessing.spawn"
    return process["_args"][1] if is_spawned else None


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None
