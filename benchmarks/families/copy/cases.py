"""Cases for the ops that rearrange whole tensors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks.case import Case, Function, Inputs, permuted


class CopyCase(Case):
    """The tensor is made contiguous, in the dtype that is its one argument."""

    def aten_arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        return self.function()(*inputs), *inputs, False

    def function(self) -> Function:
        dtype = getattr(torch, self.arguments[0])
        return lambda tensor: tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


class PadCase(Case):
    def limits(self, inputs: Inputs, result: torch.Tensor) -> dict[str, int]:
        """What is cropped need not be read."""
        kept = math.prod(map(min, inputs[0].shape, result.shape))
        return {"limit": kept * result.itemsize + result.nbytes}


@dataclass(frozen=True)
class CatCase(Case):
    """Its one argument is the dim."""

    layouts: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...] = ()  # sizes and strides

    def make_inputs(self, device: str = "cuda") -> Inputs:
        def strided(sizes: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
            last = sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
            return self.random((last + 1,), device).as_strided(sizes, strides)

        return tuple(strided(*layout) for layout in self.layouts)

    def aten_arguments(self, inputs: Inputs) -> tuple[Any, ...]:
        return list(inputs), *self.arguments

    def function(self) -> Function:
        return lambda *tensors: torch.cat(tensors, *self.arguments)


def mover_case(workload: dict[str, Any], dtype: str) -> Case:
    op, name = workload["op"], workload["name"]
    if op == "cat":
        layouts = tuple(
            (tuple(each["shape"]), tuple(each.get("strides") or _meta(each["shape"]).stride()))
            for each in workload["inputs"]
            for _ in range(each.get("times", 1))
        )
        return CatCase(op, name, dtype, layouts[0][0], (workload["dim"],), layouts=layouts)
    arguments = [tuple(each) if isinstance(each, list) else each for each in workload["arguments"]]
    kind = PadCase if op == "constant_pad_nd" else Case
    return kind(op, name, dtype, tuple(workload["shape"]), tuple(arguments))


def image_cases(
    name: str, dtype: str, shape: list[int], channels_last: bool = False
) -> Iterator[Case]:
    """`copy_` and each mover on a batch of images, with about as many elements in and out."""
    batch, channels, height, width = shape
    order = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3)
    stored = tuple(shape[dim] for dim in order)

    def view(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.movedim(3, 1) if channels_last else tensor

    yield CopyCase("copy_", name, dtype, stored, (dtype,), lambda tensor: tensor.movedim(1, 3))
    half = view(_meta(list(stored)))[:, :, : height // 2]
    layouts = ((tuple(half.shape), half.stride()),) * 2
    yield CatCase("cat", name, dtype, stored, (1 if channels_last else 3,), layouts=layouts)
    yield Case("roll", name, dtype, stored, ((1, -3), (2, 3)), view)
    yield Case("flip", name, dtype, stored, ((3,),), view)
    yield PadCase("constant_pad_nd", name, dtype, stored, ((1, 1, 0, 1), 0), view)
    yield Case(
        "slice_backward",
        name,
        dtype,
        stored,
        ((batch, channels, height + 1, width), 2, 1, height + 1, 1),
        view,
    )
    yield Case(
        "select_backward", name, dtype, stored, ((batch, 2, channels, height, width), 1, 0), view
    )
    yield from (Case(op, name, dtype, stored, (0,), view) for op in ("tril", "triu"))
    sizes, dim = (batch, height, width, channels) if channels_last else tuple(shape), 2
    windows = _meta(list(sizes)).unfold(dim, 3, 2)
    yield Case("unfold_backward", name, dtype, tuple(windows.shape), (sizes, dim, 3, 2))


def _meta(shape: list[int]) -> torch.Tensor:
    return torch.empty(shape, device="meta")


def copy_case(workload: dict[str, Any], dtype: str) -> Case:
    view = permuted(workload["permute"], workload.get("expand"))
    shape, cast_to = tuple(workload["shape"]), workload.get("to", dtype)
    return CopyCase("copy_", workload["name"], dtype, shape, (cast_to,), view)
