"""The im2col matrix of an image, for kernels that read it without writing it out."""

import math
from typing import Any, SupportsIndex

import torch

from .core.device.language import tl
from .core.dtypes import WORDS
from .core.integers import gcd, next_power_of_two
from .core.operand import VECTOR_BYTES, Operand
from .core.plan import Decline
from .core.variant import Passed, map_leaves
from .errors import InvalidProblemError, UnsupportedError
from .families.conv.kernels.matrix import Matrix
from .families.conv.plan import im2col_matrix
from .functional.geometry import parse_integer
from .runtime.executor import address_of
from .window_plans import Im2ColDescriptor, check_matches, describe

_LARGEST_TILE = 2**20  # Triton's limit


class Im2colLayout:
    """This is the virtual (m, k) matrix over a channels-last image.

    m counts (batch, window) and k counts (tap, channel), the last of each fastest. The descriptor's
    `layout` and `reduce` play no part.
    """

    def __init__(self, descriptor: Im2ColDescriptor) -> None:
        _, self._problem = describe(descriptor)
        self._descriptor = descriptor

    @property
    def descriptor(self) -> Im2ColDescriptor:
        return self._descriptor

    @property
    def output_dims(self) -> tuple[int, ...]:
        """Return the windows along each spatial dim."""
        return self._problem.counts

    @property
    def shape(self) -> tuple[int, int]:
        batch, channels, _, window, counts, _ = self._problem
        return math.prod(batch + counts), window.taps * channels

    def source_position(self, m: SupportsIndex, k: SupportsIndex) -> tuple[tuple[int, ...], bool]:
        """Return an element's (batch, *spatial, channel), and whether that lies in the image.

        Padding is out of bounds in every mode, and so is all beyond the matrix.
        """
        row, column = parse_integer("m", m, m, 0), parse_integer("k", k, k, 0)
        batch, channels, size, window, counts, _ = self._problem
        taps, channel = divmod(column, channels)
        spatial: tuple[int, ...] = ()
        for slide, count in zip(window.slides[::-1], counts[::-1], strict=True):
            (row, place), (taps, tap) = divmod(row, count), divmod(taps, slide.kernel)
            spatial = place * slide.stride + tap * slide.dilation - slide.padding, *spatial
        pairs = zip((row, *spatial), batch + size, strict=True)
        return (row, *spatial, channel), not taps and all(0 <= at < end for at, end in pairs)

    def tiles(self, input: torch.Tensor, block_m: SupportsIndex, block_k: SupportsIndex) -> Matrix:
        """Return the kernel argument from which `load_im2col` reads tiles of this shape.

        `input` is (batch, channels, *size). It may have any strides, but loads in vectors only if
        it is channels last.
        """
        check_matches("input", input, self._problem.image_shape, self._descriptor.dtype)
        if input.is_complex() or input.dtype == torch.bool or input.is_neg():
            raise UnsupportedError(
                f"input must hold floats or integers, and be no lazy negation, got {input.dtype}"
            )
        sides = _side("block_m", block_m), _side("block_k", block_k)
        if math.prod(sides) > _LARGEST_TILE:
            raise InvalidProblemError(f"a tile has at most 2**20 elements, got {sides}")

        # Triton takes the pointer's type from the tensor, so only its width matters here.
        alignment, word = gcd(address_of(input), VECTOR_BYTES), WORDS[input.itemsize]
        image = Operand(tuple(input.shape), input.stride(), word, alignment=alignment)
        try:
            matrix, values = im2col_matrix(image, self._problem.window, *sides)
        except Decline as reason:
            raise InvalidProblemError(f"input's strides overflow, got {input.stride()}") from reason

        def bound(leaf: Any) -> Any:
            if not isinstance(leaf, Passed):
                return tl.constexpr(leaf)
            return input if leaf.type.startswith("*") else values[leaf.entry]

        bound_matrix: Matrix = map_leaves(bound, matrix)
        return bound_matrix

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._descriptor!r})"


def _side(name: str, given: SupportsIndex) -> int:
    side = parse_integer(name, given, given, 1)
    if side != next_power_of_two(side):
        raise InvalidProblemError(f"{name} must be a power of two, got {given!r}")
    return side
