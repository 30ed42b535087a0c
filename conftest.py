"""The same tests run on CUDA where there is a GPU, and in Triton's interpreter where not."""

import os
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
os.environ.pop("TORCH_TRITONOPS_EXCLUDE", None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.support")


def pytest_runtest_setup(item):
    if INTERPRETED and item.get_closest_marker("gpu"):
        pytest.skip("needs a GPU")
    if not INTERPRETED and item.get_closest_marker("interpreter"):
        pytest.skip("needs the interpreter")
    if os.environ.get("TORCH_TRITONOPS_GATE") == "0" and item.get_closest_marker("gate"):
        pytest.skip("needs the gate")


@pytest.fixture(autouse=True, scope="session")
def _patch_the_language_once_for_each_launch():
    """The interpreter does it again for every call inside a kernel, which takes half its time."""
    import triton.language as tl
    from triton.runtime import interpreter

    patch = interpreter._patch_lang

    def unless_patched(function):
        is_patched = function.__globals__.get("tl") is tl and not tl.core.is_builtin(tl.load)
        return interpreter._LangPatchScope() if is_patched else patch(function)

    with mock.patch.object(interpreter, "_patch_lang", unless_patched):
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def fresh_plans():
    """For a test that changes how calls are planned."""
    from tests.support.checks import forget_plans  # only now is TRITON_INTERPRET settled

    forget_plans()
    yield
    forget_plans()
