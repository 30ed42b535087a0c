"""Gives each kernel a bad index on the GPU. An assert ends a process, so each has its own."""

import functools
import os

import torch

import torch_tritonops as tto
from tests.families.opinfos import OPINFOS
from tests.support.checks import tensors_among


def call(op, sample, bad):
    info = OPINFOS[op]
    tensor, *arguments = info.inputs(info.samples[sample])
    tensors_among(*arguments)[0].view(-1)[3] = bad
    with tto.enable(force=True) as report:
        info.op(tensor, *arguments)
    assert report[op].accelerated


def columns():
    with tto.enable(compile="wait"):
        torch.ones(2048, 9, device="cuda")[:, torch.arange(2000, device="cuda")]


def on_chip():
    ones = torch.ones(8192, 64, device="cuda")
    with tto.enable(compile="wait"):
        ones.scatter_add(1, 64 * ones.long(), ones)


def offsets():
    tto.functional.offsets(torch.arange(7, device="cuda"), (2, 3), (3, 1))


CALLS = [
    functools.partial(call, *each)
    for each in [
        ("gather", "typical", -1),
        ("index_select", "typical", 2**32 + 1),
        ("index", "typical", -17),
        ("scatter", "typical", 16),
        ("scatter", "typical_value", -1),
        ("scatter_add", "typical", -(2**63)),
        ("index_add", "typical", -1),
        ("index_copy", "typical", -1),
        ("index_put", "typical_summed", 16),
        ("index", "apart", 5),
        ("scatter_reduce", "typical", 16),
        ("index_reduce", "typical", -1),
    ]
]

if __name__ == "__main__":
    for function in [*CALLS, columns, on_chip, offsets]:
        if not os.fork():
            try:
                function()
                torch.cuda.synchronize()
                outcome = f"{function} passed"
            except Exception as error:
                outcome = "asserted" if "device-side assert" in str(error) else repr(error)
            os.write(1, f"{outcome}\n".encode())
            os._exit(0)
    for _ in range(len(CALLS) + 3):
        os.wait()
