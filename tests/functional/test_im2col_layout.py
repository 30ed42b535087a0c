"""The virtual im2col matrix, on the host and in a user's kernel."""

import itertools
import random
import re
import runpy

import pytest
import torch
import triton
import triton.language as tl

from tests.families.windows.support import MODES, Windows, random_windows
from tests.support import DEVICE, ROOT
from tests.support.checks import run_script
from tests.support.sanitizer import sanitized
from tests.support.tensors import LAYOUTS, random_tensor, whole_numbers
from torch_tritonops import (
    Im2ColDescriptor,
    Im2colLayout,
    InvalidProblemError,
    UnsupportedError,
    load_im2col,
)

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/convolutions.md").read_text(), re.DOTALL)


def layout_of(windows, image):
    batch, channels, *size = image.shape
    descriptor = Im2ColDescriptor(
        batch, channels, size, *windows.arguments, image.dtype, padding_mode=windows.mode
    )
    return Im2colLayout(descriptor)


def matrix_of(windows, image):
    return windows.but(layout="patches_channels_last").reference_unfold(image).flatten(0, 1)


@triton.jit
def write_out(tiles, out, width, BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr):
    m = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    k = tl.program_id(1) * BLOCK_K + tl.arange(0, BLOCK_K)
    tl.store(out + m[:, None] * width + k, load_im2col(tiles, tl.program_id(0), tl.program_id(1)))


def check_tiles(windows, image, *sides):
    layout = layout_of(windows, image)
    grid = tuple(map(triton.cdiv, layout.shape, sides))
    out = image.new_full((grid[0] * sides[0], grid[1] * sides[1]), 7)
    write_out[grid](layout.tiles(image, *sides), out, out.size(1), *sides)
    expected = torch.zeros_like(out)
    expected[: layout.shape[0], : layout.shape[1]] = matrix_of(windows, image)
    assert out.equal(expected)


@pytest.mark.parametrize(("rank", "mode"), list(itertools.product((1, 2, 3), MODES)))
def test_the_loader_gives_the_matrix_and_zeros_beyond(rank, mode):
    chance = random.Random(f"{rank} {mode}")
    for store in LAYOUTS["channels_last"], chance.choice(list(LAYOUTS.values())):
        windows = random_windows(chance, rank, mode, "columns")
        shape = chance.choice([1, 2]), chance.choice([1, 3, 16]), *windows.size
        image = store(whole_numbers(shape, chance.choice([torch.half, torch.float32, torch.int8])))
        with sanitized():
            check_tiles(windows, image, chance.choice([64, 256]), chance.choice([16, 128]))


def test_the_loader_past_2_31():
    dense = whole_numbers((2, 8, 5), torch.half)
    image = torch.empty_strided(dense.shape, (2**31 + 8, 1, 8), dtype=torch.half, device=DEVICE)
    tiles = layout_of(Windows.of((5,), 3), image).tiles(image, 16, 8)
    assert [bits.value for bits in tiles.rows.nest.bits] == [32, 64]
    if DEVICE == "cuda":  # the interpreter would copy all the memory between the two images
        check_tiles(Windows.of((5,), 3, padding=1), image.copy_(dense), 16, 8)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_source_positions_name_the_elements_of_the_matrix(rank):
    chance = random.Random(rank)
    for _ in range(4):
        windows = random_windows(chance, rank, "zeros", "columns")
        image = random_tensor((2, 3, *windows.size)).cpu().abs() + 1
        layout, matrix = layout_of(windows, image), matrix_of(windows, image)
        assert layout.shape == matrix.shape
        for _ in range(200):
            m, k = map(chance.randrange, layout.shape)
            position, in_bounds = layout.source_position(m, k)
            assert matrix[m, k] == (image.movedim(1, -1)[position] if in_bounds else 0)


