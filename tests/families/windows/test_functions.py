"""The values of `functional`'s unfolds and folds, by the kernels and by plain PyTorch."""

import itertools
import math
import random
import re
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from benchmarks.cases import WORKLOADS
from benchmarks.families.windows.functions import function_cases
from tests.families.windows.support import (
    MODES,
    ORDERS,
    Windows,
    by_kernels,
    check_fold,
    check_unfold,
    fold_launch,
    random_windows,
    whole_weights,
)
from tests.support import DEVICE, ROOT
from tests.support.checks import forget_plans, run_script, without_kernels
from tests.support.jobs import WITHOUT_A_GPU
from tests.support.planning import records_in
from tests.support.sanitizer import sanitized
from tests.support.tensors import (
    LAYOUTS,
    assert_same_bits,
    laid_out,
    random_bits,
    random_tensor,
    whole_numbers,
)
from torch_tritonops.core.dtypes import COPIED
from torch_tritonops.families.windows import fold_tiles, plan, unfold_tiles
from torch_tritonops.families.windows.kernels.fold import Terms
from torch_tritonops.functional import fold1d, fold2d, unfold1d, unfold2d, unfold3d
from torch_tritonops.functional.problem import FOLDED

EVERY_KIND = pytest.mark.parametrize(
    ("rank", "mode", "layout"), list(itertools.product((1, 2, 3), MODES, ORDERS))
)


def stored_anyhow(chance, tensor):
    return chance.choice([lambda x: x, lambda x: x, *LAYOUTS.values()])(tensor)


@EVERY_KIND
def test_unfold_of_random_windows(rank, mode, layout):
    chance = random.Random(f"{rank} {mode} {layout}")
    for _ in range(3):
        windows = random_windows(chance, rank, mode, layout)
        dtype = chance.choice([torch.uint8, torch.bfloat16, torch.float32, torch.complex128])
        shape = chance.choice([1, 2, 4]), chance.choice([1, 3, 16]), *windows.size
        check_unfold(windows, stored_anyhow(chance, random_bits(shape, dtype)))


@pytest.mark.sampled(4, per="rank")
@EVERY_KIND
def test_fold_of_random_windows(rank, mode, layout):
    chance = random.Random(f"{rank} {mode} {layout}")
    for reduce in "sum", "mean":
        windows = random_windows(chance, rank, mode, layout)
        dtype = chance.choice([torch.bfloat16, torch.float32, torch.complex64])
        shape = windows.matrix_shape(chance.choice([1, 2]), chance.choice([1, 3, 16]))
        weight = chance.choice([None, whole_weights(windows, dtype)])
        check_fold(windows, stored_anyhow(chance, whole_numbers(shape, dtype)), reduce, weight)


# Between them they reach every tile and every vector.
SHAPED = {
    "tiles": (Windows.of((32, 48), 16, padding=8, stride=8), 3),
    "exact tiles": (Windows.of((16, 24), 8, stride=8), 3),
    "frames": (Windows.of((512,), 64, padding=32, stride=16), 1),
    "small window": (Windows.of((12, 10), 3, padding=1), 64),
    "strided": (Windows.of((12, 16), 3, padding=1, stride=2), 16),
    "volume": (Windows.of((4, 6, 8), 3, padding=1), 8),
}


@pytest.mark.sampled(1, per="name")
@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.parametrize("mode", ["zeros", "reflect"])
@pytest.mark.parametrize("name", SHAPED)
def test_the_shapes_that_have_tiles_of_their_own(name, mode, layout):
    windows, channels = SHAPED[name]
    windows = windows.but(mode=mode, layout=layout)
    image = random_bits((4, channels, *windows.size), torch.bfloat16)
    check_unfold(windows, image)
    check_unfold(windows, LAYOUTS["channels_last"](image))
    matrix = whole_numbers(windows.matrix_shape(2, channels), torch.bfloat16)
    if name in ("tiles", "strided"):
        check_fold(windows, matrix, "mean", whole_weights(windows, torch.bfloat16))
    else:
        check_fold(windows, matrix)


