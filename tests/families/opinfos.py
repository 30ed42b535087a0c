"""The table of ops: samples, bad inputs, dtypes and a reference for each."""

import pytest

from tests.support import DEVICE
from torch_tritonops.families import OPS

from .copy.opinfos import (
    CAT,
    COPY,
    FLIP,
    PAD,
    ROLL,
    SELECT_BACKWARD,
    SLICE_BACKWARD,
    TRIANGLES,
    UNSQUEEZE_COPY,
)
from .indexed.opinfos import INDEXED, REDUCING
from .windows.opinfos import COL2IM, IM2COL, UNFOLD_BACKWARD

OPINFOS = {
    info.name: info
    for info in (
        *(IM2COL, COL2IM, UNSQUEEZE_COPY, *INDEXED.values(), *REDUCING.values()),
        *(COPY, CAT, ROLL, FLIP, PAD, UNFOLD_BACKWARD, SLICE_BACKWARD, SELECT_BACKWARD, *TRIANGLES),
    )
}


def case_of(info, *values, name=None):
    """Parameters for a test of this op, which is skipped where the op is off."""
    op = OPS[info.name]
    marks = [pytest.mark.gate] * op.needs_gate + [pytest.mark.gpu] * op.needs_gpu
    marks += [pytest.mark.exhaustive] * (name == "huge_window" and DEVICE == "cpu")  # for its time
    return pytest.param(info, *values, id="-".join(filter(None, (info.name, name))), marks=marks)


each_op = pytest.mark.parametrize("info", list(map(case_of, OPINFOS.values())))
