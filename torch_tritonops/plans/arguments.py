"""Loops as kernel arguments: what is compiled in, what is passed, and in how many bits."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..integers import INT32_MAX
from ..kernels.addressing import Axis, Divisor, Nest, Numbering, Tile, Walk
from ..kernels.padding import Bound
from ..layout import Dims, volume
from ..shapes import FastDivmod
from .plan import Decline, Launch, Passed, Variant, passed
from .tiling import Tiling

# Leaves room to turn an offset into bytes.
_LARGEST_INTEGER = 2**58

_INTEGERS = {32: "i32", 64: "i64"}


def integer_bits(largest_index: int, largest_offset: int) -> tuple[int, int]:
    """The narrowest indices and offsets. Offsets pass 2**31 long before any index does."""
    largest_offset = max(largest_offset, largest_index)
    if largest_offset > _LARGEST_INTEGER:
        raise Decline("the sizes are too large")
    return 32 if largest_index <= INT32_MAX else 64, 32 if largest_offset <= INT32_MAX else 64


@functools.lru_cache(1024)
def _reciprocal(size: int) -> tuple[int, int]:
    """None is needed for a 64-bit size, or for an empty loop."""
    if not 0 < size <= INT32_MAX:
        return 0, 0
    divisor = FastDivmod(size)
    return divisor.multiplier, divisor.shift


class Arguments:
    """Builds one launch. Each run-time value is set aside, and a `Passed` takes its place."""

    def __init__(self, bits: tuple[int, int], programs: int, warps: int) -> None:
        if programs > INT32_MAX:
            raise Decline("the sizes are too large")
        self.bits, self._programs, self._warps = bits, programs, warps
        self.values: list[int] = []

    def launch(self, kernel: Any, registers: int | None, *parameters: Any) -> Launch:
        variant = Variant(kernel, self._warps, registers, parameters)
        return Launch(variant, self._programs, tuple(self.values))

    def pointer(self, slot: int, element: str) -> Passed:
        return self._pass(slot, "*" + element)

    def index(self, value: int) -> Passed:
        return self._pass(value, _INTEGERS[self.bits[0]])

    def offset(self, value: int) -> Passed:
        return self._pass(value, _INTEGERS[self.bits[1]])

    def word(self, value: int) -> Passed:
        return self._pass(value, "i64")

    def nest(self, loops: Sequence[Sequence[int]]) -> Nest:
        """Each loop is a size and then a stride for each array. Only their count is compiled in."""
        values, start, length = self.values, len(self.values), 1
        for loop in loops:
            values += _reciprocal(loop[0])
            values += loop
            length *= loop[0]
        values.append(length)
        return _nest(self.bits, start, len(loops), len(loops[0]) - 1)

    def axis(self, dims: Dims, coordinates: int, role: str = "") -> Axis:
        """Few values decide what is compiled in, so the `Axis` itself is nearly always cached."""
        values, start = self.values, len(self.values)
        forms, length = [], 1
        for size, source, target, positions, fixed in dims:
            values += size, source, target
            values += _reciprocal(size)
            source_form = source if 0 <= source <= 1 else None
            target_form = target if 0 <= target <= 1 else None
            forms.append((size if fixed else None, source_form, target_form, positions))
            length *= size
        values.append(length)
        return _axis(self.bits, start, coordinates, role, *forms)

    def bounds(self, bounds: Sequence[Bound]) -> tuple[Bound, ...]:
        return tuple(
            Bound(start, self.index(size), stride and self.offset(stride))
            for start, size, stride in bounds
        )

    def _pass(self, value: int, type: str) -> Passed:
        self.values.append(value)
        return passed(type, len(self.values) - 1)


def _divisor(index: str, size: int, reciprocal: int) -> Divisor:
    """From where its size and its reciprocal's two parts lie among a launch's values."""
    if index == "i64":
        return Divisor(passed(index, size), False)
    parts = passed("u32", reciprocal), passed("u32", reciprocal + 1)
    return Divisor(passed(index, size), False, *parts)


@functools.lru_cache(1024)
def _nest(bits: tuple[int, int], start: int, loops: int, arrays: int) -> Nest:
    index, offset = (_INTEGERS[each] for each in bits)
    *starts, end = (start + loop * (3 + arrays) for loop in range(loops + 1))
    return Nest(
        passed(index, end),
        tuple(_divisor(index, at + 2, at) for at in starts[:-1]),
        tuple(tuple(passed(offset, at + 3 + array) for at in starts) for array in range(arrays)),
        *bits,
    )


class TiledArguments(Arguments):
    """For a kernel that walks a tiling, and adds up to `further_offset` to its source's offsets."""

    def __init__(self, tiling: Tiling, largest_position: int, further_offset: int) -> None:
        self._tiling, self._grid = tiling, tiling.grid
        # Lanes that do not exist may overflow: they are masked.
        across, down = volume(tiling.columns) + tiling.width, volume(tiling.rows) + tiling.height
        source_reach, target_reach = further_offset, 0
        for size, source, target, _, _ in tiling.dims:
            turns = size - 1 or 1
            source_reach += turns * abs(source)
            target_reach += turns * abs(target)
        bits = integer_bits(max(across, down, largest_position), max(source_reach, target_reach))
        super().__init__(bits, volume(self._grid), tiling.warps)

    def walk(self, coordinates: int, load_vector: int, store_vector: int) -> Walk:
        tiling, first = self._tiling, len(self._tiling.inner)
        loops = (first, first + 1) if tiling.rows_first else (first + 1, first)
        shape = tiling.height, tiling.width, tiling.transposed
        return Walk(
            Tile(*shape, load_vector, store_vector),
            Numbering(*loops, *self.bits, tiling.rows_move),
            self.axis(self._grid, coordinates, "grid"),
            self.axis(tiling.rows, coordinates),
            self.axis(tiling.columns, coordinates, "columns"),
        )


