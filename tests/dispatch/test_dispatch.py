"""Living in PyTorch's dispatcher: its traps, and the features that sit above an override."""

import contextlib
import os
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.families.copy.opinfos import UNSQUEEZE_COPY
from tests.support import DEVICE, references
from tests.support.checks import (
    accelerated,
    check_against_reference,
    declined,
    forget_plans,
    lowered_by,
    run_script,
)
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops import warn
from torch_tritonops.core.plan import Decline
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.gate import Gate
from torch_tritonops.families import OPS
from torch_tritonops.runtime.planning import PLAN_CACHE_SIZE

pytestmark = pytest.mark.both_routes

GEOMETRY = (2, 2), (1, 1), (1, 1), (2, 2)


def unfold(image):
    return F.unfold(image, *GEOMETRY)


def round_trip(image):
    return F.fold(2 * unfold(image), image.shape[-2:], *GEOMETRY)


@pytest.fixture
def image():
    return random_tensor((2, 3, 4, 6))


def test_the_suite_runs_on_the_route_that_it_was_asked_for():
    wanted = "off" if os.environ.get("TORCH_TRITONOPS_GATE") == "0" else "on"
    assert routes.choose().description.startswith(wanted)


def test_an_op_is_registered_once_and_stays():
    with tto.enable():
        first = torch._C._dispatch_dump("aten::im2col")
    assert torch._C._dispatch_dump("aten::im2col") == first
    with tto.enable():
        assert torch._C._dispatch_dump("aten::im2col") == first
    assert first.count("torch_tritonops") == 1


def test_the_benchmark_can_take_the_overrides_out_and_put_them_back(image):
    with tto.enable():
        pass
    routes.choose().unregister_all()
    assert "torch_tritonops" not in torch._C._dispatch_dump("aten::im2col")
    with accelerated("im2col"):
        assert_same_bits(unfold(image), references.unfold(image, *GEOMETRY))


def test_an_override_beneath_ours_is_used_and_may_be_removed():
    output = run_script("""
        from torch_tritonops.dispatch import trials

        trials.is_tested = lambda device: True  # or ours would give way to the other's results
        native = torch.library.get_kernel("aten::im2col", DEVICE.upper())
        other = torch.library.Library("aten", "IMPL")
        doubled = lambda keys, *args: 2 * native.call_boxed(keys, *args)
        other.impl("im2col", doubled, DEVICE.upper(), with_keyset=True, allow_override=True)
        total = lambda: int(F.unfold(torch.ones(1, 1, 3, 3, device=DEVICE), 2).sum())
        enabled_total = tto.enable()(total)

        print(enabled_total(), total())
        other._destroy()
        print(total(), enabled_total(), total(), tto.report()["im2col"].accelerated)
    """)
    assert output == "16 32\n16 16 16 2\n"


def test_a_native_kernel_that_calls_its_own_op_counts_once(image):
    with declined("unsqueeze_copy", "out has to be resized"):
        result = torch.unsqueeze_copy(image, 0, out=image.new_empty(0))
    assert_same_bits(result, image[None])


def test_arithmetic_with_python_numbers_is_untouched(image):
    """It breaks if `copy_` is ever overridden from Python."""
    expected = image + 2
    with accelerated("im2col"):
        unfold(image)
        assert_same_bits(image + 2, expected)


def test_a_copy_on_write_input_stays_shared(image):
    lazy = image._lazy_clone()
    with accelerated("im2col"):
        result = unfold(lazy)
    assert torch._C._is_cow_tensor(lazy)
    assert_same_bits(result, references.unfold(image, *GEOMETRY))


def test_a_copy_on_write_out_leaves_its_twin_alone(image):
    twin = torch.zeros_like(image[None])
    with accelerated("unsqueeze_copy"):
        out = torch.unsqueeze_copy(image, 0, out=twin._lazy_clone())
    assert_same_bits(out, image[None])
    assert not twin.any()


def test_a_tensor_whose_memory_was_freed_is_never_read():
    """As FSDP leaves its parameters. A stand-in takes the place of ATen, which might read it."""
    output = run_script("""
        beneath = torch.library.Library("aten", "IMPL")
        beneath.impl("unsqueeze_copy", lambda *_: torch.ones(1), DEVICE.upper())
        view = torch.ones(4, 4, device=DEVICE)[1:]
        view.untyped_storage().resize_(0)
        with tto.enable() as report:
            torch.unsqueeze_copy(view, 0)
        print(*report["unsqueeze_copy"].declined)
    """)
    assert output == "a tensor's values are not in its memory\n"


def test_the_plan_cache_keeps_the_most_recently_used():
    planned = []

    def lower(plan, operand, dim):
        planned.append(dim)
        return plan.output((0,), operand.dtype)

    def misses():
        is_gate = isinstance(route := routes.choose(), Gate)
        return sum(route.new_shapes()) if is_gate else len(planned)

    def is_cached(size):
        before = misses()
        torch.unsqueeze_copy(torch.empty(0, size, device=DEVICE), 0)
        return misses() == before

    with lowered_by("unsqueeze_copy", lower), accelerated("unsqueeze_copy"):
        assert not any(map(is_cached, range(PLAN_CACHE_SIZE)))
        assert list(map(is_cached, (0, PLAN_CACHE_SIZE, 0, 1))) == [True, False, True, False]
        assert routes.choose().cached_plans() == PLAN_CACHE_SIZE


