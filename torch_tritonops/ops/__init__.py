"""One record for each ATen op that is overridden."""

from .cat import CAT
from .copies import COPY, UNSQUEEZE_COPY
from .moves import CONSTANT_PAD_ND, FLIP, ROLL
from .reads import GATHER, INDEX, INDEX_SELECT
from .windows import COL2IM, IM2COL, UNFOLD_BACKWARD
from .writes import INDEX_ADD, INDEX_COPY, INDEX_PUT, SCATTER, SCATTER_ADD

OPS = {
    op.name: op
    for op in (
        *(IM2COL, COL2IM, UNSQUEEZE_COPY),
        *(GATHER, INDEX_SELECT, INDEX),
        *(SCATTER, SCATTER_ADD, INDEX_ADD, INDEX_COPY, INDEX_PUT),
        *(COPY, CAT, ROLL, FLIP, CONSTANT_PAD_ND, UNFOLD_BACKWARD),
    )
}
