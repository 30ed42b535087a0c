"""Calls of one family, at odd sizes and in many layouts, for compute-sanitizer to watch."""

import itertools
import sys

import torch
import torch.nn.functional as F

import torch_tritonops as tto
from benchmarks.assorted import image_assorted
from benchmarks.families.indexed.subscripts import image_lookups
from benchmarks.families.resample.cases import image_resamplings
from tests.families.conv.support import Convolution, DynamicFilter, operands_for, with_gradients
from tests.families.opinfos import OPINFOS
from tests.families.reduce.support import SCHEDULES
from tests.families.windows.support import MODES, ORDERS, Windows, by_kernels
from tests.support import DEVICE
from tests.support.checks import ELEMENTWISE, accelerated
from tests.support.tensors import LAYOUTS, random_tensor
from torch_tritonops.families import OPS


def samples(shard):
    infos = list(OPINFOS.values())[shard::3]
    for info in infos:
        for name, sample in info.samples.items():
            info.op(*info.inputs(sample))
            tensor, *arguments = info.inputs(sample, torch.bfloat16)
            for layout in LAYOUTS.values() if name in ("typical", "long_runs") else ():
                info.op(layout(tensor), *arguments)
    return [info.name for info in infos]


def indexed():
    ids = (1000 ** torch.rand(2**19 + 3, device=DEVICE)).long()  # with hot rows
    table, terms = random_tensor((1000, 12)), random_tensor((len(ids), 12))
    table.index_add_(0, ids, terms).index_put_((ids,), terms, accumulate=True)
    random_tensor((701, 1001)).index_select(1, ids[:5000])
    tto.functional.offsets(ids[::3], (10, 20, 5), (1, 10, 200))
    crowded = torch.randint(77, (3001, 333), device=DEVICE)  # which is summed on chip
    for dtype in torch.bfloat16, torch.float32:
        random_tensor((3001, 77), dtype).scatter_add_(1, crowded, random_tensor((3001, 333), dtype))
        rows = random_tensor((1000, 37), dtype)
        rows.index_reduce_(0, ids[:5001], random_tensor((5001, 37), dtype), "amax")
        mask = torch.rand(1000, device=DEVICE) < 0.3
        rows[mask] = rows[mask]
    lookups = called(image_lookups("odd", "bfloat16", [3, 5, 37, 41]))
    return ["index_add", "index_put", "index_select", "scatter_add", "index_reduce", *lookups]


def copies():
    for dtype, shape in itertools.product(
        (torch.uint8, torch.bfloat16, torch.float32), [(3, 513, 259), (67, 45, 61)]
    ):
        large = random_tensor(shape, dtype)
        large.mT.contiguous(), large[..., 1:].clone(), large.flip(0, 2), large.roll(5, 1)
        F.pad(large.mT, (1, 2, 3, -1)), torch.cat([large, large[..., ::2]], 2)
    for dtype in torch.uint8, torch.bfloat16:
        random_tensor((4, 3, 110, 110), dtype).movedim(1, 3).contiguous()
    odd = random_tensor((2**18 + 7,), torch.bfloat16)
    -odd[::2], -odd[:-1].clone()[1::2], odd[: 511 * 513].view(511, 513).T[:, 1:] * odd[:510]
    return ["copy_", "flip", "roll", "constant_pad_nd", "cat", "neg", "mul"]


@by_kernels()
def windows():
    for mode, layout in zip(MODES, ORDERS + ORDERS[1:2], strict=True):
        each = Windows.of((12, 16), (3, 8), 1, (2, 8), (1, 8), mode=mode, layout=layout)
        matrix = each.unfold(random_tensor((2, 16, 12, 16), torch.bfloat16))
        each.fold(matrix, reduce="mean", weight=random_tensor((3, 8)))
    for each in (
        Windows.of((7, 9), 5, padding=4, mode="circular"),
        Windows.of((21, 26, 37), 8, stride=6),
    ):
        each.fold(each.unfold(random_tensor((2, 3, *each.size), torch.bfloat16)))
    for size, weight in ((21, 20, 28), None), ((13, 18, 23), "gaussian"):
        volume = random_tensor((2, 9, *size))
        tto.functional.map_windows(torch.neg, volume, 8, 4, weight=weight, padding=4)
    return []


def filters():
    strided = Windows.of((9, 11), 3, padding=1, stride=2)
    layers = Convolution(strided, 24, 40), Convolution(strided, 1, 1, 40)
    for filter in *layers, DynamicFilter(strided, 20, 2):
        operands = operands_for(filter, 7, torch.bfloat16)
        with_gradients(filter, operands, filter(*operands))
    return []


def reductions():
    for case, _ in SCHEDULES.values():
        with tto.disable():
            inputs = case.make_inputs(DEVICE)
        accelerated(case.op)(case.function())(*inputs)
    return [case.op for case, _ in SCHEDULES.values()]


def resamplings(is_last):
    return called(image_resamplings("odd", "bfloat16", [3, 10, 13, 19], is_last))


def assorted():
    shapes = [3, 10, 13, 19], [1, 2, 1, 40001]
    return called(x for shape in shapes for x in image_assorted("odd", "bfloat16", shape))


def called(cases):
    cases = list(cases)
    for case in cases:
        accelerated(case.op)(case.function())(*case.make_inputs(DEVICE))
    return [case.op for case in cases]


PARTS = {
    **{f"samples-{shard}": lambda shard=shard: samples(shard) for shard in range(3)},
    **{part.__name__: part for part in (indexed, copies, windows, filters, reductions, assorted)},
    "resamplings": lambda: resamplings(False),
    "resamplings-channels-last": lambda: resamplings(True),
}

if __name__ == "__main__":
    with tto.enable(force=True) as report:
        ops = set(PARTS[sys.argv[1]]())
        ops -= {name for name, op in OPS.items() if op.needs_gate and not tto.is_enabled(name)}
    torch.cuda.synchronize()
    # The program's own arithmetic and casts reach some ops too, and part of that is declined.
    assert all(report[op].accelerated for op in ops), report
    assert not any(report[op].declined for op in set(report) - {"copy_", *ELEMENTWISE}), report
