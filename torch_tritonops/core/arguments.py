"""Packing a launch's arguments: what is compiled in, what is passed, and in how many bits."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from .device.addressing import Array, Bits, Divisor, Nest
from .device.overlap import OLDEST_CAPABILITY, Overlap
from .device.padding import Bound
from .dtypes import TRITON_NAMES
from .integers import INT32_MAX, maximum, minimum, reciprocal
from .loops import SOURCE, TARGET, Loop, volume
from .operand import Operand
from .plan import TOO_LARGE, Decline, Launch, PlanBuilder
from .tiles import Tile
from .variant import Passed, Variant, passed

LARGEST_OFFSET = 2**58
"""It leaves room to turn an offset into bytes."""

# What is compiled in of a loop: its size and each stride, or None for one that is passed.
_Form = tuple[int | None, ...]


def integer_bits(largest_index: int, largest_offset: int) -> Bits:
    """Return the narrowest indices and offsets. Offsets pass 2**31 long before any index does."""
    largest_offset = maximum(largest_offset, largest_index)
    if largest_offset > LARGEST_OFFSET:
        raise Decline(TOO_LARGE)
    return Bits(32 if largest_index <= INT32_MAX else 64, 32 if largest_offset <= INT32_MAX else 64)


class Arguments:
    """This builds one launch. Each run-time value is set aside, and a `Passed` takes its place."""

    def __init__(self, bits: Bits, programs: int, tile: Tile) -> None:
        if programs > INT32_MAX:
            raise Decline(TOO_LARGE)
        self.bits, self._programs, self._tile = bits, programs, tile
        self._index, self._offset = f"i{bits.indices}", f"i{bits.offsets}"
        self.values: list[int] = []

    def launch(self, kernel: Any, *parameters: Any) -> Launch:
        variant = Variant(kernel, self._tile.warps, self._tile.registers, parameters)
        return Launch(variant, self._programs, tuple(self.values))

    def add_overlapping(
        self, plan: PlanBuilder, kernel: Any, *parameters: Any, has_next: bool
    ) -> None:
        """Add a launch that may start before the plan's last one ends.

        The kernel's last parameter is an `Overlap`.
        """
        is_possible = plan.device.capability >= OLDEST_CAPABILITY
        launch = self.launch(kernel, *parameters, Overlap(is_possible, self.index(int(has_next))))
        plan.add(launch._replace(overlaps=is_possible and plan.has_steps))

    def pointer(self, operand: Operand) -> Passed:
        """Pass a pointer to the operand's slot. The kernel adds any origin."""
        return self._pass(operand.slot, "*" + TRITON_NAMES[operand.dtype])

    def array(self, operand: Operand, access: Any, number: int) -> Array:
        return Array(self.pointer(operand), access, number, self.offset(operand.origin))

    def index(self, value: int) -> Passed:
        return self._pass(value, self._index)

    def offset(self, value: int) -> Passed:
        return self._pass(value, self._offset)

    def narrow(self, value: int) -> Passed:
        return self._pass(value, "i32")

    def word(self, value: int) -> Passed:
        return self._pass(value, "i64")

    def divisor(self, size: int) -> Divisor:
        """Pass a size with its reciprocal, by which indices of 32 bits are divided."""
        multiplier, shift = reciprocal(minimum(size, INT32_MAX))
        return Divisor(
            self.index(size), False, self._pass(multiplier, "u32"), self._pass(shift, "u32")
        )

    def scalar(self, word: int) -> Passed:
        """Pass an int64 with the bits of a scalar that `PlanBuilder.read` has numbered."""
        return self._pass(word, "$i64")

    def nest(self, loops: Sequence[Loop], strides: int, rank: int = 1) -> Nest:
        """Pass loops as a nest.

        Only the number of loops is compiled in. Idle ones make it at least `rank`.
        """
        padded = [*loops, *[Loop(1, (0,) * strides)] * (max(rank, 1) - len(loops))]
        return _nest(self.bits, self._set_aside(padded), *[(None,) * (1 + strides)] * len(padded))

    def nest_of_quotients(self, loops: Sequence[Loop], strides: int, rank: int) -> Nest:
        """Pass loops as a nest whose offsets need no remainders, which halves the instructions.

        Its indices have 32 bits.

        Each loop has taken `index // the volume inside it` steps in all, and a step adds its
        stride less what the loop inside it has just gained. With rows of 3 that are 5 apart, the
        offset is `index + 2 * (index // 3)`. The terms may overflow where their sum does not.
        """
        volumes, carries, length, gained = [], [], 1, (0,) * strides
        for size, steps, _, _ in loops:
            carries.append(tuple(map(operator.sub, steps, gained)))
            length, gained = length * size, tuple([size * step for step in steps])
            volumes.append(length)
        if self.bits.offsets == 32:
            carries = [tuple([(x + 2**31) % 2**32 - 2**31 for x in each]) for each in carries]
        idle = [Loop(1, (0,) * strides)] * (rank - len(loops))
        start = self._set_aside([*map(Loop, volumes, carries), *idle], length)
        return _nest(self.bits, start, *[(None,) * (1 + strides)] * (len(loops) + len(idle)))

    def specialised_nest(
        self, loops: Sequence[Loop], coordinates: int, unit_target: bool = False
    ) -> Nest:
        """Pass loops that have one source as a nest whose geometry and layout are compiled in.

        That is fixed sizes, the coordinates' strides, any stride of 0, and a 1 in the fastest loop:
        in the target only with `unit_target`. Other 1s come and go with the sizes.
        """
        forms, units = [], [0, 1]
        for size, strides, fixed, _ in loops or [Loop(1, (0,) * (2 + coordinates), True)]:
            target = strides[TARGET] if strides[TARGET] in units[: 1 + unit_target] else None
            source = strides[SOURCE] if strides[SOURCE] in units else None
            forms.append((size if fixed else None, target, source, *strides[2:]))
            units = units[:1]
        return _nest(self.bits, self._set_aside(loops), *forms)

    def bounds(self, bounds: Sequence[Bound]) -> tuple[Bound, ...]:
        return tuple(
            Bound(start, self.index(size), stride and self.offset(stride))
            for start, size, stride in bounds
        )

    def _pass(self, value: int, type: str) -> Passed:
        self.values.append(value)
        return passed(type, len(self.values) - 1)

    def _set_aside(self, loops: Sequence[Loop], length: int | None = None) -> int:
        """Set aside each loop's reciprocal, size and strides, and then their volume.

        Return where they start.
        """
        values, start = self.values, len(self.values)
        for size, strides, _, _ in loops:
            # None is needed for a 64-bit size, or for an empty loop.
            values += reciprocal(size) if 0 < size <= INT32_MAX else (0, 0)
            values.append(size)
            # A loop that never takes its step may have one that no offset could hold.
            values += strides if size > 1 else [s * (abs(s) <= INT32_MAX) for s in strides]
        values.append(volume(loops) if length is None else length)
        return start


@functools.lru_cache(4096)
def _nest(bits: Bits, start: int, *forms: _Form) -> Nest:
    """Return the nest whose values begin at `start`.

    Few values decide what is compiled in, so the record itself is nearly always cached.
    """
    index, offset = f"i{bits.indices}", f"i{bits.offsets}"
    divisors, strides = [], []
    for size, *known in forms:
        if size is not None:
            divisors.append(Divisor(size, True))
        else:
            reciprocal = (passed("u32", start), passed("u32", start + 1)) * (bits.indices == 32)
            divisors.append(Divisor(passed(index, start + 2), False, *reciprocal))
        numbered = enumerate(known, start + 3)
        strides.append([passed(offset, at) if each is None else each for at, each in numbered])
        start += 3 + len(known)
    is_fixed = all(each.constant for each in divisors)
    length = math.prod(each.size for each in divisors) if is_fixed else passed(index, start)
    return Nest(length, tuple(divisors[:-1]), tuple(zip(*strides, strict=True)), bits)
