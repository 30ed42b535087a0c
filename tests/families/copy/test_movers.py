"""What is particular to `cat`, `roll`, `flip` and padding."""

import random

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.families.copy.opinfos import CAT, FLIP, PAD, ROLL
from tests.support import DEVICE
from tests.support.checks import accelerated, check_against_reference, declined
from tests.support.planning import H100, kernels_of, meta, plan_for
from tests.support.tensors import assert_same_bits, laid_out, random_tensor
from torch_tritonops.core.plan import Decline
from torch_tritonops.dispatch import routes


def ambiguous(chance, shape):
    """Dims of size 1, gaps and strides of 0 are where a memory format is hard to tell."""
    rank = len(shape)
    channels_last = sorted(range(rank), key=lambda dim: dim == 1)
    order = chance.choice([range(rank), channels_last, chance.sample(range(rank), rank)])
    tensor = laid_out(torch.zeros(shape, device=DEVICE), order, chance.choice([1, 1, 2]))
    if chance.random() < 0.2 and tensor.numel():
        return tensor.narrow(chance.randrange(rank), 0, 1).expand(shape)
    return tensor


@pytest.mark.parametrize("info", [CAT, ROLL, FLIP, PAD], ids=lambda info: info.name)
def test_the_planned_strides_are_atens(info):
    chance = random.Random(0)
    for _ in range(1500):
        shape = chance.choices([0, 1, 2, 3], [1, 10, 10, 10], k=chance.choice([2, 3, 4, 4, 5]))
        tensor, dims = ambiguous(chance, shape), chance.sample(range(len(shape)), 2)
        amounts = [chance.choice([0, 0, 1, 2]) for _ in range(3)]
        arguments = {
            "cat": ([ambiguous(chance, shape)], dims[0]),
            "roll": (amounts[:2], dims),
            "flip": (dims,),
            "constant_pad_nd": ([*amounts, -chance.randint(0, shape[-2])], 0),
        }[info.name]
        inputs = ([tensor, *arguments[0]], dims[0]) if info is CAT else (tensor, *arguments)
        try:
            plan = plan_for(info.name, *inputs, device=H100._replace(type=DEVICE))
        except Decline:
            assert info is PAD
            continue
        native = info.op(tensor, *arguments)
        assert plan.result[:2] == (native.shape, native.stride())


@pytest.mark.parametrize(
    ("op", "arguments"),
    [("roll", ((1, 2, 3), (1, 2, 3))), ("flip", ((1, 3),)), ("constant_pad_nd", ((1,) * 6, 5))],
)
def test_all_dims_take_one_launch(op, arguments):
    assert len(plan_for(op, meta((8, 56, 56, 96)), *arguments).launches) == 1


def test_a_flattened_roll_of_a_permuted_tensor_is_left_to_aten():
    tensor = random_tensor((3, 4)).T
    with declined("roll", "a flattened roll's input is not contiguous", force=True):
        result = tensor.roll(5)
    assert_same_bits(result, tensor.roll(5))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.bfloat16, 0.1),
        (torch.float16, -torch.inf),
        (torch.float32, torch.nan),
        (torch.float64, -0.0),
        (torch.int64, -(2**63)),
        (torch.uint8, 255),
        (torch.bool, 2),
        (torch.complex64, 1 - 2j),
        (torch.complex128, 1 - 2j),
    ],
    ids=str,
)
@pytest.mark.parametrize("amounts", [(1, 2), (8, 16)], ids=["narrow", "widened"])
@pytest.mark.both_routes
def test_the_padding_is_the_value_as_aten_converts_it(dtype, value, amounts):
    tensor = random_tensor((3, 8), dtype)
    result = check_against_reference(PAD, tensor, amounts, value)
    assert_same_bits(result, PAD.op(tensor, amounts, value))


def test_a_crop_far_into_a_broadcast():
    row = random_tensor((3, 1))
    with accelerated("constant_pad_nd"):
        result = F.pad(row.expand(3, 2**33), (2 - 2**33, 1), value=7)
    assert_same_bits(result, F.pad(row.expand(3, 2), (0, 1), value=7))


@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.float32, torch.bfloat16),
        (torch.float16, torch.float64, torch.float32),
        (torch.uint8, torch.bfloat16),
    ],
    ids=str,
)
def test_cat_promotes_as_it_moves(dtypes):
    tensors = [random_tensor((3, 4, 8), dtype) for dtype in dtypes]
    with accelerated("cat"):
        result = torch.cat(tensors, 1)
    assert_same_bits(result, torch.cat(tensors, 1))


