"""What the compiled kernels show, with no GPU."""

import pytest

from benchmarks.cases import all_cases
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
    assert binary.shared_bytes <= 32  # a word for each warp, to agree on the length of a loop
