"""A shape that the gate serves from its class gets just what Python would have planned."""

import functools
import operator
import pickle
import random
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_tritonops as tto
from benchmarks.assorted import image_assorted
from benchmarks.aten_case import AtenCase
from benchmarks.case import Case
from benchmarks.cases import WORKLOADS
from benchmarks.families.conv.cases import image_convolutions
from benchmarks.families.copy.cases import image_cases
from benchmarks.families.elementwise.cases import image_expressions
from benchmarks.families.indexed.cases import indexed_case
from benchmarks.families.indexed.subscripts import image_lookups
from benchmarks.families.reduce.cases import image_reductions
from benchmarks.families.reduce.reduce_case import ReduceCase
from benchmarks.families.resample.cases import ResampleCase, image_resamplings
from benchmarks.families.windows.cases import window_cases
from benchmarks.host import SMALL
from tests.families.opinfos import each_op
from tests.support import DEVICE
from tests.support.checks import accelerated, forget_plans, lowered_by, tensors_among
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops.core.integers import gcd, maximum, minimum
from torch_tritonops.core.plan import Decline, Fill
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.gate.binding import AWAITING_ADMISSION
from torch_tritonops.families import OPS
from torch_tritonops.families.indexed import masks
from torch_tritonops.families.resample.ops import RESAMPLING
from torch_tritonops.runtime import backend, loader

pytestmark = [pytest.mark.gate, pytest.mark.usefixtures("fresh_plans")]


def plans_so_far():
    return routes.choose().new_shapes().by_python


@pytest.fixture
def launches(monkeypatch, gpu_tiles):
    """Kernels are not run. Each launch's variant, programs and numbers are listed instead."""
    launches = []

    def load(variant, *_):
        def launch(programs, words):
            numbers = [x for at, x in enumerate(words) if at not in variant.signature.pointers]
            launches.append((variant, programs, numbers))

        return launch

    monkeypatch.setattr(backend, "load", load)
    monkeypatch.setattr(masks, "Resize", lambda count, *_: Fill(count, 0))  # nothing has counted
    monkeypatch.setattr(loader, "_loaded", {})
    monkeypatch.setattr(torch.Tensor, "normal_", lambda tensor: tensor)
    # A declined call runs natively, so each integer must be a valid index or class.
    monkeypatch.setattr(torch.Tensor, "random_", lambda tensor, *_: tensor.zero_())
    monkeypatch.setattr(ReduceCase, "make_inputs", AtenCase.make_inputs)
    monkeypatch.setattr(ResampleCase, "make_inputs", AtenCase.make_inputs)
    return launches


