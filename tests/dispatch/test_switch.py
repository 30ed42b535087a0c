"""enable, disable, install, and the report."""

import contextlib
import itertools
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

import torch_tritonops as tto
from tests.support.checks import accelerated, declined, forget_plans, run_script
from tests.support.jobs import WITHOUT_A_GPU
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops.runtime import loader

pytestmark = pytest.mark.both_routes


@pytest.fixture(autouse=True)
def _uninstall():
    yield
    tto.uninstall()
    assert not tto.is_enabled()


def call_each_op():
    """Those among three ops that ran our kernels."""
    before = tto.report()
    torch.unsqueeze_copy(F.fold(F.unfold(random_tensor((1, 1, 2, 2)), 1), 2, 1), 0)
    after = tto.report()
    ran = {op for op in after if after[op].accelerated > before[op].accelerated}
    assert ran == set(filter(tto.is_enabled, ALL))
    return ran


ALL = {"im2col", "col2im", "unsqueeze_copy"}


def test_supported_ops():
    pools = "avg_pool{}d", "max_pool{}d_with_indices", "_adaptive_avg_pool{}d"
    pools += ("adaptive_max_pool{}d",)
    others = "upsample_nearest", "_upsample_nearest_exact", "reflection_pad", "replication_pad"
    resampling = (
        *(each.format(rank) for each in pools for rank in (2, 3)),
        *(f"{each}{rank}d" for each in others for rank in (1, 2, 3)),
        *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"),
        *("upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
    )
    assert tto.supported_ops()[:16] == (
        *("im2col", "col2im", "unsqueeze_copy", "gather", "index_select", "index"),
        *("scatter", "scatter_add", "index_add", "index_copy", "index_put"),
        *("copy_", "cat", "roll", "flip", "constant_pad_nd"),
    )
    assert set(tto.supported_ops()[16:]) == {
        *("masked_select", "scatter_reduce", "index_reduce", "embedding_dense_backward"),
        *("convolution", "convolution_backward"),
        *("unfold_backward", "slice_backward", "select_backward", "tril", "triu", "fill_"),
        *("rsub", "addcdiv", "lerp", "pow", "sqrt", "rsqrt", "reciprocal", "exp", "log", "log1p"),
        *("sin", "cos", "erf", "floor", "sign", "remainder", "fmod", "native_dropout_backward"),
        *(f"bitwise_{each}" for each in ("and", "or", "xor", "not", "left_shift", "right_shift")),
        *(
            name + end
            for name in (
                "leaky_relu",
                "hardtanh",
                "hardswish",
                "hardsigmoid",
                "softplus",
                "_prelu_kernel",
            )
            for end in ("", "_backward")
        ),
        *("amax", "amin", "max", "min", "argmax", "argmin", "any", "all", "topk"),
        *("cumsum", "cumprod", "_logcumsumexp", "_embedding_bag", "_embedding_bag_forward_only"),
        *("_embedding_bag_dense_backward", "_embedding_bag_per_sample_weights_backward"),
        *("var", "std", "var_mean", "std_mean", "linalg_vector_norm", "logsumexp", "_safe_softmax"),
        *("_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data"),
        *("nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward", "nll_loss2d_backward"),
        *("add", "sub", "mul", "div", "neg", "abs", "addcmul", "where", "masked_fill"),
        *("clamp", "clamp_min", "clamp_max", "maximum", "minimum"),
        *("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_not"),
        *("relu", "threshold_backward", "silu", "silu_backward", "gelu", "gelu_backward"),
        *("sigmoid", "sigmoid_backward", "tanh", "tanh_backward"),
        *("sum", "mean", "_fused_rms_norm", "_fused_rms_norm_backward"),
        *("native_layer_norm", "native_layer_norm_backward"),
        *("native_group_norm", "native_group_norm_backward"),
        *("native_batch_norm", "native_batch_norm_backward"),
        *("batch_norm_update_stats", "cudnn_batch_norm", "cudnn_batch_norm_backward"),
        *(each + end for each in resampling for end in ("", "_backward")),
    }


def test_blocks_nest():
    with tto.enable():
        with tto.disable():
            assert call_each_op() == set()
            with tto.enable(include="col2im"):
                assert call_each_op() == {"col2im"}
        assert call_each_op() == ALL
    assert call_each_op() == set()


def test_an_exception_restores_the_switch():
    with pytest.raises(ZeroDivisionError), tto.enable():
        raise ZeroDivisionError
    assert call_each_op() == set()


def test_a_block_can_be_used_again_and_inside_itself():
    block = tto.enable()
    for _ in range(2):
        with block as outer:
            with block:
                pass
            call_each_op()
        assert outer["im2col"].accelerated == 1


def test_decorators():
    @tto.enable(exclude=["im2col"])
    def recurse(depth):
        """Its docstring."""
        return recurse(depth - 1) & call_each_op() if depth else call_each_op()

    assert not tto.is_enabled()
    assert recurse(1) == ALL - {"im2col"}
    assert recurse.__doc__ == "Its docstring."
    with tto.enable():
        assert tto.disable()(call_each_op)() == set()


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"include": "im2col"}, {"im2col"}),
        ({"include": ("im2col", "col2im"), "exclude": {"col2im"}}, {"im2col"}),
        ({"exclude": "unsqueeze_copy"}, {"im2col", "col2im"}),
        ({"include": []}, set()),
    ],
)
def test_include_and_exclude(selection, expected):
    with tto.enable(**selection):
        assert call_each_op() == expected
        assert tto.is_enabled() == bool(expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda: tto.enable(include="unfold"),
        lambda: tto.enable(exclude=["im2col", "unfold"]),
        lambda: tto.install(include="unfold"),
        lambda: tto.is_enabled("unfold"),
    ],
)
def test_an_unknown_name_gets_the_nearest_ones(call):
    with pytest.raises(ValueError, match="'unfold'.*Did you mean im2col, col2im"):
        call()


