"""The launches that a GPU would get, without one."""

import torch

from torch_tritonops.kernels.addressing import Nest, Tile, Walk
from torch_tritonops.ops import OPS
from torch_tritonops.ops.record import Operand
from torch_tritonops.plans.plan import Destination, Request

FORCED = Request(force=True)


def plan_for(op, *arguments, request=FORCED):
    """It takes every argument of ATen's, defaults too."""

    def described(x):
        if isinstance(x, list):
            return tuple(map(described, x))
        if isinstance(x, torch.Tensor):
            return Operand.of(x.shape, x.stride(), x.dtype, x.device, 0, lazy=False)
        return x

    return OPS[op].lower(request, *map(described, arguments))


def plan_of(case, request=FORCED):
    request = request._replace(deterministic=case.deterministic)
    if case.in_place or case.op == "copy_":
        request = request._replace(destination=Destination.SELF)
    return plan_for(case.op, *case.aten_arguments(case.make_inputs("meta")), request=request)


def launch_of(case):
    (launch,) = plan_of(case).launches
    return launch


def tile_of(launch):
    """None for the transpose in words."""
    tiles = (each.tile if isinstance(each, Walk) else each for each in launch.variant.parameters)
    return next((each for each in tiles if isinstance(each, Tile)), None)


def bits_of(launch):
    """Those of an index and of an offset."""
    loops = next(each for each in launch.variant.parameters if isinstance(each, Walk | Nest))
    loops = getattr(loops, "numbering", loops)
    return loops.index_bits, loops.offset_bits


def elements_of(launch):
    """The type that each pointer leads to, by slot."""
    pointers = {launch.values[p.index]: p.type[1:] for p in launch.variant.passed if p.is_pointer}
    return [pointers[slot] for slot in sorted(pointers)]


def meta(shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")
