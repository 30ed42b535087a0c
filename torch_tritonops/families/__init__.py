"""The ops, by family. Each reads from `ops` (the records) to `plan` to `kernels`."""

from .copy import cat
from .copy import ops as copies
from .indexed import ops as indexed
from .windows import ops as windows

OPS = {
    op.name: op
    for op in (
        *(windows.IM2COL, windows.COL2IM, copies.UNSQUEEZE_COPY),
        *(indexed.GATHER, indexed.INDEX_SELECT, indexed.INDEX, indexed.SCATTER),
        *(indexed.SCATTER_ADD, indexed.INDEX_ADD, indexed.INDEX_COPY, indexed.INDEX_PUT),
        *(
            copies.COPY,
            cat.CAT,
            copies.ROLL,
            copies.FLIP,
            copies.CONSTANT_PAD_ND,
            windows.UNFOLD_BACKWARD,
        ),
    )
}
