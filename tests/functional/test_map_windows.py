"""Sliding-window inference, against a loop over a padded copy and against MONAI."""

import functools
import itertools
import random
import weakref
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.support import DEVICE
from tests.support.checks import without_fallback, without_kernels
from tests.support.sanitizer import sanitized
from tests.support.tensors import LAYOUTS, random_tensor
from torch_tritonops import InvalidProblemError, UnsupportedError
from torch_tritonops.functional import map_windows
from torch_tritonops.functional.windows import blending, mapping


def by_kernel():
    return without_fallback(
        mock.patch.object(blending, "_add_portably", side_effect=AssertionError)
    )


@pytest.fixture(autouse=True)
def _new_tensors_hold_nans():
    """So that reading the result before it is set shows."""
    empty = torch.Tensor.new_empty
    with mock.patch.object(torch.Tensor, "new_empty", lambda *x: empty(*x).fill_(torch.nan)):
        yield


def model(windows):
    """Its result depends on where in a window a position lies, and on the rest of the window."""
    ramp = torch.arange(windows[0, 0].numel(), device=DEVICE).view(windows.shape[2:]) % 7
    first = windows[:, :1]
    return torch.cat([windows * ramp, first + first.flip(-1), first.flip(2)], 1)


def looped(images, kernel, stride, weight, pairs, mode, value):
    padded = F.pad(images, [side for pair in pairs[::-1] for side in pair], mode, value).double()
    starts = [
        sorted({min(start, size - taps) for start in range(0, size, step)})
        for size, taps, step in zip(padded.shape[2:], kernel, stride, strict=True)
    ]
    total = padded.new_zeros(len(images), images.size(1) + 2, *padded.shape[2:])
    count = torch.zeros_like(total)
    for corner in itertools.product(*starts):
        at = ..., *(slice(start, start + taps) for start, taps in zip(corner, kernel, strict=True))
        total[at] += weight * model(padded[at])
        count[at] += weight
    inside = (slice(a, a + size) for (a, _), size in zip(pairs, images.shape[2:], strict=True))
    return (total / count)[(..., *inside)].float()


@pytest.mark.sampled(6)
@pytest.mark.both_routes
@pytest.mark.parametrize("seed", range(48))
def test_random_calls(seed):
    chance, rank = random.Random(seed), 1 + seed % 3
    unit = chance.choice([1, 1, 4])  # which allows vectors
    kernel = [unit * chance.randint(2, 3) for _ in range(rank)]
    stride = [unit * chance.randint(1 + (rank > 1), taps // unit) for taps in kernel]
    size = [taps + unit * chance.randint(0, 2) for taps in kernel]
    pairs = [chance.choices([0, 0, unit], k=2) for _ in kernel]
    mode = chance.choice(["constant", "reflect", "replicate", "circular"])
    value = -3.5 if mode == "constant" else None
    images = chance.choice([*LAYOUTS.values()])(random_tensor((chance.randint(1, 2), 2, *size)))
    weight = torch.rand(kernel, device=DEVICE) + 0.1
    options = {"padding": pairs, "padding_mode": mode, "value": value, "weight": weight}
    expected = looped(images, kernel, stride, weight, pairs, mode, value)
    for route in by_kernel, without_kernels:
        with route(), sanitized():
            batch_size = chance.choice([1, 3, 4, 9])
            result = map_windows(model, images, kernel, stride, batch_size=batch_size, **options)
        assert_close(result, expected)


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "pairs"),
    [
        ((23,), (7,), (1,), [(0, 0)]),
        ((50,), (6,), (2,), [(1, 0)]),
        ((3, 5), (2, 2), (2, 1), [(5, 4), (4, 6)]),
    ],
    ids=["more terms than a launch takes", "a long row", "windows that lie in the padding"],
)
def test_rows_of_windows(size, kernel, stride, pairs):
    images, weight = random_tensor((2, 3, *size)), torch.rand(kernel, device=DEVICE) + 0.1
    expected = looped(images, kernel, stride, weight, pairs, "constant", 0)
    for route in by_kernel, without_kernels:
        with route(), sanitized():
            result = map_windows(
                model, images, kernel, stride, batch_size=32, weight=weight, padding=pairs
            )
        assert_close(result, expected)


