"""Every way to tile a copy gives the same result, and the planner's choices stay few."""

import math
import random

import pytest
import torch

from benchmarks.families.copy.random_copies import random_cases
from tests.families.copy.opinfos import CAT, FLIP, PAD, ROLL, UNSQUEEZE_COPY
from tests.support import DEVICE
from tests.support.checks import accelerated, check_against_reference, variants_loaded
from tests.support.planning import bits_of, launch_of, meta, plan_for, tile_of
from tests.support.sanitizer import sanitized
from tests.support.tensors import assert_same_bits, laid_out, random_bits, random_tensor
from torch_tritonops.core.loops import Loop
from torch_tritonops.core.operand import Operand
from torch_tritonops.families.expressions import plan
from torch_tritonops.families.expressions.schedule import copy_tiles, pointwise
from torch_tritonops.families.expressions.schedule.copy_problem import Copy
from torch_tritonops.families.expressions.schedule.copy_tiles import TileSelector
from torch_tritonops.families.expressions.schedule.tile_configs import tile_configs

WIDTHS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
SIZES = 1, 2, 3, 4, 5, 7, 8, 12, 16, 24, 33, 48, 64, 70, 128, 131, 272, 1001


@pytest.fixture
def choose_by(monkeypatch, gpu_tiles):
    """Lets a test pick among a copy's tilings, in the GPU's own tiles. Returns those picked."""

    def install(pick):
        picked = []

        def best(selector):
            picked.append(
                pick([*filter(None, [selector.narrow()]), *selector.tiled()] or [selector.line()])
            )
            return picked[-1]

        monkeypatch.setattr(TileSelector, "best", best)
        return picked

    return install


def random_shape(chance, most=12_000):
    while True:
        shape = chance.choices(SIZES, k=chance.randint(1, 5))
        if most // 6 < math.prod(shape) <= most:
            return shape


def scattered(chance, tensor, expands=True):
    order = chance.choice([range(tensor.ndim), chance.sample(range(tensor.ndim), tensor.ndim)])
    spacing = {"step": (1, 1, 1, 2), "gap": (0, 0, 1, 16), "offset": (0, 0, 0, 1, 4)}
    tensor = laid_out(tensor, order, **{key: chance.choice(each) for key, each in spacing.items()})
    if expands and chance.random() < 0.2:
        return tensor.narrow(chance.randrange(tensor.ndim), 0, 1).expand(tensor.shape)
    return tensor


