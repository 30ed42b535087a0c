"""What the report says of bytes, ranks and reasons."""

import json
import re
import sys
import traceback

import pytest
import torch
import torch.nn.functional as F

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
    declined, others = {"there is a mask among several indices": 1}, {"verified": 0, "fused": 0}
    assert json.loads(json.dumps(report.to_dict())) == {
        "rank": 5,
        "ops": {
            "index": {"accelerated": 0, "declined": declined, "bytes_moved": 0} | others,
            "flip": {"accelerated": 1, "declined": {}, "bytes_moved": 24} | others,
        },
    }
    assert str(report).startswith("torch_tritonops on rank 5:\nAccelerated 1 of 2 calls, which")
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


def test_it_begins_with_the_totals():
    tensor = random_tensor((250,))
    with tto.enable(include=["flip", "roll"], force=True) as report:
        tensor.flip(0), tensor.roll(1)
    verdict, header, *rows = str(report).splitlines()
    assert verdict == "Accelerated 2 of 2 calls, which moved 4.00kB."
    assert (header.split()[0], len(rows)) == ("op", 2)


@pytest.mark.gate
@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({}, '; mode="max" would add sum, native_layer_norm and index_put.'),
        ({"exclude": ["sum", "index_put"]}, '; mode="max" would add native_layer_norm.'),
        ({"include": "flip"}, "switched on."),
        ({"mode": "max"}, "B."),
    ],
    ids=["default", "excluded", "one op", "max"],
)
def test_it_names_the_called_ops_that_max_would_add(options, ending):
    tensor, index = random_tensor((8, 8)), ids(1, 1)
    with tto.enable(**options) as report:
        tensor.sum(0), tensor.sum(1), tensor.sum()
        torch.layer_norm(tensor, [8]), torch.layer_norm(tensor, [8])
        tensor.index_put_((index,), tensor[0].clone(), accumulate=True)
    assert str(report).splitlines()[0].endswith(ending)
    assert ("sum" in report.to_dict()["ops"]) == ("mode" in options)


@pytest.mark.gate
@pytest.mark.usefixtures("fresh_plans")
def test_ops_with_nothing_but_rare_small_calls_share_a_row():
    tensor = random_tensor((5, 7))
    with tto.enable() as report:
        tensor.T.contiguous(), tensor.T + 1, tensor.T + 2, tensor.T * 2, F.unfold(tensor[None], 2)
    _, _, taken, folded = str(report).splitlines()
    assert taken.startswith("im2col ")
    assert re.fullmatch(r"3 other ops +0 +4 +the call is small, and too rare .*", folded)
    assert list(report.to_dict()["ops"]) == ["im2col", "copy_", "add", "mul"]


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("unfold", "im2col, col2im or unfold_backward"),
        ("F.layer_norm", "native_layer_norm or native_layer_norm_backward"),
        ("aten::add.Tensor", "add"),
        ("conv2d", "convolution"),
        ("gathr", "gather"),
    ],
)
def test_an_unknown_name_gets_the_nearest_ones(name, nearest):
    with pytest.raises(ValueError, match=f"in exclude. Did you mean {nearest}\\?"):
        tto.enable(exclude=name)
    with pytest.raises(KeyError, match=f"Did you mean {nearest}\\?"):
        tto.report()[name]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="a bare raise restores the old traceback")
def test_a_native_error_has_none_of_our_frames():
    @tto.enable()
    def unfold():
        return F.unfold(random_tensor((1, 1, 2, 2)), 3)

    with pytest.raises(RuntimeError, match="sliding blocks") as caught:
        unfold()
    files = [frame.filename for frame in traceback.extract_tb(caught.tb)]
    assert files == [__file__, __file__, F.__file__]
