"""What a convolution and a dynamic filter have in common.

Each ties together an image, a weight and an output, and any two give the third.
"""

import math
from typing import NamedTuple

from ...core.operand import Operand
from ...core.window import Window

IMAGE, WEIGHT, OUTPUT, BIAS = range(4)
"""Only a convolution's output may have a bias."""

DGRAD, WGRAD, FPROP = IMAGE, WEIGHT, OUTPUT
"""Each pass has the number of the operand that it computes, or whose gradient it does."""


class Layer(NamedTuple):
    """A layer is all that describes a filter but its tensors."""

    window: Window
    groups: int
    tf32: bool = False

    def products_per_element(self, channels: int, filters: int) -> int:
        """Return a group's products over the elements of its image and output: 32 for 64 x 64 x 1.

        A layer with few is bound by memory, and one with many by arithmetic.
        """
        positions = math.prod([slide.stride for slide in self.window.slides])
        return channels * filters * self.window.taps // (channels * positions + filters)


class Pass(NamedTuple):
    """A pass computes one result of a filter.

    It is the operand that `direction` names, and the others are read.

    In the gradient of the weight, `bias` is a further result. Otherwise it is added to the result's
    channels, which for a transposed convolution are the image's.
    """

    direction: int
    image: Operand
    weight: Operand
    output: Operand
    bias: Operand | None = None

    @property
    def result(self) -> Operand:
        return (self.image, self.weight, self.output)[self.direction]
