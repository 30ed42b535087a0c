"""One record for each ATen op that is overridden."""

from .copies import UNSQUEEZE_COPY
from .reads import GATHER, INDEX, INDEX_SELECT
from .windows import COL2IM, IM2COL
from .writes import INDEX_ADD, INDEX_COPY, INDEX_PUT, SCATTER, SCATTER_ADD

OPS = {
    op.name: op
    for op in (
        *(IM2COL, COL2IM, UNSQUEEZE_COPY),
        *(GATHER, INDEX_SELECT, INDEX),
        *(SCATTER, SCATTER_ADD, INDEX_ADD, INDEX_COPY, INDEX_PUT),
    )
}
