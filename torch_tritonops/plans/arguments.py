"""A tiling as kernel arguments: what is compiled in, what is passed, and in how many bits."""

import functools
import math
from typing import Any

from ..kernels.addressing import Axis, Divisor, Tile, Walk
from ..layout import Dims, volume
from ..shapes import INT32_MAX, reciprocal
from .plan import Decline, Launch, Passed, Variant, passed
from .tiling import Tiling

# Leaves room to turn an offset into bytes.
_LARGEST_INTEGER = 2**58

_INTEGERS = {32: "i32", 64: "i64"}


def integer_bits(tiling: Tiling, largest_position: int, further_offset: int) -> tuple[int, int]:
    """The narrowest indices and offsets, if the kernel adds up to `further_offset` to the source's.

    Offsets pass 2**31 long before any index does. Lanes that do not exist may overflow: they are
    masked.
    """
    across, down = volume(tiling.columns) + tiling.width, volume(tiling.rows) + tiling.height
    index = max(across, down, largest_position)
    source_reach, target_reach = further_offset, 0
    for size, source, target, _, _ in tiling.dims:
        turns = size - 1 or 1
        source_reach += turns * abs(source)
        target_reach += turns * abs(target)
    offset = max(source_reach, target_reach, index)
    if offset > _LARGEST_INTEGER:
        raise Decline("the sizes are too large")
    return 32 if index <= INT32_MAX else 64, 32 if offset <= INT32_MAX else 64


class Arguments:
    """Builds one launch. Each run-time value is set aside, and a `Passed` takes its place."""

    def __init__(self, tiling: Tiling, largest_position: int, further_offset: int) -> None:
        self._tiling, self._grid = tiling, tiling.grid
        self._bits = integer_bits(tiling, largest_position, further_offset)
        self._values: list[int] = []

    def launch(self, kernel: Any, registers: int | None, *parameters: Any) -> Launch:
        programs = volume(self._grid)
        if programs > INT32_MAX:
            raise Decline("the sizes are too large")
        variant = Variant(kernel, self._tiling.warps, registers, parameters)
        return Launch(variant, programs, tuple(self._values))

    def pointer(self, slot: int, element: str) -> Passed:
        return self._pass(slot, "*" + element)

    def index(self, value: int) -> Passed:
        return self._pass(value, _INTEGERS[self._bits[0]])

    def offset(self, value: int) -> Passed:
        return self._pass(value, _INTEGERS[self._bits[1]])

    def axis(self, dims: Dims, coordinates: int, role: str = "") -> Axis:
        """Few values decide what is compiled in, so the `Axis` itself is nearly always cached."""
        values, start = self._values, len(self._values)
        forms, length = [], 1
        for size, source, target, positions, fixed in dims:
            values += size, source, target
            values += reciprocal(size) if size <= INT32_MAX else (0, 0)
            source_form = source if 0 <= source <= 1 else None
            target_form = target if 0 <= target <= 1 else None
            forms.append((size if fixed else None, source_form, target_form, positions))
            length *= size
        values.append(length)
        return _axis(self._bits, start, coordinates, role, *forms)

    def walk(self, coordinates: int, load_vector: int, store_vector: int) -> Walk:
        tiling, first = self._tiling, len(self._tiling.inner)
        loops = (first, first + 1) if tiling.rows_first else (first + 1, first)
        shape = tiling.height, tiling.width, tiling.transposed
        return Walk(
            Tile(*shape, load_vector, store_vector, *loops, *self._bits),
            self.axis(self._grid, coordinates, "grid"),
            self.axis(tiling.rows, coordinates),
            self.axis(tiling.columns, coordinates, "columns"),
        )

    def _pass(self, value: int, type: str) -> Passed:
        self._values.append(value)
        return passed(type, len(self._values) - 1)


# A loop's size if it is fixed, its source and target strides if they are 0 or 1, and its positions.
_Form = tuple[int | None, int | None, int | None, tuple[int, ...]]

# Where a loop's values lie among the five that `Arguments.axis` sets aside for it.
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
        size = value(index, loop, _SIZE)
        if index == "i64":
            return Divisor(size, False)
        return Divisor(size, False, value("u32", loop, _MULTIPLIER), value("u32", loop, _SHIFT))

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