def random_case(op, kind, chance):
    """`kind` settles the dtype, the layout and the geometry, and `chance` the sizes."""
    kind = random.Random(kind)
    dtype, last = kind.choice(["float32", "bfloat16"]), kind.random() < 0.5
    multiple = chance.choice([1, 1, 2, 8])
    shape = [multiple * chance.randint(1, most // multiple) for most in (8, 96, 120, 120)]
    shape[2:] = (size + 24 for size in shape[2:])
    if OPS[op] in RESAMPLING:
        shape = [min(shape[0], 2), *shape[1:]]
        return next(each for each in image_resamplings("", dtype, shape, last) if each.op == op)
    window = kind.choice(WORKLOADS["windows"][:8]) | {"shape": shape}
    order = kind.sample(range(4), 4)
    cases = (
        *window_cases(window, dtype),
        *image_cases("", dtype, shape, last),
        *image_expressions("", dtype, shape, last),
        *image_reductions("", dtype, shape, last),
        *image_assorted("", dtype, shape, last),
        *image_convolutions("dense" if last else "depthwise", dtype, [shape[0], 64, *shape[2:]]),
        Case("unsqueeze_copy", "", dtype, tuple(shape), (0,), lambda x: x.permute(order)[1:]),
        *image_lookups("", dtype, [1, *shape[1:]]),
        indexed_case(op, "", dtype, [100 * shape[2], shape[1]], int(last), shape[1]),
    )
    return next(case for case in cases if case.op == op)


def outcome(call, launches, **options):
    """All that a plan decides."""
    while True:
        launches.clear()
        with tto.enable(**options) as report:
            result = call()
        if not any(AWAITING_ADMISSION & report[op].declined.keys() for op in report):
            layouts = [(each.shape, each.stride()) for each in tensors_among(result)]
            return list(launches), layouts, dict(report)


def check_against_python(calls, launches, **options):
    start = plans_so_far()
    by_class = [outcome(call, launches, **options) for call in calls]
    assert plans_so_far() - start < len(calls)
    # A worker gets its variant by pickle, which no traced number would survive.
    variants = list({variant for each, *_ in by_class for variant, *_ in each})
    assert pickle.loads(pickle.dumps(variants)) == variants
    for call, expected in zip(calls, by_class, strict=True):
        forget_plans()
        assert outcome(call, launches, **options) == expected


@pytest.mark.interpreter
@pytest.mark.sampled(6)
@pytest.mark.parametrize("kind", range(8))
@pytest.mark.parametrize("op", [case.op for case in SMALL if not OPS[case.op].needs_gpu])
def test_a_class_gives_the_launches_that_python_would(op, kind, launches):
    chance = random.Random(kind)
    cases = [random_case(op, kind, chance) for _ in range(50)]
    calls = [functools.partial(case.function(), *case.make_inputs(DEVICE)) for case in cases]
    # Waiting for admission would take long.
    forces = kind % 4 or not OPS[op].free_plans or OPS[op] in RESAMPLING
    check_against_python(calls, launches, include=[op], force=forces)


FUNCTIONS = {
    "unfold": lambda x: tto.functional.unfold2d(x, 3, padding=2, padding_mode="reflect"),
    "patches": lambda x: tto.functional.unfold2d(x, 4, stride=2, layout="patches"),
    "fold": lambda x: tto.functional.fold2d(x.flatten(2), x.shape[2:], (1, 3), padding=(0, 1)),
    "fold of channels": lambda x: tto.functional.fold1d(
        x.new_empty(2, x.shape[2], 96), x.shape[2] + 2, 3, layout="patches_channels_last"
    ),
    "conv": lambda x: tto.functional.conv2d(x, x.new_empty(16, x.shape[1], 3, 3), stride=2),
}


@pytest.mark.interpreter
@pytest.mark.sampled(3)
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_so_does_a_functions(function, launches):
    chance = random.Random(0)
    sides = [(chance.randint(30, 60), chance.randint(30, 60)) for _ in range(50)]
    calls = [functools.partial(function, torch.empty(2, 24, *each)) for each in sides]
    check_against_python(calls, launches, include=[])


@each_op
def test_new_shapes_are_right_without_python(info):
    for _ in range(2):
        routes.choose().forget_shapes()
        start, (tensor, *arguments) = plans_so_far(), info.inputs(info.typical)
        with accelerated(info.name):
            result = info.op(tensor, *arguments)
        assert_same_bits(result, info.reference(tensor, *arguments))
    assert plans_so_far() == start


NEW_LENGTHS = {
    "heads": lambda n: torch.empty(4, n, 8, 64).transpose(1, 2).contiguous(),
    "transpose": lambda n: torch.empty(4, 96, n).mT.contiguous(),
    "cat": lambda n: torch.cat([torch.empty(4, n, 8, 64).transpose(1, 2)] * 2, -1),
    "scale": lambda n: torch.empty(4, n, 256) * torch.empty(4, n, 1),
    "rotary": lambda n: torch.empty(4, n, 8, 64).transpose(1, 2) * torch.empty(n, 64),
    "pool": lambda n: torch.nn.functional.max_pool2d(torch.empty(2, 8, 30, n), 3, 2, 1),
    "resize": lambda n: torch.nn.functional.interpolate(torch.empty(2, 8, n), 999, mode="linear"),
    "rows": lambda n: torch.empty(n, 64)[torch.zeros(3 * n, dtype=torch.long)],
    "unfold": lambda n: torch.nn.functional.unfold(torch.empty(2, 8, 30, n), 3, padding=1),
    "fold": lambda n: torch.nn.functional.fold(torch.empty(2, 72, 30 * n), (30, n), 3, padding=1),
}


@pytest.mark.interpreter
@pytest.mark.parametrize("call", NEW_LENGTHS.values(), ids=NEW_LENGTHS)
def test_nine_in_ten_new_lengths_need_no_python(call, launches):
    start = plans_so_far()
    with accelerated(), tto.enable(force=True):
        for length in random.Random(0).sample(range(64, 4096), 400):
            call(length)
    assert len(launches) >= 400
    assert plans_so_far() - start <= 40


def test_a_call_that_is_invalid_is_not_served_by_a_valid_ones_plan():
    with accelerated("im2col"):
        torch.nn.functional.unfold(random_tensor((2, 2, 9, 9)), 5)
    with tto.enable(force=True), pytest.raises(RuntimeError, match="sliding blocks"):
        torch.nn.functional.unfold(random_tensor((2, 2, 4, 9)), 5)


OPERATIONS = (
    *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.xor),
    *(operator.and_, operator.or_, operator.lt, operator.le, operator.eq, operator.ne),
    *(min, max, minimum, maximum, gcd),
    lambda a, b: a << b % 70,
    lambda a, b: a >> b % 70,
    lambda a, b: abs(a) - -b,
    lambda a, b: a.bit_length() + ~(b + 0),
    lambda a, b: a or gcd(b),
    lambda a, b: a / b * 0.3 + 1 > b - 0.5,
    lambda a, b: len({a, b}),
)
EXPRESSIONS = st.recursive(
    st.sampled_from("abc") | st.integers(-4, 9) | st.sampled_from([16, 2**31, 2**62]),
    lambda each: st.tuples(st.sampled_from(OPERATIONS), each, each),
    max_leaves=12,
)
SIZES = st.integers(0, 12) | st.integers(0, 2**20)


def evaluate(expression, values):
    if isinstance(expression, tuple):
        function, *operands = expression
        return function(*(evaluate(each, values) for each in operands))
    return values.get(expression, expression)


@settings(max_examples=400)
@given(EXPRESSIONS, st.lists(st.tuples(SIZES, SIZES, st.integers(-9, 9)), min_size=12, max_size=12))
def test_any_arithmetic_is_replayed_as_python_does_it(expression, calls):
    def size_for(a, b, c):
        try:
            return evaluate(expression, {"a": a, "b": b, "c": c}) % 1009
        except ZeroDivisionError:
            return None

    def lower(plan, tensor, dim):
        if (size := size_for(*tensor.sizes[1:], dim)) is None:
            raise Decline("it divides by zero")
        return plan.output((0, size), tensor.dtype)

    with lowered_by("unsqueeze_copy", lower), tto.enable(force=True) as report:
        for a, b, c in calls:
            tensor, expected = torch.empty(0, a, b, device=DEVICE), size_for(a, b, c)
            if expected is not None:
                assert torch.unsqueeze_copy(tensor, c).shape == (0, expected)
            elif -4 <= c < 4:
                assert torch.unsqueeze_copy(tensor, c).dim() == 4
    assert set(report["unsqueeze_copy"].declined) <= {"it divides by zero"}


def test_a_new_op_gets_classes_by_itself():
    lower = mock.Mock(side_effect=lambda plan, x, dim: plan.output((0, x.sizes[1] + dim), x.dtype))
    with lowered_by("unsqueeze_copy", lower), accelerated("unsqueeze_copy"):
        for size in range(2, 50):
            result = torch.unsqueeze_copy(torch.empty(0, size, device=DEVICE), size)
            assert result.shape == (0, 2 * size)
    assert lower.call_count == 1
