"""Keeping this package's frames out of a user's tracebacks."""

import logging
from pathlib import Path
from types import TracebackType

_FOLDER = f"{Path(__file__).parent}/"


def without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Return a traceback from its first frame that is not ours, or whole if we log at DEBUG."""
    if not logging.getLogger("torch_tritonops").isEnabledFor(logging.DEBUG):
        while traceback and traceback.tb_frame.f_code.co_filename.startswith(_FOLDER):
            traceback = traceback.tb_next
    return traceback
