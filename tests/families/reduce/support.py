"""A call for each schedule, and the check of a call against its definition in float64."""

import contextlib
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from benchmarks.families.reduce.accuracy import error_of
from benchmarks.families.reduce.along_a_dim import dim_cases, loss_cases, plane_case
from benchmarks.families.reduce.cases import (
    batch_norm_cases,
    group_norm_cases,
    image_reductions,
    layer_norm_cases,
)
from benchmarks.families.reduce.reduce_case import reduce_case
from tests.support import DEVICE
from tests.support.checks import accelerated, tensors_among
from tests.support.planning import meta
from tests.support.sanitizer import sanitized
from torch_tritonops.core.plan import Coverage
from torch_tritonops.dispatch.schema import entry_for
from torch_tritonops.families import OPS
from torch_tritonops.runtime import INTERPRETED, backend
from torch_tritonops.runtime.executor import Call
from torch_tritonops.runtime.loader import Compile

HALF, BRAIN = torch.float16, torch.bfloat16
DTYPES = torch.float32, BRAIN, HALF


def last(tensor):
    """With its channels last."""
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def pick(op, cases):
    return next(case for case in cases if case.op == op)


def summed(x, dims, op="sum", **options):
    return reduce_case(op, "", x, dims, False, **options)


def layer(op, x, dy=None, **options):
    return pick(op, layer_norm_cases("", x, x if dy is None else dy, **options))


def group(op, x, groups, **options):
    return pick(op, group_norm_cases("", x, x, groups, **options))


def batch(op, x, dy=None, **options):
    return pick(op, batch_norm_cases("", x, x if dy is None else dy, **options))


def along(op, x, dim):
    return pick(op, dim_cases("", x, dim))


def loss(op, x, *options):
    return pick(op, loss_cases("", x, *options))


LAYER, GROUP, BATCH = (f"native_{each}_norm" for each in ("layer", "group", "batch"))
RMS, CUDNN, BACK = "_fused_rms_norm", "cudnn_batch_norm", "_backward"
STEPS, ONE, ROWS = "in_steps", "in_one_step", "with_column_sums"

# Each with the kernels that an H100 runs for it.
SCHEDULES = {
    "short rows": (summed(meta((1100, 64)), (1,), "mean"), [STEPS]),
    "odd rows": (summed(meta((67, 1001), HALF), (1,), dtype=torch.float32), [STEPS]),
    "everything": (summed(meta((521, 516)), (0, 1)), [STEPS, STEPS]),
    "a bias": (summed(meta((3401, 96), BRAIN), (0,)), [STEPS, STEPS]),
    "a small bias": (summed(meta((5401, 19), HALF), (0,)), [STEPS]),
    "few terms": (summed(meta((5, 53000), HALF), (0,), "mean"), [STEPS]),
    "dims apart": (summed(meta((5, 6, 7, 8, 9)).permute(4, 1, 0, 3, 2), (0, 2, 3)), [STEPS]),
    "layer": (layer(LAYER, meta((701, 96))), [ONE]),
    "layer, transposed": (layer(LAYER, meta((9, 192, 44)).mT), [ONE]),
    "layer, long": (layer(LAYER, meta((3, 40004), BRAIN)), [STEPS, STEPS, ONE]),
    "layer back": (layer(LAYER + BACK, meta((701, 96), BRAIN)), [ROWS, STEPS]),
    "layer back, transposed": (
        layer(LAYER + BACK, meta((9, 192, 44)).mT, meta((9, 44, 192))),
        [ROWS, STEPS],
    ),
    "layer back, long": (layer(LAYER + BACK, meta((4, 4500, 4)), dims=2), [STEPS, STEPS, ONE]),
    "rms": (layer(RMS, meta((70, 1000), HALF)), [ONE]),
    "rms, long": (layer(RMS, meta((3, 22000))), [STEPS, ONE]),
    "rms back": (layer(RMS + BACK, meta((70, 1001))), [ROWS, STEPS]),
    "statistics": (batch("batch_norm_update_stats", meta((40, 6, 1200))), [STEPS]),
    "group": (group(GROUP, meta((9, 12, 8, 80), HALF), 4), [ONE]),
    "group, split": (group(GROUP, meta((2, 30, 4001), BRAIN), 1), [STEPS, STEPS, ONE]),
    "group back": (group(GROUP + BACK, meta((3, 12, 2000)), 3), [STEPS, STEPS, STEPS, ONE]),
    "group back, no pixels": (group(GROUP + BACK, meta((40, 24)), 3), [STEPS, ONE]),
    "instance back": (batch(BATCH + BACK, meta((1, 90, 28, 28))), [ONE]),
    "batch, twice": (batch(BATCH, meta((17, 120, 1028))), [STEPS]),
    "batch, split": (batch(BATCH, meta((9, 3, 100, 100), BRAIN)), [STEPS, STEPS, ONE]),
    "batch, last": (batch(BATCH, last(meta((7, 24, 41, 43), BRAIN))), [STEPS, STEPS, ONE]),
    "batch, frozen": (batch(BATCH, meta((5, 24, 24, 24), HALF), is_training=False), [ONE]),
    "batch, odd channels": (batch(BATCH, last(meta((3, 202, 21, 21))), is_training=False), [ONE]),
    "batch back, odd channels": (
        batch(BATCH + BACK, last(meta((3, 133, 27, 27), BRAIN))),
        [STEPS, STEPS, ONE],
    ),
    "batch back, crossed": (
        batch(BATCH + BACK, last(meta((7, 24, 41, 43))), meta((7, 24, 41, 43))),
        [STEPS, STEPS, ONE],
    ),
    "batch back, frozen": (
        batch(BATCH + BACK, meta((5, 24, 9, 9)), is_training=False),
        ["in_order", STEPS, ONE],
    ),
    "cudnn": (batch(CUDNN, meta((5, 24, 24, 24), HALF)), [ONE]),
    "cudnn back": (batch(CUDNN + BACK, meta((5, 120, 2000), HALF)), [ONE]),
    "softmax": (along("_softmax", meta((350, 197), BRAIN), 1), [ONE]),
    "softmax, channels": (along("_softmax", meta((2, 14, 100, 100)), 1), [ONE]),
    "softmax, columns": (along("_softmax", meta((6000, 48), BRAIN), 0), [STEPS, STEPS, ONE]),
    "softmax, long": (along("_log_softmax", meta((2, 70000)), 1), [STEPS, STEPS, ONE]),
    "softmax, transposed": (along("_log_softmax", meta((2, 24, 9000), HALF).mT, 1), [ONE, ONE]),
    "softmax, odd and transposed": (
        along("_softmax", meta((141, 2001), HALF).T, 0),
        [ONE, "tiled"],
    ),
    "softmax back, scattered": (
        along("_softmax_backward_data", meta((88, 40, 80)).permute(2, 1, 0), 1),
        [STEPS, "tiled"],
    ),
    "softmax back": (along("_softmax_backward_data", meta((70, 1000), HALF), 1), [ONE]),
    "log softmax back": (along("_log_softmax_backward_data", meta((3, 19, 5000)), 1), [ONE]),
    "logsumexp": (along("logsumexp", meta((3, 30001)), 1), [STEPS, STEPS]),
    "maxima": (along("amax", meta((2100, 32), BRAIN), 1), [STEPS]),
    "least, and where": (along("min", meta((3401, 96), HALF), 0), [STEPS, STEPS]),
    "any": (along("any", meta((70, 1024), torch.bool), 1), [STEPS]),
    "variance": (along("var_mean", meta((1100, 64), HALF), 1), [ONE]),
    "norm": (along("linalg_vector_norm", meta((1100, 64)), 1), [STEPS]),
    "planes": (plane_case("", last(meta((7, 24, 41, 43), BRAIN))), [STEPS]),
    "loss": (loss("nll_loss2d_forward", meta((2, 3, 200, 200)), 1, True), [STEPS, STEPS]),
    "loss back": (loss("nll_loss2d_backward", meta((2, 19, 88, 88), BRAIN), 1, True), [ONE]),
}