def test_padding_and_all_beyond_the_matrix_are_out_of_bounds():
    layout = Im2colLayout(Im2ColDescriptor(2, 4, (5, 6), 3, padding=1, padding_mode="reflect"))
    assert (layout.shape, layout.output_dims) == ((60, 36), (5, 6))
    assert layout.source_position(37, 22) == ((1, 1, 2, 2), True)
    assert layout.source_position(1, 3) == ((0, -1, 0, 3), False)
    assert not layout.source_position(67, 22)[1]
    assert not layout.source_position(37, 58)[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layout, x: Im2colLayout((2, 4)), "descriptor must be an Im2ColDescriptor"),
        (lambda layout, x: Im2colLayout(Im2ColDescriptor(1, 1, 2, 3)), "no window fits"),
        (lambda layout, x: layout.source_position(-1, 0), "m must not be negative, got -1"),
        (lambda layout, x: layout.source_position(0, 1.5), "k must hold integers, got 1.5"),
        (lambda layout, x: layout.tiles(x.mT, 16, 16), r"with shape \(2, 4, 5\)"),
        (lambda layout, x: layout.tiles(x.half(), 16, 16), "got .* torch.float16"),
        (lambda layout, x: layout.tiles(x, 24, 16), "block_m must be a power of two, got 24"),
        (lambda layout, x: layout.tiles(x, 16, 0), "block_k must be positive, got 0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InvalidProblemError, match=message):
        call(Im2colLayout(Im2ColDescriptor(2, 4, 5, 3)), random_tensor((2, 4, 5)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.complex64], ids=str)
def test_a_dtype_that_a_kernel_cannot_compute_with(dtype):
    image = random_tensor((2, 4, 5), dtype)
    with pytest.raises(UnsupportedError, match=f"got {dtype}"):
        layout_of(Windows.of((5,), 3), image).tiles(image, 16, 16)


def test_only_a_side_that_its_tiles_do_not_divide_is_checked():
    image = random_tensor((2, 8, 34))
    layout = layout_of(Windows.of((34,), 3), image)
    assert layout.shape == (64, 24)
    for sides, checked in {
        (32, 8): [False, False],
        (128, 8): [True, False],
        (64, 16): [False, True],
    }.items():
        tiles = layout.tiles(image, *sides)
        assert [side.partition.ragged.value for side in (tiles.rows, tiles.columns)] == checked


def test_the_examples_in_the_docs():
    assert run_script("\n".join([*BLOCKS[:-1], "print('ran')"]), TRITON_INTERPRET=None) == "ran\n"


@pytest.mark.parametrize("size", [(70,), (9, 11), (3, 4, 5)], ids=str)
def test_the_kernel_in_the_docs(size, tmp_path):
    (tmp_path / "energy.py").write_text(BLOCKS[-1])
    patch_energy = runpy.run_path(str(tmp_path / "energy.py"))["patch_energy"]
    image = LAYOUTS["channels_last"](whole_numbers((2, 8, *size), torch.half))
    expected = matrix_of(Windows.of(size, 3, padding=1), image.float()).square().sum(1)
    assert patch_energy(image, 3).equal(expected.view(2, *size))


@triton.jit
def write_filled(tiles, out, masks, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)
    values, mask = load_im2col(tiles, 0, 0, float("-inf"), True)
    tl.store(out + places, values)
    tl.store(masks + places, mask)


@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_a_fill_stands_in_for_zeros_and_the_mask_shows_where(mode):
    windows, image = Windows.of((3, 4), 3, padding=1, mode=mode), whole_numbers((1, 1, 3, 4))
    out = torch.empty(16, 16, device=DEVICE)
    mask, expected = torch.empty_like(out, dtype=torch.bool), torch.zeros(16, 16)
    write_filled[(1,)](layout_of(windows, image).tiles(image, 16, 16), out, mask, 16)
    expected[:12, :9] = matrix_of(windows, image)
    assert mask.cpu().equal(expected != 0)
    assert out.cpu().equal(expected.where(expected != 0, -torch.inf))
