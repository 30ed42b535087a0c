"""On a GPU, no kernel reaches outside its tensors."""

import shutil

import pytest

from tests.programs import accesses
from tests.support.checks import python


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("part", accesses.PARTS)
def test_compute_sanitizer_finds_nothing(part):
    output = python(
        *("-m", accesses.__name__, part),
        wrapper=["compute-sanitizer", "--error-exitcode=1", "--kernel-name=regex=^tritonops_"],
        PYTORCH_NO_CUDA_MEMORY_CACHING="1",  # so that each tensor's bounds are an allocation's
    )
    assert "ERROR SUMMARY: 0 errors" in output
