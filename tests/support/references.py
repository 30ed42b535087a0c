"""What each op should return, in plain PyTorch on the CPU. None of it knows how the kernels do."""

import math

import torch
import torch.nn.functional as F


def window_index(size, kernel, dilation, padding, stride):
    """For each tap and window, the flat position that it sees. Padding is one past the last."""
    positions = math.prod(size)
    sides = [side for each in reversed(padding) for side in (each, each)]
    index = F.pad(torch.arange(positions).reshape(size), sides, value=positions)
    for dim in range(len(size)):
        reach = dilation[dim] * (kernel[dim] - 1) + 1
        index = index.unfold(dim, reach, stride[dim])[..., :: dilation[dim]]
    return index.reshape(-1, math.prod(kernel)).T


def unfold(image, kernel, *geometry):
    rank = len(kernel)
    planes = image.cpu().flatten(-rank)
    planes = torch.cat([planes, planes.new_zeros(*planes.shape[:-1], 1)], dim=-1)
    return planes[..., window_index(image.shape[-rank:], kernel, *geometry)].flatten(-3, -2)


def fold(columns, size, kernel, *geometry):
    """Adds window after window, as ATen does on a GPU, so the rounding is the same too."""
    index = window_index(size, kernel, *geometry)
    wide = columns.cpu().to(torch.promote_types(columns.dtype, torch.float32))
    terms = wide.unflatten(-2, (wide.shape[-2] // len(index), len(index))).mT.flatten(-2)
    totals = terms.new_zeros(*terms.shape[:-1], math.prod(size) + 1)
    totals.index_add_(-1, index.T.flatten(), terms)
    return totals[..., :-1].unflatten(-1, size).to(columns.dtype)


def unsqueeze_copy(tensor, dim):
    return tensor.cpu().unsqueeze(dim)
