"""`Im2ColPlan` and `Col2ImPlan`."""

import dataclasses

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.families.windows.support import Windows, by_kernels
from tests.support import DEVICE
from tests.support.checks import variants_loaded
from tests.support.tensors import (
    LAYOUTS,
    assert_same_bits,
    random_bits,
    random_tensor,
    whole_numbers,
)
from torch_tritonops import (
    Col2ImPlan,
    Im2ColDescriptor,
    Im2ColPlan,
    InvalidProblemError,
    UnsupportedError,
)

pytestmark = pytest.mark.both_routes

DESCRIPTOR = Im2ColDescriptor(2, 3, (6, 8), 3, padding=1, stride=2)


def described(windows, dtype=torch.float32, **options):
    arguments = *windows.arguments, dtype
    return Im2ColDescriptor(2, 3, windows.size, *arguments, **windows.options, **options)


def changed(**changes):
    return dataclasses.replace(DESCRIPTOR, **changes)


class NoOps(TorchDispatchMode):
    """Every allocation would be an op."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        raise AssertionError(f"{op} was called")


@pytest.mark.parametrize("layout", [None, "channels_last", "misaligned"])
@pytest.mark.parametrize(
    ("windows", "dims"),
    [
        (Windows.of((20,), 4, 2, 3, 2, mode="reflect"), (10,)),
        (Windows.of((6, 8), 4, 1, 0, (2, 4), layout="patches"), (2, 2)),
        (Windows.of((3, 4, 5), 2, padding=1, layout="patches_channels_last"), (4, 5, 6)),
    ],
)
def test_a_plan_runs_with_and_without_out(windows, dims, layout):
    stored = LAYOUTS.get(layout, lambda x: x)
    image = stored(random_tensor((2, 3, *windows.size)))
    matrix = stored(whole_numbers(windows.matrix_shape(2, 3)))
    descriptor = described(windows, reduce="mean")
    for plan, tensor, expected in (
        (Im2ColPlan.select(descriptor), image, windows.expected_unfold(image)),
        (Col2ImPlan.select(descriptor), matrix, windows.expected_fold(matrix, "mean")),
    ):
        assert (plan.output_dims, plan.output_shape) == (dims, expected.shape)
        assert (plan.workspace_size, plan.descriptor) == (0, descriptor)
        memory = torch.full((expected.numel() + 2,), 7.0, device=DEVICE)
        out = memory[1:-1].view(plan.output_shape)
        version = out._version
        with by_kernels():
            assert plan.run(tensor).cpu().equal(expected)
            with NoOps():
                assert plan.run(tensor, out) is out
        assert out.cpu().equal(expected)
        assert (memory[0], memory[-1], out._version) == (7, 7, version + 1)


def test_a_descriptor_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        DESCRIPTOR.batch = 4


def test_the_sku_names_the_kernel_that_runs():
    plan, image = Im2ColPlan.select(DESCRIPTOR), random_tensor((2, 3, 6, 8))
    with by_kernels(), variants_loaded() as variants:
        plan.run(image)
    (variant,) = variants
    architecture = "interpreter"
    if DEVICE == "cuda":
        architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
    assert plan.sku == ("im2col", torch.float32, variant.label, architecture)
    assert plan.sku.variant != Im2ColPlan.select(changed(kernel_size=2)).sku.variant
    assert Col2ImPlan.select(DESCRIPTOR).sku.variant.startswith("fold_")


def test_an_unfold_is_exact():
    windows = Windows.of((9,), 3, padding=2, mode="replicate")
    plan = Im2ColPlan.select(described(windows, torch.float16))
    assert plan.precision_guarantee == (True, True, None)
    image = random_bits((2, 3, 9), torch.float16)
    with by_kernels():
        assert_same_bits(plan.run(image), windows.expected_unfold(image))


@pytest.mark.parametrize(
    ("dtype", "accumulator", "terms", "total"),
    [
        # A narrower accumulator would lose the ones, and a wider one keep the smallest term.
        (torch.bfloat16, torch.float32, [2**23, 1, 2**-3, -(2**23)], 1),
        (torch.float16, torch.float32, [2**15, 1, 2**-10, -(2**15)], 1),
        (torch.float32, torch.float32, [2**23, 1, 2**-3, -(2**23)], 1),
        (torch.complex64, torch.complex64, [2**23, 1, 2**-3, -(2**23)], 1),
        (torch.float64, torch.float64, [2**52, 1, 2**-3, -(2**52)], 1),
        (torch.int32, torch.int64, [2**31 - 1] * 4, 4 * (2**31 - 1)),
    ],
    ids=str,
)
def test_a_fold_sums_in_the_accumulator_that_it_names(dtype, accumulator, terms, total):
    descriptor = Im2ColDescriptor(1, 1, (1,), 4, padding=3, dtype=dtype, reduce="mean")
    plan = Col2ImPlan.select(descriptor)
    assert plan.precision_guarantee == (True, dtype == torch.int32, accumulator)
    matrix = torch.tensor(terms, dtype=dtype, device=DEVICE).expand(1, 4, 4)
    with by_kernels():
        assert 4 * plan.run(matrix).item() == total


def test_a_fold_gives_the_same_bits_every_time():
    size = (60, 70) if DEVICE == "cuda" else (6, 7)
    windows = Windows.of(size, 5, padding=3, mode="reflect")
    plan = Col2ImPlan.select(described(windows))
    matrix = random_tensor(windows.matrix_shape(2, 3))
    with by_kernels():
        first = plan.run(matrix)
        for _ in range(20 if DEVICE == "cuda" else 1):
            assert_same_bits(plan.run(matrix), first)


def test_without_out_a_run_is_differentiable():
    image = random_tensor((2, 3, 6, 8)).requires_grad_()
    with by_kernels():
        columns = Im2ColPlan.select(DESCRIPTOR).run(image)
        columns.backward(columns)
        assert image.grad.equal(Col2ImPlan.select(DESCRIPTOR).run(columns))


def test_an_empty_batch():
    plan = Im2ColPlan.select(changed(batch=0))
    out = random_tensor((0, 27, 12))
    assert plan.run(random_tensor((0, 3, 6, 8)), out) is out
    assert Col2ImPlan.select(changed(batch=0)).run(out).shape == (0, 3, 6, 8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch": -1}, "batch must not be negative, got -1"),
        ({"channels": 0}, "channels must be positive, got 0"),
        ({"size": (6, 0)}, r"size must be positive, got \(6, 0\)"),
        ({"size": ()}, r"size must have 1 to 3 entries, got \(\)"),
        ({"size": (4, 4, 4, 4)}, "size must have 1 to 3 entries"),
        ({"dtype": "float32"}, "dtype must be a torch.dtype, got 'float32'"),
        ({"reduce": "max"}, "reduce must be one of"),
        ({"batch": 2**62}, "the sizes overflow"),
        ({"batch": 0, "channels": 2**62}, "the sizes overflow"),
        ({"batch": 2**50}, "the sizes overflow"),
    ],
)
def test_a_bad_descriptor(changes, message):
    for kind in Im2ColPlan, Col2ImPlan:
        with pytest.raises(InvalidProblemError, match=message):
            kind.select(changed(**changes))


def test_only_an_unfold_takes_booleans():
    assert Im2ColPlan.select(changed(dtype=torch.bool)).sku.dtype == torch.bool
    with pytest.raises(UnsupportedError, match="torch.bool"):
        Col2ImPlan.select(changed(dtype=torch.bool))


def test_a_tensor_that_does_not_match_is_refused_before_any_write():
    plan, image = Im2ColPlan.select(DESCRIPTOR), random_tensor((2, 3, 6, 8))
    out = torch.zeros(plan.output_shape, device=DEVICE)
    with torch.inference_mode():
        inferred = out.clone()
    for message, arguments in {
        r"input must match its plan, with shape \(2, 3, 6, 8\).* got \(3, 6, 8\)": (image[0], out),
        "input must match .* torch.float64": (image.double(), out),
        r"out must match .* got \(1, 27, 12\)": (image, out[:1]),
        "out must match .* torch.int32": (image, out.view(torch.int32)),
        "out must be contiguous": (image, out.view(2, 12, 27).mT),
        "out must be on": (image, out.to("meta")),
        "out must not overlap input": (out.view(-1)[-288:].view(image.shape), out),
        "require grad": (image.clone().requires_grad_(), out),
        "needs inference mode": (image, inferred),
    }.items():
        with pytest.raises(InvalidProblemError, match=message):
            plan.run(*arguments)
    with pytest.raises(InvalidProblemError, match="stream must be one of"):
        plan.run(image, out, stream=0)
    assert not out.any()
    assert out._version == 0


@pytest.mark.gpu
@pytest.mark.parametrize("with_out", [False, True])
def test_a_run_is_ordered_on_its_stream(with_out):
    plan, stream = Im2ColPlan.select(DESCRIPTOR), torch.cuda.Stream()
    image = torch.zeros(2, 3, 6, 8, device=DEVICE)
    expected = plan.run(image + 1)
    out = torch.empty_like(expected) if with_out else None
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        image.fill_(1)
    with by_kernels():
        result = plan.run(image, out, stream=stream)
    stream.synchronize()
    assert result.equal(expected)


@pytest.mark.gpu
def test_a_first_run_can_be_captured_and_allocates_nothing():
    plan, graph = Im2ColPlan.select(changed(kernel_size=(1, 5))), torch.cuda.CUDAGraph()
    image, out = random_tensor((2, 3, 6, 8)), random_tensor(plan.output_shape)
    with by_kernels(), torch.cuda.graph(graph):
        allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
        plan.run(image, out)
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == allocations
    image.normal_()
    graph.replay()
    assert out.equal(torch.nn.functional.unfold(image, (1, 5), padding=1, stride=2))
