"""The launches that a GPU would get, without one."""

import torch

from torch_tritonops.kernels.addressing import Walk
from torch_tritonops.ops import OPS
from torch_tritonops.ops.record import Operand
from torch_tritonops.plans.plan import Request


def plan_for(op, tensor, *arguments):
    operand = Operand.of(tensor.shape, tensor.stride(), tensor.dtype, tensor.device, 0, lazy=False)
    return OPS[op].lower(Request(force=True), operand, *arguments)


def launch_of(case):
    (launch,) = plan_for(case.op, case.make_input("meta"), *case.arguments).launches
    return launch


def tile_of(launch):
    return next(each.tile for each in launch.variant.parameters if isinstance(each, Walk))


def element_of(launch):
    return launch.variant.parameters[0].type.removeprefix("*")


def meta(shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")
