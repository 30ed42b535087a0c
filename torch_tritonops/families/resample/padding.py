"""Padding that reflects or replicates the input. A negative width crops it."""

import functools
from typing import NamedTuple

from ...core.arguments import Arguments
from ...core.integers import maximum
from ...core.operand import Operand
from ...core.output_strides import suggested_strides
from ...core.plan import Decline, PlanBuilder
from .checks import OUT_OF_RANGE, WRONG_LENGTH, check_gradient, check_may_race, spatial_sizes
from .kernels import maps
from .kernels.patches import Functions
from .kernels.reducers import COPY, SUM
from .plan import plan_resampling
from .problem import Map, Resampling

_WIDEST = 2**29  # so that no sum of positions overflows


class _Edges(NamedTuple):
    before: int
    size: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    def geometry(self, arguments: Arguments) -> maps.Padding:
        return maps.Padding(*map(arguments.index, (self.before, self.size, self.padded)))


def lower_pad(
    reflects: bool, rank: int, plan: PlanBuilder, x: Operand, widths: tuple[int, ...]
) -> Operand:
    edges = _edges(reflects, spatial_sizes(x, rank), widths)
    y = _output(plan, x, tuple([each.padded for each in edges]))
    source = maps.reflected if reflects else maps.replicated
    functions = Functions(source, maps.itself, maps.itself, confine=maps.itself)
    found = tuple([Map(each.size, each.padded, 1, functions, each.geometry) for each in edges])
    plan_resampling(plan, Resampling((x,), (y,), found, COPY))
    return y


def lower_pad_backward(
    reflects: bool,
    rank: int,
    plan: PlanBuilder,
    gradient: Operand,
    x: Operand,
    widths: tuple[int, ...],
) -> Operand:
    edges = _edges(reflects, spatial_sizes(x, rank), widths)
    check_gradient(gradient, x, tuple([each.padded for each in edges]))
    check_may_race(plan)
    plan.visits_only(x, 0)
    result = _output(plan, x, x.sizes[-rank:])
    found = tuple(map(functools.partial(_aliases, reflects), edges))
    plan_resampling(plan, Resampling((gradient,), (result,), found, SUM))
    return result


def _output(plan: PlanBuilder, x: Operand, size: tuple[int, ...]) -> Operand:
    """Only on the CPU does ATen keep channels last."""
    sizes = *x.sizes[: -len(size)], *size
    keeps_format = plan.device.type == "cpu" and len(sizes) == len(size) + 2
    return plan.output(sizes, x.dtype, suggested_strides(sizes, [x]) if keeps_format else None)


def _edges(reflects: bool, size: tuple[int, ...], widths: tuple[int, ...]) -> list[_Edges]:
    """`widths` has a pair for each dim, the last dim's first."""
    if len(widths) != 2 * len(size):
        raise Decline(WRONG_LENGTH)
    edges = list(map(_Edges, widths[-2::-2], size, widths[::-2]))
    for each in edges:
        widest = each.size - 1 if reflects else _WIDEST
        is_valid = all(-_WIDEST <= width <= widest for width in (each.before, each.after))
        if not is_valid or each.padded < 1 or each.size > _WIDEST:
            raise Decline(OUT_OF_RANGE)
    return edges


def _aliases(reflects: bool, edges: _Edges) -> Map:
    """Each position gathers itself and the places in the padding that repeat it."""
    before, after = maximum(edges.before, 0), maximum(edges.after, 0)
    if reflects:
        source, count = maps.reflection_of, maps.count_reflections
        terms = 1 if before + after == 0 else 2 if before + after < edges.size - 1 else 3
    else:
        source, count = maps.replica_of, maps.count_replicas
        terms = edges.padded if edges.size == 1 else 1 + maximum(before, after)
    functions = Functions(source, maps.itself, maps.itself, tally=count)
    return Map(edges.padded, edges.size, terms, functions, edges.geometry)
