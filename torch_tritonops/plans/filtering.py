"""What a convolution and a dynamic filter have in common.

Each ties together an image, a weight and an output. Any two give the third: the output itself, or
from its gradient that of the image or of the weight.
"""

from typing import NamedTuple

from ..layout import Layout
from ..window import Window

IMAGE, WEIGHT, OUTPUT, BIAS = range(4)
"""Their slots. Only a convolution's output may have a bias."""


class Filtering(NamedTuple):
    wanted: int
    layouts: tuple[Layout, ...]
    window: Window
    groups: int
    element: str  # Triton's name for it
    tf32: bool = False

    @property
    def result(self) -> Layout:
        return self.layouts[self.wanted]
