"""What a convolution and a dynamic filter have in common.

Each ties together an image, a weight and an output, and any two give the third.
"""

from typing import NamedTuple

from ...core.operand import Operand
from ...core.window import Window

IMAGE, WEIGHT, OUTPUT, BIAS = range(4)
"""Only a convolution's output may have a bias."""

DGRAD, WGRAD, FPROP = IMAGE, WEIGHT, OUTPUT
"""Each pass has the number of the operand that it computes, or whose gradient it does."""


class Filtering(NamedTuple):
    direction: int
    operands: tuple[Operand, ...]
    window: Window
    groups: int
    tf32: bool = False