def random_arguments(chance, info, tensor):
    dims = tuple(chance.sample(range(tensor.ndim), chance.randint(1, min(tensor.ndim, 2))))
    amounts = 0, 0, 1, 2, 8, 16
    if info is ROLL:
        return tuple(chance.choice((*amounts, -3)) for _ in dims), dims
    if info is PAD:
        ends = tensor.shape[: -len(dims) - 1 : -1]
        pairs = [(chance.choice(amounts), chance.choice((*amounts, -(n // 2)))) for n in ends]
        return sum(pairs, ()), 3 + 4j if tensor.is_complex() else 3
    if info is CAT:
        lengths = chance.choices([1, 4, 16, tensor.shape[dims[0]]], k=chance.randint(1, 4))
        shapes = [(*tensor.shape[: dims[0]], n, *tensor.shape[dims[0] + 1 :]) for n in lengths]
        shapes = [shape for shape in shapes if math.prod(shape) <= tensor.numel()]
        return [scattered(chance, random_bits(shape, tensor.dtype)) for shape in shapes], dims[0]
    return (dims,) if info is FLIP else (0,)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("info", [UNSQUEEZE_COPY, FLIP, ROLL, PAD, CAT], ids=lambda info: info.name)
def test_any_tiling_of_any_layout(info, seed, choose_by):
    chance = random.Random(f"{info.name} {seed}")
    picked = choose_by(chance.choice)
    shape = random_shape(chance, 5000 if info in (PAD, CAT) else 12_000)
    tensor = scattered(chance, random_bits(shape, chance.choice(list(WIDTHS.values()))))
    arguments = random_arguments(chance, info, tensor)
    result = check_against_reference(info, tensor, *arguments)
    assert result.stride() == info.op(tensor, *arguments).stride()
    assert picked


@pytest.mark.gate
@pytest.mark.parametrize("seed", range(24))
def test_any_tiling_into_any_destination_with_any_cast(seed, choose_by):
    chance = random.Random(seed)
    floats = torch.float16, torch.bfloat16, torch.float32, torch.float64
    shape, dtype = random_shape(chance), chance.choice(floats)
    source = scattered(chance, random_tensor(shape, chance.choice((*floats, dtype, torch.uint8))))
    target = scattered(chance, random_tensor(shape, dtype), expands=False)
    memory = torch.empty(0, dtype=dtype, device=DEVICE).set_(target.untyped_storage())
    expected = memory.clone()
    expected.as_strided(shape, target.stride(), target.storage_offset()).copy_(source)
    choose_by(chance.choice)
    with accelerated("copy_"), sanitized() as accesses:
        target.copy_(source)
    accesses.assert_within([source], target)
    assert_same_bits(memory, expected)


@pytest.mark.parametrize(
    ("itemsize", "tile"),
    [
        pytest.param(size, tile, id="{}-{}x{}-{}-{}-{}-{}".format(size, *tile))
        for size in (1, 2, 4, 8)
        for transposed in (True, False)
        for tile in tile_configs((size, size), transposed)
    ],
)
def test_each_tile_config(itemsize, tile, choose_by, monkeypatch):
    height, width, _, transposed, load, store, *_ = tile
    monkeypatch.setattr(pointwise, "select_word_transpose", lambda *_: None)
    choose_by(lambda options: next(each for each in options if each.tile == tile))
    # Each side ends in a partial tile, and is an odd multiple of its vector.
    rows, columns = 2 * height - load, 2 * width - store
    tensor = random_bits((rows, columns), WIDTHS[itemsize])
    source = laid_out(tensor, (1, 0)) if transposed else laid_out(tensor, gap=store + 1, offset=1)
    check_against_reference(UNSQUEEZE_COPY, source, 0)


@pytest.mark.parametrize("itemsize", [1, 2])
@pytest.mark.parametrize("shape", [(2, 2400), (4, 1200), (2400, 2), (1200, 4)], ids=str)
def test_interleaved_planes_move_in_whole_vectors(shape, itemsize, choose_by):
    picked = choose_by(lambda options: options[0])
    check_against_reference(UNSQUEEZE_COPY, random_bits((3, *shape), WIDTHS[itemsize]).mT, 0)
    assert picked[0].tile.load_vector == picked[0].tile.store_vector == 16 // itemsize


@pytest.mark.parametrize("itemsize", [1, 2, 4])
@pytest.mark.parametrize("count", [2, 4])
def test_a_stack_along_the_last_dim_moves_in_whole_vectors(count, itemsize, choose_by):
    picked = choose_by(lambda options: options[0])
    first, *others = (random_bits((5, 560, 1), WIDTHS[itemsize]) for _ in range(count))
    check_against_reference(CAT, first, others, 2)
    assert picked[0].tile.load_vector == picked[0].tile.store_vector == 16 // itemsize


@pytest.mark.parametrize(
    ("itemsize", "shape"),
    [
        (1, (2, 247, 301)),
        (1, (3, 371, 131)),
        (1, (3, 201, 219)),
        (1, (8, 99, 177)),
        (2, (1, 513, 259)),
    ],
    ids=str,
)
def test_unaligned_transposes_in_words(itemsize, shape):
    tensor = random_bits(shape, WIDTHS[itemsize]).mT
    (launch,) = plan_for("unsqueeze_copy", tensor, 0).launches
    assert launch.variant.kernel.__name__ == "transpose_words"
    check_against_reference(UNSQUEEZE_COPY, tensor, 0)


def patches(images, side):
    return images.unfold(2, side, side).unfold(3, side, side).movedim(1, -1)


# The view, and the element sizes for which it has a kernel of its own.
THREE_PLANES = {
    "pixels": (lambda x: x.movedim(1, -1), (1, 2)),
    "patches in words": (lambda x: patches(x, 16), (1, 2)),
    "patches in halves": (lambda x: patches(x, 14), (1, 2)),
    "odd patches": (lambda x: patches(x, 7), (2,)),
    "a crop": (lambda x: x[..., 3:, 2:-2].movedim(1, -1), (1, 2)),
    "an odd crop": (lambda x: x[..., 1:-3].movedim(1, -1), (2,)),
    "grey": (lambda x: x[:, :1].expand(x.shape).movedim(1, -1), (1, 2)),
    "no whole vectors": (lambda x: x[..., 1:, 1:].movedim(1, -1), ()),
}


@pytest.mark.sampled(6)
@pytest.mark.parametrize("itemsize", [1, 2, 4])
@pytest.mark.parametrize(("view", "served"), THREE_PLANES.values(), ids=THREE_PLANES)
def test_three_planes_become_pixels(view, served, itemsize, gpu_tiles):
    tensor = view(random_bits((4, 3, 112, 112), WIDTHS[itemsize]))
    with variants_loaded() as variants:
        check_against_reference(UNSQUEEZE_COPY, tensor, 0)
    assert {each.kernel.__name__ == "interleave" for each in variants} == {itemsize in served}


@pytest.mark.parametrize("planes", [3, 5, 8])
@pytest.mark.parametrize("itemsize", [1, 2, 4])
def test_a_few_interleaved_planes_are_read_by_one_tile(planes, itemsize):
    tensor = random_bits((50_001, planes), WIDTHS[itemsize]).T
    (launch,) = plan_for("unsqueeze_copy", tensor, 0).launches
    assert planes <= tile_of(launch).height <= 8
    check_against_reference(UNSQUEEZE_COPY, tensor, 0)


def test_a_tile_of_short_odd_rows_writes_one_block_of_the_target():
    """Giving iterations of the source's fastest loop to the columns would split sectors."""
    problem = Copy(
        (Loop(85, (1, 200_000)), Loop(200_000, (85, 1))),
        (Operand((), (), torch.uint16, 1), Operand((), (), torch.uint16, 0)),
    )
    assert TileSelector(problem).best()[1:3] == (problem.loops[:1], problem.loops[1:])


@pytest.mark.parametrize(
    ("tensor", "reads_once"),
    [
        (meta((9999, 8, 64)).transpose(0, 1), True),
        (meta((9999, 1, 64)).expand(-1, 8, -1), False),
        (meta((9999, 128, 4))[:, ::2], False),
        (meta((1024, 512)).T, False),
    ],
    ids=["long rows", "broadcast", "short rows", "transposed"],
)
def test_only_what_is_read_once_is_evicted_early(tensor, reads_once):
    (launch,) = plan_for("unsqueeze_copy", tensor, 0).launches
    assert tile_of(launch).read_once is reads_once


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_line_past_2_31_keeps_its_indices_in_32_bits(dtype):
    for tensor in meta((2**34 + 16,), dtype), meta((2**10, 2**11, 32, 256), dtype).transpose(1, 2):
        assert bits_of(plan_for("unsqueeze_copy", tensor, 0).launches[0]) == (32, 64)


@pytest.mark.parametrize("shape", [(70_001,), (3, 2**14 + 8, 8)], ids=str)
def test_a_line_that_is_broken_into_rows(shape, monkeypatch, fresh_plans):
    monkeypatch.setattr(copy_tiles, "_LONGEST_LINE", 2**16)
    tensor = laid_out(random_tensor(shape), gap=4)
    check_against_reference(UNSQUEEZE_COPY, tensor, 0)


@pytest.mark.parametrize("seed", range(3))
def test_300_random_copies_need_at_most_60_kernels(seed):
    assert len({launch_of(case).variant for case in random_cases(300, seed)}) <= 60


def test_dense_copies_of_any_rank_share_a_kernel():
    plans = [plan_for("unsqueeze_copy", meta((4,) * rank), 0) for rank in range(1, 9)]
    assert len({plan.launches[0].variant for plan in plans}) == 1


@pytest.mark.parametrize(
    "source", [meta((4, 8, 1000, 64)).transpose(1, 2), meta((32, 96, 3136)).mT], ids=["heads", "T"]
)
def test_the_kernels_compiled_beside_the_gate_serve_other_sizes(source):
    (launch,) = plan_for("copy_", meta(source.shape), source, False).launches
    assert launch.variant in set(plan.common_variants())
