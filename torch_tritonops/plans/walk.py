"""A tiling as kernel arguments: what is compiled in, what is passed, and in how many bits."""

from dataclasses import dataclass

from ..kernels.addressing import Axis, Divisor, Tile, Walk
from ..layout import Dim, Dims, volume
from ..shapes import INT32_MAX, Reciprocal
from .plan import Decline, Scalar
from .tiling import Tiling

# Leaves room to turn an offset into bytes.
_LARGEST_INTEGER = 2**58


@dataclass(frozen=True)
class Widths:
    """The bits of a kernel's integers. Offsets pass 2**31 long before any index does."""

    index: int
    offset: int

    @classmethod
    def for_tiling(cls, tiling: Tiling, largest_position: int, further_offset: int) -> "Widths":
        """The narrowest that will do, if the kernel adds up to `further_offset` to the source's.

        Lanes that do not exist may overflow: they are masked.
        """
        lengths = volume(tiling.columns) + tiling.width, volume(tiling.rows) + tiling.height
        index = max(*lengths, largest_position)
        offset = max(
            sum(max(dim.size - 1, 1) * abs(dim.source) for dim in tiling.dims) + further_offset,
            sum(max(dim.size - 1, 1) * abs(dim.target) for dim in tiling.dims),
            index,
        )
        if offset > _LARGEST_INTEGER or volume(tiling.grid) > INT32_MAX:
            raise Decline("the sizes are too large")
        return cls(32 if index <= INT32_MAX else 64, 32 if offset <= INT32_MAX else 64)

    def index_of(self, value: int) -> Scalar:
        return Scalar(value, f"i{self.index}")

    def offset_of(self, value: int) -> Scalar:
        return Scalar(value, f"i{self.offset}")

    def strides_of(self, strides: list[int], may_be_unit: bool = True) -> tuple[Scalar | int, ...]:
        """Compile in what comes from a layout: any 0, and a leading 1. Other 1s come from sizes."""
        return tuple(
            stride
            if stride == 0 or (stride, loop) == (1, 0) and may_be_unit
            else self.offset_of(stride)
            for loop, stride in enumerate(strides)
        )

    def length_of(self, dims: Dims) -> Scalar | int:
        fixed = all(dim.fixed for dim in dims)
        return volume(dims) if fixed else self.index_of(volume(dims))

    def divisors_of(self, dims: Dims) -> tuple[Divisor, ...]:
        return tuple(self._divisor_of(dim) for dim in dims[:-1])

    def _divisor_of(self, dim: Dim) -> Divisor:
        size = self.length_of((dim,))
        if dim.fixed or self.index == 64:
            return Divisor(size, dim.fixed)
        multiplier, shift = Reciprocal.of(dim.size)
        return Divisor(size, False, Scalar(multiplier, "u32"), Scalar(shift, "u32"))


def build_axis(dims: Dims, coordinates: int, widths: Widths, across: bool = False) -> Axis:
    """`across` marks the columns, the one axis along which the target is contiguous."""
    dims = dims or (Dim(1, 0, 0, fixed=True),)
    return Axis(
        length=widths.length_of(dims),
        divisors=widths.divisors_of(dims),
        source=widths.strides_of([dim.source for dim in dims]),
        target=widths.strides_of([dim.target for dim in dims], may_be_unit=across),
        positions=tuple(tuple(dim.position(each) for dim in dims) for each in range(coordinates)),
    )


def build_walk(
    tiling: Tiling, coordinates: int, widths: Widths, load_vector: int, store_vector: int
) -> Walk:
    first, second = len(tiling.inner), len(tiling.inner) + 1
    tile = Tile(
        height=tiling.height,
        width=tiling.width,
        transposed=tiling.transposed,
        load_vector=load_vector,
        store_vector=store_vector,
        row_loop=first if tiling.rows_first else second,
        column_loop=second if tiling.rows_first else first,
        index_bits=widths.index,
        offset_bits=widths.offset,
    )
    # Nothing reads the grid's length, so it is not worth an argument.
    grid = build_axis(tiling.grid, coordinates, widths)._replace(length=0)
    rows = build_axis(tiling.rows, coordinates, widths)
    return Walk(tile, grid, rows, build_axis(tiling.columns, coordinates, widths, across=True))
