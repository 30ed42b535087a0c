"""What the compiled kernels show, with no GPU."""

import pytest

from benchmarks.cases import all_cases, case_named
from benchmarks.families.resample.cases import ResampleCase
from tests.support.binaries import compiled, for_each_architecture
from tests.support.planning import launch_of

CASES = [case for case in all_cases() if isinstance(case, ResampleCase)]


@pytest.mark.sampled(2)
@for_each_architecture
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_nothing_is_atomic_or_passes_between_threads(case, capability):
    binary = compiled(launch_of(case), capability)
    assert not binary.has_atomics
    assert not binary.regroups_sums
    assert binary.shared_bytes <= 32  # a word for each warp, to agree on the length of a loop


@pytest.mark.parametrize("capability", [90, 100, 120])
def test_a_chain_of_additions_that_triton_3_8_would_regroup_stays_a_chain(capability):
    case = case_named("avg_pool2d_backward/poolformer_s24/float32")
    assert not compiled(launch_of(case), capability).regroups_sums
