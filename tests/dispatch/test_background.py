"""compile="background" and "auto". In the interpreter too, workers compile for an H100."""

import functools
import inspect
import os
import threading
import time
from unittest import mock

import pytest
import torch.nn.functional as F

import torch_tritonops as tto
from tests.support.checks import deterministic, forget_plans, lowered_by, run_script
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops import warn
from torch_tritonops.dispatch import routes, verify
from torch_tritonops.dispatch.gate.binding import PACED, RARE
from torch_tritonops.families import OPS
from torch_tritonops.runtime import backend, loader, patience, workers
from torch_tritonops.runtime.loader import COMPILING, FAILED

pytestmark = pytest.mark.both_routes


@pytest.fixture
def unfold(monkeypatch, gpu_tiles):
    """Checks one call's result and returns its counts. No kernel is loaded at first."""
    monkeypatch.setattr(backend, "NEEDS_BINARIES", True)
    monkeypatch.setattr(loader, "_loaded", {})
    monkeypatch.setattr(loader, "_failures", {})
    monkeypatch.setattr(warn, "_given", set())
    forget_plans()
    image = random_tensor((1, 2, 6, 6))

    def unfold(compile="background", size=3, **options):
        expected = F.unfold(image, size)
        with tto.enable(include="im2col", compile=compile, **options) as report:
            assert_same_bits(F.unfold(image, size), expected)
        return report["im2col"].accelerated, report["im2col"].declined

    yield unfold
    tto.wait()


def test_a_call_runs_natively_until_a_worker_has_compiled_its_kernel(unfold):
    with loader._lock, mock.patch.object(workers.background, "submit", autospec=True) as submit:
        submit.side_effect = functools.partial(workers.Pool.submit, workers.background)
        assert unfold() == unfold() == (0, {COMPILING: 1})
    tto.wait()
    assert (unfold(), submit.call_count) == ((1, {}), 1)


def test_a_call_that_waits_does_not_depend_on_the_worker(unfold):
    with mock.patch.object(workers.background, "submit"), mock.patch.dict(loader._compiling):
        assert unfold() == (0, {COMPILING: 1})
        assert unfold("wait") == unfold() == (1, {})


def test_in_deterministic_mode_it_waits(unfold):
    with deterministic():
        assert unfold() == (1, {})


@pytest.fixture
def little_patience(monkeypatch):
    """The first wait uses it up."""
    routes.choose()
    monkeypatch.setattr(patience, "SECONDS", 1e-9)
    monkeypatch.setattr(patience, "_waited", 0)


@pytest.mark.usefixtures("little_patience")
def test_by_default_calls_wait_until_patience_is_used_up(unfold):
    assert inspect.signature(tto.enable).parameters["compile"].default == "auto"
    assert inspect.signature(tto.install).parameters["compile"].default == "auto"
    assert unfold("auto") == (1, {})
    with mock.patch.object(workers.background, "submit"), mock.patch.dict(loader._compiling):
        assert unfold("auto", size=2) == (0, {COMPILING: 1})
        assert "; 1 kernel is still compiling" in str(tto.report()).splitlines()[0]
        assert unfold("auto") == (1, {})


@pytest.mark.usefixtures("little_patience")
@pytest.mark.parametrize("cause", ["force", "verify", "deterministic", "wait", "True"])
def test_some_settings_wait_without_limit(unfold, cause):
    options = {cause: True} if cause in ("force", "verify") else {}
    compile = {"wait": "wait", "True": True}.get(cause, "auto")
    with deterministic(cause == "deterministic"):
        assert [unfold(compile, size, **options) for size in (3, 2)] == [(1, {})] * 2


def test_a_kernel_is_worth_the_bytes_of_the_calls_that_missed_it(unfold):
    with (
        mock.patch.object(workers.background, "submit") as submit,
        mock.patch.dict(loader._compiling),
    ):
        unfold(), unfold(), loader._tell_listeners(), unfold()
    (((task,), _),) = submit.call_args_list
    assert task.worth == 3 * 4 * (2 * 6 * 6 + 18 * 16)


@pytest.mark.gate
@pytest.mark.usefixtures("unfold")
def test_one_wait_brings_the_kernels_of_calls_that_were_too_rare_to_plan():
    tensor = random_tensor((24, 40))

    def steps(count):
        with tto.enable(compile="background") as report:
            for _ in range(count):
                tensor.T.contiguous(), tensor.flip(0)
        return [report[op] for op in ("copy_", "flip")]

    assert [each.declined for each in steps(1)] == [{RARE: 1}] * 2
    tto.wait()
    assert [(each.accelerated, each.declined) for each in steps(2)] == [(2, {})] * 2


@pytest.mark.gate
def test_after_a_burst_of_planning_new_calls_run_natively_and_one_wait_brings_them(unfold):
    lower = OPS["im2col"].lower
    with lowered_by("im2col", lambda *arguments: time.sleep(1) or lower(*arguments)):
        assert [unfold(size=size) for size in (3, 2)] == [(0, {COMPILING: 1}), (0, {PACED: 1})]
        with deterministic():
            assert unfold(size=4) == (1, {})
        tto.wait()
        assert unfold(size=2) == (1, {})


def test_verifying_waits(unfold, monkeypatch):
    monkeypatch.setattr(verify, "wanted", True)
    assert unfold() == (1, {})


def test_a_worker_that_dies_is_a_decline_and_another_is_tried(unfold):
    def die(task):
        task.job = functools.partial(os._exit, 1)
        workers.Pool.submit(workers.background, task)

    with (  # noqa: PT031
        pytest.warns(RuntimeWarning, match="run natively.*its worker died"),
        mock.patch.object(workers.background, "submit", die),
    ):
        for _ in range(2):
            assert unfold() == (0, {COMPILING: 1})
            tto.wait()
    with mock.patch.object(loader, "_seconds_until_next_attempt", return_value=60):
        assert unfold() == (0, {FAILED: 1})
    loader._failures.clear()
    forget_plans()
    unfold()
    tto.wait()
    assert unfold() == (1, {})


def test_waiting_for_nothing_returns():
    thread = threading.Thread(target=tto.wait, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive()


def test_an_unknown_way_to_compile_is_refused():
    with pytest.raises(
        ValueError, match=r'compile must be .*"background" or a bool, got \'later\''
    ):
        tto.enable(compile="later")


@pytest.mark.interpreter  # CUDA does not survive a fork
def test_a_child_forked_during_a_compile_has_its_own_workers():
    output = run_script("""
        import os
        from torch_tritonops.runtime import backend

        backend.NEEDS_BINARIES = True
        torch.set_num_threads(1)  # as a DataLoader's workers do, since OpenMP's threads are gone
        tto.install()
        tto.install(compile="background")
        image = torch.ones(1, 2, 6, 6)
        F.unfold(image, 3)
        child = os.fork()
        if child:
            os.wait()
        for _ in range(2):
            total = int(F.unfold(image, 3).sum())
            tto.wait()
        print(bool(child), total, tto.report()["im2col"].accelerated > 0)
    """)
    assert output == "False 288 True\nTrue 288 True\n"
