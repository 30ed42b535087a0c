"""A sum's bits depend on its shape alone."""

import random

import pytest
import torch

from tests.support import DEVICE
from tests.support.checks import accelerated, forget_plans, variants_loaded
from tests.support.tensors import assert_same_bits, laid_out
from torch_tritonops.runtime import INTERPRETED, interpreter

SHAPES = {
    "short rows": ((1100, 64), (1,)),
    "rows in steps": ((5, 20000), (1,)),
    "rows of pairs": ((70, 1002), (1,)),
    "odd rows": ((67, 1001), (1,)),
    "everything": ((520, 512), (0, 1)),
    "columns": ((3401, 96), (0,)),
    "few columns": ((35000, 8), (0,)),
    "channels": ((9, 6, 40, 40), (0, 2, 3)),
    "small": ((30, 200), (1,)),
}


def terms(shape):
    """Both dtypes of 16 bits hold them, and their sums in float32 round at nearly every step."""
    return (torch.randn(shape, device=DEVICE) * 4).exp().clamp(2**-10, 2**15).bfloat16().float()


def stored_otherwise(x):
    for dtype in torch.float16, torch.bfloat16, torch.float32:
        yield x.to(dtype)
        yield laid_out(x.to(dtype), **random.Random(str(dtype)).choice([{"offset": 1}, {"gap": 2}]))
    yield laid_out(x.half(), step=2)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("shape", "dims"), SHAPES.values(), ids=SHAPES)
def test_not_on_the_dtype_the_alignment_or_the_gaps(shape, dims, gpu_tiles):
    inputs = list(stored_otherwise(terms(shape)))
    with accelerated("sum"), variants_loaded() as variants:
        first, *others = (x.sum(dims, dtype=torch.float32) for x in inputs)
    assert len(set(variants)) >= 3
    for other in others:
        assert_same_bits(other, first)


@pytest.mark.skipif(not INTERPRETED, reason="only the interpreter has tiles of two sizes")
@pytest.mark.sampled(3)
@pytest.mark.parametrize(("shape", "dims"), SHAPES.values(), ids=SHAPES)
def test_not_on_the_tile(shape, dims, monkeypatch, fresh_plans):
    x, sums = terms(shape), []
    for scale in 1, 8:
        monkeypatch.setattr(interpreter, "FACTS", interpreter.FACTS._replace(tile_scale=scale))
        forget_plans()
        with accelerated("sum"):
            sums.append(x.sum(dims))
    assert_same_bits(*sums)


@pytest.mark.parametrize("shape", [(700, 96), (70, 1000), (40, 1002)], ids=str)
def test_not_on_what_else_the_kernel_loads_and_stores(shape, gpu_tiles):
    x, weight = terms(shape), terms((2 * shape[1],))[::2]
    with accelerated("native_layer_norm"):
        plain = torch.native_layer_norm(x, shape[1:], None, None, 1e-5)
        weighted = torch.native_layer_norm(x.half(), shape[1:], weight.half(), None, 1e-5)
    for pair in zip(plain[1:], weighted[1:], strict=True):
        assert_same_bits(*pair)
