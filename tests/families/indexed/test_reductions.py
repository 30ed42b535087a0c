"""Extrema and means by an index, and the gradient of an embedding."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.families.indexed.opinfos import REDUCING
from tests.support import DEVICE, references
from tests.support.checks import accelerated, declined, deterministic
from tests.support.planning import kernels_of, meta
from tests.support.tensors import assert_same_bits, laid_out, random_tensor, skewed, whole_numbers
from torch_tritonops.core.plan import REORDERED, Decline
from torch_tritonops.families.indexed import reductions

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
EMBEDDING = "embedding_dense_backward"
embedding_backward = torch.ops.aten.embedding_dense_backward.default

each_start = pytest.mark.parametrize("keeps", [True, False], ids=["with_self", "without"])


@pytest.fixture(params=["atomic", "sorted"])
def _each_schedule(request, monkeypatch, fresh_plans):
    if request.param == "sorted":
        monkeypatch.setattr(reductions, "_SORTED_BYTES", 0)
        monkeypatch.setattr(reductions, "_SORTED_BYTES_BESIDE_ATOMICS", 0)
        monkeypatch.setattr(reductions, "_SORTED_ENTRY_BYTES", 0)
    inputs = meta((9, 4)), 0, meta(5, torch.int64), meta((5, 4)), "amax", True
    assert ("sort_keys" in kernels_of("index_reduce", *inputs)) == (request.param == "sorted")


def check(op, *inputs, **tolerances):
    with accelerated(op):
        result = REDUCING[op].op(*inputs).cpu()
    tolerances = tolerances or {"rtol": 0, "atol": 0}
    torch.testing.assert_close(
        result, REDUCING[op].reference(*inputs), **tolerances, equal_nan=True
    )


@pytest.mark.sampled(12)
@each_start
@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.usefixtures("_each_schedule")
def test_any_nan_wins_an_extremum(dtype, reduce, keeps):
    """Each column has one of all the ways to choose an element and two terms."""
    values = [torch.nan, -torch.nan, torch.inf, -torch.inf, 0, -1, 2, torch.finfo(dtype).tiny / 2]
    own, *terms = torch.cartesian_prod(*[torch.tensor(values, dtype=dtype, device=DEVICE)] * 3).T
    ids = torch.ones(2, dtype=torch.int32, device=DEVICE)
    check("index_reduce", torch.stack([own, own]), 0, ids, torch.stack(terms), reduce, keeps)


@pytest.mark.sampled(6)
@each_start
@pytest.mark.parametrize("reduce", ["amax", "amin"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.int64], ids=str)
@pytest.mark.usefixtures("_each_schedule")
def test_extrema_of_hot_rows(dtype, reduce, keeps):
    count = 300_000 if DEVICE == "cuda" else 300
    table, terms = random_tensor((90, 4), dtype), random_tensor((count, 4), dtype)
    check("scatter_reduce", table, 0, skewed(80, count, 1).expand(-1, 4), terms, reduce, keeps)


@pytest.mark.sampled(4)
@each_start
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_a_mean_counts_its_terms_through_every_level(dim, dtype, keeps):
    """Counted in bfloat16, as ATen counts them, the first row's would stop at 256."""
    table, terms = whole_numbers((40, 2), dtype), whole_numbers((1500, 2), dtype).abs()
    inputs = table.movedim(0, dim), dim, skewed(30, 1500), terms.movedim(0, dim)
    check("index_reduce", *inputs, "mean", keeps, rtol=torch.finfo(dtype).eps, atol=0)


@each_start
@pytest.mark.parametrize("reduce", ["sum", "mean", "amax"])
def test_in_deterministic_mode_only_extrema_are_taken_unforced(reduce, keeps):
    inputs = whole_numbers((9, 3)), 0, skewed(9, 20, 3), whole_numbers((20, 3))
    with deterministic():
        check("scatter_reduce", *inputs, reduce, keeps, rtol=1e-6, atol=0)
        with tto.enable() as report:
            torch.scatter_reduce(*inputs, reduce, include_self=keeps)
    assert report["scatter_reduce"].declined == ({} if reduce == "amax" else {REORDERED: 1})


