"""The plans that a GPU would get, without one."""

from typing import NamedTuple

import torch

from torch_tritonops.core.device.addressing import Nest
from torch_tritonops.core.operand import Operand
from torch_tritonops.core.plan import Device, Launch, PlanBuilder, Policy
from torch_tritonops.core.tiles import Tile
from torch_tritonops.dispatch.schema import entry_for
from torch_tritonops.families import OPS
from torch_tritonops.runtime.planning import Description

H100 = Device(memory_bytes=2**62)
"""With room for any result, so that the plans of the largest sizes can be seen."""


class Planned(NamedTuple):
    result: Operand  # the first
    steps: tuple
    workspace: list

    @property
    def launches(self):
        return [step for step in self.steps if isinstance(step, Launch)]


def planned(
    lower, *arguments, scalars=(), device=H100, force=True, in_place=False, on_host=(), **policy
):
    """Each tensor is taken to be aligned."""
    call = Description()

    def described(x, is_scalar=False):
        if isinstance(x, list):
            return tuple(map(described, x))
        if isinstance(x, torch.Tensor):
            return call.tensor(x.shape, x.stride(), x.dtype, x.device, 0, lazy=False)
        return call.scalar(type(x)) if is_scalar and x is not None else x

    arguments = [described(each, at in scalars) for at, each in enumerate(arguments)]
    builder = PlanBuilder(
        call.operands, device, Policy(force=force, cudnn=True, **policy), (), in_place, on_host
    )
    plan = builder.build(lower(builder, *arguments))
    slot = next(each for each in plan.results if each is not None)
    workspace = [each for each in plan.allocations if each.slot not in plan.results]
    return Planned([*call.operands, *plan.allocations][slot], plan.steps, workspace)


def plan_for(op, *arguments, **facts):
    """It takes every argument of ATen's, defaults too."""
    scalars = {at for each in OPS[op].overloads for at in entry_for(OPS[op], each).scalars}
    return planned(OPS[op].lower, *arguments, scalars=scalars, **facts)


def kernels_of(op, *arguments, **facts):
    return [each.variant.kernel.__name__ for each in plan_for(op, *arguments, **facts).launches]


def plan_of(case, **facts):
    """For a case of the benchmark."""
    facts |= {"deterministic": case.deterministic, "in_place": case.in_place}
    return plan_for(case.op, *case.aten_arguments(case.make_inputs("meta")), **facts)


def launch_of(case):
    (launch,) = plan_of(case).launches
    return launch


def records_in(tree, kind):
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, tuple):
        for branch in tree:
            yield from records_in(branch, kind)


def tile_of(launch):
    """None for the kernels that move words."""
    return next(records_in(launch.variant.parameters, Tile), None)


def bits_of(launch):
    return next(records_in(launch.variant.parameters, Nest)).bits


def pointers_of(launch):
    """Each one's slot and the type that it leads to, in the kernel's order."""
    passed = launch.variant.passed
    return [(launch.values[each.entry], each.type[1:]) for each in passed if each[0] == "*"]


def meta(shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")
