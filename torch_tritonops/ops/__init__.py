"""One record for each ATen op that is overridden."""

from .copies import UNSQUEEZE_COPY
from .windows import COL2IM, IM2COL

OPS = {op.name: op for op in (IM2COL, COL2IM, UNSQUEEZE_COPY)}
