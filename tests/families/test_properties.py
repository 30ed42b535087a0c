"""Random geometry and random layouts, against the references."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.families.copy.opinfos import UNSQUEEZE_COPY
from tests.families.indexed import opinfos as indexed
from tests.families.indexed.opinfos import INDEXED
from tests.families.opinfos import OPINFOS, case_of, each_op
from tests.families.windows.opinfos import COL2IM, IM2COL, unfolded
from tests.support.checks import (
    accelerated,
    check_against_reference,
    deterministic,
    tensors_among,
)
from tests.support.samples import Sample
from tests.support.tensors import LAYOUTS, assert_same_bits, laid_out, random_tensor
from torch_tritonops.core import arguments as packing
from torch_tritonops.core.device.addressing import Bits

EXAMPLES = 30
DTYPES = st.sampled_from([torch.bool, torch.bfloat16, torch.float32, torch.complex128])


pytestmark = pytest.mark.usefixtures("gpu_tiles")


@st.composite
def slides(draw, most):
    kernel, dilation = draw(st.integers(1, most)), draw(st.sampled_from([1, 1, 1, 2, 3]))
    padding, stride = draw(st.integers(0, 3)), draw(st.integers(1, most))
    smallest = max(dilation * (kernel - 1) + 1 - 2 * padding, 1)
    return smallest + draw(st.integers(0, 2 * most)), kernel, dilation, padding, stride


@st.composite
def images(draw):
    size, *geometry = zip(*(draw(slides(4)) for _ in range(2)), strict=True)
    planes = draw(st.sampled_from([(1, 1), (2, 3), (3, 1), (1, 16), (2, 16)]))
    return Sample((*planes, *size), tuple(geometry))


@st.composite
def relaid(draw, tensor):
    return laid_out(
        tensor,
        order=draw(st.just(range(tensor.ndim)) | st.permutations(range(tensor.ndim))),
        step=draw(st.sampled_from([1, 1, 1, 2])),
        gap=draw(st.sampled_from([0, 0, 1, 4])),
        offset=draw(st.sampled_from([0, 0, 1, 2, 4])),
    )


@st.composite
def tensors(draw, shape, dtypes=DTYPES):
    tensor = draw(relaid(random_tensor(shape, draw(dtypes))))
    if shape and draw(st.integers(0, 4)) == 4:
        tensor = tensor.narrow(draw(st.integers(0, len(shape) - 1)), 0, 1).expand(shape)
    return tensor


@pytest.mark.parametrize("info", [IM2COL, COL2IM], ids=["im2col", "col2im"])
@settings(max_examples=EXAMPLES)
@given(sample=images(), data=st.data())
def test_windows(info, sample, data):
    sample = unfolded(sample) if info is COL2IM else sample
    check_against_reference(info, data.draw(tensors(sample.shape)), *sample.arguments)


@settings(max_examples=2 * EXAMPLES)
@given(
    shape=st.lists(st.sampled_from([1, 2, 3, 4, 5, 8, 16, 33, 64, 80]), max_size=6).filter(
        lambda shape: torch.Size(shape).numel() <= 30_000
    ),
    data=st.data(),
)
def test_copies(shape, data):
    check_against_reference(UNSQUEEZE_COPY, data.draw(tensors(shape)), 0)


@pytest.mark.sampled(5, per="info")
@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("info", "name"),
    [
        case_of(info, name, name=name)
        for info in OPINFOS.values()
        for name in info.samples
        if name not in ("huge_window", "long_window", "overlapping_patches")  # too many programs
    ],
)
def test_the_samples_with_gpu_tiles(info, name):
    check_against_reference(info, *info.inputs(info.samples[name], torch.float16))


@each_op
def test_64_bit_indices(info, monkeypatch):
    monkeypatch.setattr(packing, "Bits", lambda *_: Bits(64, 64))
    for name in {"typical", "many_terms", "long_runs"} & info.samples.keys():
        tensor, *arguments = info.inputs(info.samples[name])
        check_against_reference(info, LAYOUTS["sliced"](tensor), *arguments)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("info", INDEXED.values(), ids=INDEXED)
@settings(max_examples=EXAMPLES)
@given(shape=st.lists(st.sampled_from([1, 2, 3, 8, 12]), min_size=1, max_size=3), data=st.data())
def test_indexed_ops(info, shape, data):
    """Input, index and source each have a layout of their own."""
    draw, shape = data.draw, tuple(shape)
    dim, adds = draw(st.sampled_from(range(len(shape)))), info.name.endswith("add")
    adds |= info.name == "index_put" and draw(st.booleans())
    distinct = info.in_place and not adds
    count = draw(st.integers(1, shape[dim] if distinct else 70))
    if info.name in ("gather", "scatter", "scatter_add"):
        sizes = [draw(st.sampled_from([size, size, 1 + size // 2])) for size in shape]
        stored = [draw(st.sampled_from([size, 1])) for size in sizes]
        sizes[dim] = stored[dim] = count
        sample = indexed.by_element(shape, dim, tuple(stored), expanded=tuple(sizes))
        sample = indexed.scattered(sample, distinct) if info.in_place else sample
    elif info.name in ("index", "index_put"):
        sample = indexed.by_subscript(shape, dim, (count,) if count % 2 else (2, count // 2))
        sample = indexed.put(sample, adds) if info.in_place else sample
    else:
        sample = indexed.by_slice(shape, dim, count)
        sample = indexed.sliced(sample, distinct) if info.in_place else sample

    dtypes = [
        each for each in (torch.bfloat16, torch.float32, torch.complex128) if each in info.dtypes
    ]
    inputs = info.inputs(sample, draw(st.sampled_from(dtypes + [torch.bool] * (not adds))))
    for tensor in tensors_among(*inputs):
        if 0 not in tensor.stride():
            tensor.data = draw(relaid(tensor))
    with deterministic(adds and draw(st.booleans())):
        check_against_reference(info, *inputs)
        if info.in_place:
            expected = info.reference(*inputs)
            with accelerated(info.name):
                assert_same_bits(info.op_in_place(*inputs), expected)
