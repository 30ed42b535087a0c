"""A copy from one or more sources, as loops through all of its operands."""

from typing import Any, NamedTuple

import torch

from ...core.dtypes import FLOATS, WORDS
from ...core.integers import minimum
from ...core.loops import Loops, coalesce, in_groups, in_halves, vector_width
from ...core.operand import WIDEST_ELEMENT, Operand
from ...core.plan import Decline
from ...core.tiled_launch import ends_of


class Copy(NamedTuple):
    """A flip is a negative stride. Outside a source's valid range an element comes from another
    source, from `fill`, or if it `wraps` from the source's own end."""

    name: str  # the kernel's, in a profile
    loops: Loops  # in the target's order
    operands: tuple[Operand, ...]  # the target, and then each source
    casts: bool = False
    fill: tuple[int, ...] = ()  # the scalar word of the padding, or one for each of its halves
    wraps: bool = False
    function: Any = None  # a Triton function of each element, for a copy that `casts`

    @property
    def is_plain(self) -> bool:
        """Whether one source has every element."""
        return len(self.operands) == 2 and not self.fill and not self.wraps

    def ends(self) -> list[int]:
        return ends_of(self.operands, self.loops)

    def simplified(self) -> "Copy":
        """The same copy in the fewest loops, and the widest elements that a kernel can move."""
        loops, operands = coalesce(self.loops), self.operands
        if not self.casts:
            itemsize = operands[0].itemsize
            if itemsize > WIDEST_ELEMENT:
                loops, itemsize = coalesce(in_halves(loops, len(operands))), itemsize // 2
            elif loops and all(stride == 1 for stride in loops[0].strides):
                axes = loops[:1], loops[1:]
                widths = [vector_width(each, at, *axes) for at, each in enumerate(operands)]
                width = minimum(WIDEST_ELEMENT // itemsize, *widths)
                loops, itemsize = in_groups(loops, len(operands), width), itemsize * width
            operands = tuple([each.pointer_to(WORDS[itemsize]) for each in operands])
        return Copy(self.name, loops, operands, *self[3:])


def check_cast(source: torch.dtype, target: torch.dtype) -> None:
    if target not in FLOATS or source not in (*FLOATS, torch.uint8):
        raise Decline("the cast is not among floats, or from uint8 to one")
