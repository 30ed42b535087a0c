"""An optimizer's calls on lists of tensors, and the casts of a layer's weights, share launches."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import optim

import torch_tritonops as tto
from tests.fusion.support import assert_same, chains_of, check, fused_calls, scope
from tests.support import DEVICE
from tests.support.checks import run_script
from tests.support.tensors import random_tensor

pytestmark = pytest.mark.gate

SHAPES = (5, 7), (4096,), (1,), (3, 2, 4, 4), (2051, 3)

OPTIMIZERS = {
    "sgd": functools.partial(optim.SGD, momentum=0.9, weight_decay=0.1),
    "nesterov": functools.partial(optim.SGD, momentum=0.9, nesterov=True, maximize=True),
    "adam": functools.partial(optim.Adam, weight_decay=0.1),
    "adamw": optim.AdamW,
    "amsgrad": functools.partial(optim.AdamW, amsgrad=True, maximize=True),
    "adagrad": functools.partial(optim.Adagrad, lr_decay=0.1),
    "rmsprop": functools.partial(optim.RMSprop, momentum=0.5, centered=True),
}


def weights_of(shapes=SHAPES, dtype=torch.float32):
    return [random_tensor(each, dtype) for each in shapes]


def trained(name, make_weights, steps=3):
    weights = make_weights()
    optimizer = OPTIMIZERS[name](weights, lr=0.1, foreach=True)
    for step in range(steps):
        for each in weights[step == 1 :]:  # so that the first has taken fewer steps
            each.grad = torch.randn_like(each)
        optimizer.step()
        optimizer.zero_grad()
    return weights, list(optimizer.state.values())


def report_of(name, make_weights):
    """Return the report of a fused run that has the results of an unfused one.

    On the CPU, ATen takes a list's tensors one by one, and so multiplies where it would divide.
    """
    torch.manual_seed(0)
    with scope(fuse=False):
        expected = trained(name, make_weights)
    torch.manual_seed(0)
    with scope() as report:
        results = trained(name, make_weights)
    if DEVICE == "cpu" and name in ("adam", "adamw", "amsgrad"):
        torch.testing.assert_close(results, expected)
    else:
        assert_same(results, expected)
    return report


def updates_in(report):
    return [each for each in chains_of(report) if each.startswith("_foreach")]


@pytest.mark.sampled(6)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_update_is_one_launch(name, dtype):
    if DEVICE == "cpu" and dtype is torch.bfloat16 and "am" in name:
        pytest.skip("one rounding of the divisor would show")
    updates = updates_in(report_of(name, lambda: weights_of(dtype=dtype)))
    # With momentum, SGD's first step copies the gradients in the midst of its update.
    assert len(updates) == (2 if name == "sgd" else 3)


def test_many_tensors_of_two_dtypes_take_a_few_launches():
    def make():
        return weights_of([(at + 1, 3) for at in range(36)]) + weights_of(dtype=torch.bfloat16)

    assert len(updates_in(report_of("adagrad", make))) == 3 * (2 + 1)


def test_weights_may_be_channels_last_or_start_anywhere():
    def make():
        image = random_tensor((4, 8, 3, 3)).contiguous(memory_format=torch.channels_last)
        return [image, *random_tensor((9001,)).split([1, 5000, 4000])]

    assert len(updates_in(report_of("adagrad", make))) == 3


UNUSUAL = {
    "gaps": lambda: [random_tensor((6, 8))[:, ::2] for _ in range(2)],
    "float64": lambda: weights_of(dtype=torch.float64),
    "empty": lambda: weights_of([(0, 3), (2, 0)]),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_weights_are_left_to_aten(name):
    assert not updates_in(report_of("adagrad", UNUSUAL[name]))


def test_weights_that_overlap_are_left_to_aten():
    memory = random_tensor((64,))
    weights = [memory[:40], memory[24:]]
    for each in weights:
        each.grad = torch.ones_like(each)
    with scope() as report:
        optim.AdamW(weights, foreach=True).step()
    assert not updates_in(report)


def test_outside_an_optimizer_a_call_on_lists_runs_at_once():
    weights = weights_of()
    expected = [each * 2 + 1 for each in weights]
    with scope() as report:
        torch._foreach_mul_(weights, 2)
        torch._foreach_add_(weights, 1)
    assert not fused_calls(report)
    assert_same(weights, expected)


def test_an_error_in_an_update_leaves_the_earlier_calls_made():
    def run():
        weight = random_tensor((8,))
        weight.grad = torch.ones_like(weight)
        optimizer = optim.AdamW([weight], foreach=True)
        optimizer.step()
        optimizer.state[weight]["exp_avg_sq"] = torch.zeros(3, device=DEVICE)
        with pytest.raises(RuntimeError, match="size"):
            optimizer.step()
        return optimizer.state[weight]["exp_avg"]

    check(run)


def test_verify_compares_an_update_with_its_calls():
    with tto.enable(mode="max", fuse=True, verify=True) as report:
        trained("adagrad", weights_of)
    assert len(updates_in(report)) == 3


def test_an_optimizer_can_still_be_compiled_or_scripted():
    script = """
    tto.install(fuse=True)
    import torch.distributed.optim
    weight = torch.ones(4, device=DEVICE)
    weight.grad = torch.ones_like(weight)
    torch.compile(torch.optim.SGD([weight], 0.25, foreach=True).step, backend="eager")()
    print(weight.tolist())
    """
    assert run_script(script).strip() == "[0.75, 0.75, 0.75, 0.75]"


@pytest.mark.parametrize("is_dense", [True, False])
def test_a_layers_weight_and_bias_are_cast_by_one_launch(is_dense):
    x, weight, bias = random_tensor((4, 2051), torch.bfloat16), *weights_of([(6, 4102), (6,)])
    weight = weight[:, ::2].contiguous() if is_dense else weight[:, ::2]

    def layer():
        with torch.autocast(DEVICE, torch.bfloat16):
            return F.linear(x, weight, bias) * 2 + 1

    assert chains_of(check(layer)) == ["_to_copy+_to_copy"] * is_dense + ["mul+add"]
