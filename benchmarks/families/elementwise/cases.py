"""Cases for the elementwise ops."""

from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.aten_case import aten_case
from benchmarks.case import Case


def image_expressions(
    name: str, dtype: str, shape: list[int], channels_last: bool = False
) -> Iterator[Case]:
    """A bias, a gate on half of the channels, and a mask of pixels. They stand for the family."""
    batch, channels, height, width = shape

    def images(channels: int, dtype: str = dtype) -> torch.Tensor:
        layout = torch.channels_last if channels_last else torch.contiguous_format
        facts: Any = {"dtype": getattr(torch, dtype), "device": "meta", "memory_format": layout}
        return torch.empty(batch, channels, height, width, **facts)

    bias = torch.empty(channels, 1, 1, dtype=getattr(torch, dtype), device="meta")
    yield aten_case("add", name, images(channels), bias)
    yield aten_case("silu", name, images(2 * channels)[:, :channels])
    yield aten_case("masked_fill", name, images(channels), images(1, "bool"), 0)
