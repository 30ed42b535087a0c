"""The dtypes that several families share."""

import torch

SHORT_FLOATS = torch.float16, torch.bfloat16, torch.float32  # they are computed in float32
FLOATS = *SHORT_FLOATS, torch.float64
COMPLEX = torch.complex64, torch.complex128
INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
FLOAT8 = torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz
COMMON = *FLOATS, *COMPLEX, torch.bool, *INTEGERS

# Those that ATen can copy with any strides. It stores a few more, such as the sub-byte integers.
COPIED = (
    *COMMON,
    *FLOAT8,
    *(torch.float8_e8m0fnu, torch.complex32, torch.uint16, torch.uint32, torch.uint64),
)

WORDS = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}
"""By bytes. A move in these keeps any bit pattern, and one compile serves all dtypes of a width."""

TRITON_NAMES = {
    **dict(zip(FLOATS, ("fp16", "bf16", "fp32", "fp64"), strict=True)),
    **{dtype: f"i{8 * dtype.itemsize}" for dtype in INTEGERS},
    **{dtype: f"u{8 * dtype.itemsize}" for dtype in (*WORDS.values(), torch.bool)},
}


def accumulator_of(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which its elements are summed."""
    if dtype in INTEGERS:
        return torch.int64
    return dtype if dtype is torch.float64 or dtype in COMPLEX else torch.float32
