"""What the functions, the modules and the plans accept, and what they say of the rest."""

import copy

import numpy as np
import pytest
import torch

import torch_tritonops as tto
from tests.families.windows.support import Windows, by_kernels
from tests.support import DEVICE
from tests.support.tensors import random_tensor
from torch_tritonops import InvalidProblemError, UnsupportedError
from torch_tritonops.functional import fold2d, unfold1d, unfold2d

BAD_WINDOWS = [
    ({"kernel_size": 0}, "kernel_size must be positive, got 0"),
    ({"kernel_size": (3, -1)}, r"kernel_size must be positive, got \(3, -1\)"),
    ({"kernel_size": (3, 3, 3)}, r"kernel_size .* each of 2 dims, got \(3, 3, 3\)"),
    ({"kernel_size": 2.5}, "kernel_size must hold integers, got 2.5"),
    ({"kernel_size": True}, "kernel_size must hold integers, got True"),
    ({"kernel_size": "3"}, "kernel_size must hold integers, got '3'"),
    ({"stride": 0}, "stride must be positive, got 0"),
    ({"stride": None}, "stride must hold integers, got None"),
    ({"dilation": (1, 0)}, r"dilation must be positive, got \(1, 0\)"),
    ({"padding": -1}, "padding must not be negative, got -1"),
    ({"padding": (0, (1, -2))}, r"padding must not be negative, got \(0, \(1, -2\)\)"),
    ({"padding": ((1, 2, 3), 0)}, r"padding's pairs must be \(before, after\)"),
    ({"padding": "full"}, "padding must be one of .*'cover'.*, got 'full'"),
    ({"padding_mode": "mirror"}, "padding_mode must be one of .*, got 'mirror'"),
    ({"layout": "rows"}, "layout must be one of .*, got 'rows'"),
    ({"kernel_size": 9}, r"no window fits: kernel_size \(9, 9\)"),
    ({"dilation": 3}, r"no window fits: .* dilation \(3, 3\) spans 7"),
    (
        {"padding": 6, "padding_mode": "reflect"},
        r"'reflect', padding must be less .* \(6, 6\) for 6",
    ),
    ({"padding": 7, "padding_mode": "circular"}, r"'circular', padding must be at most .* for 6"),
    ({"padding": "cover", "stride": 20, "padding_mode": "reflect"}, r"\(0, 17\) for 6"),
    ({"stride": 2**31}, "stride overflows int32, got 2147483648"),
    ({"padding": 2**64}, "padding overflows int64"),
    ({"padding": 2**31 - 1}, "the sizes overflow"),
    ({"kernel_size": 2**16, "padding": 2**16}, "kernel_size .* overflows"),
]


@pytest.mark.parametrize(("changes", "message"), BAD_WINDOWS, ids=lambda each: str(each)[:40])
def test_a_bad_window(changes, message):
    arguments = {"kernel_size": 3} | changes
    image, columns = random_tensor((2, 3, 6, 8)), random_tensor((2, 81, 24))
    if changes.get("kernel_size") == 2**16:
        columns = columns[:, :1].expand(-1, 2**32, -1)
    descriptor = tto.Im2ColDescriptor(2, 3, (6, 8), **arguments)
    for call in (
        lambda: unfold2d(image, **arguments),
        lambda: fold2d(columns, (6, 8), **arguments),
        lambda: tto.nn.Unfold2d(**arguments)(image),
        lambda: tto.Im2ColPlan.select(descriptor),
        lambda: tto.Col2ImPlan.select(descriptor),
    ):
        with pytest.raises(InvalidProblemError, match=message):
            call()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((6, 8), r"input must be \(channels, size, size\), .* got shape \(6, 8\)"),
        ((1, 2, 3, 6, 8), "with or without a batch"),
        ((2, 0, 6, 8), r"must be positive, apart from the batch, got shape \(2, 0, 6, 8\)"),
        ((2, 3, 0, 8), "must be positive"),
    ],
)
def test_a_bad_image(shape, message):
    with pytest.raises(InvalidProblemError, match=message):
        unfold2d(random_tensor(shape), 1, padding=1)


