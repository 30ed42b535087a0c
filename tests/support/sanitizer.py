"""Checks in the interpreter what only a GPU would otherwise punish.

The interpreter moves element by element, so it would forgive a vector that is misaligned, is not
contiguous or has a mixed mask, and a read out of bounds whose value is not used.
"""

import contextlib
from unittest import mock

import numpy as np
from triton.runtime.interpreter import InterpreterBuilder

from torch_tritonops.runtime import INTERPRETED


class Accesses:
    """The address of each byte that was read, and of each that was written."""

    def __init__(self):
        self.read, self.written = [np.empty(0, int)], [np.empty(0, int)]

    def assert_within(self, inputs, result, workspace=()):
        assert _inside(np.concatenate(self.read), inputs).all(), "a load outside the inputs"
        written = np.concatenate(self.written)
        assert _inside(written, [result, *workspace]).all(), "a store outside the result"

    def assert_wrote_once(self, result):
        if INTERPRETED and result.numel():
            written = np.sort(np.concatenate(self.written)) - result.data_ptr()
            np.testing.assert_array_equal(written, np.arange(result.nbytes))


@contextlib.contextmanager
def sanitized():
    accesses = Accesses()

    def recorded(name, log, pointers_at, mask_at):
        original = getattr(InterpreterBuilder, name)

        def method(builder, *arguments):
            log.append(_checked_vectors(arguments[pointers_at], arguments[mask_at]))
            return original(builder, *arguments)

        return mock.patch.object(InterpreterBuilder, name, method)

    with (
        recorded("create_masked_load", accesses.read, 0, 1),
        recorded("create_masked_store", accesses.written, 0, 2),
        recorded("create_atomic_rmw", accesses.written, 1, 3),
    ):
        yield accesses


def _inside(addresses, tensors):
    inside = np.zeros(addresses.shape, bool)
    for tensor in tensors:
        start = tensor.untyped_storage().data_ptr() + tensor.storage_offset() * tensor.itemsize
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        inside |= (start <= addresses) & (addresses < start + (last + 1) * tensor.itemsize)
    return inside


def _checked_vectors(pointers, mask):
    """The bytes that are accessed."""
    itemsize = pointers.get_element_ty().primitive_bitwidth // 8
    alignments = pointers.attr.get("tt.divisibility", [itemsize])
    dim = alignments.index(max(alignments)) - len(alignments)
    length = min(pointers.attr.get("tt.contiguity", [1])[dim], alignments[dim] // itemsize)
    masks = np.moveaxis(mask.data.astype(bool), dim, -1).reshape(-1, length)
    assert (masks == masks[:, :1]).all(), "a vector with a mixed mask"
    vectors = np.moveaxis(pointers.data.astype(np.int64), dim, -1).reshape(-1, length)[masks[:, 0]]
    # No instruction moves more than 16 bytes, so a longer vector is several.
    assert (vectors[:, 0] % min(length * itemsize, 16) == 0).all(), "a misaligned vector"
    assert (np.diff(vectors) == itemsize).all(), "a vector that is not contiguous"
    return (vectors.reshape(-1, 1) + np.arange(itemsize)).ravel()
