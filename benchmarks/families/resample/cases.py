"""Cases for pooling, upsampling and padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from benchmarks.aten_case import AtenCase, aten_case
from benchmarks.case import Case, Function, Inputs, distinct_bytes
from torch_tritonops.families.resample.pooling import HAS_SHIFTED_GRADIENT

aten = torch.ops.aten

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
FILTERS = "upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"

# There ATen's own results are wrong, so the reference takes contiguous copies.
_WRONG_IF_CHANNELS_LAST = ["max_pool2d_with_indices"]
_WRONG_IF_CHANNELS_LAST += ["avg_pool2d_backward"] * HAS_SHIFTED_GRADIENT


@dataclass(frozen=True)
class ResampleCase(AtenCase):
    """Its function returns all of ATen's results."""

    @property
    def is_backward(self) -> bool:
        return self.op.endswith("_backward")

    @property
    def rounds_otherwise(self) -> bool:
        """ATen has atomics, or we have an order of our own. Its bits are then no reference."""
        kinds = "linear", "pad", "adaptive", "pool3d"
        has_atomics = self.is_backward and any(each in self.op for each in kinds)
        return has_atomics or self.op.startswith(FILTERS)

    def make_inputs(self, device: str = "cuda") -> Inputs:
        inputs = super().make_inputs(device)
        if self.op.endswith("indices_backward") and device != "meta":
            _, x, *geometry, indices = self.given(inputs)
            indices.copy_(getattr(aten, self.op.removesuffix("_backward"))(x, *geometry)[1])
        if self.op.startswith("adaptive_max") and self.is_backward and device != "meta":
            gradient, x, indices = inputs
            bins = gradient.shape[-int(self.op.removesuffix("d_backward")[-1]) :]
            indices.copy_(getattr(aten, self.op.removesuffix("_backward"))(x, bins)[1])
        return inputs

    def function(self) -> Function:
        op = getattr(aten, self.op).default
        return lambda *inputs: op(*self.given(inputs))

    def results(self, function: Function, inputs: Inputs) -> list[Tensor]:
        return tree_leaves(function(*inputs))

    def result(self, function: Function, inputs: Inputs) -> Tensor:
        return self.results(function, inputs)[0]

    def references(self, inputs: Inputs) -> list[Tensor]:
        """ATen's results on a GPU. Where it has atomics, and on the CPU, those of float32."""
        if inputs[0].is_floating_point() and (self.rounds_otherwise or not inputs[0].is_cuda):
            inputs = tuple(x.float() if x.is_floating_point() else x for x in inputs)
        elif self.op in _WRONG_IF_CHANNELS_LAST:
            inputs = tuple(x.clone(memory_format=torch.contiguous_format) for x in inputs)
        return self.results(self.function(), inputs)

    def expected(self, inputs: Inputs) -> tuple[Tensor, float]:
        is_exact = (inputs[0].is_cuda and not self.rounds_otherwise) or not inputs[
            0
        ].is_floating_point()
        return self.references(inputs)[0], 0 if is_exact else 2 * torch.finfo(inputs[0].dtype).eps

    def limits(self, inputs: Inputs, result: Tensor) -> dict[str, int]:
        """A backward has the op's input only for its shape."""
        read = inputs[:1] + inputs[2:] if self.is_backward else inputs
        written = result.numel() * (
            inputs[0].itemsize + 8 * ("max" in self.op and not self.is_backward)
        )
        return {"limit": sum(map(distinct_bytes, read)) + written}


def resample_case(op: str, name: str, *arguments: Any) -> ResampleCase:
    case = aten_case(op, name, *arguments, kind=ResampleCase)
    assert isinstance(case, ResampleCase)
    return case


def with_backward(
    op: str, name: str, x: Tensor, *arguments: Any, gradient: Tensor | None = None
) -> tuple[ResampleCase, ResampleCase]:
    """Every argument is given. Without a `gradient`, that is laid out as `x` is."""
    y = tree_leaves(getattr(aten, op)(x.to("meta"), *arguments))[0]
    is_last = x.ndim > 3 and x.stride(1) == 1
    y = y.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else y.contiguous()
    dy = y if gradient is None else gradient
    if "upsample" in op:
        backward = dy, arguments[0], tuple(x.shape), *arguments[1:]
    elif "adaptive" in op:
        # ATen's forward gives a volume contiguous indices, and its backward relies on that.
        indices = y.long().contiguous() if op.endswith("3d") else y.long()
        backward = dy, x, *[indices] * ("max" in op)
    else:
        backward = dy, x, *arguments, *[y.long()] * ("indices" in op)
    return resample_case(op, name, x, *arguments), resample_case(op + "_backward", name, *backward)


def image_resamplings(
    name: str, dtype: str, shape: Sequence[int], is_last: bool = False
) -> Iterator[Case]:
    """Each op's commonest call, on the images as they are, as signals, or as one volume."""
    batch, channels, height, width = shape
    shapes = [batch, channels, height * width], shape, [1, batch, max(channels, 2), height, width]
    for rank, sizes in enumerate(shapes, start=1):
        x = torch.empty(sizes, dtype=getattr(torch, dtype), device="meta")
        x = x.movedim(1, -1).contiguous().movedim(-1, 1) if is_last and rank > 1 else x
        doubled, factors = tuple(2 * each for each in sizes[2:]), [None] * rank
        window = (3,) * rank, (2,) * rank, (1,) * rank
        calls: dict[str, tuple[Any, ...]] = {
            "upsample_nearest{}d": (doubled, *factors),
            "_upsample_nearest_exact{}d": (doubled, *factors),
            f"upsample_{LINEAR[rank]}{{}}d": (doubled, False, *factors),
            "reflection_pad{}d": ((1,) * 2 * rank,),
            "replication_pad{}d": ((1,) * 2 * rank,),
        }
        if rank > 1:
            calls["avg_pool{}d"] = (2,) * rank, (2,) * rank, (0,) * rank, False, True, None
            calls["max_pool{}d_with_indices"] = *window, (1,) * rank, False
            calls["_adaptive_avg_pool{}d"] = (tuple(each * 2 // 7 + 1 for each in sizes[2:]),)
            calls["adaptive_max_pool{}d"] = calls["_adaptive_avg_pool{}d"]
        if rank == 2:
            calls |= dict.fromkeys(FILTERS, (doubled, False, *factors))
        for op, arguments in calls.items():
            yield from with_backward(op.format(rank), name, x, *arguments)
