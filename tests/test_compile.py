"""The kernels compile for each supported architecture, into the code that their plans expect."""

import json

import pytest

from .support.checks import python


@pytest.mark.parametrize("capability", [80, 90, 100])
def test_offline_compiles(capability):
    kernels = json.loads(python("-m", "tests.support.offline", capability, TRITON_INTERPRET=None))
    assert {facts["index_bits"] for facts in kernels.values()} == {32, 64}
    for name, facts in kernels.items():
        assert facts["loads"] + facts["stores"] == facts["planned"], name
        assert not facts["atomics"], name
        assert not facts["divides"] or facts["index_bits"] == 64, name
        # Elsewhere it would mean that Triton passes addresses between threads, which is slow.
        assert not facts["shared_bytes"] or facts["transposed"], name
        assert facts["shared_bytes"] <= 64 * 1024, name
