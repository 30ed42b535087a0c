"""The ops, by family. Each reads from `ops` (the records) to `plan` to `kernels`."""

from .conv.ops import CONVOLUTIONS
from .copy.cat import CAT
from .copy.ops import CONSTANT_PAD_ND, COPY, FLIP, ROLL, UNSQUEEZE_COPY
from .elementwise.ops import ELEMENTWISE
from .indexed.ops import INDEXED, INDEXED_REDUCTIONS, MASKED_SELECT
from .reduce.ops import REDUCTIONS
from .resample.ops import RESAMPLING
from .windows.ops import COL2IM, IM2COL, UNFOLD_BACKWARD

OPS = {
    op.name: op
    for op in (
        *(IM2COL, COL2IM, UNSQUEEZE_COPY),
        *INDEXED,
        *(COPY, CAT, ROLL, FLIP, CONSTANT_PAD_ND, UNFOLD_BACKWARD),
        *(MASKED_SELECT, *INDEXED_REDUCTIONS),
        *ELEMENTWISE,
        *REDUCTIONS,
        *RESAMPLING,
        *CONVOLUTIONS,
    )
}


def all_overloads() -> list[str]:
    return [overload for op in OPS.values() for overload in op.overloads]