def test_install_replaces_itself_and_yields_to_blocks():
    tto.install(include="im2col")
    tto.install(include="col2im")
    assert call_each_op() == {"col2im"}
    with tto.disable():
        tto.install()
        assert call_each_op() == set()
    assert call_each_op() == ALL
    with tto.enable(include="im2col"):
        tto.uninstall()
        assert call_each_op() == {"im2col"}
    assert call_each_op() == set()


def test_blocks_on_different_threads_close_in_any_order():
    opened, may_close = threading.Event(), threading.Event()

    def hold_a_block():
        with tto.enable(include="col2im"):
            opened.set()
            may_close.wait()

    thread = threading.Thread(target=hold_a_block, daemon=True)
    try:
        with tto.enable(include="im2col"):
            thread.start()
            opened.wait()
            assert call_each_op() == {"col2im"}
        assert call_each_op() == {"col2im"}
    finally:
        may_close.set()
        thread.join()
    assert call_each_op() == set()


def test_a_backward_is_accelerated_only_inside_the_block():
    image = random_tensor((1, 2, 4, 4)).requires_grad_()
    with accelerated("im2col", "col2im"):
        loss = F.unfold(image, 2).sum()
        loss.backward(retain_graph=True)
    before = tto.report()["col2im"]
    loss.backward()
    assert tto.report()["col2im"] == before


def test_force_overrules_a_decline_for_speed():
    tensor = random_tensor((3 * 2**22 + 1,), torch.float16)
    reason = "ATen is faster for a large dense copy that is not in whole 4-byte words"
    with declined("unsqueeze_copy", reason):
        torch.unsqueeze_copy(tensor, 0)
    with accelerated("unsqueeze_copy"):
        assert_same_bits(torch.unsqueeze_copy(tensor, 0), tensor[None])


@pytest.mark.parametrize(
    ("value", "expected"), [("im2col, col2im", {"unsqueeze_copy"}), ("all", set()), ("", ALL)]
)
def test_the_environment_excludes_ops(monkeypatch, value, expected):
    monkeypatch.setenv("TORCH_TRITONOPS_EXCLUDE", value)
    with tto.enable(include=ALL):
        assert call_each_op() == expected


def test_an_unknown_name_in_the_environment_is_an_error(monkeypatch):
    monkeypatch.setenv("TORCH_TRITONOPS_EXCLUDE", "unfold")
    with pytest.raises(ValueError, match="'unfold' in TORCH_TRITONOPS_EXCLUDE"):
        tto.install()


def test_the_report():
    image = random_tensor((1, 2, 4, 4))
    with tto.enable(exclude="copy_") as report:
        F.unfold(image, 2)
        assert report["im2col"].accelerated == 1
        with tto.enable(include="im2col") as inner:
            torch.ops.aten.im2col(image, 2, 1, 0, 1, out=image.new_empty(1, 8, 9))
        for tensor, kernel in (image, 5), (image, 6), (image.int(), 2):
            with contextlib.suppress(RuntimeError):
                F.unfold(tensor, kernel)
        torch.unsqueeze_copy(image, 0)
    with tto.enable():
        F.unfold(image, 2)

    assert inner["im2col"].accelerated == 1
    assert (report["col2im"].accelerated, report["col2im"].declined) == (0, {})
    assert_expected_inline(
        str(report),
        """\
Accelerated 3 of 6 calls, which moved 1.09kB.
op              accelerated  declined  moved  why
im2col                    2         2   832B  the window is larger than the padded input
                                    1         torch.int32 is not supported
unsqueeze_copy            1         0   256B""",
    )
    with pytest.raises(KeyError, match="Did you mean im2col"):
        report["unfold"]


@pytest.fixture
def _nothing_loaded(monkeypatch):
    monkeypatch.setattr(loader, "_loaded", {})
    forget_plans()