def test_a_narrow_mean_survives_weights_too_small_for_a_reciprocal():
    matrix = torch.full((1, 4, 1), 3, dtype=torch.bfloat16, device=DEVICE)
    with by_kernels():
        image = fold2d(matrix, 2, 2, reduce="mean", weight=torch.full((2, 2), 2**-130).to(DEVICE))
    assert image.flatten().tolist() == [3] * 4


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_an_alias_in_the_middle_of_a_tiles_last_vector(mode, gpu_tiles):
    """No other position of that tile has one."""
    size = 1028 if mode == "reflect" else 1024
    windows = Windows.of((size,), 32, padding=((0, 4),), stride=4, mode=mode, layout="patches")
    check_fold(windows, whole_numbers(windows.matrix_shape(1, 1), torch.bfloat16))


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("name", "layout", "channels"),
    [
        ("tiles", "patches", 2),
        ("small window", "columns", 4),
        ("small window", "patches", 2),
        ("small window", "patches_channels_last", 60),
        ("strided", "patches", 8),
    ],
)
def test_the_gpus_own_tiles(name, layout, channels, gpu_tiles):
    """Its many tiles skip the borders that they do not touch."""
    size = (16, 24) if name == "tiles" else (8, 8) if channels > 4 else (8, 24)
    windows = SHAPED[name][0].but(size=size, mode="reflect", layout=layout)
    check_unfold(windows, random_tensor((1, channels, *size)))
    check_fold(windows, whole_numbers(windows.matrix_shape(1, channels)), "mean")


# The windows, and the batch and channels.
OVERLAPPING = {
    "a volume whose phases lack a term": (Windows.of((6, 7, 20), (3, 3, 8), 1, 1, (2, 2, 6)), 1, 2),
    "a volume of half overlaps": (Windows.of((6, 8, 20), (4, 4, 10), stride=(2, 2, 5)), 1, 1),
    "large tiles": (Windows.of((42, 240), 24, stride=18), 1, 1),
    "long frames": (Windows.of((2080,), 32, stride=16), 1, 2),
    "few frames": (Windows.of((96,), 32, padding=16, stride=16), 2, 5),
    "many terms": (Windows.of((9, 11), 6, padding=3), 1, 2),
    "rotated terms": (Windows.of((9, 21), 7, padding=3, stride=2, layout="patches"), 1, 3),
    "few channels": (Windows.of((8, 9), 6, 1, 2, 2, layout="patches_channels_last"), 3, 3),
    "short frames": (Windows.of((40,), 9, padding=4, layout="patches"), 1, 5),
    "three phases": (Windows.of((9, 27), 3, stride=3), 2, 3),
    "odd rows": (Windows.of((11, 11), 3, padding=1, stride=2), 1, 5),
    "strided borders": (Windows.of((8, 16), 4, padding=2, stride=2, mode="replicate"), 1, 4),
    "a lone volume": (Windows.of((13, 8, 20), 8, 1, 0, (5, 4, 6), layout="patches"), 1, 1),
    "a padded volume": (Windows.of((4, 5, 8), 4, 1, 2, 3, mode="reflect", layout="patches"), 2, 2),
    "short rows of windows": (Windows.of((42, 24), 12, stride=6), 1, 2),
    "many aliases": (Windows.of((30,), 20, padding=11, stride=4, mode="replicate"), 1, 1),
}


@pytest.mark.sampled(5)
@pytest.mark.usefixtures("gpu_tiles")
@pytest.mark.parametrize("name", OVERLAPPING)
def test_windows_that_overlap_in_part(name, monkeypatch):
    for selector in unfold_tiles, fold_tiles:
        monkeypatch.setattr(selector, "_LARGE_BYTES", 0)  # for the tiles that depend on sizes
    windows, batch, channels = OVERLAPPING[name]
    image = random_bits((batch, channels, *windows.size), torch.bfloat16)
    check_unfold(windows, LAYOUTS["channels_last"](image) if name == "few channels" else image)
    for dtype in torch.float32, torch.bfloat16:
        check_fold(windows, whole_numbers(windows.matrix_shape(batch, channels), dtype))


@pytest.mark.sampled(3)
@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.parametrize("mode", MODES)
def test_a_lone_window_is_folded_with_one_term_for_each_position(mode, layout, monkeypatch):
    monkeypatch.setattr(plan, "_SMALL_BYTES", 0)
    windows = Windows.of((7, 6), (5, 6), (2, 1), ((2, 1), 1), (2, 3), mode=mode, layout=layout)
    matrix = whole_numbers(windows.matrix_shape(2, 3))
    names = "kernel_size", "dilation", "padding", "stride"
    options = dict(zip(names, windows.arguments, strict=True)) | windows.options
    launch = fold_launch(matrix, windows.size, options)
    assert next(records_in(launch.variant.parameters, Terms)).block.length == 1
    check_fold(windows, matrix)
    check_fold(windows, matrix, "mean", whole_weights(windows, matrix.dtype))


