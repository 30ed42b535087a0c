"""From a linear index to an offset in each operand.

The records here are kernel arguments. The planner makes each field a constant or a run-time
scalar, and the same source serves both.
"""

from typing import Any, NamedTuple

from .language import tl, triton

TARGET, SOURCE = tl.constexpr(0), tl.constexpr(1)

# The assembler makes one instruction of this. Of `mad.wide` it makes three, if the base is shared.
_MULTIPLY_ADD = (
    "{{ .reg .u32 low, high; mov.b64 {{low, high}}, $3; mad.lo.cc.u32 low, $1, $2, low;"
    " madc.hi.{}32 high, $1, $2, high; mov.b64 $0, {{low, high}}; }}"
)
_UNSIGNED_ADD, _SIGNED_ADD = (tl.constexpr(_MULTIPLY_ADD.format(kind)) for kind in "us")


class Divisor(NamedTuple):
    """This is a size and its reciprocal. A constant needs none, nor does the rare 64-bit index."""

    size: Any
    constant: bool
    multiplier: Any = 0
    shift: Any = 0


class Bits(NamedTuple):
    indices: int
    offsets: int


class Nest(NamedTuple):
    """A nest is `Loop`s under one linear index, for a kernel. The slowest needs no divisor."""

    length: Any
    divisors: tuple[Divisor, ...]
    strides: tuple[tuple[Any, ...], ...]  # for each operand and coordinate, one for each loop
    bits: Bits


class Array(NamedTuple):
    """An array is a tensor as a kernel takes it."""

    pointer: Any
    access: Any  # a record of how that kernel's threads reach its elements
    number: int = 0  # of its strides in each of the kernel's nests
    origin: Any = 0  # the offset from which those strides count


@triton.jit
def integer(value: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    return tl.cast(value, tl.int64 if BITS == 64 else tl.int32)


@triton.jit
def unsigned(value: tl.tensor) -> tl.tensor:
    return value.to(tl.uint64 if value.dtype == tl.int64 else tl.uint32)


@triton.jit
def within(position: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Return whether 0 <= position < size.

    Read as unsigned, a negative position is huge, so one comparison will do.
    """
    return unsigned(position) < size


@triton.jit
def advanced(
    pointers: tl.tensor,
    steps: tl.tensor,
    step_bytes: tl.tensor = None,
    SIGNED: tl.constexpr = False,
) -> tl.tensor:
    """Return the pointers moved by so many steps, of one element unless told.

    Only SIGNED steps may be negative.
    """
    if step_bytes is None:
        ITEMSIZE: tl.constexpr = pointers.dtype.element_ty.primitive_bitwidth // 8
        # Grids have one axis. By a 1 that it knows of, the assembler would multiply in two steps.
        step_bytes = tl.num_programs(1) if ITEMSIZE == 1 else tl.full((), ITEMSIZE, tl.int32)
    if steps.dtype == tl.int32 and step_bytes.dtype == tl.int32:
        terms = [steps, step_bytes, pointers.to(tl.int64)]
        ADD: tl.constexpr = _SIGNED_ADD if SIGNED else _UNSIGNED_ADD
        moved = tl.inline_asm_elementwise(ADD, "=l,r,r,l", terms, tl.int64, True, 1)
    else:
        moved = pointers.to(tl.int64) + steps.to(tl.int64) * step_bytes
    return moved.to(pointers.dtype)


@triton.jit
def divided(index: tl.tensor, divisor: Divisor) -> tl.tensor:
    if index.dtype == tl.int64:
        quotient = index // divisor.size
    elif divisor.constant:
        quotient = (unsigned(index) // divisor.size).to(tl.int32)
    else:
        high = tl.umulhi(unsigned(index + index), tl.cast(divisor.multiplier, tl.uint32))
        quotient = (high >> divisor.shift).to(tl.int32)
    return quotient


@triton.jit
def unravel(index: tl.tensor, divisors: tl.tuple) -> tl.tuple:
    """Return each loop's counter at a linear index: (2, 1) for 5, if the fastest has size 3."""
    counters: tl.tuple = ()
    for loop in tl.static_range(len(divisors)):
        quotient = divided(index, divisors[loop])
        counters += (index - quotient * divisors[loop].size,)
        index = quotient
    return counters + (index,)


@triton.jit
def dot(counters: tl.tuple, strides: tl.tuple, BITS: tl.constexpr) -> tl.tensor:
    total = integer(counters[0], BITS) * strides[0]
    for loop in tl.static_range(1, len(counters)):
        total += integer(counters[loop], BITS) * strides[loop]
    return total


@triton.jit
def offsets_at(index: tl.tensor, nest: Nest) -> tl.tuple:
    """Return the offset in each operand at a linear index."""
    counters = unravel(integer(index, nest.bits.indices), nest.divisors)
    offsets: tl.tuple = ()
    for operand in tl.static_range(len(nest.strides)):
        offsets += (dot(counters, nest.strides[operand], nest.bits.offsets),)
    return offsets


@triton.jit
def offsets_by_quotients(index: tl.tensor, nest: Nest, NUMBER: tl.constexpr) -> tl.tensor:
    """Return the offset in one operand of a nest from `Arguments.nest_of_quotients`."""
    steps: tl.tuple = (index,)
    for loop in tl.static_range(len(nest.divisors)):
        steps += (divided(index, nest.divisors[loop]),)
    return dot(steps, nest.strides[NUMBER], nest.bits.offsets)


@triton.jit
def lanes(nest: Nest, COUNT: tl.constexpr, program: tl.tensor = None) -> tl.tuple:
    """Return a program's linear indices, and which of them exist.

    The program is this one unless told.
    """
    if program is None:
        program = tl.program_id(0)
    index = integer(program, nest.bits.indices) * COUNT + tl.arange(0, COUNT)
    return index, index < nest.length