@pytest.mark.parametrize(
    ("dtypes", "reason"),
    [
        ((torch.float16, torch.bfloat16), "no input has the promoted dtype"),
        ((torch.float32, torch.complex64), "the cast is not among floats, integers and bools"),
    ],
    ids=str,
)
def test_other_promotions_are_left_to_aten(dtypes, reason):
    tensors = [random_tensor((3, 4), dtype) for dtype in dtypes]
    with declined("cat", reason, force=True):
        result = torch.cat(tensors)
    assert_same_bits(result, torch.cat(tensors))


def test_an_empty_vector_has_a_say_in_cats_dtype():
    tensors = torch.tensor([], device=DEVICE), random_tensor((2, 3), torch.bfloat16).T
    with accelerated("cat"):
        result = torch.cat(tensors)
    assert_same_bits(result, tensors[1].float())


def test_cat_into_a_narrower_out_is_left_to_aten():
    tensors = random_tensor((4,), torch.bfloat16), random_tensor((4,))
    out = torch.empty(8, dtype=torch.bfloat16, device=DEVICE)
    with declined("cat", "out has another dtype or device", force=True):
        torch.cat(tensors, out=out)
    assert_same_bits(out, torch.cat(tensors).bfloat16())


def test_a_stack_of_differently_laid_out_gradients():
    """As in attention's backward. They are large enough to be copied one by one."""
    q, k, v = (random_tensor((4, 4, 49, 1024)) for _ in range(3))
    k = laid_out(k, (0, 1, 3, 2))
    assert len(plan_for("cat", [q, k, v], 0).launches) == 3
    with accelerated("cat"):
        result = torch.stack([q, k, v])
    assert result.equal(torch.stack([q, k, v]))


@pytest.mark.parametrize(
    ("tensors", "dim", "reason"),
    [
        ([meta((64, 128)), meta((64, 256))], 1, "inputs in the output's layout"),
        ([meta((64, 9)).T] * 5, 0, "small or thin inputs that would take several launches"),
        ([meta((2**20 + 1,)), meta((2**21 + 3,))], 0, "inputs in the output's layout"),
        ([meta((8, 9, 9, 5)).permute(0, 3, 1, 2)] * 2, 1, "inputs in the output's layout"),
        ([meta((2**20 + 1, 1))] * 2, 1, "inputs in the output's layout"),
        ([meta((3, 2**21)).T, meta((2**21, 5))], 1, "small or thin inputs"),
        ([meta((3812, 4, 17))[..., :9]] * 3, 1, "few or wide elements"),
        ([meta((2**10, 2**10), torch.float64).T] * 2, 0, "wide elements"),
        ([meta((2**12, 2**10)).T] * 129, 0, "more than 128 inputs"),
    ],
)
def test_which_cats_are_left_to_aten(tensors, dim, reason):
    assert plan_for("cat", tensors, dim).launches
    with pytest.raises(Decline, match=reason):
        plan_for("cat", tensors, dim, force=False)


@pytest.mark.parametrize(
    ("channels", "dtype"),
    [
        ((8, 16, 24) * 12, torch.bfloat16),
        ((3, 1, 2) * 22, torch.float32),
        ((1, 2, 5) * 2, torch.uint8),
        ((1,) * 5, torch.complex128),
    ],
)
@pytest.mark.usefixtures("gpu_tiles")
def test_many_inputs_take_a_launch_for_each_64(channels, dtype):
    first, *others = (random_tensor((2, 3, 7, 2 * x), dtype)[..., :x] for x in channels)
    assert kernels_of("cat", [first, *others], 3) == ["cat_many"] * (1 + len(channels) // 64)
    check_against_reference(CAT, first, others, 3)


def test_an_empty_vector_does_not_leave_a_cat_to_aten(fresh_plans):
    nothing, keys = random_tensor((0,)), random_tensor((2, 2, 4, 8))
    for tensors, dim in ([nothing, keys], -2), ([keys, nothing], 0):
        with tto.enable() as report:
            results = [torch.cat(tensors, dim) for _ in range(300)]
        assert report["cat"].accelerated
        assert_same_bits(results[-1], keys)


def test_many_inputs_are_declined_on_either_route():
    tensors = list(random_tensor((129, 3)))
    with declined("cat", "ATen is as fast for more than 128 inputs"):
        assert torch.stack(tensors).shape == (129, 3)


@pytest.mark.gate
def test_a_growing_cache_is_declined_without_a_plan(fresh_plans):
    cache, token = random_tensor((2, 4, 1, 8)), random_tensor((2, 1, 4, 8)).transpose(1, 2)
    with tto.enable() as report:
        for _ in range(20):
            cache = torch.cat([cache, token], -2)
    assert report["cat"].declined == {"ATen is as fast for inputs in the output's layout": 20}
    assert routes.choose().cached_plans() == 0
