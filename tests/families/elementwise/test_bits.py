"""ATen's bits, over every value of 16 bits and millions of the others. Only a GPU has them."""

import itertools

import pytest
import torch

from tests.families.elementwise.support import CALLS, FLOATS, OF_FLOATS, check
from tests.support.tensors import laid_out, random_bits

pytestmark = [pytest.mark.gpu, pytest.mark.gate]

SIDE = 2048

each_case = pytest.mark.parametrize(
    ("call", "dtype"),
    [
        pytest.param(call, dtype, id=f"{name}-{dtype}")
        for name, call in OF_FLOATS.items()
        for dtype in FLOATS
    ],
)


def special(dtype):
    limits = torch.finfo(dtype)
    sizes = 0, limits.tiny * limits.eps, limits.tiny / 2, limits.tiny, 0.1, 1, 3, limits.max
    positive = torch.tensor([*sizes, torch.inf, torch.nan], dtype=dtype, device="cuda")
    integers = positive.view(getattr(torch, f"int{limits.bits}"))
    integers = torch.cat([integers, integers[-2:] + 1])  # a signalling NaN, and a payload
    return torch.cat([integers, integers ^ torch.iinfo(integers.dtype).min]).view(dtype)


def matrix(dtype):
    """In equal parts, in a random order: any bits, ordinary values, special ones, and a sweep
    that has every value of 16 bits."""
    if dtype is torch.bool:
        return torch.rand(SIDE, SIDE, device="cuda") < 0.5
    count, specials = SIDE**2 // 4, special(dtype)
    sweep = torch.arange(count, device="cuda")
    parts = (
        random_bits((count,), dtype),
        4 * torch.randn(count, dtype=dtype, device="cuda"),
        specials[torch.randint(len(specials), (count,), device="cuda")],
        (sweep.short() if dtype.itemsize == 2 else (4099 * sweep).int()).view(dtype),
    )
    return torch.cat(parts)[torch.randperm(SIDE**2, device="cuda")].view(SIDE, SIDE)


@each_case
def test_against_each_of_atens_kernels(call, dtype):
    """It has one for dense operands and one for strided ones, which are compiled apart."""
    first, *others = call.inputs(matrix, dtype)
    check(call.op, call.function, first, *others)
    check(call.op, call.function, laid_out(first, gap=1), *others)
    if others:
        check(call.op, call.function, first.T, *others)


_OF_ONE_DTYPE = "lerp", "_prelu_kernel", "_prelu_kernel_backward"


@pytest.mark.parametrize(
    "name",
    [name for name, x in OF_FLOATS.items() if x.parameters[1:] and x.op not in _OF_ONE_DTYPE],
)
def test_mixed_dtypes(name):
    call = CALLS[name]
    for pair in itertools.combinations(FLOATS, 2):
        turns = itertools.cycle(pair)
        dtypes = [torch.bool if each == "mask" else next(turns) for each in call.parameters]
        check(call.op, call.function, *map(matrix, dtypes))


@pytest.mark.parametrize("name", [name for name, x in OF_FLOATS.items() if x.parameters == ["x"]])
def test_a_sweep_through_float32(name):
    """Of an op with one operand, so each exponent and sign comes with many mantissas."""
    sweep = torch.arange(2**24, dtype=torch.int32, device="cuda") * 257
    check(CALLS[name].op, CALLS[name].function, sweep.view(torch.float32))