# A loop's size if it is fixed, its source and target strides if they are 0 or 1, and its positions.
_Form = tuple[int | None, int | None, int | None, tuple[int, ...]]

# Where a loop's values lie among the five that `axis` sets aside for it.
_SIZE, _SOURCE, _TARGET, _MULTIPLIER, _SHIFT, _PER_LOOP = range(6)


@functools.lru_cache(4096)
def _axis(bits: tuple[int, int], start: int, coordinates: int, role: str, *forms: _Form) -> Axis:
    index, offset = (_INTEGERS[each] for each in bits)
    sizes, sources, targets, positions = zip(*forms or [(1, 0, 0, ())], strict=True)

    def value(type: str, loop: int, field: int) -> Passed:
        return passed(type, start + _PER_LOOP * loop + field)

    def divisor(loop: int) -> Divisor:
        if sizes[loop] is not None:
            return Divisor(sizes[loop], True)
        first = start + _PER_LOOP * loop
        return _divisor(index, first + _SIZE, first + _MULTIPLIER)

    def strides(known: tuple[int | None, ...], field: int, may_be_unit: bool) -> tuple[Any, ...]:
        """Compile in what comes from a layout: any 0, and a leading 1. Other 1s come from sizes."""
        return tuple(
            stride
            if stride == 0 or (stride, loop) == (1, 0) and may_be_unit
            else value(offset, loop, field)
            for loop, stride in enumerate(known)
        )

    length = value(index, len(forms), 0) if None in sizes else math.prod(sizes)
    padded = (steps + (0,) * (coordinates - len(steps)) for steps in positions)
    return Axis(
        length=0 if role == "grid" else length,  # nothing reads the grid's
        divisors=tuple(map(divisor, range(len(sizes) - 1))),
        source=strides(sources, _SOURCE, may_be_unit=True),
        target=strides(targets, _TARGET, may_be_unit=role == "columns"),
        positions=tuple(zip(*padded, strict=True)),
    )
