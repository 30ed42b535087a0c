"""Any strides and dtypes: ATen's promotion, its result's strides, and no stray access."""

import itertools
import random

import pytest
import torch

from tests.families.elementwise.support import CALLS, check, check_accesses, values
from tests.support.checks import variants_loaded
from tests.support.planning import meta, plan_for, records_in
from tests.support.tensors import laid_out
from torch_tritonops.core.operand import Operand
from torch_tritonops.core.plan import Decline, Scalar
from torch_tritonops.core.tiles import Tile
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.ops.promotion import common_dtype
from torch_tritonops.families.expressions.schedule.in_order_tiles import Access

pytestmark = pytest.mark.gate

DTYPES = OPS["add"].dtypes


def test_promotion_is_atens():
    def kinds():
        for dtype in DTYPES:
            yield meta((2,), dtype), Operand((2,), (1,), dtype)
            yield meta((), dtype), Operand((), (), dtype)
        for dtype in *DTYPES, torch.float64:
            yield meta((), dtype), Scalar(0, float, dtype)
        yield from ((number, Scalar(0, type(number))) for number in (True, 1, 1.0))

    for (a, first), (b, second) in itertools.product(kinds(), repeat=2):
        if isinstance(first, Operand):
            try:
                assert common_dtype(first, second) == torch.result_type(a, b), (first, second)
            except Decline:
                assert (type(b), a.is_floating_point()) == (float, False)
    three = [Operand((2,), (1,), torch.bool), *(Operand((), (), each) for each in DTYPES[3:5])]
    assert common_dtype(*three) == torch.int16


def random_operand(chance, shape, dtype):
    kept = [size if chance.random() < 0.8 else 1 for size in shape]
    tensor = values(kept[chance.choice([0, 0, 0, 1, len(shape)]) :], dtype)
    order = chance.sample(range(tensor.ndim), tensor.ndim) if chance.random() < 0.5 else None
    spacing = (chance.choice(each) for each in ([1, 1, 1, 2], [0, 0, 1, 8], [0, 0, 1, 4]))
    tensor = laid_out(tensor, order, *spacing)
    return tensor.expand(shape) if chance.random() < 0.3 else tensor


def check_random_call(chance, shape):
    call = CALLS[chance.choice(["add", "mul 3", "lt", "where", "addcmul", "threshold_backward"])]
    dtype = chance.choice([each for each in call.dtypes if each is not torch.bool])
    inputs = []
    for name in call.parameters:
        own = chance.choice(call.dtypes) if inputs and chance.random() < 0.25 else dtype
        inputs.append(random_operand(chance, shape, torch.bool if name == "mask" else own))
    check_accesses(call.op, call.function, *inputs)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(20))
def test_small_random_layouts(seed):
    chance = random.Random(seed)
    for _ in range(40):
        shape = [chance.choice([1, 1, 2, 3, 4, 7, 8]) for _ in range(chance.randint(0, 5))]
        check_random_call(chance, shape)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("seed", range(30))
def test_large_random_layouts(seed):
    """Only these are transposed, or have rows from any loop but the slowest."""
    chance = random.Random(seed)
    for _ in range(4):
        shape = [chance.choice([2, 3, 5, 8, 12, 33, 40]) for _ in range(chance.randint(1, 3))]
        shape.append(2**17 // torch.Size(shape).numel() + chance.randint(1, 40))
        check_random_call(chance, chance.sample(shape, len(shape)))


def matrix(rows, columns, dtype=torch.bfloat16):
    return values((rows, columns), dtype)


# The inputs, and the tile's shape and what it serves, unless it is transposing.
KERNELS = {
    "vectors": (lambda: (matrix(130, 1024), matrix(1, 1024)), (2, 1024), Access.WHOLE),
    "one for each vector": (lambda: (matrix(130, 1), matrix(130, 1024)), (2, 1024), Access.WHOLE),
    "copies of a tile": (lambda: (matrix(1, 2048).expand(67, -1), 2), (2, 1024), Access.WHOLE),
    "odd rows": (lambda: (matrix(132, 1001), matrix(1, 1001)), (4, 512), Access.SCATTERED),
    "skewed rows": (lambda: (matrix(132, 1003)[:, 3:], 2), (4, 512), Access.SCATTERED),
    "a step": (lambda: (matrix(132, 2000)[:, 1::2], matrix(132, 1)), (4, 512), Access.SCATTERED),
    "a step alone": (lambda: (matrix(132, 2000)[:, ::2], 2), (4, 512), Access.SCATTERED),
    "a step in odd rows": (lambda: (matrix(132, 1999)[:, ::2], 2), (4, 512), Access.SCATTERED),
    "an odd count": (lambda: (matrix(133, 1001), matrix(133, 1)), (8, 128), Access.SCATTERED),
    "interleaved": (lambda: (matrix(5, 30000), matrix(30000, 5).T), (8, 128), Access.SCATTERED),
    "transposed": (lambda: (matrix(200, 680), matrix(680, 200).T), (64, 64), None),
    "transposed and odd": (lambda: (matrix(201, 677), matrix(677, 201).T), (32, 128), None),
    "both transposed": (lambda: (matrix(200, 681)[:, 1:], matrix(680, 201).T[1:]), (64, 64), None),
}


@pytest.mark.sampled(5)
@pytest.mark.parametrize(("make", "shape", "serves"), KERNELS.values(), ids=KERNELS)
def test_each_kind_of_tile(make, shape, serves, gpu_tiles):
    with variants_loaded() as variants:
        check_accesses("mul", torch.mul, *make())
    (variant,) = variants
    assert next(records_in(variant.parameters, Tile))[:2] == shape
    assert (None if variant.kernel.__name__ == "tiled" else variant.parameters[-1]) == serves


def test_strides_of_dims_of_size_one_are_atens():
    for strides in itertools.product([1, 3, 6], repeat=3):
        x = values((99,)).as_strided((2, 3, 1, 1), (3, *strides))
        check("neg", torch.neg, x)
        check(
            "add", torch.add, x, values((2, 3, 1, 1)).contiguous(memory_format=torch.channels_last)
        )
        check("mul", torch.mul, x, 2)


def test_more_than_two_billion_elements_take_several_launches():
    launches = plan_for("mul", meta((2**31 + 5, 3), torch.bfloat16), meta((3,))).launches
    assert len(launches) == 4


@pytest.mark.parametrize("shape", [(300, 7), (3, 700), (2101,)], ids=str)
def test_those_launches_cover_the_call(shape, monkeypatch, fresh_plans):
    monkeypatch.setattr(
        "torch_tritonops.families.expressions.schedule.pointwise_launch._MOST_ELEMENTS", 500
    )
    check_accesses("add", torch.add, values(shape, torch.half), values(shape[-1:]))


@pytest.mark.gpu
def test_offsets_pass_two_billion():
    x = torch.ones(2**31 + 2**20, dtype=torch.uint8, device="cuda").view(-1, 1024)
    row = torch.arange(1024, device="cuda").byte()
    check("add", torch.add, x, row)
    check("add", torch.add, x[:: 2**11, :999], row[:999])
    check("add", torch.add, x[2**11 :: 2**11].T, x[:1024])
