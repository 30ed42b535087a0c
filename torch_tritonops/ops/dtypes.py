"""The dtypes that several ops share, and scalars as elements of them."""

import functools
from typing import Any

import torch

from ..plans.plan import Decline, Summand

SUMMANDS = {
    torch.float16: Summand("fp16", 2),
    torch.bfloat16: Summand("bf16", 2),
    torch.float32: Summand("fp32", 4),
    torch.float64: Summand("fp64", 8),
    torch.complex64: Summand("fp32", 4),
    torch.complex128: Summand("fp64", 8),
    torch.int32: Summand("i32", 4),
    torch.int64: Summand("i64", 8),
    torch.bool: Summand("u8", 1),
}

FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64
COMPLEX = torch.complex64, torch.complex128
INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
FLOAT8 = torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz
COMMON = *FLOATS, *COMPLEX, torch.bool, *INTEGERS

FOLDED = {
    **{dtype: SUMMANDS[dtype] for dtype in (*FLOATS, *COMPLEX, torch.int32, torch.int64)},
    torch.int8: Summand("i8", 1),
    torch.int16: Summand("i16", 2),
    torch.uint8: Summand("u8", 1, stored_as="i8"),  # a kernel takes a result of "u8" for a bool
}
"""What `functional`'s folds sum."""

# Those that ATen can copy with any strides. It stores a few more, such as the sub-byte integers.
COPIED = (
    *COMMON,
    *FLOAT8,
    *(torch.float8_e8m0fnu, torch.complex32, torch.uint16, torch.uint32, torch.uint64),
)


def accumulator_of(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a fold sums."""
    return torch.int64 if dtype in INTEGERS else torch.promote_types(dtype, torch.float32)


def element_name(dtype: torch.dtype, cast_to: torch.dtype) -> str:
    """Triton's name for an element of a copy that casts."""
    if cast_to not in FLOATS or dtype not in (*FLOATS, torch.uint8):
        raise Decline("the cast is not among floats, or from uint8 to one")
    return "u8" if dtype == torch.uint8 else SUMMANDS[dtype].name


def element_bytes(value: Any, dtype: torch.dtype, widened_to: torch.dtype | None = None) -> bytes:
    """`value` converted as ATen converts it, or a `Decline` where ATen would refuse."""
    return _element_bytes(value, repr(value), dtype, widened_to or dtype)


@functools.lru_cache(256)
def _element_bytes(value: Any, spelling: str, dtype: torch.dtype, stored: torch.dtype) -> bytes:
    """`spelling` keeps 0.0 and -0.0 apart in the cache."""
    try:
        # A single element would be filled without the check for overflow.
        pair = torch.full((2,), value, dtype=dtype, device="cpu")
    except (RuntimeError, TypeError, OverflowError):
        raise Decline("the scalar does not fit the dtype") from None
    return bytes(pair[:1].to(stored).view(torch.uint8).tolist())
