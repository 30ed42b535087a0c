"""Padding that reflects or replicates the input. A negative width crops it."""

from ...core.operand import Operand
from ...core.output_strides import suggested_strides
from ...core.plan import Decline, PlanBuilder
from .checks import OUT_OF_RANGE, WRONG_LENGTH, check_gradient, check_may_race, spatial_sizes
from .kernels.recipes import COPY, SUM
from .padding_maps import Edges, aliases, originals
from .plan import plan_resampling
from .problem import Resampling

_WIDEST = 2**29  # so that no sum of positions overflows


def lower_pad(
    mode: str, rank: int, plan: PlanBuilder, x: Operand, widths: tuple[int, ...]
) -> Operand:
    edges = _edges(mode, spatial_sizes(x, rank), widths)
    y = _output(plan, x, tuple([each.padded for each in edges]))
    found = tuple([originals(mode, each) for each in edges])
    plan_resampling(plan, Resampling((x,), (y,), found, COPY))
    return y


def lower_pad_backward(
    mode: str,
    rank: int,
    plan: PlanBuilder,
    gradient: Operand,
    x: Operand,
    widths: tuple[int, ...],
) -> Operand:
    edges = _edges(mode, spatial_sizes(x, rank), widths)
    check_gradient(gradient, x, tuple([each.padded for each in edges]))
    check_may_race(plan)
    plan.visits_only(x, 0)
    result = _output(plan, x, x.sizes[-rank:])
    found = tuple([aliases(mode, each) for each in edges])
    plan_resampling(plan, Resampling((gradient,), (result,), found, SUM))
    return result


def _output(plan: PlanBuilder, x: Operand, size: tuple[int, ...]) -> Operand:
    """Return the padded result. Only on the CPU does ATen keep channels last."""
    sizes = *x.sizes[: -len(size)], *size
    keeps_format = plan.device.type == "cpu" and len(sizes) == len(size) + 2
    return plan.output(sizes, x.dtype, suggested_strides(sizes, [x]) if keeps_format else None)


def _edges(mode: str, size: tuple[int, ...], widths: tuple[int, ...]) -> list[Edges]:
    """Return each dim's edges, or decline as ATen refuses.

    `widths` has a pair for each dim, the last dim's first.
    """
    if len(widths) != 2 * len(size):
        raise Decline(WRONG_LENGTH)
    edges = list(map(Edges, widths[-2::-2], size, widths[::-2]))
    for each in edges:
        widest = each.size - 1 if mode == "reflect" else _WIDEST
        is_valid = all(-_WIDEST <= width <= widest for width in (each.before, each.after))
        if not is_valid or each.padded < 1 or each.size > _WIDEST:
            raise Decline(OUT_OF_RANGE)
    return edges