NOT_LOADED = "the kernel is not loaded, and compile=False"


@pytest.mark.usefixtures("_nothing_loaded")
def test_without_compiling_only_loaded_kernels_run(caplog):
    # One kernel serves all three sizes.
    early, warm, unseen = (random_tensor((1, 2, 8, width)) for width in (36, 40, 44))

    def serve(image, kernel):
        with tto.disable():
            expected = F.unfold(image, kernel, padding=1)
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "torch_tritonops"), tto.enable(compile=False) as report:
            for _ in range(2):
                assert_same_bits(F.unfold(image, kernel, padding=1), expected)
        assert not any(message.startswith("compiled") for message in caplog.messages)
        return report["im2col"].accelerated, report["im2col"].declined

    assert serve(early, 3) == serve(warm, 3) == (0, {NOT_LOADED: 2})
    with accelerated("im2col", force=False):
        F.unfold(warm, 3, padding=1)
    assert serve(warm, 3) == serve(early, 3) == serve(unseen, 3) == (2, {})
    assert serve(warm, 2) == (0, {NOT_LOADED: 2})


@pytest.mark.usefixtures("_nothing_loaded")
def test_serving_does_not_wait_for_a_compile_on_another_thread():
    image = random_tensor((1, 2, 4, 4))
    tto.install(compile=False)
    before = tto.report()["im2col"].declined.get(NOT_LOADED, 0)
    with ThreadPoolExecutor(1) as pool, loader._lock:
        pool.submit(F.unfold, image, 2).result(timeout=60)
    assert tto.report()["im2col"].declined[NOT_LOADED] == before + 1


def test_the_logger_tells_of_new_plans_only(caplog):
    forget_plans()
    with caplog.at_level(logging.DEBUG, "torch_tritonops"), accelerated("im2col"):
        for _ in range(2):
            F.unfold(random_tensor((1, 2, 4, 4)), 2)
    assert sum(message.startswith("new plan for im2col") for message in caplog.messages) == 1


def test_importing_does_nothing_and_enabling_is_silent():
    output = run_script("""
        import sys

        print(torch.cuda.is_initialized(), "tritonops" in torch._C._dispatch_dump("aten::im2col"))
        warnings.simplefilter("error")
        with tto.enable():
            F.unfold(torch.ones(1, 1, 3, 3, device=DEVICE), 2)
        print("tritonops" in torch._C._dispatch_dump("aten::im2col"), tto.report()["im2col"])
        print("torch._dynamo" in sys.modules)  # it takes seconds to import
    """)
    assert output == "False False\nTrue Counts(accelerated=1, declined={})\nFalse\n"


WARNED_ONCE = """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            with tto.enable() as report:
                print(tto.is_enabled(), F.unfold(torch.ones(1, 1, 3, 3), 2).sum().item())
    (warning,) = (each for each in caught if "torch_tritonops" in str(each.message))
    print(report["im2col"].accelerated, warning.filename, warning.message)
"""


def test_without_a_gpu_or_the_interpreter_it_warns_once_and_runs_natively():
    output = run_script(WARNED_ONCE, **WITHOUT_A_GPU)
    assert output.startswith("False 16.0\nFalse 16.0\n0 <string> torch_tritonops found no GPU")


@pytest.mark.gpu
def test_the_interpreter_beside_a_gpu_warns_once():
    output = run_script(WARNED_ONCE, TRITON_INTERPRET="1")
    assert output.startswith("True 16.0\nTrue 16.0\n1 <string> TRITON_INTERPRET is set")


def interrupted_at(number, function):
    """Whether it ran as far as that one of the places where Python looks for signals."""
    remaining = iter(range(number))

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(remaining, None) is None:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        function()
        sys.setprofile(None)
    except KeyboardInterrupt:
        return True
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.sampled(2)
@pytest.mark.parametrize("first", range(7))
def test_an_interrupt_anywhere_in_a_block_leaves_the_plugin_off(first):
    def block():
        with tto.enable(include="im2col"):
            pass

    block()
    for number in itertools.count(first, 7):
        if not interrupted_at(number, block):
            break
        assert not tto.is_enabled(), number
        assert call_each_op() == set(), number
    assert number > 20


def test_real_interrupts_in_a_loop_of_empty_blocks():
    output = run_script("""
        import random, signal

        def is_on():
            before = tto.report()["im2col"]
            F.unfold(torch.ones(1, 1, 2, 2, device=DEVICE), 1)
            return tto.is_enabled() or tto.report()["im2col"] != before

        with tto.enable():
            assert is_on()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        chance, left_on = random.Random(0), 0
        for _ in range(1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 1e-3))
                for _ in range(10_000):
                    with tto.enable():
                        pass
            except KeyboardInterrupt:
                pass
            left_on += is_on()
        print(left_on)
    """)
    assert output == "0\n"
