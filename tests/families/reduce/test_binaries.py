"""What the compiled kernels show, with no GPU."""

import pytest

from tests.support.binaries import compiled, for_each_architecture
from tests.support.planning import H100, plan_of

from .support import SCHEDULES


@pytest.mark.sampled(3)
@for_each_architecture
@pytest.mark.parametrize("name", SCHEDULES)
def test_nothing_is_atomic_and_only_a_kernel_that_waits_starts_early(name, capability):
    launches = plan_of(SCHEDULES[name][0], device=H100._replace(capability=capability)).launches
    for number, launch in enumerate(launches):
        binary = compiled(launch, capability)
        assert not binary.has_atomics
        is_of_rows = launch.variant.kernel.__name__ not in ("in_order", "tiled")
        assert binary.has(r"griddepcontrol\.wait") == (capability >= 90 and is_of_rows)
        assert launch.overlaps == (capability >= 90 and is_of_rows and number > 0)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", ["short rows", "layer", "batch, last", "batch, frozen"])
def test_dense_rows_move_in_vectors_and_not_through_shared_memory(name):
    binary = compiled(plan_of(SCHEDULES[name][0]).launches[-1], 90)
    assert max(binary.access_bytes("ld")) == 16
    assert binary.shared_bytes == 0
