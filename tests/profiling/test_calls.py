"""Finding the calls that remain, and each call's device time."""

from types import SimpleNamespace

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.tensors import random_tensor
from torch_tritonops.profiling.calls import MARK, Call, CallRecorder
from torch_tritonops.profiling.remaining import Limit, slowest
from torch_tritonops.profiling.trace import Trace, traced


def calls_of(step):
    with tto.enable(force=True), CallRecorder() as recorder:
        step()
    return {call.op: call for call in recorder.calls}


@pytest.mark.parametrize(
    ("op", "call", "elements"),
    [
        ("add", lambda x, ids: x + x[0], 800 + 8 + 800),
        ("mul", lambda x, ids: x * x, 800 + 800),
        ("neg_", lambda x, ids: x.neg_(), 800 + 800),
        ("fill_", lambda x, ids: x.fill_(1), 800),
        ("copy_", lambda x, ids: x.copy_(x.new_ones(8).expand(100, 8)), 8 + 800),
        ("index", lambda x, ids: x[ids], 16 + 2 + 16),
        ("index_add_", lambda x, ids: x.index_add_(0, ids, x[:2] + 1), 3 * 16 + 2),
        ("mm", lambda x, ids: x @ x.T, 0),
    ],
)
def test_a_calls_bytes_are_the_fewest_that_it_could_move(op, call, elements):
    arguments = random_tensor((100, 8)), torch.tensor([1, 7], dtype=torch.int32, device=DEVICE)
    assert calls_of(lambda: call(*arguments))[op].bytes == 4 * elements


def test_a_call_has_its_line_and_its_fate_and_so_has_its_backward():
    tensor = random_tensor((4, 8)).requires_grad_()

    def step():
        rolled = torch.nn.Mish()(tensor.roll(1, 0))
        rolled[rolled[:, 0] > 0, [0]].sum().backward()

    calls, line = calls_of(step), step.__code__.co_firstlineno + 1
    assert calls["mish"] == Call("mish", f"{__file__}:{line}", "float32[4, 8]", 256, False, None)
    assert calls["mish_backward"].source == f"{__file__}:{line}, backward"
    assert calls["roll"].is_accelerated
    assert calls["index"].declined == "there is a mask among several indices"
    assert calls["index"].source == f"{__file__}:{line + 1}"


@pytest.mark.parametrize(
    ("op", "call", "is_accelerated"),
    [
        ("clone", lambda x, ids: x.T.contiguous(), True),
        ("index_put", lambda x, ids: x.index_put((ids,), x[:2]), True),
        ("index_copy", lambda x, ids: x.index_copy(0, ids, x[:2]), True),
        ("rsub", lambda x, ids: 1 - x, True),
        ("masked_scatter", lambda x, ids: x.T.masked_scatter(x.T > 0, x), False),
        ("linalg_vector_norm", lambda x, ids: torch.linalg.vector_norm(x[:1], dim=0), False),
        ("native_layer_norm", lambda x, ids: torch.nn.functional.layer_norm(x.T, [64]), False),
    ],
)
@pytest.mark.gate
def test_a_call_inside_another_does_not_decide_its_fate(op, call, is_accelerated):
    arguments = random_tensor((64, 8)), torch.tensor([1, 7], device=DEVICE)
    found = calls_of(lambda: call(*arguments))[op]
    assert (found.is_accelerated, found.declined) == (is_accelerated, None)


def test_each_call_is_marked_in_a_profile():
    tensor = random_tensor((4, 8))
    with traced() as trace, CallRecorder() as recorder:
        tensor.roll(1, 0).tan()
    marks = [mark.name() for mark, _ in trace.outermost(lambda name: name.startswith(MARK))]
    assert (marks, len(recorder.calls)) == ([f"{MARK}0", f"{MARK}1"], 2)
    assert [op for op, *_ in trace.supported_calls()] == ["roll"]


def test_only_native_calls_that_are_far_from_the_limit_remain():
    slow = Call("sum", "a.py:1", "small", 100, False, None)
    timed = [
        (slow._replace(source="b.py:2"), 5.0),
        (slow, 2.0),
        (slow._replace(largest="large", bytes=200), 4.0),
        (slow, 1.2),
        (slow._replace(is_accelerated=True), 9.0),
        (slow._replace(bytes=0), 9.0),
    ]
    assert slowest(timed, Limit(0, 100)) == [
        ("sum", 2, 6.0, 0.5, "large", "a.py:1", None),
        ("sum", 1, 5.0, 0.2, "small", "b.py:2", None),
    ]


def event(name, number=0, span=(0, 0), thread=1, launched_by=0, device="CPU", is_mark=False):
    values = {
        "name": name,
        "correlation_id": number,
        "linked_correlation_id": launched_by,
        "start_ns": span[0],
        "end_ns": span[1],
        "duration_ns": span[1] - span[0],
        "device_index": 0,
        "start_thread_id": thread,
        "device_type": SimpleNamespace(name=device),
        "is_user_annotation": is_mark,
    }
    return SimpleNamespace(**{key: lambda x=value: x for key, value in values.items()})


def test_a_kernel_counts_for_the_outermost_op_on_its_thread():
    events = [
        event("aten::roll", 1, (0, 10)),
        event("aten::cat", 2, (2, 8)),
        event("cudaLaunchKernel", 4, (3, 4), launched_by=2),
        event("cudaDeviceSynchronize", 3, (5, 6)),
        event("aten::tan", 3, (4, 6), thread=2),
        event("aten::atan", 4, (11, 12)),
        # Each kernel overlaps the one before it, and is alone for as many ms as its number says.
        *(
            event("kernel", 9, (n, end * 10**6 + 1), launched_by=n, device="CUDA")
            for n, end in enumerate((1, 3, 6, 10), 1)
        ),
        event("forward", 9, (0, 10**9), launched_by=1, device="CUDA", is_mark=True),
    ]
    (trace := Trace()).read(SimpleNamespace(kineto_results=SimpleNamespace(events=lambda: events)))
    assert trace.device_ms == 10
    assert [(op, ms) for op, _, ms in trace.supported_calls()] == [("roll", 3)]