@pytest.mark.both_routes
@pytest.mark.parametrize("batch_size", [1, 3, 7])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_large_windows_come_as_torch_stacks_them(layout, dtype, batch_size, monkeypatch):
    images = random_tensor((2, 3, 6, 10), dtype)
    images = LAYOUTS["channels_last"](images) if layout == "channels_last" else images

    def batches():
        seen = []
        map_windows(lambda x: seen.append(x) or x, images, 4, 3, batch_size=batch_size, padding=1)
        return seen

    expected = batches()
    monkeypatch.setattr(mapping, "_LARGE_WINDOW", 0)
    with without_fallback(mock.patch.object(torch, "stack", side_effect=AssertionError)):
        assert_close(batches(), expected, rtol=0, atol=0, check_stride=True)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("weight", ["constant", "gaussian"])
@pytest.mark.parametrize(
    ("size", "kernel", "overlap", "scale", "mode"),
    [
        ((37,), (8,), 0.25, 1, "constant"),
        ((13, 9), (6, 4), 0.5, 2, "constant"),
        ((5, 20), (8, 8), 0.5, 0.5, "constant"),
        ((9, 5, 12), (6, 8, 8), 0.5, 1, "reflect"),
        ((7, 3, 6), (4, 6, 6), 0, 1, "constant"),
    ],
    ids=str,
)
def test_it_equals_monais(size, kernel, overlap, scale, mode, weight):
    inferers = pytest.importorskip("monai.inferers")
    size = [each - each % 4 if scale < 1 else each for each in size]
    images, value = random_tensor((2, 2, *size)), 2.0 if mode == "constant" else None

    def scaled(windows):
        return F.interpolate(model(windows), scale_factor=scale)

    expected = inferers.sliding_window_inference(
        images, kernel, 3, scaled, overlap, weight, padding_mode=mode, cval=value or 0
    )
    stride = [int(each * (1 - overlap)) for each in kernel]
    options = {"weight": None if weight == "constant" else weight, "padding_mode": mode}
    with by_kernel():
        result = map_windows(scaled, images, kernel, stride, batch_size=3, value=value, **options)
    assert_close(result, expected)


@pytest.mark.parametrize("kernel", [(4, 4, 1), (4, None, -1), (-1, 3, 20)], ids=str)
@pytest.mark.parametrize("overlap", [0.25, (0.5, 0, 0.9)], ids=str)
def test_monais_window_sizes_and_overlaps_mean_the_same(kernel, overlap):
    inferers = pytest.importorskip("monai.inferers")
    volume = random_tensor((1, 2, 9, 7, 3))
    expected = inferers.sliding_window_inference(volume, kernel, 3, model, overlap)
    with by_kernel():
        assert_close(map_windows(model, volume, kernel, overlap=overlap), expected)


def test_a_whole_dim_takes_any_stride():
    volume, shapes = random_tensor((1, 1, 8, 3)), set()
    result = map_windows(lambda x: shapes.add(x.shape[2:]) or x, volume, (6, None), 4)
    assert shapes == {(6, 3)}
    assert_close(result, volume)


def test_fn_may_return_tensors_in_tuples_and_dicts():
    images = random_tensor((2, 2, 12, 16))
    heads = {"fine": model, "coarse": lambda x: F.avg_pool2d(model(x), 2).double()}
    options = {"kernel_size": 8, "stride": 4, "weight": "gaussian"}
    with by_kernel():
        named, (lone,) = map_windows(
            lambda x: ({name: head(x) for name, head in heads.items()}, [-x]), images, **options
        )
    assert list(named) == list(heads)
    for name, head in heads.items():
        assert named[name].equal(map_windows(head, images, **options))
    assert_close(lone, -images)


def test_the_structure_of_fns_results_may_not_change():
    keys = iter("ab")
    with pytest.raises(InvalidProblemError, match="windows of one kind"):
        map_windows(lambda x: {next(keys): x}, random_tensor((1, 1, 8)), 4, batch_size=1)


@pytest.mark.parametrize("is_batch", [False, True])
def test_a_meta_tensor_keeps_its_class_and_its_affine(is_batch):
    data = pytest.importorskip("monai.data")
    affine = torch.diag(torch.tensor([2.0, 3.0, 4.0, 1.0], dtype=torch.float64))
    scan = data.MetaTensor(random_tensor((2, 6, 6, 6)), affine=affine, meta={"name": "liver"})
    scan = data.list_data_collate([scan, scan]) if is_batch else scan
    results = map_windows(lambda x: (x, x.as_tensor()), scan, (4, 4, 4), overlap=0.5)
    for result in results:
        assert type(result) is data.MetaTensor
        assert (result.is_batch, result.meta["name"]) == (is_batch, scan.meta["name"])
        assert result.affine.equal(scan.affine)
        assert_close(result.as_tensor(), scan.as_tensor())
        result.affine.zero_()
    assert scan.affine.any()


