"""Which ops each mode takes."""

from unittest import mock

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE
from torch_tritonops.families import OPS

pytestmark = pytest.mark.both_routes

ROLL_IS_IN_MAX = f"""
import torch, torch_tritonops as tto
torch.arange(5.0, device={DEVICE!r}).roll(1, 0)
print(tto.report()["roll"].accelerated)
"""


@pytest.fixture(autouse=True)
def _roll_is_in_max():
    with mock.patch.dict(vars(OPS["roll"]), mode="max"):
        yield


def taken():
    x = torch.arange(5.0, device=DEVICE)
    before = tto.report()
    x.roll(1, 0), x.flip(0)
    return {op for op in ("roll", "flip") if tto.report()[op].accelerated > before[op].accelerated}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"flip"}),
        ({"mode": "default"}, {"flip"}),
        ({"mode": "max"}, {"flip", "roll"}),
        ({"mode": "max", "exclude": "roll"}, {"flip"}),
        ({"include": "roll"}, {"roll"}),
    ],
)
def test_an_op_is_taken_in_its_mode_or_by_name(options, expected):
    with tto.enable(force=True, **options):
        assert taken() == expected
    tto.install(force=True, **options)
    try:
        assert taken() == expected
    finally:
        tto.uninstall()


def test_compare_takes_a_mode():
    comparison = tto.compare(taken, steps=1, force=True, mode="max")
    assert {"flip", "roll"} <= {
        each["op"] for each in comparison.to_dict()["ops"] if each["accelerated"]
    }


@pytest.mark.parametrize("mode", ["fast", None, ["max"]])
def test_there_is_no_other(mode):
    with pytest.raises(ValueError, match='mode must be "default" or "max"'):
        tto.enable(mode=mode, include="roll")


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("options", "calls"),
    [([], 0), (["--mode", "max"], 1), (["--include", "all"], 0), (["--include", "all,roll"], 1)],
)
def test_run_takes_a_mode(app, options, calls):
    launcher = (
        "import sys; from torch_tritonops import cli; from torch_tritonops.families import OPS; "
        "vars(OPS['roll'])['mode'] = 'max'; sys.exit(cli.main())"
    )
    arguments = "-c", launcher, "run", "--force", "--compile", "wait", *options, "app.py"
    assert app.python(ROLL_IS_IN_MAX, *arguments)[0] == f"{calls}\n"
