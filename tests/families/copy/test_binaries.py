"""The kernels compile for each supported architecture, into the code that their plans expect."""

import itertools

import pytest
import torch

from benchmarks.cases import all_cases
from tests.support.binaries import check_tiled, compiled, for_each_architecture
from tests.support.planning import meta, plan_for, plan_of, tile_of

KERNELS = {"copy_": "copy", "cat": "cat", "roll": "roll", "flip": "flip", "constant_pad_nd": "pad"}
CASES = [case for case in all_cases() if case.op in KERNELS and case.dtype == "bfloat16"]
CONVERSIONS = list(itertools.permutations((torch.float16, torch.bfloat16, torch.float64), 2))
SOURCES = {
    "many loops": meta((4, 5, 6, 7, 8, 16)).permute(4, 3, 2, 1, 0, 5),
    "bool": meta((2, 3, 4), torch.bool),
    "float16": meta((2, 3, 4), torch.float16),
    "complex128": meta((2, 3, 4), torch.complex128),
    "64-bit indices": meta((2**27 + 1, 3, 8)),
}


@pytest.mark.sampled(1, per="op")
@pytest.mark.parametrize(("op", "case"), [pytest.param(c.op, c, id=c.name) for c in CASES])
def test_a_workload_has_its_planned_vectors(op, case):
    for launch in filter(tile_of, plan_of(case).launches):
        check_tiled(launch, 90, "cat_many" if case.workload == "dense_block" else KERNELS[op])


@pytest.mark.sampled(1)
@for_each_architecture
@pytest.mark.parametrize(("source", "target"), CONVERSIONS, ids=str)
def test_a_conversion_has_its_planned_vectors(source, target, capability):
    plan = plan_for("copy_", meta((512, 512), target), meta((512, 512), source).T, False)
    check_tiled(*plan.launches, capability, "copy")


@pytest.mark.sampled(1, per="capability")
@for_each_architecture
@pytest.mark.parametrize("source", SOURCES)
def test_each_kind_of_source_has_its_planned_vectors(source, capability):
    check_tiled(*plan_for("unsqueeze_copy", SOURCES[source], 0).launches, capability, "copy")


@pytest.mark.sampled(1)
@for_each_architecture
def test_the_transpose_in_words_moves_only_the_ends_of_rows_by_elements(capability):
    (launch,) = plan_for("unsqueeze_copy", meta((999, 1001), torch.uint8).T, 0).launches
    binary = compiled(launch, capability)
    assert binary.name == "tritonops_transpose_words"
    assert binary.access_bytes("ld") == binary.access_bytes("st") == [1, 4]
    assert not binary.divides
    assert not binary.has_atomics
    assert binary.shared_bytes <= 64 * 1024


@pytest.mark.sampled(1)
@for_each_architecture
def test_three_planes_of_bytes_move_in_words(capability):
    images = meta((8, 3, 224, 224), torch.uint8)
    binary = compiled(*plan_for("unsqueeze_copy", images.movedim(1, 3), 0).launches, capability)
    assert binary.name == "tritonops_interleave"
    assert (binary.access_bytes("ld"), binary.access_bytes("st")) == ([4], [16])
    assert not binary.divides