def test_a_parameter_gives_a_plain_tensor():
    image = torch.nn.Parameter(random_tensor((1, 1, 8)))
    assert type(map_windows(torch.neg, image, 4)) is torch.Tensor


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int64], ids=str)
def test_the_mean_is_in_float32_or_wider(dtype):
    signal = torch.arange(10, device=DEVICE)[None, None]
    result = map_windows(lambda x: (x - x[..., :1]).to(dtype), signal, 4, 3)
    assert result.dtype == (dtype if dtype == torch.float64 else torch.float32)
    assert result.flatten().tolist() == [0, 1, 2, 1.5, 1, 2, 1.5, 1, 2, 3]


def test_cover_pads_the_end_where_otherwise_the_last_window_shifts():
    signal, seen = torch.arange(5.0, device=DEVICE)[None], []
    for padding in 0, "cover":
        result = map_windows(lambda x: seen.append(x[-1]) or x, signal, (3,), padding=padding)
        assert result.equal(signal)
    assert torch.cat(seen).tolist() == [[2, 3, 4], [3, 4, 0]]


def test_a_weight_of_zero_gives_zero_and_a_scaled_window_may_have_its_own():
    weight, signal = torch.tensor([0, 1, 1, 1]), torch.ones(1, 1, 4, device=DEVICE)
    for route in by_kernel, without_kernels:
        with route():
            result = map_windows(lambda x: x.repeat(1, 1, 2), signal, 2, weight=weight)
        assert result.flatten().tolist() == [0, 1, 1, 1] * 2


def test_it_keeps_no_batch_and_shows_progress_only_on_request(capsys):
    earlier = []

    def fn(windows):
        assert len(windows) <= 2
        assert not any(each() is not None for each in earlier)
        result = windows + 1
        earlier.extend(map(weakref.ref, (windows, result)))
        return result

    map_windows(fn, random_tensor((1, 1, 10)), 2, batch_size=2)
    assert (len(earlier), capsys.readouterr().err) == (6, "")
    map_windows(fn, random_tensor((1, 1, 10)), 2, batch_size=2, progress=True)
    assert "5/5" in capsys.readouterr().err


def test_an_empty_batch():
    assert map_windows(lambda x: x[:, :1], random_tensor((0, 2, 6, 6)), 4).shape == (0, 1, 6, 6)


def test_gradients_reach_the_input():
    images = random_tensor((1, 1, 5, 4), torch.float64).requires_grad_()
    options = {"weight": "gaussian", "padding": 1}
    mapped = functools.partial(map_windows, model, kernel_size=3, stride=2, **options)
    assert torch.autograd.gradcheck(mapped, images, fast_mode=True)


def changing(windows):
    return windows.repeat(1, len(windows), 1, 1)


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"stride": 5}, "stride must be at most kernel_size"),
        ({"kernel_size": 0}, "kernel_size must be positive"),
        ({"kernel_size": (2, 2, 2, 2)}, "1 to 3 spatial dims"),
        ({"kernel_size": (2,)}, "input must be"),
        ({"batch_size": 0}, "batch_size must be positive"),
        ({"weight": "cosine"}, "weight must be one of"),
        ({"weight": torch.ones(4)}, "weight must have the window's shape"),
        ({"weight": torch.ones(4, 3)}, "weight must have the window's shape"),
        ({"weight": torch.ones(4, 4, requires_grad=True)}, "a constant"),
        ({"value": 1}, "needs padding_mode 'constant'"),
        ({"kernel_size": 20, "padding_mode": "reflect"}, "padding must be less than the size"),
        ({"fn": None}, "fn must be callable"),
        ({"fn": lambda x: (x, 2)}, "fn's result must be a tensor"),
        ({"fn": lambda x: {}}, "fn must return a tensor"),
        ({"overlap": 0.5, "stride": 2}, "stride or overlap, not both"),
        ({"overlap": 1, "stride": None}, "overlap must be from 0 to under 1"),
        ({"kernel_size": -2}, "kernel_size must be positive"),
        ({"fn": lambda x: x[:1]}, "fn must return 3 windows"),
        ({"fn": lambda x: x[..., :3]}, "by whole factors"),
        ({"fn": lambda x: x[..., :1, :1]}, "must divide"),
        ({"fn": lambda x: x * 1j}, "real numbers"),
        ({"fn": changing}, "windows of one kind"),
    ],
)
def test_bad_arguments(changes, rule):
    call = {
        "fn": torch.neg,
        "input": random_tensor((1, 1, 6, 6)),
        "kernel_size": 4,
        "batch_size": 3,
    }
    with pytest.raises((InvalidProblemError, UnsupportedError), match=rule):
        map_windows(**call | changes)
