"""The same tests run on CUDA where there is a GPU, and in Triton's interpreter where not."""

import collections
import gc
import math
import os
import random
import subprocess

import pytest
import torch
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
WITHOUT_GATE = os.environ.get("TORCH_TRITONOPS_GATE") == "0"
MOST_WITHOUT_GATE = 6  # cases of a test; both executors run the same plans
MOST_CACHED_BYTES = 2**30  # on the GPU, for each worker between tests
for variable in "TORCH_TRITONOPS", "TORCH_TRITONOPS_EXCLUDE", "RANK", "LOCAL_RANK":
    os.environ.pop(variable, None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    commit = subprocess.getoutput("git rev-parse --short=8 HEAD 2>/dev/null")
    parser.addoption("--exhaustive", action="store_true", help="run every case of a sampled test")
    parser.addoption("--seed", default=commit, help="chooses the sampled cases")
    parser.addoption("--most", type=int, help="run at most so many cases of any test")


def pytest_configure():
    from torch_tritonops.dispatch import trials  # only now is TRITON_INTERPRET settled
    from torch_tritonops.runtime import patience

    patience.SECONDS = math.inf  # as in the interpreter, so that no outcome depends on a clock
    trials.is_tested = lambda device: True  # these tests are what makes a setup a tested one


def pytest_report_header(config):
    return "cases: " + ("all" if config.option.exhaustive else f"--seed={config.option.seed}")


@pytest.hookimpl(trylast=True)  # after -k, so that a sample is drawn from what was asked for
def pytest_collection_modifyitems(config, items):
    if config.option.exhaustive:
        return
    most = min(config.option.most or len(items), MOST_WITHOUT_GATE if WITHOUT_GATE else len(items))
    eligible = [
        item
        for item in items
        if not item.get_closest_marker("exhaustive")
        and (not WITHOUT_GATE or item.get_closest_marker("both_routes"))
    ]
    # The core is the same at every commit, so a failure there is that commit's own.
    core = _sample(_shuffled(eligible, "core"), most, share=0.5)
    kept = set(
        _sample(dict.fromkeys(core + _shuffled(eligible, config.option.seed)), most, share=1)
    )
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _shuffled(items, seed):
    return sorted(items, key=lambda item: random.Random(seed + item.nodeid).random())


def _sample(items, most, share):
    """The first items of each test, up to a share of its marker's count and of `most`."""
    counts, sample = collections.Counter(), []
    for item in items:
        limits = {item.function: most}
        if sampled := item.get_closest_marker("sampled"):
            per = sampled.kwargs.get("per")
            limits[item.function, per and id(item.callspec.params[per])] = sampled.args[0]
        if all(counts[group] < limit * share for group, limit in limits.items()):
            counts.update(limits.keys())
            sample.append(item)
    return sample


def pytest_runtest_setup(item):
    if INTERPRETED and item.get_closest_marker("gpu"):
        pytest.skip("needs a GPU")
    if not INTERPRETED and item.get_closest_marker("interpreter"):
        pytest.skip("needs the interpreter")
    if WITHOUT_GATE and item.get_closest_marker("gate"):
        pytest.skip("needs the gate")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _release_gpu_memory():
    """Workers share one GPU, and none can use what another's allocator has cached."""
    yield
    if torch.cuda.memory_reserved() > MOST_CACHED_BYTES:
        gc.collect()
        torch.cuda.empty_cache()


@pytest.fixture
def fresh_plans():
    """For a test that changes how calls are planned."""
    from tests.support.checks import forget_plans  # only now is TRITON_INTERPRET settled

    forget_plans()
    yield
    forget_plans()


@pytest.fixture
def gpu_tiles(monkeypatch, fresh_plans):
    """The interpreter runs the GPU's own tiles, where otherwise it scales them up."""
    from torch_tritonops.runtime import interpreter

    monkeypatch.setattr(interpreter, "FACTS", interpreter.FACTS._replace(tile_scale=1))


@pytest.fixture
def app(tmp_path):
    from tests.support.jobs import App

    return App(tmp_path)