def test_index_reduce_is_atens_in_deterministic_mode():
    refusal = pytest.raises(RuntimeError) if DEVICE == "cuda" else contextlib.nullcontext()
    info = REDUCING["index_reduce"]
    inputs = info.inputs(info.typical)
    with (
        deterministic(),
        declined(info.name, "ATen raises or warns in deterministic mode"),
        refusal,
    ):
        info.op(*inputs)


@pytest.mark.parametrize(("dtype", "reduce"), [(torch.float32, "prod"), (torch.int64, "mean")])
def test_other_reductions_are_left_to_aten(dtype, reduce):
    inputs = whole_numbers((9, 3), dtype), 0, skewed(9, 5, 3), whole_numbers((5, 3), dtype), reduce
    with declined("scatter_reduce", "the reduction is not supported"):
        result = torch.scatter_reduce(*inputs)
    assert_same_bits(result, torch.scatter_reduce(*inputs))


def test_only_large_calls_with_wide_rows_are_sorted():
    def kernels(count, width, dtype):
        inputs = meta((999, width), dtype), 0, meta(count, torch.int64), meta((count, width), dtype)
        return kernels_of("index_reduce", *inputs, "amax", True, force=False, in_place=True)

    assert "reduce_segments" in kernels(2**20, 256, torch.float32)
    assert (
        kernels(2**24, 4, torch.float32) == kernels(99, 256, torch.float32) == ["scatter_extremum"]
    )
    with pytest.raises(Decline, match="would need a sort"):
        kernels(99, 256, torch.float16)


@pytest.mark.sampled(8)
@pytest.mark.both_routes
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("averages", [False, True], ids=["sums", "by_frequency"])
@pytest.mark.parametrize("padding", [-1, 0, 3])
@pytest.mark.parametrize("shape", [(), (7,), (3, 70)], ids=str)
def test_the_gradient_of_an_embedding(shape, padding, averages, dtype):
    gradient = laid_out(whole_numbers((*shape, 6), dtype), gap=2)
    inputs = gradient, skewed(12, *shape).int(), 13, padding, averages
    with accelerated(EMBEDDING, force=not averages):
        result = embedding_backward(*inputs).cpu()
    expected = references.embedding_backward(*inputs)
    torch.testing.assert_close(result, expected, rtol=averages * torch.finfo(dtype).eps, atol=0)


def test_a_padding_row_that_is_not_finite_spoils_no_other():
    ids = torch.tensor([1, 0, 2] * 40, device=DEVICE)
    gradient = torch.where(ids == 1, torch.nan, 1.0)[:, None]
    with accelerated(EMBEDDING):
        assert embedding_backward(gradient, ids, 3, 1, False).tolist() == [[40], [0], [40]]


def test_an_embedding_of_no_words_has_a_gradient_of_zeros():
    with accelerated(EMBEDDING):
        result = embedding_backward(random_tensor((0, 3)), skewed(2, 0), 2, -1, False)
    assert result.tolist() == [[0] * 3] * 2


def test_an_embeddings_gradient_that_aten_would_not_sort_is_left_to_it():
    gradient, ids = whole_numbers((3, 1024, 2)), skewed(5, 3, 1024)
    with declined(EMBEDDING, "ATen is faster for an embedding's gradient with few indices"):
        result = embedding_backward(gradient, ids, 5, -1, False)
    assert_same_bits(result, references.embedding_backward(gradient, ids, 5, -1, False))


@pytest.mark.parametrize("mode", ["default", "max"])
def test_only_max_takes_an_embeddings_gradient(mode):
    weight, ids = random_tensor((9, 4)).requires_grad_(), skewed(9, 7, 439)
    (native,) = torch.autograd.grad(F.embedding(ids, weight, padding_idx=-9).sum(), weight)
    with tto.enable(mode=mode) as report:
        F.embedding(ids, weight, padding_idx=-9).sum().backward()
    assert report[EMBEDDING].accelerated == (mode == "max")
    assert_same_bits(weight.grad, native)
