"""The launches that a GPU would get, without one."""

import torch

from torch_tritonops.kernels.addressing import Walk
from torch_tritonops.ops import OPS
from torch_tritonops.ops.record import Operand
from torch_tritonops.plans.plan import Request


def plan_for(op, tensor, *arguments):
    operand = Operand(tensor.shape, tensor.stride(), tensor.dtype, tensor.device, 0, lazy=False)
    return OPS[op].lower(Request(force=True), operand, *arguments)


def launch_of(case):
    (launch,) = plan_for(case.op, case.make_input("meta"), *case.arguments).launches
    return launch


def tile_of(launch):
    return next(argument.tile for argument in launch.arguments if isinstance(argument, Walk))


def meta(shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")
