"""What each op should return, in plain PyTorch or NumPy. None of it knows how the kernels do."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from .tensors import bytes_of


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


def _placed(gradient, sizes, dim, subscript):
    result = gradient.new_zeros(sizes, device="cpu")
    result[(*[slice(None)] * (dim % len(sizes)), subscript)] = gradient.cpu()
    return result


def slice_backward(gradient, sizes, dim, start, end, step):
    return _placed(gradient, sizes, dim, slice(start, end, step))


def select_backward(gradient, sizes, dim, index):
    return _placed(gradient, sizes, dim, index)


def _diagonals(tensor):
    rows, columns = map(torch.arange, tensor.shape[-2:])
    return columns - rows[:, None]


def tril(tensor, diagonal):
    return tensor.cpu().masked_fill(_diagonals(tensor) > diagonal, 0)


def triu(tensor, diagonal):
    return tensor.cpu().masked_fill(_diagonals(tensor) < diagonal, 0)


def _positions(tensor):
    return np.arange(tensor.numel()).reshape(tensor.shape or (1,))


def _by_element(tensor, dim, index):
    """The flat position in `tensor` that each entry of the index names."""
    index = np.atleast_1d(index.cpu().numpy())
    coordinates = list(np.indices(index.shape))
    coordinates[dim] = index
    return _positions(tensor)[tuple(coordinates)]


def _by_slice(tensor, dim, index):
    return _positions(tensor).take(index.cpu().numpy().ravel(), dim)


def _by_subscript(tensor, indices):
    subscripts = tuple(slice(None) if x is None else x.cpu().numpy() for x in indices)
    return np.asarray(_positions(tensor)[subscripts])


def _tensor_of(elements, dtype, shape):
    dense = torch.empty(shape, dtype=dtype)
    dense.view(-1).view(torch.uint8).numpy()[:] = elements.ravel()
    return dense


def _read(tensor, positions, shape):
    return _tensor_of(bytes_of(tensor).numpy()[positions.ravel()], tensor.dtype, shape)


def copy(tensor, shape):
    return _read(tensor, np.broadcast_to(_positions(tensor).reshape(tensor.shape), shape), shape)


def flip(tensor, dims):
    return _read(tensor, np.flip(_positions(tensor), dims), tensor.shape)


def roll(tensor, shifts, dims=()):
    return _read(tensor, np.roll(_positions(tensor), shifts, dims or None), tensor.shape)


def pad(tensor, amounts, value=0):
    pairs = np.pad(np.reshape(amounts, (-1, 2)), [(0, tensor.ndim - len(amounts) // 2), (0, 0)])
    pairs = pairs[::-1].astype(int)
    padded = np.pad(_positions(tensor), pairs.clip(0), constant_values=tensor.numel())
    crops = zip(padded.shape, (-pairs).clip(0), strict=True)
    positions = padded[tuple(slice(first, n - last) for n, (first, last) in crops)]
    elements = torch.cat([bytes_of(tensor), bytes_of(torch.full((1,), value, dtype=tensor.dtype))])
    return _tensor_of(elements.numpy()[positions.ravel()], tensor.dtype, positions.shape)


def cat(first, others, dim):
    tensors = [each for each in (first, *others) if each.shape != (0,)]
    blocks = [bytes_of(each).numpy().reshape(*each.shape, each.itemsize) for each in tensors]
    joined = np.concatenate(blocks, dim % tensors[0].ndim)
    return _tensor_of(joined, first.dtype, joined.shape[:-1])


def unfold_backward(windows, shape, dim, taps, step):
    """Window after window in the tensor's own dtype, as ATen adds them."""
    totals, dim = torch.zeros(shape, dtype=windows.dtype), dim % len(shape)
    for number, window in enumerate(windows.cpu().unbind(dim)):
        totals.narrow(dim, number * step, taps).add_(window.movedim(-1, dim))
    return totals


def _write(tensor, positions, source):
    elements = bytes_of(tensor).numpy()
    elements[positions.ravel()] = bytes_of(source.expand(positions.shape)).numpy()
    return _tensor_of(elements, tensor.dtype, tensor.shape)


def _add(tensor, positions, source, alpha=1):
    """In 64 bits, and rounded once."""
    wide = {True: torch.float64, False: torch.int64}[tensor.is_floating_point()]
    wide = torch.complex128 if tensor.is_complex() else wide
    totals, terms = (x.detach().cpu().to(wide) for x in (tensor, source.expand(positions.shape)))
    totals = totals.numpy().flatten()
    np.add.at(totals, positions.ravel(), alpha * terms.numpy().ravel())
    return torch.from_numpy(totals).view(tensor.shape).to(tensor.dtype)


def _corner(source, index):
    return source[tuple(map(slice, index.shape[: source.ndim]))]


def gather(tensor, dim, index):
    return _read(tensor, _by_element(tensor, dim, index), index.shape)


def index_select(tensor, dim, index):
    positions = _by_slice(tensor, dim, index)
    return _read(tensor, positions, tensor.shape and positions.shape)


def index(tensor, indices):
    positions = _by_subscript(tensor, indices)
    return _read(tensor, positions, positions.shape)


def scatter(tensor, dim, index, source):
    if not isinstance(source, torch.Tensor):
        source = torch.full((2,), source, dtype=tensor.dtype)[0]
    return _write(tensor, _by_element(tensor, dim, index), _corner(source, index))


def scatter_add(tensor, dim, index, source):
    return _add(tensor, _by_element(tensor, dim, index), _corner(source, index))


def index_add(tensor, dim, index, source, alpha=1):
    return _add(tensor, _by_slice(tensor, dim, index), source, alpha)


def index_copy(tensor, dim, index, source):
    return _write(tensor, _by_slice(tensor, dim, index), source)


def index_put(tensor, indices, values, accumulate=False):
    return (_add if accumulate else _write)(tensor, _by_subscript(tensor, indices), values)


def _reduce(tensor, positions, source, reduce, include_self):
    """In 64 bits, and rounded once."""
    wide = torch.float64 if tensor.is_floating_point() else torch.int64
    own, terms = (x.detach().cpu().to(wide).numpy().flatten() for x in (tensor, source))
    positions, totals = positions.ravel(), own.copy()
    if not include_self:
        totals[positions] = 0 if reduce in ("sum", "mean") else terms
    with np.errstate(invalid="ignore"):
        {"amax": np.maximum, "amin": np.minimum}.get(reduce, np.add).at(totals, positions, terms)
    if reduce == "mean":
        totals /= (np.bincount(positions, minlength=len(own)) + include_self).clip(1)
    return torch.from_numpy(totals).view(tensor.shape).to(tensor.dtype)


def scatter_reduce(tensor, dim, index, source, reduce, include_self=True):
    positions = _by_element(tensor, dim, index)
    return _reduce(tensor, positions, _corner(source, index), reduce, include_self)


def index_reduce(tensor, dim, index, source, reduce, include_self=True):
    return _reduce(tensor, _by_slice(tensor, dim, index), source, reduce, include_self)


def embedding_backward(gradient, index, rows, padding, averages):
    terms, index = gradient.cpu().reshape(index.numel(), -1), index.cpu().flatten()
    terms, index = terms[index != padding], index[index != padding]
    zeros = terms.new_zeros(rows, terms.shape[1])
    return index_reduce(zeros, 0, index, terms, "mean" if averages else "sum", False)
