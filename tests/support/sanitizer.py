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
    def __init__(self, source):
        storage = source.untyped_storage()
        self._start = storage.data_ptr() + source.storage_offset() * source.itemsize
        last = sum(
            (size - 1) * step for size, step in zip(source.shape, source.stride(), strict=True)
        )
        self._end = self._start + (last + 1) * source.itemsize
        self._written = []

    def load(self, pointers, mask):
        addresses, itemsize = _checked_vectors(pointers, mask)
        assert (addresses >= self._start).all(), "a load before the input"
        assert (addresses + itemsize <= self._end).all(), "a load after the input"

    def store(self, pointers, mask):
        addresses, itemsize = _checked_vectors(pointers, mask)
        self._written.append((addresses[:, None] + np.arange(itemsize)).ravel())

    def assert_wrote_once(self, result):
        if INTERPRETED and result.numel():
            written = np.sort(np.concatenate(self._written)) - result.data_ptr()
            np.testing.assert_array_equal(written, np.arange(result.nbytes))


@contextlib.contextmanager
def sanitized(source):
    accesses = Accesses(source)
    load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store

    def checked_load(builder, pointers, mask, *rest):
        accesses.load(pointers, mask)
        return load(builder, pointers, mask, *rest)

    def checked_store(builder, pointers, values, mask, *rest):
        accesses.store(pointers, mask)
        return store(builder, pointers, values, mask, *rest)

    with mock.patch.multiple(
        InterpreterBuilder, create_masked_load=checked_load, create_masked_store=checked_store
    ):
        yield accesses


def _checked_vectors(pointers, mask):
    """The addresses that are accessed, and the size of an element."""
    itemsize = pointers.get_element_ty().primitive_bitwidth // 8
    length = pointers.attr["tt.contiguity"][-1]
    masks = mask.data.astype(bool).reshape(-1, length)
    assert (masks == masks[:, :1]).all(), "a vector with a mixed mask"
    vectors = pointers.data.astype(np.int64).reshape(-1, length)[masks[:, 0]]
    assert (vectors[:, 0] % (length * itemsize) == 0).all(), "a misaligned vector"
    assert (np.diff(vectors) == itemsize).all(), "a vector that is not contiguous"
    return vectors.ravel(), itemsize