@pytest.mark.sampled(2, per="mode")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize(
    "windows",
    [
        Windows.of((6, 9), 5, padding=((4, 5), (0, 4)), layout="patches"),
        Windows.of((5, 5), (3, 6), dilation=(2, 1), padding=4),
        Windows.of((5, 6, 5), 6, padding=4, stride=2, layout="patches_channels_last"),
    ],
)
def test_a_wide_padding_is_folded_apart_unless_there_is_an_out(windows, mode, dtype):
    windows = windows.but(mode=mode)
    matrix = whole_numbers(windows.matrix_shape(2, 3), dtype)
    weight = whole_weights(windows, dtype)
    with by_kernels(), mock.patch.object(plan, "plan_unpad", wraps=plan.plan_unpad) as unpad:
        forget_plans()
        descriptor = tto.Im2ColDescriptor(
            2, 3, windows.size, *windows.arguments, dtype, **windows.options
        )
        by_plan = tto.Col2ImPlan.select(descriptor)
        unpad.reset_mock()
        into_out = by_plan.run(matrix, out=matrix.new_empty(by_plan.output_shape))
        assert not unpad.called
        with sanitized():
            plain, weighted = windows.fold(matrix[0]), windows.fold(matrix, weight=weight)
        assert unpad.called
    assert into_out.cpu().equal(windows.expected_fold(matrix))
    assert plain.equal(into_out[0])
    assert weighted.cpu().equal(windows.expected_fold(matrix, weight=weight))


@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.parametrize("mode", ["zeros", "circular"])
@pytest.mark.parametrize("dim", [0, -1], ids=["batch", "fastest"])
def test_offsets_past_2_31(dim, mode, layout):
    """Few elements, far apart. On the CPU the pages between them are never touched."""

    def spread(shape):
        dense = random_bits(shape, torch.int8)
        strides = list(dense.stride())
        strides[dim] = 2**31 // (shape[dim] - 1) + dense.numel()
        return torch.empty_strided(shape, strides, dtype=torch.int8, device=DEVICE).copy_(dense)

    windows = Windows.of((9,), 2, 1, ((1, 0),), 5, mode=mode, layout=layout)
    check_unfold(windows, spread((2, 3, 9)))
    check_fold(windows, spread(windows.matrix_shape(2, 3)))


@pytest.mark.gpu
@pytest.mark.parametrize("layout", ORDERS)
def test_a_matrix_of_more_than_2_31_elements(layout):
    image = random_bits((1, 64, 2000, 2000), torch.uint8)
    windows = Windows.of((2000, 2000), 3, padding=1, mode="reflect", layout=layout)
    with by_kernels():
        assert windows.fold(windows.unfold(image), reduce="mean").equal(image)


@pytest.mark.gpu
@pytest.mark.parametrize("workload", WORKLOADS["functions"], ids=lambda each: each["name"])
def test_the_benchmarks_cases_match_their_recipes(workload):
    for case in function_cases(workload, "bfloat16"):
        inputs = case.make_inputs()
        expected, tolerance = case.expected(inputs)
        with by_kernels():
            result = case.function()(*inputs)
        torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance / 64)


@pytest.mark.sampled(1, per="mode")
@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize(("size", "kernel", "stride"), [(1, 3, 1), (6, 4, 3), (40, 35, 1)])
def test_the_widest_padding_reaches_the_further_edge(size, kernel, stride, mode):
    widest = {"reflect": size - 1, "circular": size, "replicate": 8}[mode]
    for pair in (widest, widest), (widest, 0), (0, widest):
        windows = Windows.of((size,), min(kernel, size + widest), 1, (pair,), stride, mode=mode)
        check_unfold(windows, random_tensor((1, 2, size)))
        check_fold(windows, whole_numbers(windows.matrix_shape(1, 2)), "mean")


