"""Each way to sum and to normalize, on any sizes and strides."""

import random
import re

import pytest
import torch

from benchmarks.aten_case import AtenCase
from benchmarks.families.reduce import along_a_dim
from benchmarks.families.reduce.cases import image_reductions
from benchmarks.families.reduce.random_reductions import random_cases
from tests.support import DEVICE
from tests.support.planning import bits_of, launch_of, meta, plan_of, tile_of
from tests.support.tensors import assert_same_bits
from torch_tritonops.core.plan import Decline
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.schedule import rows_problem
from torch_tritonops.runtime import INTERPRETED, interpreter

from .support import (
    BACK,
    BATCH,
    BRAIN,
    LAYER,
    SAMPLED,
    SCHEDULES,
    batch,
    check,
    check_accesses,
    last,
    layer,
    ours,
    summed,
)

each_schedule = pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=[pytest.mark.gate] * OPS[case.op].needs_gate)
        for name, (case, _) in SCHEDULES.items()
    ],
)


def test_the_schedules_are_those_that_they_claim():
    planned = {
        name: [each.variant.kernel.__name__ for each in plan_of(case).launches]
        for name, (case, _) in SCHEDULES.items()
    }
    assert planned == {name: kernels for name, (_, kernels) in SCHEDULES.items()}


@pytest.mark.parametrize(
    ("channels", "dtype", "width"),
    [
        (768, torch.float32, 32),
        (200, torch.float32, 32),
        (770, torch.float32, 256),
        (100, torch.float32, 128),
        (333, BRAIN, 128),
        (200, BRAIN, 256),
        (3, BRAIN, 4),
    ],
)
def test_a_pass_takes_wide_strips_of_rows_that_are_not_whole_sectors(channels, dtype, width):
    case = batch(BATCH, last(meta((16, channels, 128, 128), dtype)), is_training=False)
    assert tile_of(launch_of(case)).width == width


@pytest.mark.both_routes
@pytest.mark.sampled(14)
@each_schedule
def test_values_and_strides(case):
    check(case)


@pytest.mark.parametrize(
    "op", [pytest.param(op, marks=[pytest.mark.gate] * OPS[op].needs_gate) for op in SAMPLED]
)
def test_each_op(op):
    check(SAMPLED[op])


@pytest.mark.sampled(2)
@pytest.mark.interpreter
@each_schedule
def test_accesses_with_a_gpus_tiles(case, gpu_tiles):
    check_accesses(case)


@pytest.mark.gpu
@each_schedule
def test_results_repeat_on_a_busy_gpu_and_in_a_graph(case):
    """A kernel that started too early would read another call's partial sums."""
    inputs, others = case.make_inputs(), case.make_inputs()
    expected, graph = ours(case, inputs), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ours(case, others)
        captured = ours(case, inputs)
    graph.replay()
    for results in captured, *[[ours(case, x) for x in (others, inputs)][1] for _ in range(20)]:
        for result, first in zip(results, expected, strict=True):
            assert result is first is None or result.equal(first)


@pytest.fixture
def tiny_gpu(monkeypatch, gpu_tiles):
    """Small calls take the schedules of large ones."""
    monkeypatch.setattr(interpreter, "FACTS", interpreter.FACTS._replace(processors=2))
    monkeypatch.setattr(rows_problem, "_SMALL_ALONG_ROWS", 0)
    monkeypatch.setattr(rows_problem, "_SMALL_DOWN_COLUMNS", 0)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("seed", range(6))
def test_random_calls(seed, tiny_gpu):
    for case in random_cases(16, seed, bits=(9, 15)):
        check(case, units=4)
        if INTERPRETED and seed % 2:
            check_accesses(case)


@pytest.mark.gate
@pytest.mark.sampled(1)
@pytest.mark.parametrize("seed", range(6))
def test_random_calls_along_a_dim(seed, tiny_gpu):
    for case in along_a_dim.random_cases(26, seed, bits=(9, 15)):
        check(case, units=4)
        if INTERPRETED and seed % 2:
            check_accesses(case)


def test_no_planner_raises_whatever_the_sizes_and_strides():
    choose = random.Random(0).choice
    for _ in range(60):
        shape = [choose([1, 1, 2, 7, 64, 1000]) for _ in range(4)]
        for case in image_reductions("", choose(["float32", "float16"]), shape, choose([0, 1])):
            arguments = [
                each._replace(strides=tuple(choose([0, 1, 2, 64, s, s, s]) for s in each.strides))
                if len(getattr(each, "sizes", ())) == 4 and each.sizes[-1] > 1
                else each
                for each in case.arguments
            ]
            try:
                launches = plan_of(type(case)(**vars(case) | {"arguments": arguments})).launches
            except Decline as reason:
                assert re.search("cuDNN|contiguous|freedom|evenly|permuted", str(reason))  # noqa: PT017
            else:
                assert all(each.programs > 0 for each in launches)


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("kind", ["sum", LAYER, BATCH + BACK])
def test_offsets_past_2_31(kind, dim):
    """Few elements, far apart. On the CPU the pages between them are never touched."""
    dense = meta((3, 4, 40), BRAIN)
    strides = list(dense.stride())
    strides[dim] = 2**31 // (dense.shape[dim] - 1) + dense.numel()
    x = torch.empty_strided(dense.shape, strides, dtype=BRAIN, device="meta")
    case = summed(x, (0, 2)) if kind == "sum" else (layer if kind == LAYER else batch)(kind, x)
    assert bits_of(plan_of(case).launches[0]) == (32, 64)
    inputs = tuple(
        torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device=DEVICE).normal_()
        for each in case.make_inputs("meta")
    )
    case.make_consistent(inputs)
    check(case, inputs)


@pytest.mark.gpu
def test_more_than_2_31_terms():
    case = summed(meta((2**31 + 5,), BRAIN), (0,), dtype=torch.float32)
    x = torch.zeros(2**31 + 5, dtype=BRAIN, device=DEVICE)
    x[[0, 2**30, 2**31 - 1, 2**31, -1]] = torch.tensor([1, 2, 4, 8, 16]).to(x)
    assert_same_bits(ours(case, (x,))[0], torch.tensor(31.0))


def test_an_expanded_gradient_counts_each_of_its_terms():
    x = meta((300, 256))
    case = layer(LAYER + BACK, x, x[:, :1].expand(x.shape))
    assert AtenCase.make_inputs(case, "meta")[0].stride() == (256, 0)
    check(case)
