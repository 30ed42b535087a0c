"""What the sweep measures: kinds of call, each at any size."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from torch_tritonops.families.conv.ops import CONVOLUTIONS
from torch_tritonops.families.expressions.ops import REDUCTIONS, SCANS, TOPK
from torch_tritonops.families.indexed.ops import BAGS
from torch_tritonops.families.resample.ops import RESAMPLING

from .assorted import image_assorted
from .case import Case
from .families.conv.cases import image_convolutions
from .families.copy.cases import CopyCase, image_cases
from .families.elementwise.cases import image_expressions
from .families.indexed.cases import ORDERED, indexed_case
from .families.indexed.embeddings import EmbeddingCase
from .families.indexed.subscripts import MaskCase
from .families.reduce.cases import image_reductions
from .families.resample.cases import image_resamplings
from .families.windows.cases import window_cases
from .tables import MOVERS

Series = Callable[[int], Case]
"""The case in which the larger of input and output has about this many elements."""

_ELEMENTS = [round(10 ** (half_decades / 2)) for half_decades in range(4, 17)]

Shape = Callable[[int], list[int]]


def _images(pixels: int, smallest: int = 1) -> list[int]:
    """Batch, channels and sides all grow."""
    channels = min(max(round(pixels ** (1 / 4)), 1), max(pixels // smallest**2, 1))
    batch = max(min(channels // 4, pixels // channels // smallest**2), 1)
    side = max(math.isqrt(pixels // channels // batch), smallest)
    return [batch, channels, side, side]


def _square(kernel: int, stride: int, padding: int = 0) -> dict[str, Any]:
    return {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "padding": (padding,) * 2}


def _along_rows(kernel: int, stride: int) -> dict[str, Any]:
    return {"kernel": (1, kernel), "stride": (1, stride), "padding": (0, 0)}


_WINDOWS: dict[str, tuple[dict[str, Any], Shape]] = {
    "1x1": (_square(1, 1), _images),
    "3x3": (_square(3, 1, 1), lambda n: _images(n // 9)),
    "3x3 channels last": (
        {**_square(3, 1, 1), "layout": "channels_last"},
        lambda n: _images(n // 9),
    ),
    "3x3 one plane": (_square(3, 1, 1), lambda n: [1, 1, math.isqrt(n // 9), math.isqrt(n // 9)]),
    "3x3 stride 2": (_square(3, 2, 1), lambda n: _images(4 * n // 9)),
    "7x7": (_square(7, 1, 3), lambda n: _images(n // 49)),
    "15x15": (_square(15, 1, 7), lambda n: _images(n // 225)),
    "patches of 16": (_square(16, 16), lambda n: _images(n, smallest=16)),
    "one window": (_square(7, 1), lambda n: [1, n // 49, 7, 7]),
    "audio frames": (_along_rows(400, 160), lambda n: [1, 1, 1, max(n * 160 // 400, 400)]),
    "long window": (_along_rows(2048, 1), lambda n: [1, 1, 1, 2047 + max(n // 2048, 1)]),
}

View = Callable[[torch.Tensor], torch.Tensor]

_COPIES: dict[str, tuple[Shape, View]] = {
    "dense": (lambda n: [n // 16 * 16], lambda x: x),
    "dense, odd length": (lambda n: [n | 1], lambda x: x),
    "dense, misaligned": (lambda n: [n // 16 * 16 + 1], lambda x: x[1:]),
    "dense, misaligned and odd": (lambda n: [n // 16 * 16], lambda x: x[1:]),
    "every other": (lambda n: [n, 2], lambda x: x[:, 0]),
    "sliced rows": (lambda n: [math.isqrt(n), math.isqrt(n) + 3], lambda x: x[:, 3:]),
    "transposed": (lambda n: [math.isqrt(n)] * 2, lambda x: x.T),
    "three planes": (lambda n: [n // 3, 3], lambda x: x.T),
    "permuted": (_images, lambda x: x.permute(0, 2, 3, 1)),
    "broadcast": (lambda n: [math.isqrt(n)], lambda x: x.expand(len(x), -1)),
}


# A table's shape, the dim, and the number of indices, for about this many elements.
Problem = Callable[[int], tuple[list[int], int, int]]


def _rows(width: int) -> Problem:
    return lambda n: ([max(n // width, 1), width], 0, max(n // width, 1))


def _of_a_square(dim: int) -> Problem:
    return lambda n: ([math.isqrt(n)] * 2, dim, math.isqrt(n))


_TABLES: dict[str, tuple[Problem, dict[str, Any]]] = {
    "rows of 64": (_rows(64), {}),
    "rows of 7": (_rows(7), {}),
    "vector": (lambda n: ([n], 0, n), {}),
    "8 long rows": (lambda n: ([8, n // 8], 0, 8), {}),
    "rows of each sample": (lambda n: ([max(n // 3200, 1), 100, 32], 1, 50), {}),
    "columns": (_of_a_square(1), {}),
    "transposed": (_of_a_square(0), {"view": lambda x: x.T}),
    "elements by row": (_of_a_square(0), {"own_indices": True}),
    "elements by column": (_of_a_square(1), {"own_indices": True}),
    "one of each row": (lambda n: ([n // 50, 50], 1, 1), {"own_indices": True}),
    "rows of 64, a new tensor": (_rows(64), {"in_place": False}),
    "rows of 64, 100 targets": (lambda n: ([100, 64], 0, max(n // 64, 1)), {}),
}
_BY_SLICE, _BY_ELEMENT = list(_TABLES)[:7], list(_TABLES)[7:10]
_A_FEW = "rows of 64", "vector", "columns"


def _indexed_case(op: str, name: str, dtype: str, elements: int) -> Case:
    problem, options = _TABLES[name.removesuffix(ORDERED)]
    shape, dim, count = problem(elements)
    options = options | {"adds": True} if name.endswith(ORDERED) else options
    return indexed_case(op, name, dtype, shape, dim, count, **options)


def _mask_case(op: str, name: str, dtype: str, elements: int) -> Case:
    return MaskCase(op, name, dtype, (elements,), ((0,), 1, 0.5), waits=True)


def _embedding_case(op: str, name: str, dtype: str, elements: int) -> Case:
    count = max(elements // 64, 1)
    return EmbeddingCase(op, name, dtype, (count, 64), (count, "skewed"))


def _window_case(op: str, name: str, dtype: str, elements: int) -> Case:
    geometry, shape = _WINDOWS[name]
    workload = {"name": name, "shape": shape(elements), "dilation": (1, 1), "layout": "contiguous"}
    case = next(case for case in window_cases(workload | geometry, dtype) if case.op == op)
    if op == "col2im" and "layout" in geometry:
        batch, rows, windows = case.shape
        return replace(case, shape=(batch, windows, rows), view=lambda columns: columns.mT)
    return case


def _copy_case(op: str, name: str, dtype: str, elements: int) -> Case:
    shape, view = _COPIES[name]
    if op == "copy_":
        return CopyCase(op, name, dtype, tuple(shape(elements)), (dtype,), view)
    return Case(op, name, dtype, tuple(shape(elements)), (0,), view)


def _cast_case(op: str, name: str, dtype: str, elements: int) -> Case:
    layout, target = name.split(", to ")
    return replace(_copy_case(op, layout, dtype, elements), workload=name, arguments=(target,))


def _image_case(op: str, name: str, dtype: str, elements: int) -> Case:
    facts = name, dtype, _images(elements, smallest=4), name == "channels last"
    cases = *image_cases(*facts), *image_expressions(*facts), *image_reductions(*facts)
    cases += tuple(image_assorted(*facts))
    return next(case for case in cases if case.op == op)


def _resampling_case(op: str, name: str, dtype: str, elements: int) -> Case:
    growth = 2 ** int(op[op.index("d", op.index("upsample")) - 1]) if "upsample" in op else 1
    shape = _images(elements // growth, smallest=4)
    cases = image_resamplings(name, dtype, shape, name == "channels last")
    return next(case for case in cases if case.op == op)


def _convolution_case(op: str, name: str, dtype: str, elements: int) -> Case:
    cases = image_convolutions(name, dtype, _images(elements, smallest=4))
    return next(case for case in cases if case.op == op)


_FLOATS = "float32", "bfloat16"
_ON_IMAGES = *MOVERS, "slice_backward", "select_backward", "tril", "triu"
_EXPRESSIONS = "add", "silu", "masked_fill"

SERIES: dict[str, Series] = {
    f"{op}/{name}/{dtype}": functools.partial(make, op, name, dtype)
    for op, make, names, dtypes in (
        ("im2col", _window_case, _WINDOWS, _FLOATS),
        ("col2im", _window_case, _WINDOWS, _FLOATS),
        ("unsqueeze_copy", _copy_case, list(_COPIES)[:4], (*_FLOATS, "uint8")),
        ("copy_", _copy_case, list(_COPIES)[4:], (*_FLOATS, "uint8")),
        ("copy_", _cast_case, ["dense, to float32", "permuted, to float32"], ("bfloat16", "uint8")),
        ("copy_", _cast_case, ["dense, to bfloat16"], ("float32",)),
        *((op, _image_case, ["images", "channels last"], _FLOATS) for op in _ON_IMAGES),
        *((op, _image_case, ["images", "channels last"], ("bfloat16",)) for op in _EXPRESSIONS),
        *((op.name, _image_case, ["images", "channels last"], ("float16",)) for op in REDUCTIONS),
        *((op.name, _image_case, ["images"], ("float32",)) for op in (*SCANS, TOPK, *BAGS)),
        *((op.name, _resampling_case, ["images"], ("bfloat16",)) for op in RESAMPLING),
        *((op.name, _convolution_case, ["dense", "depthwise"], _FLOATS) for op in CONVOLUTIONS),
        ("gather", _indexed_case, _BY_ELEMENT, _FLOATS),
        ("index_select", _indexed_case, _BY_SLICE, _FLOATS),
        ("index", _indexed_case, _A_FEW, _FLOATS),
        ("scatter", _indexed_case, _BY_ELEMENT, _FLOATS),
        ("scatter_add", _indexed_case, ["rows of 64", *_BY_ELEMENT], _FLOATS),
        ("index_add", _indexed_case, _BY_SLICE + list(_TABLES)[10:], _FLOATS),
        ("scatter_reduce", _indexed_case, ["rows of 64", "elements by column"], _FLOATS),
        ("index_reduce", _indexed_case, _A_FEW, _FLOATS),
        ("masked_select", _mask_case, ["half"], _FLOATS),
        ("embedding_dense_backward", _embedding_case, ["rows of 64"], _FLOATS),
        ("index_copy", _indexed_case, _A_FEW, _FLOATS),
        ("index_put", _indexed_case, [*_A_FEW, *(name + ORDERED for name in _BY_SLICE)], _FLOATS),
    )
    for name in names
    for dtype in dtypes
}


def points(series: str) -> Iterator[tuple[int, Case]]:
    """A window has a smallest image, so the first sizes of a series may be one case."""
    cases = ((elements, SERIES[series](elements)) for elements in _ELEMENTS)
    return iter({(case.shape, case.arguments): (n, case) for n, case in cases}.values())