@pytest.mark.parametrize("dtype", COPIED, ids=str)
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_unfold_keeps_every_bit_of_every_dtype(dtype):
    image = (
        random_tensor((2, 3, 9), dtype) if dtype == torch.bool else random_bits((2, 3, 9), dtype)
    )
    for mode in "zeros", "circular":
        check_unfold(Windows.of((9,), 3, padding=2, mode=mode), image)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("dtype", FOLDED, ids=str)
def test_fold_of_every_dtype(dtype, reduce):
    """Integers are any at all, so sums wrap, and means need more bits than the elements have."""
    windows = Windows.of((11,), 3, padding=1, stride=1, mode="reflect")
    is_whole = not (dtype.is_floating_point or dtype.is_complex)
    matrix = (random_bits if is_whole else whole_numbers)(windows.matrix_shape(2, 3), dtype)
    check_fold(windows, matrix, reduce)


def test_large_integers_and_infinities_survive():
    signal = torch.tensor([[2**60 + 1, -(2**60) - 3, 7]], device=DEVICE)
    floats = torch.tensor([[math.inf, -math.inf, 1]], device=DEVICE)
    with by_kernels():
        assert unfold1d(signal, 2).tolist() == [[2**60 + 1, -(2**60) - 3], [-(2**60) - 3, 7]]
        assert fold1d(unfold1d(signal, 2), 3, 2).tolist() == [[2**60 + 1, -(2**61) - 6, 7]]
        assert fold1d(unfold1d(floats, 2, padding=1), 3, 2, padding=1, reduce="mean").equal(floats)


def test_columns_are_atens():
    image, arguments = random_tensor((2, 3, 9, 8)), ((3, 2), (1, 2), (1, 2), (2, 1))
    with by_kernels():
        columns = unfold2d(image, *arguments)
        folded = fold2d(columns, (9, 8), *arguments)
    assert_same_bits(columns, F.unfold(image, *arguments))
    torch.testing.assert_close(folded, F.fold(columns, (9, 8), *arguments))


@pytest.mark.parametrize(
    ("size", "kernel", "dilation", "stride", "same", "cover"),
    [
        (10, 3, 1, 1, (1, 1), (0, 0)),
        (10, 4, 1, 1, (1, 2), (0, 0)),
        (10, 3, 1, 2, (0, 1), (0, 1)),
        (11, 3, 2, 4, (1, 1), (0, 2)),
        (12, 2, 1, 4, (0, 0), (0, 2)),
        (3, 8, 1, 2, (3, 4), (0, 5)),
    ],
)
def test_named_paddings(size, kernel, dilation, stride, same, cover):
    signal = random_tensor((1, 2, size))
    for name, pair in {"same": same, "cover": cover, "valid": (0, 0)}.items():
        if name == "valid" and kernel > size:
            continue
        windows = Windows.of((size,), kernel, dilation, (pair,), stride)
        with by_kernels():
            columns = unfold1d(signal, kernel, dilation, name, stride)
            folded = fold1d(columns, size, kernel, dilation, name, stride)
        assert_same_bits(columns, windows.expected_unfold(signal))
        torch.testing.assert_close(folded.cpu(), windows.expected_fold(columns))
        assert name != "same" or columns.size(2) == math.ceil(size / stride)


@pytest.mark.sampled(1, per="dtype")
@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16], ids=str)
def test_tiles_stitch_back_into_the_image(dtype, layout):
    image = random_tensor((3, 37, 50), dtype)
    options = {"padding": "cover", "stride": 12, "padding_mode": "reflect", "layout": layout}
    with by_kernels():
        stitched = fold2d(unfold2d(image, 16, **options), (37, 50), 16, reduce="mean", **options)
    assert_same_bits(stitched, image)


def test_a_mean_is_zero_where_no_window_or_no_weight_falls():
    ones = torch.ones(1, 3, 2, device=DEVICE)
    weight = torch.tensor([0, 0.25, 4], device=DEVICE)
    with by_kernels():
        assert fold1d(ones, 8, 3, stride=4, reduce="mean").tolist() == [[[1, 1, 1, 0] * 2]]
        weighted = fold1d(ones, 8, 3, stride=4, reduce="mean", weight=weight)
    assert weighted.tolist() == [[[0, 1, 1, 0] * 2]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.int32], ids=str)