def test_an_empty_output_whose_sizes_overflow_is_declined():
    side = 2**30
    image = torch.empty_strided((0, 1, side, side), (0, 0, 0, 0), device=DEVICE)
    with declined("im2col", "the sizes are too large"), contextlib.suppress(RuntimeError):
        F.unfold(image, side // 2)


def test_a_plan_is_not_reused_in_deterministic_mode(image):
    lower = mock.Mock(side_effect=Decline("never"))
    with lowered_by("im2col", lower), tto.enable():
        for deterministic in True, False, True, False:
            torch.use_deterministic_algorithms(deterministic)
            unfold(image)
    assert [call.args[0].deterministic for call in lower.call_args_list] == [True, False]


def test_a_fault_in_the_planner_warns_and_runs_natively(image, monkeypatch):
    monkeypatch.setattr(warn, "_given", set())
    with (
        lowered_by("im2col", mock.Mock(side_effect=ZeroDivisionError)),
        pytest.warns(RuntimeWarning, match="This is a bug. ZeroDivisionError"),
        declined("im2col", "planning failed"),
    ):
        assert_same_bits(unfold(image), references.unfold(image, *GEOMETRY))


@pytest.mark.parametrize("op", ["im2col", "col2im"], ids=["forward", "backward"])
def test_an_interrupt_while_planning_reaches_the_caller_and_is_not_cached(image, op):
    image.requires_grad_()
    plan = OPS[op].lower
    lower = mock.Mock(side_effect=KeyboardInterrupt)
    with lowered_by(op, lower), accelerated("im2col", "col2im"):
        with pytest.raises(KeyboardInterrupt):
            unfold(image).sum().backward()
        lower.side_effect = plan
        unfold(image).sum().backward()


def test_a_plan_is_not_reused_for_another_alignment_layout_or_dtype():
    memory = random_tensor((257,))
    aligned, misaligned = memory[:256].view(16, 16), memory[1:].view(16, 16)
    for tensor in aligned, misaligned, aligned.T, aligned.view(torch.int32), aligned.half():
        check_against_reference(UNSQUEEZE_COPY, tensor, 0)


@pytest.mark.parametrize(
    "mode",
    [
        torch.inference_mode,
        lambda: torch.autocast(DEVICE, torch.bfloat16),
        lambda: torch.device("meta"),
    ],
    ids=["inference", "autocast", "default_device"],
)
def test_modes(image, mode):
    with mode():
        expected = round_trip(image)
        with accelerated("im2col", "col2im"):
            result = round_trip(image)
    assert_same_bits(result, expected)
    assert result.is_inference() == expected.is_inference()


def test_deterministic_mode(image):
    expected = round_trip(image)
    torch.use_deterministic_algorithms(True)
    try:
        with accelerated("im2col", "col2im"):
            assert_same_bits(round_trip(image), expected)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "transform",
    [
        torch.vmap,
        lambda f: torch.func.grad(lambda x: f(x).square().sum()),
        lambda f: lambda x: torch.func.jvp(f, (x,), (x.flip(0),))[1],
    ],
    ids=["vmap", "grad", "jvp"],
)
def test_function_transforms(image, transform):
    expected = transform(round_trip)(image)
    with accelerated("im2col", "col2im"):
        assert_same_bits(transform(round_trip)(image), expected)


def test_a_subclass_keeps_its_type(image):
    class Tagged(torch.Tensor):
        pass

    with accelerated("im2col"):
        assert type(unfold(image.as_subclass(Tagged))) is Tagged


def test_dynamo_does_not_trace_into_an_override(image):
    graphs = []

    def backend(module, inputs):
        graphs.append([node.target for node in module.graph.nodes if node.op == "call_function"])
        return module.forward

    # This frame runs eagerly, while Dynamo still watches for the frames that it calls.
    @torch.compiler.disable(recursive=False)
    def eager(tensor):
        return torch.unsqueeze_copy(tensor, 0)

    torch.compiler.reset()
    forget_plans()
    with accelerated("unsqueeze_copy"):
        result = torch.compile(lambda x: torch.cos(eager(torch.sin(x))), backend=backend)(image)
    assert graphs == [[torch.sin], [torch.cos]]
    assert_same_bits(result, image.sin().cos()[None])


def test_the_switch_inside_compiled_code_is_silent():
    output = run_script("""
        def model(image):
            tto.install(include="col2im")
            with tto.enable() as report:
                columns = F.unfold(image.sin(), 2)
            return columns, report["im2col"].accelerated, tto.report()["im2col"].accelerated

        compiled = torch.compile(model, backend="eager")
        warnings.simplefilter("error", UserWarning)
        for _ in range(2):
            print(*compiled(torch.ones(1, 1, 3, 3, device=DEVICE))[1:])
    """)
    assert output == "1 1\n1 2\n"


def test_compile_with_a_full_graph(image):
    expected = round_trip(image)
    with accelerated("im2col", "col2im"):
        result = torch.compile(round_trip, backend="aot_eager", fullgraph=True)(image)
    assert_same_bits(result, expected)


def test_export_gives_the_same_graph(image):
    module = torch.nn.Unfold(*GEOMETRY)
    expected = torch.export.export(module, (image,))
    with accelerated("im2col"):
        exported = torch.export.export(module, (image,))
        assert_same_bits(exported.module()(image), references.unfold(image, *GEOMETRY))
    assert str(exported.graph) == str(expected.graph)
