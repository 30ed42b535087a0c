"""Sizes past the limits of 32-bit offsets and of CUDA's grid."""

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.families.opinfos import OPINFOS, each_op
from tests.support import DEVICE
from tests.support.checks import accelerated, check_against_reference, declined
from tests.support.tensors import assert_same_bits, random_tensor


@each_op
@pytest.mark.parametrize("dim", [0, 1, -1], ids=["batch", "within_a_sample", "fastest"])
def test_source_offsets_past_2_31(info, dim):
    """Few elements, far apart. On the CPU the pages between them are never touched."""
    dtype = min(info.dtypes, key=lambda dtype: dtype.itemsize)
    dense, *arguments = info.inputs(info.typical, dtype)
    strides = list(dense.stride())
    strides[dim] = 2**31 // (dense.shape[dim] - 1) + dense.numel()
    tensor = torch.empty_strided(dense.shape, strides, dtype=dtype, device=DEVICE).copy_(dense)
    with accelerated(info.name):
        result = info.op(tensor, *arguments)
    assert_same_bits(result, info.reference(dense, *arguments))


def test_padding_and_stride_near_2_31():
    """Three windows: in the padding, on the image, and in the padding again."""
    image, far = random_tensor((1, 1, 1, 2)), 2**31 - 1
    geometry = (1, 2), 1, (0, far), (1, far)
    with accelerated("im2col", "col2im"):
        columns = F.unfold(image, *geometry)
        folded = F.fold(columns + 1, (1, 2), *geometry)
    assert_same_bits(columns, F.pad(image.view(1, 2, 1), (1, 1)))
    assert_same_bits(folded, image + 1)


def test_a_stride_near_2_63_is_left_to_aten():
    image = random_tensor((1, 1, 3, 3))
    with declined("im2col", "the sizes are too large"):
        columns = F.unfold(image, 2, stride=2**63 - 1)
    assert_same_bits(columns, image[:, :, :2, :2].reshape(1, 4, 1))


def test_an_output_that_no_memory_could_hold_is_left_to_aten():
    image = random_tensor((1, 1, 1, 1)).expand(2**20, 2**20, 2**10, 2**10)
    with declined("im2col", "the sizes are too large"), pytest.raises(RuntimeError):
        F.unfold(image, 3)


@pytest.mark.gpu
def test_running_out_of_memory_raises_pytorchs_error():
    tensor = random_tensor((1,))
    with pytest.raises(torch.OutOfMemoryError), tto.enable(force=True):
        torch.unsqueeze_copy(tensor.expand(2**38), 0)
    with accelerated("unsqueeze_copy"):
        assert_same_bits(torch.unsqueeze_copy(tensor, 0), tensor[None])


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(70_000, 1, 3, 3), (1, 1, 3000, 3000)], ids=["batch", "columns"])
def test_more_than_a_grid_axis_holds(shape):
    geometry = (2, 2), (1, 1), (1, 1), (1, 1)
    columns = check_against_reference(OPINFOS["im2col"], random_tensor(shape), *geometry)
    check_against_reference(OPINFOS["col2im"], columns, shape[2:], *geometry)


@pytest.mark.gpu
@pytest.mark.parametrize("stride", [1, 2])
def test_columns_past_2_31_within_one_sample(stride):
    """Whole numbers, so that the sums are exact, and checked tap by tap to save memory."""
    side = 1024
    image = torch.randint(
        8, (1, 240, side * stride, side * stride), dtype=torch.half, device=DEVICE
    )
    with accelerated("im2col", "col2im"):
        columns = F.unfold(image, 3, padding=1, stride=stride)
        folded = F.fold(columns, image.shape[2:], 3, padding=1, stride=stride)
    assert columns.numel() > 2**31
    padded = F.pad(image, (1, 1, 1, 1))
    sums = torch.zeros_like(padded)
    for tap, plane in enumerate(columns.view(1, -1, 9, side, side).unbind(2)):
        rows, cols = (slice(start, start + side * stride, stride) for start in divmod(tap, 3))
        assert torch.equal(plane, padded[:, :, rows, cols])
        sums[:, :, rows, cols] += plane
    assert torch.equal(folded, sums[:, :, 1:-1, 1:-1])


