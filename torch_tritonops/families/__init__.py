"""The ops, by family. Each reads from `ops` (the records) to `plan` to `kernels`."""

from .conv.ops import CONVOLUTIONS
from .expressions.ops import CAT, COPIES, ELEMENTWISE, REDUCTIONS, SCANS, TOPK
from .expressions.ops.copies import COPY, UNSQUEEZE_COPY
from .indexed.ops import BAGS, INDEXED, INDEXED_REDUCTIONS, MASKED_SELECT
from .resample.ops import RESAMPLING
from .windows.ops import COL2IM, IM2COL, UNFOLD_BACKWARD

OPS = {
    op.name: op
    for op in (
        *(IM2COL, COL2IM, UNSQUEEZE_COPY),
        *INDEXED,
        *(COPY, CAT, *COPIES, UNFOLD_BACKWARD),
        *(MASKED_SELECT, *INDEXED_REDUCTIONS, *BAGS),
        *ELEMENTWISE,
        *(*REDUCTIONS, *SCANS, TOPK),
        *RESAMPLING,
        *CONVOLUTIONS,
    )
}


def all_overloads() -> list[str]:
    return [overload for op in OPS.values() for overload in op.overloads]
