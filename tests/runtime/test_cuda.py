"""Streams, graphs, devices, and kernels that do not compile."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import triton

from tests.families.opinfos import each_op
from tests.families.windows.support import by_kernels
from tests.support.checks import accelerated, declined, forget_plans, run_script
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops import warn
from torch_tritonops.core.plan import Decline, Device
from torch_tritonops.core.variant import Variant, passed
from torch_tritonops.families.expressions.kernels.tiled import tiled
from torch_tritonops.functional import unfold2d
from torch_tritonops.runtime import backend, cuda, loader, planning
from torch_tritonops.runtime.compiler import Binary
from torch_tritonops.runtime.loader import Compile

pytestmark = pytest.mark.both_routes


@pytest.mark.gpu
@each_op
def test_a_side_stream_orders_the_kernel_after_its_input(info):
    values, *arguments = info.inputs(info.typical)
    tensor = torch.zeros_like(values)
    with accelerated(info.name):
        info.op(tensor, *arguments)  # loading a kernel may synchronise
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)
            result = info.op(tensor.copy_(values), *arguments)
    torch.cuda.synchronize()
    assert_same_bits(result, info.reference(values, *arguments))


@pytest.mark.gpu
@each_op
def test_a_graph_captures_a_first_call_and_outlives_its_plan(info, monkeypatch):
    monkeypatch.setattr(loader, "_loaded", {})
    forget_plans()
    (tensor, *arguments), graph = info.inputs(info.typical), torch.cuda.CUDAGraph()
    with accelerated(info.name), torch.cuda.graph(graph):
        result = info.op(tensor, *arguments)
    forget_plans()
    for _ in range(2):
        tensor.normal_()
        graph.replay()
        assert_same_bits(result, info.reference(tensor, *arguments))


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@each_op
def test_a_device_that_is_not_the_current_one(info):
    tensor = random_tensor(info.typical.shape).to("cuda:1")
    arguments = info.typical.arguments_like(tensor)
    with accelerated(info.name):
        result = info.op(tensor, *arguments)
    assert (result.device, torch.cuda.current_device()) == (tensor.device, 0)
    assert_same_bits(result, info.reference(tensor, *arguments))


@pytest.mark.gpu
def test_a_launch_that_is_a_threads_first_use_of_cuda():
    tensor = random_tensor((16, 16))
    out = torch.empty_like(tensor[None])
    with accelerated("unsqueeze_copy"), ThreadPoolExecutor(1) as pool:
        torch.unsqueeze_copy(-tensor, 0, out=out)
        pool.submit(torch.unsqueeze_copy, tensor, 0, out=out).result()
    assert_same_bits(out, tensor[None])


@pytest.mark.gpu
def test_cpu_tensors_are_not_touched():
    with accelerated() as report:
        F.unfold(torch.ones(1, 1, 3, 3), 2)
    assert report["im2col"].accelerated == 0


@pytest.mark.gpu
@pytest.mark.parametrize("fault", ["no_c_compiler", "no_python_h", "unwritable_cache"])
def test_a_broken_toolchain_warns_once_and_runs_natively(fault, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\necho 'Python.h: No such file or directory' >&2\nexit 1\n")
    compiler.chmod(0o755)
    variables = {
        "no_c_compiler": {"CC": str(tmp_path / "missing")},
        "no_python_h": {"CC": str(compiler)},
        "unwritable_cache": {"TRITON_CACHE_DIR": str(compiler / "cache")},
    }[fault]
    output = run_script(
        """
        image = torch.randn(2, 3, 8, 8, device=DEVICE)
        expected = [F.unfold(image, kernel) for kernel in (2, 3, 3)]
        with warnings.catch_warnings(record=True) as caught, tto.enable() as report:
            warnings.simplefilter("always")
            torch.testing.assert_close([F.unfold(image, kernel) for kernel in (2, 3, 3)], expected)
        print(sum("torch_tritonops" in str(each.message) for each in caught), report["im2col"])
        """,
        **{"TRITON_CACHE_DIR": str(tmp_path / "cache"), **variables},
    )
    reason = "the kernel could not be compiled or loaded"
    assert output == f"1 Counts(accelerated=0, declined={{'{reason}': 3}})\n"


def test_a_kernel_that_fails_is_tried_ever_more_rarely_and_spares_the_others(monkeypatch):
    attempts, clock = [], mock.Mock()

    def load(variant, *_):
        attempts.append((variant.warps, clock.monotonic()))
        if variant.warps > 1:
            raise OSError("no space left")
        return "a kernel"

    def load_at(second, warps):
        clock.monotonic.return_value = second
        return loader.load(Variant(tiled, warps, 0, (passed("i32", 0),)), 0, Compile.WAIT, False)

    monkeypatch.setattr(loader, "_loaded", {})
    monkeypatch.setattr(loader, "_failures", {})
    monkeypatch.setattr(loader, "time", clock)
    monkeypatch.setattr(warn, "_given", set())
    monkeypatch.setattr(backend, "load", load)
    with pytest.warns(RuntimeWarning, match="run natively. OSError: no space left") as caught:  # noqa: PT031
        for second in 0, *range(30):
            with pytest.raises(Decline, match="could not be compiled"):
                load_at(second, warps=2)
    assert len(caught) == 1
    assert load_at(30, warps=1) == "a kernel"
    assert attempts == [(2, 0), (2, 0), (2, 1), (2, 4), (2, 11), (2, 26), (1, 30)]


@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.filterwarnings("ignore:torch_tritonops could not")
def test_a_kernel_that_met_no_memory_is_loaded_by_the_next_call(monkeypatch):
    monkeypatch.setattr(loader, "_loaded", {})
    monkeypatch.setattr(loader, "_failures", {})
    image = random_tensor((1, 2, 4, 4))
    with (
        mock.patch.object(backend, "load", side_effect=torch.OutOfMemoryError),
        declined("im2col", loader.FAILED),
    ):
        expected = F.unfold(image, 2)
    with accelerated("im2col"):
        assert_same_bits(F.unfold(image, 2), expected)


@pytest.mark.parametrize(
    ("threads", "shared_bytes", "lacking"), [(512, 0, "threads"), (128, 2**18, "shared memory")]
)
def test_the_driver_is_given_no_kernel_that_the_gpu_cannot_run(threads, shared_bytes, lacking):
    driver = mock.Mock()
    driver.active.utils.load_binary.return_value = "module", 7, 255, 0, 256
    with (
        mock.patch.object(cuda, "_facts", return_value=Device()),
        mock.patch.object(triton.runtime, "driver", driver),
    ):
        assert cuda._driver_launcher(Binary("", b"", 256, 64, True), 0) == (7, 256, 64)
        with pytest.raises(triton.OutOfResources, match=lacking):
            cuda._driver_launcher(Binary("", b"", threads, shared_bytes, True), 0)


def test_a_kernel_that_the_gate_has_loaded_is_loaded_again_for_python(monkeypatch):
    monkeypatch.setattr(loader, "_loaded", {})
    monkeypatch.setattr(backend, "load", lambda variant, device, by_driver, binary: by_driver)
    variant = Variant(tiled, 1, 0, (passed("i32", 0),))
    for by_driver in True, False, True:
        assert loader.load(variant, 0, Compile.WAIT, by_driver) is by_driver


@pytest.mark.usefixtures("fresh_plans")
def test_a_function_shares_a_kernel_with_an_override(monkeypatch):
    monkeypatch.setattr(loader, "_loaded", {})
    image = random_tensor((2, 3, 17, 19))
    with accelerated("im2col"):
        columns = F.unfold(image, 3, padding=1)
    with by_kernels():
        assert_same_bits(unfold2d(image, 3, padding=1), columns)
    assert len({variant for variant, *_ in loader._loaded}) == 1


@pytest.mark.parametrize(
    ("hip", "capability", "reason"),
    [("7.0", 90, "ROCm is not supported"), (None, 75, "the GPU is older than sm_80")],
)
@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.filterwarnings("ignore:torch_tritonops leaves")
def test_an_unsupported_gpu_is_declined(monkeypatch, hip, capability, reason):
    image = random_tensor((1, 2, 4, 4))
    expected = F.unfold(image, 2)
    monkeypatch.setattr(planning, "backend", cuda)
    monkeypatch.setattr(cuda, "_facts", lambda index: Device(capability=capability))
    with declined("im2col", reason):
        monkeypatch.setattr(torch.version, "hip", hip)  # any sooner and torch would look for ROCm
        assert_same_bits(F.unfold(image, 2), expected)
