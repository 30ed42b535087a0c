"""The launches that a GPU would get, without one."""

import torch

from torch_tritonops.functional.execution import Task
from torch_tritonops.functional.filters.calls import CONVOLUTION, Call
from torch_tritonops.functional.filters.execution import describe_filtering
from torch_tritonops.functional.geometry import parse_geometry
from torch_tritonops.kernels.addressing import Nest, Tile, Walk
from torch_tritonops.layout import Layout
from torch_tritonops.ops import OPS
from torch_tritonops.ops.record import Operand
from torch_tritonops.plans.plan import Destination, Request
from torch_tritonops.plans.product_tiles import Gpu
from torch_tritonops.plans.staging import strides_along

FORCED = Request(force=True)
H100 = Gpu(132, 227 * 1024)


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


def function_launch(case, reduce="sum"):
    """For a case of the benchmark's functions."""
    (tensor,) = case.make_inputs("meta")
    source = Operand.of(tensor.shape, tensor.stride(), tensor.dtype, tensor.device, 0, lazy=False)
    stitched = getattr(case, "stitched", False)
    task = Task(case.problem, {"unfold": None, "fold": "mean" if stitched else reduce}[case.op])
    (launch,) = task.plan(source, stitched, 16).launches
    return launch


def filter_plans(call, shapes, dtype, tf32=False, gpu=H100):
    """For the image's gradient, the weight's, and the output."""

    def plan(wanted):
        # A repeating padding's gradient goes by way of one without padding.
        mode = call.geometry.padding_mode if wanted else "zeros"
        geometry = call.geometry._replace(padding_mode=mode)
        each = call._replace(wanted=wanted, shape=shapes[wanted], geometry=geometry)
        given, fastest = shapes[:wanted] + shapes[wanted + 1 :], 1 if call.channels_last else -1
        layouts = [Layout(sizes, strides_along(sizes, fastest), dtype.itemsize) for sizes in given]
        filtering = describe_filtering(each, each.describe(*given), layouts, dtype, tf32)
        return call.family.plan(filtering, gpu, FORCED)

    return list(map(plan, range(3)))


def convolution_plans(workload, dtype=torch.bfloat16, tf32=False, gpu=H100):
    image, kernel, groups = tuple(workload["shape"]), workload["kernel"], workload.get("groups", 1)
    rank, mode = len(image) - 2, workload.get("padding_mode", "zeros")
    options = kernel, 1, workload["padding"], workload["stride"], mode, "columns"
    call = Call(CONVOLUTION, 2, (), True, groups, parse_geometry(rank, *options))
    weight = workload["out_channels"], image[1] // groups, *[kernel] * rank
    shapes = [image, weight, call.describe(image, weight).output_shape]
    return filter_plans(call, shapes, dtype, tf32, gpu)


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
