"""The tests that every op in the table must pass. The elementwise ones have their own."""

import contextlib
import warnings

import pytest
import torch

import torch_tritonops as tto
from tests.families.elementwise.support import CALLS
from tests.families.opinfos import OPINFOS, case_of, each_op
from tests.families.reduce.support import SAMPLED
from tests.families.resample.support import SAMPLED as RESAMPLED
from tests.support import DEVICE
from tests.support.checks import accelerated, check_against_reference, declined, outcome
from tests.support.tensors import LAYOUTS, assert_same_bits, laid_out, random_bits, random_tensor
from torch_tritonops.core.dtypes import FLOATS
from torch_tritonops.core.record import EXAMPLE_SHAPE
from torch_tritonops.families import BAGS, OPS, SCANS, TOPK

pytestmark = pytest.mark.both_routes

VARIED = {"typical", "same_size", "patches", "small_odd_planes", "several_tiles", "three_colours"}

# ATen's other `out` forms call the plain one, and then copy its result.
WITH_OUT = {name: info for name, info in OPINFOS.items() if "out" in "".join(OPS[name].overloads)}
each_op_with_out = pytest.mark.parametrize("info", WITH_OUT.values(), ids=WITH_OUT)


def each(argument, entries):
    """Parametrise over every op and each of its `entries(info)`, a dict by name."""
    cases = [
        case_of(info, value, name=name)
        for info in OPINFOS.values()
        for name, value in entries(info).items()
    ]
    return pytest.mark.parametrize(("info", argument), cases)


def typical_call(info, dtype=torch.float32):
    """The op as a function of its tensor alone, such a tensor, and the result to expect."""
    tensor, *arguments = info.inputs(info.typical, dtype)
    expected = info.reference(tensor, *arguments).to(DEVICE, copy=True).contiguous()
    return (lambda x, **out: info.op(x, *arguments, **out)), tensor, expected


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [(each.category, str(each.message)) for each in caught]


def test_every_op_has_samples_for_all_its_dtypes():
    others = {*(call.op for call in CALLS.values()), *SAMPLED, *RESAMPLED}
    others |= {"masked_select", "embedding_dense_backward", "convolution", "convolution_backward"}
    others |= {"fill_", *(op.name for op in (*SCANS, TOPK, *BAGS))}
    assert {*OPINFOS, *others} == set(tto.supported_ops())
    for name, info in OPINFOS.items():
        assert info.samples
        assert info.errors
        assert set(info.dtypes) == set(OPS[name].dtypes)


@pytest.mark.gpu
def test_a_float_that_atens_cuda_kernel_lacks_is_refused_as_it_is_natively():
    def is_refused(op, dtype):
        error, _ = outcome(lambda: op.example(torch.randn(EXAMPLE_SHAPE).to(DEVICE, dtype)))
        return error is not None and error[0] is NotImplementedError

    pairs = [(op, dtype) for op in OPS.values() for dtype in FLOATS if dtype in op.dtypes]
    lacking = [pair for pair in pairs if is_refused(*pair)]
    with tto.enable(force=True, mode="max"):
        assert [(op.name, dtype) for op, dtype in lacking if not is_refused(op, dtype)] == []
    assert len(lacking) < len(pairs) / 10


@each("sample", lambda info: info.samples)
def test_values_and_strides(info, sample):
    inputs = info.inputs(sample)
    result, native = check_against_reference(info, *inputs), info.op(*inputs)
    assert result.stride() == native.stride()
    assert result.untyped_storage().nbytes() == result.nbytes
    # ATen's fold on the CPU adds in another order.
    torch.testing.assert_close(result, native, **({"rtol": 0, "atol": 0} if result.is_cuda else {}))


@each("dtype", lambda info: {str(dtype): dtype for dtype in info.dtypes})
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_dtypes(info, dtype):
    tensor = random_tensor(info.typical.shape, dtype)
    arguments = info.typical.arguments_like(tensor)
    for view in tensor, LAYOUTS["channels_last"](tensor):
        result = check_against_reference(info, view, *arguments)
        if result.is_cuda:
            assert_same_bits(result, info.op(view, *arguments))


@pytest.mark.parametrize("layout", LAYOUTS)
@each("sample", lambda info: {name: info.samples[name] for name in info.samples if name in VARIED})
def test_layouts(info, sample, layout):
    tensor = LAYOUTS[layout](random_tensor(sample.shape, torch.bfloat16))
    arguments = sample.arguments_like(tensor)
    result = check_against_reference(info, tensor, *arguments)
    assert result.stride() == info.op(tensor, *arguments).stride()


@each_op
def test_out_is_written_in_place_and_no_further(info):
    function, tensor, expected = typical_call(info)
    for offset in 4, 5:
        memory = torch.full((expected.numel() + 9,), torch.nan, device=DEVICE)
        out = memory[offset : offset + expected.numel()].view(expected.shape)
        version = out._version
        with accelerated(info.name):
            assert function(tensor, out=out) is out
        assert_same_bits(out, expected)
        assert memory.isnan().sum() == 9
        assert out._version > version