@pytest.mark.parametrize(
    ("shape", "changes", "message"),
    [
        ((24,), {}, r"input must be \(channels \* taps, windows\)"),
        ((2, 10, 24), {}, "has 10 values in a window, which must be a multiple of the 9 taps"),
        ((2, 9, 25), {}, r"has 25 windows, but output_size \(6, 8\) has room for 4 x 6"),
        ((2, 9, 24), {"layout": "patches"}, "in layout 'patches' has 24 values"),
        ((2, 9, 24), {"output_size": (6, 0)}, r"output_size must be positive, got \(6, 0\)"),
        ((2, 9, 24), {"output_size": (6,)}, "output_size must be an integer or have one entry"),
        ((2, 9, 24), {"output_size": 2**63}, "output_size overflows int64"),
        ((2, 9, 24), {"output_size": 2**40}, "the sizes overflow"),
        ((2, 9, 24), {"reduce": "max"}, "reduce must be one of .*, got 'max'"),
        ((2, 9, 24), {"weight": [1] * 9}, "weight must be a tensor, got list"),
        ((2, 9, 24), {"weight": torch.ones(9)}, r"window's shape \(3, 3\), got \(9,\)"),
        ((2, 9, 24), {"weight": torch.ones(3, 3, device="meta")}, "on the input's device"),
    ],
)
def test_a_bad_fold(shape, changes, message):
    with pytest.raises(InvalidProblemError, match=message):
        fold2d(random_tensor(shape), **{"output_size": (6, 8), "kernel_size": 3} | changes)


def test_what_is_not_supported():
    columns, ones = random_tensor((2, 9, 24)), torch.ones(3, 3, device=DEVICE)
    for message, call in {
        "got dtype torch.bool": lambda: fold2d(columns > 0, (6, 8), 3),
        "an input of torch.int32": lambda: fold2d(columns.int(), (6, 8), 3, weight=ones),
        "a weight of torch.complex64": lambda: fold2d(columns, (6, 8), 3, weight=ones + 0j),
        "plain strided tensor": lambda: unfold1d(columns.to_sparse(), 3),
    }.items():
        with pytest.raises(UnsupportedError, match=message):
            call()
    with pytest.raises(ValueError, match="input must be a tensor, got ndarray"):
        unfold1d(np.ones((2, 9)), 3)


@pytest.mark.parametrize("kind", [list, torch.Size, np.array, lambda x: list(map(np.int32, x))])
def test_any_sequence_of_any_integers(kind):
    windows, image = Windows.of((6, 8), (3, 2), 1, (1, 2), 2), random_tensor((2, 3, 6, 8))
    size, arguments = kind((6, 8)), (kind((3, 2)), np.uint8(1), kind((1, 2)), np.int64(2))
    descriptor = tto.Im2ColDescriptor(np.int64(2), np.int16(3), size, *arguments)
    assert {descriptor} == {tto.Im2ColDescriptor(2, 3, (6, 8), (3, 2), 1, (1, 2), 2)}
    with by_kernels():
        columns = windows.unfold(image)
        assert unfold2d(image, *arguments).equal(columns)
        assert tto.Im2ColPlan.select(descriptor).run(image).equal(columns)
        assert fold2d(columns, size, *arguments).equal(windows.fold(columns))
        assert tto.nn.Fold2d(size, *arguments)(columns).equal(windows.fold(columns))


def test_a_signal_takes_its_one_pair_bare():
    signal = random_tensor((2, 9))
    with by_kernels():
        assert unfold1d(signal, 3, padding=(1, 2)).equal(unfold1d(signal, 3, padding=[(1, 2)]))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_the_modules_are_the_functions(rank):
    windows = Windows.of((5,) * rank, 2, 1, 1, 2, mode="circular", layout="patches")
    image, weight = random_tensor((2, 3, *windows.size)), torch.rand(windows.kernel)
    unfold = getattr(tto.nn, f"Unfold{rank}d")(*windows.arguments, **windows.options)
    fold = getattr(tto.nn, f"Fold{rank}d")(
        5, *windows.arguments, **windows.options, reduce="mean", weight=weight
    )
    model = copy.deepcopy(torch.nn.Sequential(unfold, fold)).to(DEVICE)
    with by_kernels():
        expected = windows.fold(windows.unfold(image), reduce="mean", weight=weight.to(DEVICE))
        assert model(image).equal(expected)
    assert not model.state_dict()


def test_a_module_checks_and_shows_its_arguments():
    with pytest.raises(InvalidProblemError, match="stride must be positive"):
        tto.nn.Unfold3d(2, stride=0)
    assert repr(tto.nn.Fold1d(8, [3], padding="same")) == (
        "Fold1d(output_size=8, kernel_size=(3,), dilation=1, padding='same', stride=1, "
        "padding_mode='zeros', layout='columns', reduce='sum')"
    )