@pytest.mark.gpu
@pytest.mark.parametrize("view", ["transposed", "odd_length"])
def test_a_copy_past_2_31(view):
    memory = torch.empty(2**16, 2**15 + 16, dtype=torch.uint8, device=DEVICE).random_()
    tensor = memory.T if view == "transposed" else memory.flatten()[1:]
    with accelerated("unsqueeze_copy"):
        result = torch.unsqueeze_copy(tensor, 0)
    assert torch.equal(result[0], tensor)


def test_ordered_sums_with_keys_past_2_31():
    table = torch.empty(2**31 + 8, dtype=torch.half, device=DEVICE)
    table[:8], table[-8:] = 0, 0
    ids = torch.tensor([-1, 7, 2**31 + 7, 2**31] * 10, device=DEVICE)
    with accelerated("index_put"):
        table.index_put_((ids,), table.new_ones(40), accumulate=True)
    assert (table[:8].tolist(), table[-8:].tolist()) == ([0] * 7 + [10], [10, *[0] * 6, 20])


@pytest.mark.gpu
@pytest.mark.parametrize("width", [2**15 + 16, 2**15 + 1], ids=["vectors", "bytes"])
def test_indexing_more_than_2_31_elements(width):
    table = torch.empty(2**16, width, dtype=torch.uint8, device=DEVICE).random_()
    backwards = torch.arange(2**16, device=DEVICE).flip(0)
    with accelerated("index_select", "index_copy"):
        flipped = table.index_select(0, backwards)
        restored = torch.zeros_like(table).index_copy_(0, backwards, flipped)
    assert torch.equal(flipped[:9], table[-9:].flip(0))
    assert torch.equal(restored, table)


FAR_APART = {
    "upsample_nearest2d": lambda x: F.interpolate(x, scale_factor=2),
    "upsample_bicubic2d": lambda x: F.interpolate(x, (5, 13), mode="bicubic"),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 2),
    "adaptive_max_pool2d": lambda x: F.adaptive_max_pool2d(x, 3),
    "reflection_pad2d": lambda x: F.pad(x, (1, 2, 2, 1), "reflect"),
    "topk": lambda x: x.topk(3).values,
}


@pytest.mark.sampled(8)
@pytest.mark.parametrize("dim", [0, 2, 3])
@pytest.mark.parametrize("op", FAR_APART)
def test_resampling_and_ranking_elements_that_lie_past_2_31(op, dim):
    dense = random_tensor((2, 3, 8, 6), torch.half)
    strides = list(dense.stride())
    strides[dim] = 2**31 // (dense.shape[dim] - 1) + dense.numel()
    tensor = torch.empty_strided(dense.shape, strides, dtype=torch.half, device=DEVICE).copy_(dense)
    with accelerated(op):
        result = FAR_APART[op](tensor)
    torch.testing.assert_close(result, FAR_APART[op](dense.float()).half(), rtol=2e-3, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_resampling_more_than_2_31_elements(layout):
    image = torch.empty(2, 272, 1024, 1024, dtype=torch.half, device=DEVICE, memory_format=layout)
    with accelerated("upsample_nearest2d", "avg_pool2d", force=False):
        doubled = F.interpolate(image.random_(100), scale_factor=2)
        halved = F.avg_pool2d(doubled, 2)
    assert doubled.numel() > 2**31
    assert torch.equal(doubled[..., 1::2, ::2], image)
    assert torch.equal(halved, image)


@pytest.mark.gpu
@pytest.mark.gate
def test_a_scan_of_more_than_2_31_elements():
    ones = torch.ones(3, 2**30, dtype=torch.uint8, device=DEVICE)
    with accelerated("cumsum"):
        ones.cumsum_(1)
    period = torch.arange(1, 257, device=DEVICE).byte()
    assert torch.equal(ones.view(-1, 256), period.expand(3 * 2**22, 256))
