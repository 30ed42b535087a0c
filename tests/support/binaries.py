"""Compiling with no GPU, and what the code then shows."""

import functools
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest import mock

import pytest

from torch_tritonops.runtime.compiler import compile_variant, is_launched_plainly

from .planning import bits_of, pointers_of, tile_of

ARCHITECTURES = 80, 86, 89, 90, 100, 120
for_each_architecture = pytest.mark.parametrize("capability", ARCHITECTURES)


class Binary(NamedTuple):
    name: str
    ptx: str
    shared_bytes: int
    is_plain: bool
    regroups_sums: bool  # LLVM has made one reduction of a chain of additions

    def has(self, pattern):
        return bool(re.search(pattern, self.ptx))

    @property
    def divides(self):
        return self.has(r"\b(div|rem)\.")

    @property
    def has_atomics(self):
        return self.has(r"\b(atom|red)\.global")

    def access_bytes(self, instruction):
        pattern = rf"\b{instruction}\.global[.:\w]*?(?:\.v(\d))?\.b?[bfsu](\d+)(?:x(2))?\s"
        accesses = re.findall(pattern, self.ptx)
        return sorted({int(n or 1) * int(bits) * int(pair or 1) // 8 for n, bits, pair in accesses})


def compiled(launch, capability):
    """Whatever else it does, the gate must be able to launch it."""
    binary = _compiler().submit(_compile, launch.variant, capability).result()
    assert binary.is_plain
    return binary


def planned_bytes(launch):
    """Of a load and of a store."""
    tile = tile_of(launch)
    first, last, *_ = (int(re.sub(r"\D", "", each)) // 8 for _, each in pointers_of(launch))
    if launch.variant.kernel.__name__ == "tiled":
        first, last = last, first  # it takes its target first
    return [tile.load_vector * first, tile.store_vector * last]


def check_tiled(launch, capability, name):
    """The vectors are those planned, and nothing is spent on addresses that need not be."""
    binary = compiled(launch, capability)
    assert binary.name == f"tritonops_{name}"
    assert binary.access_bytes("ld") + binary.access_bytes("st") == planned_bytes(launch)
    assert not binary.has_atomics
    assert not binary.regroups_sums
    assert not binary.divides or bits_of(launch).indices == 64
    # More than a table of rows would mean that Triton passes every address between threads.
    assert binary.shared_bytes <= (64 * 1024 if tile_of(launch).transposed else 128)


@functools.cache
def _compiler():
    """A process in which the kernels are not the interpreter's."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with mock.patch.dict(os.environ, TRITON_INTERPRET="0"):
        pool.submit(int).result()  # which starts it
    return pool


def _compile(variant, capability):
    kernel = compile_variant(variant, capability)
    is_plain = is_launched_plainly(kernel, variant)
    regroups = "llvm.vector.reduce.fadd" in kernel.asm["llir"]
    return Binary(kernel.name, kernel.asm["ptx"], kernel.metadata.shared, is_plain, regroups)
