"""Unfold and fold as custom ops. Each takes the fields of a `Geometry` as its last arguments."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..dispatch.planning import PLAN_CACHE_SIZE
from .execution import Task
from .geometry import GEOMETRY_SCHEMA, Geometry
from .library import LIBRARY, define
from .problem import check_foldable, check_weight, fold_problem, unfold_problem


def run_unfold(image: torch.Tensor, *fields: Any) -> torch.Tensor:
    task = _unfold_task(image.shape, Geometry.of(fields))
    return task.run(image, image.new_empty(task.shape))


def _fake_unfold(image: torch.Tensor, *fields: Any) -> torch.Tensor:
    return image.new_empty(unfold_problem(image.shape, Geometry.of(fields)).matrix_shape)


def run_fold(
    matrix: torch.Tensor,
    weight: torch.Tensor | None,
    size: Sequence[int],
    reduce: str,
    *fields: Any,
) -> torch.Tensor:
    geometry = _checked(matrix, weight, fields)
    task = _fold_task(matrix.shape, tuple(size), reduce, geometry)
    return task.run(matrix, matrix.new_empty(task.shape), weight)


def _fake_fold(
    matrix: torch.Tensor,
    weight: torch.Tensor | None,
    size: Sequence[int],
    reduce: str,
    *fields: Any,
) -> torch.Tensor:
    geometry = _checked(matrix, weight, fields)
    return matrix.new_empty(fold_problem(matrix.shape, size, geometry).image_shape)


def _checked(matrix: torch.Tensor, weight: torch.Tensor | None, fields: Sequence[Any]) -> Geometry:
    geometry = Geometry.of(fields)
    check_foldable(matrix.dtype)
    if weight is not None:
        check_weight(weight, matrix, geometry)
    return geometry


@functools.lru_cache(PLAN_CACHE_SIZE)
def _unfold_task(shape: tuple[int, ...], geometry: Geometry) -> Task:
    return Task(unfold_problem(shape, geometry))


@functools.lru_cache(PLAN_CACHE_SIZE)
def _fold_task(
    shape: tuple[int, ...], size: tuple[int, ...], reduce: str, geometry: Geometry
) -> Task:
    return Task(fold_problem(shape, size, geometry), reduce)


def _mapped(op: Any, dims: int, tensor: torch.Tensor, dim: int, *rest: Any) -> torch.Tensor:
    """The mapped dim joins the batch. `dims` is how many follow a batch."""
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


UNFOLD = define(f"unfold(Tensor input, {GEOMETRY_SCHEMA}) -> Tensor", run_unfold, _fake_unfold)
FOLD = define(
    f"fold(Tensor input, Tensor? weight, SymInt[] size, str reduce, {GEOMETRY_SCHEMA}) -> Tensor",
    run_fold,
    _fake_fold,
)
torch.library.register_vmap(UNFOLD, _vmap_unfold, lib=LIBRARY)
torch.library.register_vmap(FOLD, _vmap_fold, lib=LIBRARY)