@each_op_with_out
def test_out_that_needs_resizing_is_left_to_aten(info):
    function, tensor, expected = typical_call(info)
    native, out = (torch.empty(3, device=DEVICE) for _ in range(2))
    function(tensor)  # some warnings come only with a process's first call
    native_warnings = warnings_of(lambda: function(tensor, out=native))
    with declined(info.name, "out has to be resized", force=True):
        assert warnings_of(lambda: function(tensor, out=out)) == native_warnings
    torch.testing.assert_close(out, expected)


@each_op_with_out
def test_out_that_is_not_contiguous_is_left_to_aten(info):
    function, tensor, expected = typical_call(info)
    # ATen may write this `out` as if it were contiguous, so it has room for that.
    gapped = laid_out(expected, step=2, gap=99)
    memories = [
        torch.zeros(gapped.untyped_storage().nbytes() // 4, device=DEVICE) for _ in range(2)
    ]
    out, native = (each.as_strided(gapped.shape, gapped.stride()) for each in memories)
    with declined(info.name, "out is not contiguous", force=True):
        assert function(tensor, out=out) is out
    assert out.stride() == function(tensor, out=native).stride()
    assert memories[1].any()
    assert_same_bits(*memories)


@each_op_with_out
def test_overlap_is_checked_on_every_call(info):
    function, tensor, expected = typical_call(info)
    memory = torch.zeros(tensor.numel() + expected.numel(), device=DEVICE)
    source = memory[: tensor.numel()].view(tensor.shape).copy_(tensor)
    with accelerated(info.name):
        touching = function(source, out=memory[tensor.numel() :].view(expected.shape))
    assert_same_bits(touching, expected)
    # Some of ATen's kernels refuse it, and some go ahead.
    with (
        declined(info.name, "out overlaps an input", force=True),
        contextlib.suppress(RuntimeError),
    ):
        function(source, out=memory[tensor.numel() - 4 : -4].view(expected.shape))


@each_op_with_out
@pytest.mark.parametrize(
    "kind",
    [{"dtype": torch.int32}, pytest.param({"device": "cpu"}, marks=pytest.mark.gpu)],
    ids=["dtype", "device"],
)
def test_out_of_the_wrong_kind_raises(info, kind):
    function, tensor, expected = typical_call(info)
    out = torch.full_like(expected, 7, **kind)
    with pytest.raises((RuntimeError, TypeError)) as native:
        function(tensor, out=out.clone())
    with (
        declined(info.name, "out has another dtype or device", force=True),
        pytest.raises(native.type) as ours,
    ):
        function(tensor, out=out)
    assert str(ours.value) == str(native.value)
    assert (out == 7).all()


@each("sample", lambda info: info.errors)
@pytest.mark.parametrize("with_out", [False, True], ids=["plain", "out"])
@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_bad_input_raises_pytorchs_error_and_writes_nothing(info, sample, with_out):
    inputs, outs = info.inputs(sample), torch.full((2, 5), 7.0, device=DEVICE)
    native_out, out = outs[0].clone(), outs[1].clone()
    with pytest.raises((RuntimeError, IndexError)) as native:
        info.op(*inputs, **{"out": native_out} if with_out else {})
    with tto.enable(force=True) as report, pytest.raises(native.type) as ours:
        info.op(*inputs, **{"out": out} if with_out else {})
    assert str(ours.value) == str(native.value)
    assert report[info.name].accelerated == 0
    assert sum(report[info.name].declined.values()) == 1
    assert out.shape == native_out.shape  # ATen may resize it before it finds the fault
    assert out.flatten()[:5].tolist() == native_out.flatten()[:5].tolist()


@pytest.mark.sampled(8)
@each_op
def test_gradients(info):
    function, tensor, _ = typical_call(info, torch.float64)
    tensor.add_(0.25).requires_grad_()  # an extremum has no derivative at a tie
    options = {"fast_mode": True, "nondet_tol": 1e-12}  # atomics add in any order
    with accelerated(info.name):
        forward = info.name != "index_reduce"  # for which PyTorch has no formula
        assert torch.autograd.gradcheck(function, tensor, **options, check_forward_ad=forward)
        assert torch.autograd.gradgradcheck(function, tensor, **options)


@pytest.mark.parametrize("info", [case_of(x) for x in OPINFOS.values() if x.name != "copy_"])
def test_lazy_negation_and_conjugation(info):
    """ATen resolves them first, by a `copy_`."""
    tensor = random_tensor(info.typical.shape, torch.complex64)
    for lazy in (each for each in (tensor.conj(), tensor.conj().imag) if each.dtype in info.dtypes):
        assert lazy.is_conj() or lazy.is_neg()
        arguments = info.typical.arguments_like(lazy)
        with accelerated(info.name):
            result = info.op(lazy, *arguments)
        assert_same_bits(result, info.reference(lazy.resolve_conj().resolve_neg(), *arguments))


@pytest.mark.parametrize(
    "op",
    ["im2col", "unsqueeze_copy", "gather", "index", "index_copy", "cat", "roll", "constant_pad_nd"],
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex128], ids=str)
def test_moves_keep_every_bit(op, dtype):
    info = OPINFOS[op]
    tensor = random_bits(info.typical.shape, dtype)
    tensor.view(torch.uint8)[0, 0] = 0xFF  # NaNs that no arithmetic would produce
    check_against_reference(info, tensor, *info.typical.arguments_like(tensor))
