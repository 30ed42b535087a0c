"""What the report says of bytes, ranks and reasons."""

import json

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import accelerated
from tests.support.tensors import random_tensor

pytestmark = pytest.mark.both_routes


def ids(*values):
    return torch.tensor(values, device=DEVICE)


@pytest.mark.parametrize(
    ("op", "call", "elements", "index_bytes"),
    [
        ("flip", lambda x: x.flip(0), 2 * 800, 0),
        ("unsqueeze_copy", lambda x: torch.unsqueeze_copy(x[:1].expand(5, 8), 0), 8 + 40, 0),
        ("index_select", lambda x: x.index_select(0, ids(1, 7)), 16 + 16, 16),
        ("index_copy", lambda x: x.clone().index_copy_(0, ids(1, 7), x[:2]), 16 + 16, 16),
        ("index_copy", lambda x: x.index_copy(0, ids(1, 7), x[:2]), 2 * 800 + 16, 16),
        ("unsqueeze_copy", lambda x: torch.unsqueeze_copy(x[:0], 0), 0, 0),
    ],
)
def test_bytes_count_what_a_call_reaches_of_each_tensor(op, call, elements, index_bytes):
    tensor = random_tensor((100, 8))
    with accelerated(op) as report:
        call(tensor), call(tensor)
    assert report[op].bytes_moved == 2 * (4 * elements + index_bytes)


def test_a_new_shape_of_a_known_class_has_its_own_bytes():
    with accelerated("flip") as report:
        for rows in range(2, 12):
            torch.empty(rows, 8, device=DEVICE).flip(0)
    assert report["flip"].bytes_moved == sum(range(2, 12)) * 8 * 4 * 2


def test_to_dict_has_the_rank_and_only_the_ops_that_were_called(monkeypatch):
    tensor, mask = random_tensor((3, 1)), ids(True, False, True)
    with tto.enable(include=["flip", "index", "roll"], force=True) as report:
        tensor.flip(0), tensor[mask, ids(0)]
    monkeypatch.setenv("RANK", "5")
    declined = {"there is a mask among several indices": 1}
    assert json.loads(json.dumps(report.to_dict())) == {
        "rank": 5,
        "ops": {
            "index": {"accelerated": 0, "declined": declined, "bytes_moved": 0, "verified": 0},
            "flip": {"accelerated": 1, "declined": {}, "bytes_moved": 24, "verified": 0},
        },
    }
    assert str(report).startswith("torch_tritonops on rank 5:\nop ")
    assert set(report) == set(tto.supported_ops())


@pytest.mark.parametrize("options", [{}, {"force": True}], ids=str)
def test_arithmetic_with_a_number_is_no_copy(options):
    tensor = random_tensor((3,))
    with tto.enable(include="copy_", **options) as report:
        tensor + 1, 2.5 * tensor, tensor > 0, tensor.div_(2), tensor.mean()
    assert report.to_dict()["ops"] == {}


@pytest.mark.gate
@pytest.mark.usefixtures("fresh_plans")
def test_a_large_call_that_waits_for_a_plan_is_not_called_small():
    first, second = random_tensor((1024, 1024)).T, random_tensor((1025, 1025)).T
    with tto.enable() as report:
        first.contiguous(), second.contiguous()
    assert report["copy_"].accelerated == 1
    assert ["small" in why for why in report["copy_"].declined] == [False]