def test_a_weight_may_have_any_real_dtype_and_layout(dtype):
    windows = Windows.of((8, 16), (2, 8), stride=(1, 4), layout="patches")
    matrix, weight = whole_numbers(windows.matrix_shape(1, 2)), whole_numbers((2, 8), dtype)
    for stored in laid_out(weight, (1, 0)), laid_out(weight.float(), offset=1):
        with by_kernels():
            result = windows.fold(matrix, weight=stored)
        assert result.cpu().equal(windows.expected_fold(matrix, weight=weight))


@pytest.mark.parametrize("layout", ORDERS)
def test_no_batch_and_an_empty_one(layout):
    windows = Windows.of((4, 5, 6), 2, padding=1, mode="replicate", layout=layout)
    image = whole_numbers((1, 3, 4, 5, 6))
    with by_kernels():
        matrix = windows.unfold(image[0])
        folded = windows.fold(matrix)
    assert_same_bits(matrix, windows.expected_unfold(image)[0])
    assert folded.cpu().equal(windows.expected_fold(matrix[None])[0])
    assert windows.unfold(image[:0]).shape == (0, *matrix.shape)
    assert windows.fold(matrix[None][:0], reduce="mean").shape == (0, 3, 4, 5, 6)


def test_lazy_values_are_read_as_they_seem():
    signal = random_tensor((2, 9), torch.complex64)
    with by_kernels():
        assert unfold1d(signal.conj(), 3).equal(unfold1d(signal, 3).conj())
        assert unfold1d(signal.conj().imag, 3).equal(-unfold1d(signal.imag, 3))
    assert not unfold1d(torch._efficientzerotensor((2, 9), device=DEVICE), 3).any()


@pytest.mark.parametrize(
    ("page", "count"), [("windows.md", 2), ("inference.md", 1), ("recipes.md", 1)]
)
def test_the_examples_in_the_docs(page, count):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert len(examples) == count
    for example in examples:
        with torch.device(DEVICE), by_kernels():
            exec(example, {})


def test_meta_tensors_get_shapes():
    assert unfold3d(torch.empty(2, 3, 8, 8, 8, device="meta"), 2, stride=2).shape == (2, 24, 64)


def test_cpu_tensors_need_neither_a_gpu_nor_the_interpreter():
    script = """
        warnings.simplefilter("error")
        image = torch.randn(2, 3, 8, 8, requires_grad=True)
        columns = tto.functional.unfold2d(image, 3, padding=1, padding_mode="reflect")
        expected = F.unfold(F.pad(image, (1, 1, 1, 1), "reflect"), 3)
        assert columns.equal(expected)
        gradients = [torch.autograd.grad(each, image, expected) for each in (columns, expected)]
        torch.testing.assert_close(*gradients)
        plan = tto.Im2ColPlan.select(tto.Im2ColDescriptor(2, 3, (8, 8), 3))
        assert plan.run(image.detach(), torch.empty(plan.output_shape)).equal(F.unfold(image, 3))
        print(plan.sku.variant, plan.sku.architecture)
    """
    assert run_script(script, **WITHOUT_A_GPU) == "pytorch cpu\n"


@pytest.mark.parametrize("mode", ["zeros", "replicate"])
@pytest.mark.parametrize(
    "windows",
    [
        Windows.of((8,), 2, padding=90, stride=93),
        Windows.of((1,), 3, dilation=50, padding=((130, 170),), stride=100),
        Windows.of((5,), 6, dilation=40, padding=220, stride=120),  # taps meet in the padding
        Windows.of((3, 9), (2, 3), padding=((70, 0), (1, 1)), stride=(35, 1)),
    ],
)
def test_a_padding_that_the_windows_mostly_skip(windows, mode):
    windows = windows.but(mode=mode)
    check_unfold(windows, random_tensor((2, 3, *windows.size)))
    for reduce in "sum", "mean":
        check_fold(windows, whole_numbers(windows.matrix_shape(2, 3)), reduce)


@pytest.mark.parametrize("route", [by_kernels, without_kernels])
def test_the_work_follows_the_data_and_not_the_padding(route):
    """A step for each place of this padding would take hours."""
    width, matrix = 2**29, torch.tensor([[[1.0, 2, 4], [8, 16, 32]]], device=DEVICE)
    windows = Windows.of((8,), 2, padding=width, stride=width + 3, mode="replicate")
    with route():
        assert windows.fold(matrix).tolist() == [[[9, 0, 0, 2, 16, 0, 0, 36]]]
