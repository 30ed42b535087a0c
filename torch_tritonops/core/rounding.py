"""A planner's floats as a kernel has them, in float32."""

import struct


def nearest_float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def float32_bits(value: float) -> int:
    """Return the bits of the nearest float32, as an int32."""
    return int(struct.unpack("i", struct.pack("f", value))[0])
