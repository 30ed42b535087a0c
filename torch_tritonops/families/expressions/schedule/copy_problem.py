"""A copy from one or more sources, as loops through all of its operands."""

from typing import NamedTuple

from ....core.dtypes import WORDS
from ....core.integers import minimum
from ....core.loops import Loops, coalesce, in_groups, in_halves, vector_width
from ....core.operand import WIDEST_ELEMENT, Operand
from ....core.tiled_launch import ends_of


class Copy(NamedTuple):
    """A copy has what the choice of its tile depends on."""

    loops: Loops  # in the target's order
    operands: tuple[Operand, ...]  # the target, and then each source
    moves_bits: bool = True  # so its elements may be of any width

    @property
    def is_plain(self) -> bool:
        """Return whether one source has every element, in one range."""
        return len(self.operands) == 2 and not any(loop.valid for loop in self.loops)

    def ends(self) -> list[int]:
        return ends_of(self.operands, self.loops)

    def simplified(self) -> "Copy":
        """Return the same copy in the fewest loops, and the widest elements that it can move."""
        loops, operands = coalesce(self.loops), self.operands
        if self.moves_bits:
            itemsize = operands[0].itemsize
            if itemsize > WIDEST_ELEMENT:
                loops, itemsize = coalesce(in_halves(loops, len(operands))), itemsize // 2
            elif loops and all(stride == 1 for stride in loops[0].strides):
                axes = loops[:1], loops[1:]
                widths = [vector_width(each, at, *axes) for at, each in enumerate(operands)]
                width = minimum(WIDEST_ELEMENT // itemsize, *widths)
                loops, itemsize = in_groups(loops, len(operands), width), itemsize * width
            operands = tuple([each.pointer_to(WORDS[itemsize]) for each in operands])
        return Copy(loops, operands, self.moves_bits)
