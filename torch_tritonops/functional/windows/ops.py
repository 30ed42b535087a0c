"""Unfold and fold as custom ops. Each takes the fields of a `Geometry` as its last arguments."""

from collections.abc import Sequence
from typing import Any

import torch

from ...core.device.reducers import MEAN, SUM
from ...core.dtypes import accumulator_of
from ...core.operand import VECTOR_BYTES, Operand
from ...core.plan import Decline, PlanBuilder
from ...core.record import Function
from ...dispatch import routes
from ...families.windows.plan import Folding, plan_fold, plan_fold_with_workspace, plan_unfold
from ...runtime.planning import Entry
from ..geometry import GEOMETRY_SCHEMA, Geometry
from ..library import LIBRARY, define
from ..problem import check_foldable, check_weight, fold_problem, unfold_problem
from . import portable


def _lower_unfold(plan: PlanBuilder, image: Operand, *fields: Any) -> Operand:
    problem = unfold_problem(image.sizes, Geometry(*fields))
    matrix = plan.output(problem.matrix_shape, image.dtype)
    plan_unfold(plan, matrix, image, problem.window, problem.layout)
    return matrix


def _lower_fold(
    plan: PlanBuilder,
    matrix: Operand,
    weight: Operand | None,
    size: Sequence[int],
    reduce: str,
    *fields: Any,
) -> Operand:
    check_foldable(matrix.dtype)
    problem = fold_problem(matrix.sizes, size, Geometry(*fields))
    reducer, wide = MEAN if reduce == "mean" else SUM, accumulator_of(matrix.dtype).to_real()
    lower = plan_fold if plan.has_out else plan_fold_with_workspace  # `out` promises no allocation
    image = plan.output(problem.image_shape, matrix.dtype)
    if weight and not (
        weight.dtype == wide and weight.is_contiguous and weight.alignment == VECTOR_BYTES
    ):
        raise Decline("the weight is not as the kernel reads it")
    lower(plan, image, matrix, Folding(problem.window, problem.layout, reducer, weight))
    return image


UNFOLD_ENTRY = Entry(Function("unfold", _lower_unfold))
FOLD_ENTRY = Entry(Function("fold", _lower_fold))


def launch_unfold(image: torch.Tensor, *fields: Any) -> torch.Tensor | None:
    return routes.execute(UNFOLD_ENTRY, image, *fields)


def launch_fold(
    matrix: torch.Tensor, weight: torch.Tensor | None, *rest: Any
) -> torch.Tensor | None:
    if weight is not None:
        _checked(matrix, weight, rest[2:])
        weight = weight.to(accumulator_of(matrix.dtype).to_real()).contiguous()
        if weight.storage_offset() * weight.itemsize % VECTOR_BYTES:
            weight = weight.clone()
    return routes.execute(FOLD_ENTRY, matrix, weight, *rest)


def _portable_unfold(image: torch.Tensor, *fields: Any) -> torch.Tensor:
    problem = unfold_problem(image.shape, Geometry.of(fields))
    return portable.unfold_into(image.new_empty(problem.matrix_shape), image, problem)


def _portable_fold(
    matrix: torch.Tensor,
    weight: torch.Tensor | None,
    size: Sequence[int],
    reduce: str,
    *fields: Any,
) -> torch.Tensor:
    problem = fold_problem(matrix.shape, size, _checked(matrix, weight, fields))
    image = matrix.new_empty(problem.image_shape)
    return portable.fold_into(image, matrix, problem, weight, reduce)


def _fake_unfold(image: torch.Tensor, *fields: Any) -> torch.Tensor:
    return image.new_empty(unfold_problem(image.shape, Geometry.of(fields)).matrix_shape)


def _fake_fold(matrix: torch.Tensor, weight: torch.Tensor | None, *rest: Any) -> torch.Tensor:
    geometry = _checked(matrix, weight, rest[2:])
    return matrix.new_empty(fold_problem(matrix.shape, rest[0], geometry).image_shape)


def _checked(matrix: torch.Tensor, weight: torch.Tensor | None, fields: Sequence[Any]) -> Geometry:
    geometry = Geometry.of(fields)
    check_foldable(matrix.dtype)
    if weight is not None:
        check_weight(weight, matrix, geometry)
    return geometry


def _mapped(op: Any, dims: int, tensor: torch.Tensor, dim: int, *rest: Any) -> torch.Tensor:
    """Run the op with the mapped dim joined to the batch. `dims` is how many follow a batch."""
    tensor = tensor.movedim(dim, 0)
    if tensor.ndim == dims:
        op(tensor[0], *rest)  # raises, as it would for one sample
    result: torch.Tensor = op(tensor.flatten(0, 1) if tensor.ndim > dims + 1 else tensor, *rest)
    return result.unflatten(0, tensor.shape[:2]) if tensor.ndim > dims + 1 else result


def _vmap_unfold(info: Any, mapped: Any, image: torch.Tensor, *fields: Any) -> Any:
    return _mapped(UNFOLD, len(fields[0]) + 1, image, mapped[0], *fields), 0


def _vmap_fold(info: Any, mapped: Any, matrix: torch.Tensor, weight: Any, *rest: Any) -> Any:
    if mapped[1] is None:
        return _mapped(FOLD, 2, matrix, mapped[0], weight, *rest), 0
    matrices = [matrix] * info.batch_size if mapped[0] is None else matrix.unbind(mapped[0])
    pairs = zip(matrices, weight.unbind(mapped[1]), strict=True)
    return torch.stack([FOLD(*pair, *rest) for pair in pairs]), 0


UNFOLD = define(
    f"unfold(Tensor input, {GEOMETRY_SCHEMA}) -> Tensor",
    launch_unfold,
    _portable_unfold,
    _fake_unfold,
)
FOLD = define(
    f"fold(Tensor input, Tensor? weight, SymInt[] size, str reduce, {GEOMETRY_SCHEMA}) -> Tensor",
    launch_fold,
    _portable_fold,
    _fake_fold,
)
torch.library.register_vmap(UNFOLD, _vmap_unfold, lib=LIBRARY)
torch.library.register_vmap(FOLD, _vmap_fold, lib=LIBRARY)