SAMPLED = {case.op: case for case in image_reductions("", "float32", [3, 8, 5, 4])}


def planned_function(case):
    """It runs the case's plan with no dispatcher, and so whether or not ATen has the op here."""

    def function(*inputs):
        call = Call(entry_for(OPS[case.op], OPS[case.op].overloads[0]), case.aten_arguments(inputs))
        assert call.prepare(Coverage.ALL, True, Compile.WAIT) is None
        return call.run()

    return function


def ours(case, inputs):
    """As `case.exact` lists them."""
    if INTERPRETED and OPS[case.op].needs_gpu:
        return case.results(planned_function(case), inputs)
    with accelerated(case.op):
        return case.results(case.function(), inputs)


def assert_accurate(results, exact, units=1):
    """A float32 sum of terms that cancel is off by several units, in ATen too."""
    assert len(results) == len(exact)
    for result, expected in zip(results, exact, strict=True):
        assert (result is None) == (expected is None)
        if result is not None:
            assert result.shape == expected.shape
            allowed = units * (8 if result.dtype is torch.float32 else 1)
            is_tiny = ((result.double() - expected.double()).abs() < 1e-6).all()
            assert is_tiny or error_of(result, expected) <= allowed


def check(case, inputs=None, units=1):
    inputs = inputs or case.make_inputs(DEVICE)
    results = ours(case, inputs)
    assert_accurate(results, case.exact(inputs), units)
    if not INTERPRETED:  # ATen's kernels for the CPU have other habits
        for pair in zip(results, case.results(case.function(), inputs), strict=True):
            if pair[0] is not None:
                assert len({(each.dtype, each.shape, each.stride()) for each in pair}) == 1
    return results


@contextlib.contextmanager
def poisoned_allocations():
    """A list that gains each tensor that the Python executor allocates."""
    allocate, tensors = backend.allocate, []

    def poisoned(*arguments):
        tensors.append(allocate(*arguments))
        return tensors[-1].fill_(torch.nan if tensors[-1].is_floating_point() else 255)

    with mock.patch.object(backend, "allocate", poisoned):
        yield tensors


def check_accesses(case):
    """Each stays within the call's tensors and the plan's, and no result is written twice."""
    inputs = case.make_inputs(DEVICE)
    exact, given = case.exact(inputs), case.named(inputs)
    with poisoned_allocations() as allocated, sanitized() as accesses:
        results = tree_leaves(planned_function(case)(*inputs))
    is_updating = given.get("training", case.op == "batch_norm_update_stats")
    running = tensors_among(given["running_mean"], given["running_var"]) if is_updating else []
    accesses.assert_within([*inputs, *allocated], allocated[0], [*allocated, *running])
    written = np.concatenate(accesses.written)
    assert len(np.unique(written)) == len(written)
    assert_accurate(results, exact[: len(results)])
