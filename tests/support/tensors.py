"""Making tensors, and comparing them."""

import math

import torch

from . import DEVICE


def random_tensor(shape, dtype=torch.float32):
    if dtype == torch.bool:
        return torch.rand(shape, device=DEVICE) < 0.3
    if (dtype.is_floating_point and dtype.itemsize > 1) or dtype.itemsize > 4 and dtype.is_complex:
        return torch.randn(shape, dtype=dtype, device=DEVICE)
    return random_bits(shape, dtype)


def whole_numbers(shape, dtype=torch.float32, generator=None, device=DEVICE):
    """Small and never zero, so that their sums are exact in any order and a lost one shows."""
    parts = torch.randint(1, 3, (2, *shape), generator=generator)
    parts *= 2 * torch.randint(2, parts.shape, generator=generator) - 1
    values = parts[0] + 1j * parts[1] if dtype.is_complex else parts[0].clone()
    return (values > 0 if dtype == torch.bool else values).to(dtype).to(device)


def random_bits(shape, dtype):
    """Every bit pattern, NaNs with payloads among them."""
    count = math.prod(shape) * dtype.itemsize
    return torch.randint(256, (count,), dtype=torch.uint8, device=DEVICE).view(dtype).view(shape)


def laid_out(tensor, order=None, step=1, gap=0, offset=0):
    """The same values in other memory.

    `order` lists the dims from the slowest; the fastest has stride `step` and `gap` spare elements
    after it; and `offset` elements come before the first.
    """
    strides, stride = [0] * tensor.ndim, step
    for dim in reversed(range(tensor.ndim) if order is None else order):
        strides[dim] = stride
        stride, gap = stride * max(tensor.shape[dim], 1) + gap, 0
    memory = random_tensor((offset + stride,), tensor.dtype)
    return memory.as_strided(tensor.shape, strides, offset).copy_(tensor)


LAYOUTS = {
    "channels_last": lambda x: laid_out(x, sorted(range(x.ndim), key=lambda dim: dim == 1)),
    "reversed": lambda x: laid_out(x, range(x.ndim)[::-1]),
    "sliced": lambda x: laid_out(x, step=2, gap=3),
    "misaligned": lambda x: laid_out(x, offset=1),
    "expanded": lambda x: x[:1].expand(x.shape),
    "expanded_inside": lambda x: x[..., :1].expand(x.shape),
}


def poison_free_memory(like):
    """Make it likely that the next tensor as large as `like` starts out as NaNs."""
    blocks = [torch.full((like.nbytes,), 0xFF, dtype=torch.uint8, device=DEVICE) for _ in range(8)]
    del blocks


def assert_same_bits(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    torch.testing.assert_close(bytes_of(result), bytes_of(expected), rtol=0, atol=0)


def bytes_of(tensor):
    """A row for each element, on the CPU."""
    dense = torch.empty(tensor.numel(), 1, dtype=tensor.dtype)
    dense.view(tensor.shape).copy_(tensor.detach())
    return dense.view(torch.uint8)


def skewed(rows, *shape):
    """Indices of which the first few are very common."""
    return (rows ** torch.rand(shape, device=DEVICE)).long() - 1
