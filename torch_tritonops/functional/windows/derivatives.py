"""The derivatives of unfold and fold. Both are linear, and each is the other's adjoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad

from ...core.dtypes import accumulator_of
from ...dispatch.untraced import untraced
from ...internals import MISSING
from ..geometry import Geometry
from ..library import LIBRARY, is_recorded, is_transformed, is_unobserved
from ..problem import fold_problem, unfold_problem
from ..tracing import is_exporting_onnx, shape_of
from . import portable
from .ops import FOLD, UNFOLD, launch_fold, launch_unfold


def unfold(image: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    if is_transformed(image):
        return untraced(_apply, image, None, _Map(geometry, image.shape))
    is_plain = is_unobserved(image) and not is_recorded(image)
    result = launch_unfold(image, *geometry) if is_plain else None
    if result is None and is_exporting_onnx():
        return portable.unfold(image, unfold_problem(shape_of(image), geometry))
    return UNFOLD(image, *geometry) if result is None else result


def fold(
    matrix: torch.Tensor,
    weight: torch.Tensor | None,
    size: Sequence[int],
    reduce: str,
    geometry: Geometry,
) -> torch.Tensor:
    if is_transformed(matrix):
        return untraced(_apply, matrix, weight, _Map(geometry, size, reduce))
    is_plain = is_unobserved(matrix, weight) and not is_recorded(matrix, weight)
    result = launch_fold(matrix, weight, size, reduce, *geometry) if is_plain else None
    if result is None and is_exporting_onnx():
        problem = fold_problem(shape_of(matrix), size, geometry)
        return portable.fold(matrix, problem, weight, reduce).to(matrix.dtype)
    return FOLD(matrix, weight, size, reduce, *geometry) if result is None else result


def is_differentiated(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    if MISSING:
        return forward_ad.unpack_dual(tensor).tangent is not None
    # A tensor that vmap has batched cannot be asked for its tangent.
    return forward_ad._current_level >= 0 and (
        not torch._C._functorch.is_batchedtensor(tensor)
        and forward_ad.unpack_dual(tensor).tangent is not None
    )


@dataclass(frozen=True)
class _Map:
    """This is an unfold, or with `reduce` a fold.

    It is no tuple, which `torch.func` would take apart.
    """

    geometry: Geometry
    shape: Sequence[int]  # it ends with the image's size
    reduce: str | None = None

    @property
    def size(self) -> Sequence[int]:
        return self.shape[-len(self.geometry.kernel_size) :]

    def adjoint(self, gradient: torch.Tensor, weight: torch.Tensor | None) -> torch.Tensor:
        if self.reduce is None:
            return fold(gradient, None, self.size, "sum", self.geometry)
        return _spread(gradient, weight, self.reduce, self.geometry)


class _Transformed(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: torch.Tensor, weight: torch.Tensor | None, linear: _Map) -> torch.Tensor:
        if linear.reduce is None:
            return UNFOLD(tensor, *linear.geometry)
        return FOLD(tensor, weight, linear.size, linear.reduce, *linear.geometry)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        _, weight, ctx.linear = inputs
        ctx.save_for_backward(weight)
        ctx.save_for_forward(weight)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return ctx.linear.adjoint(gradient, *ctx.saved_tensors), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor, *_: Any) -> torch.Tensor:
        return _apply(tangent, *ctx.saved_tensors, ctx.linear)


_apply: Callable[..., torch.Tensor] = _Transformed.apply


def _spread(
    gradient: torch.Tensor, weight: torch.Tensor | None, reduce: str, geometry: Geometry
) -> torch.Tensor:
    """Turn the gradient of a fold's result into that of its input."""
    if weight is None and reduce == "sum":
        return unfold(gradient, geometry)
    problem, wide = unfold_problem(gradient.shape, geometry), accumulator_of(gradient.dtype)
    scaled = gradient
    if reduce == "mean":
        one_plane = problem._replace(batch=(), channels=1).matrix_shape
        ones = torch.ones((), dtype=wide.to_real(), device=gradient.device).expand(one_plane)
        count = fold(ones, weight, problem.size, "sum", geometry)
        scaled = gradient * count.reciprocal().where(count != 0, 0)
    if weight is None:
        return unfold(scaled.to(gradient.dtype), geometry)
    # The weights at a window's edge are tiny, so a narrow dtype cannot hold their reciprocals.
    weights = weight.to(wide.to_real()).expand(problem.channels, *weight.shape)
    by_row = (weights.movedim(0, -1) if geometry.layout.endswith("last") else weights).flatten()
    by_element = by_row[:, None] if geometry.layout == "columns" else by_row
    return (unfold(scaled, geometry) * by_element).to(gradient.dtype)


def _save_unfold(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.linear = _Map(Geometry(*inputs[1:]), inputs[0].shape)
    ctx.save_for_backward(None)


def _save_fold(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.linear = _Map(Geometry(*inputs[4:]), *inputs[2:4])
    ctx.save_for_backward(inputs[1])


def _backward(ctx: Any, gradient: torch.Tensor) -> Any:
    others = [None] * (len(ctx.needs_input_grad) - 1)
    return ctx.linear.adjoint(gradient, *ctx.saved_tensors), *others


torch.library.register_autograd(UNFOLD, _backward, setup_context=_save_unfold, lib=LIBRARY)
torch.library.register_autograd(FOLD, _backward, setup_context=_save_fold, lib=LIBRARY)
