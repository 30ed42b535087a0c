"""What the elementwise kernels compile to."""

import pytest
import torch

from tests.support.binaries import compiled, for_each_architecture
from tests.support.planning import meta, plan_for

HALF = meta((512, 1024), torch.bfloat16)


def binary_of(op, *arguments, capability=90):
    (launch,) = plan_for(op, *arguments).launches
    return compiled(launch, capability)


@pytest.mark.sampled(1)
@for_each_architecture
def test_a_line_moves_whole_vectors_and_nothing_between_threads(capability):
    binary = binary_of("mul", HALF, HALF[0], capability=capability)
    assert (binary.access_bytes("ld"), binary.access_bytes("st")) == ([2, 16], [16])
    assert (binary.shared_bytes, binary.divides) == (0, False)


def test_odd_rows_are_stored_in_vectors_too():
    binary = binary_of("add", HALF[:, 1:], HALF[0, 1:], 1)
    assert (binary.access_bytes("st"), binary.shared_bytes) == ([8], 0)


@pytest.mark.sampled(1)
@for_each_architecture
def test_a_transpose_has_vectors_on_both_sides(capability):
    binary = binary_of("lt", HALF, meta((1024, 512), torch.bfloat16).T, capability=capability)
    assert (binary.access_bytes("ld"), binary.access_bytes("st")) == ([2, 16], [8])
    assert binary.shared_bytes <= 8192


@pytest.mark.parametrize(("op", "tensors"), [("silu", 1), ("silu_backward", 2)])
def test_nothing_is_flushed_to_zero_or_fused_unasked(op, tensors):
    binary = binary_of(op, *[HALF[:, :512].float()] * tensors)
    assert binary.has(r"div\.rn\.f32")
    assert not binary.has(r"\b(div|mul|add|fma)\.[.\w]*ftz|\b(mul|add|sub)\.f32")


@pytest.mark.parametrize(
    "other", [HALF[0, 1:], meta((1023, 512), torch.bfloat16).T], ids=["in order", "transposed"]
)
def test_an_address_takes_one_multiply_add(other):
    """The assembler would make three instructions of a `mad.wide`."""
    binary = binary_of("add", HALF[:, 1:], other, 1)
    assert binary.ptx.count("madc.hi") >= binary.ptx.count("ld.global")
