"""compile="background". In the interpreter too, workers compile each kernel for an H100."""

import functools
import os
import threading
from unittest import mock

import pytest
import torch.nn.functional as F

import torch_tritonops as tto
from tests.support.checks import deterministic, forget_plans, run_script
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops import warn
from torch_tritonops.dispatch import verify
from torch_tritonops.runtime import backend, loader, workers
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
    expected = F.unfold(image, 3)

    def unfold(compile="background"):
        with tto.enable(include="im2col", compile=compile) as report:
            assert_same_bits(F.unfold(image, 3), expected)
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


def test_verifying_waits(unfold, monkeypatch):
    monkeypatch.setattr(verify, "wanted", True)
    assert unfold() == (1, {})


def test_a_worker_that_dies_is_a_decline_and_another_is_tried(unfold):
    def die(job, callback):
        workers.Pool.submit(workers.background, functools.partial(os._exit, 1), callback)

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
    with pytest.raises(ValueError, match=r'compile must be .*"background", got \'later\''):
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
