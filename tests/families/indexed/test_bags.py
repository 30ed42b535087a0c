"""Embedding bags and their gradients, against loops in float64."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from tests.support import DEVICE
from tests.support.checks import accelerated, same_outcome
from tests.support.planning import meta, plan_for
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops.core.plan import Decline
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.schema import entry_for
from torch_tritonops.errors import OutOfBoundsError
from torch_tritonops.families import OPS
from torch_tritonops.families.indexed import bags

MODES = "sum", "mean", "max"
ROWS, LENGTHS = 30, (3, 0, 1, 9, 0, 70, 2, 0)

FORWARD = entry_for(OPS["_embedding_bag"], "_embedding_bag")
GRADIENTS = "_embedding_bag_dense_backward", "_embedding_bag_per_sample_weights_backward"


def by_our_kernel(*arguments):
    """On the CPU, ATen saves other tensors for the backward, so there the op is not registered."""
    return routes.execute(FORWARD, *arguments)


def indices_and_offsets(dtype=torch.int64, has_spare=False):
    starts = [0, *itertools.accumulate(LENGTHS)]
    index = ((ROWS - 1) ** torch.rand(starts[-1], device=DEVICE)).to(dtype) - 1  # never the last
    return index, torch.tensor(starts[: len(LENGTHS) + has_spare], dtype=dtype, device=DEVICE)


def by_loops(table, index, mode, weights, padding):
    rows = table.double()[index.long()] * (1 if weights is None else weights.double()[:, None])
    results = []
    for own, ids in zip(rows.split(LENGTHS), index.split(LENGTHS), strict=True):
        own = own[ids != padding]
        reduce = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[mode]
        results.append(reduce(own, 0) if len(own) else rows.new_zeros(rows.size(1)))
    return torch.stack(results)


def assert_rounded(result, exact):
    eps = torch.finfo(result.dtype).eps
    torch.testing.assert_close(result.double(), exact, rtol=eps, atol=1e-4)


KINDS = {"plain": (False, -1), "weighted": (True, -1), "padded": (False, 0), "both": (True, 1)}
each_kind = pytest.mark.parametrize(
    ("mode", "is_weighted", "padding"),
    [(mode, *kind) for mode in MODES for kind in KINDS.values() if mode == "sum" or not kind[0]],
)


@pytest.fixture
def vectors(monkeypatch, fresh_plans):
    """A small call gets the vectors of one that fills the GPU."""
    monkeypatch.setattr(bags, "_ENOUGH_LANES", 0)


@pytest.mark.sampled(16)
@pytest.mark.both_routes
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("width", "indices"), [(1, torch.int64), (7, torch.int32), (24, torch.int64), (64, torch.int32)]
)
@each_kind
def test_the_forward(mode, is_weighted, padding, width, indices, dtype, vectors):
    has_spare = width == 7
    table, (index, offsets) = (
        random_tensor((ROWS, width), dtype),
        indices_and_offsets(indices, has_spare),
    )
    weights = random_tensor((len(index), 2), dtype)[:, 0] if is_weighted else None
    arguments = table, index, offsets, False, MODES.index(mode), False, weights, has_spare, padding
    output, bag_of_entry, sizes, chosen = results = by_our_kernel(*arguments)
    assert_rounded(output, by_loops(table, index, mode, weights, padding))
    assert bag_of_entry.tolist() == [at for at, length in enumerate(LENGTHS) for _ in range(length)]
    counts = [int((each != padding).sum()) for each in index.split(LENGTHS)]
    assert sizes.tolist() == counts + [0] * has_spare
    if mode == "max":
        assert_same_bits(
            output,
            torch.cat([table, table.new_zeros(1, width)])[chosen.long(), torch.arange(width)],
        )
    if DEVICE == "cuda":
        for ours, native in zip(results, torch._embedding_bag(*arguments), strict=True):
            assert_same_bits(
                *[x[: -1 if has_spare and ours is sizes else None] for x in (ours, native)]
            )


@pytest.mark.sampled(12)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("width", [2, 7, 24])
@each_kind
def test_the_gradients(mode, is_weighted, padding, width, dtype):
    table, (index, offsets) = random_tensor((ROWS, width), dtype), indices_and_offsets()
    weights = random_tensor(index.shape, dtype).requires_grad_() if is_weighted else None
    leaves = [table.requires_grad_(), weights][: 1 + is_weighted]
    seed = random_tensor((width, len(LENGTHS)), dtype).T
    exact = torch.autograd.grad(
        by_loops(table, index, mode, weights, padding), leaves, seed.double()
    )
    # Without a padding row, the CPU's forward would not save the bag of each entry.
    options = {"per_sample_weights": weights, "padding_idx": padding if padding >= 0 else -1}
    y = F.embedding_bag(index, table, offsets, mode=mode, **options)
    if mode == "max":
        return same_outcome(
            lambda: torch.autograd.grad(y, table, seed, retain_graph=True),
            GRADIENTS[0],
            raises=False,
        )
    with accelerated(*GRADIENTS[: len(leaves)]):
        gradients = torch.autograd.grad(y, leaves, seed)
    for result, expected in zip(gradients, exact, strict=True):
        torch.testing.assert_close(result, expected, rtol=2 * torch.finfo(dtype).eps, atol=1e-5)


def test_a_gradient_of_bfloat16_weights_is_left_to_an_aten_that_refuses_it(
    monkeypatch, fresh_plans
):
    table, index = meta((ROWS, 8), torch.bfloat16), meta((5,), torch.int64)
    arguments = meta((5, 8), torch.bfloat16), table, index, index, index, 0, -1
    monkeypatch.setattr(bags, "LACKS_BFLOAT16_WEIGHTS", False)
    assert plan_for(GRADIENTS[1], *arguments).launches
    monkeypatch.setattr(bags, "LACKS_BFLOAT16_WEIGHTS", True)
    with pytest.raises(Decline, match="may refuse bfloat16"):
        plan_for(GRADIENTS[1], *arguments)


def test_a_gradient_by_frequency_is_the_mean_of_a_rows_terms():
    table, (index, offsets) = random_tensor((ROWS, 8)).requires_grad_(), indices_and_offsets()
    (total,) = torch.autograd.grad(by_loops(table, index, "mean", None, -1).sum(), table)
    y = F.embedding_bag(index, table, offsets, scale_grad_by_freq=True)
    with accelerated(GRADIENTS[0]):
        (gradient,) = torch.autograd.grad(y, table, torch.ones_like(y))
    torch.testing.assert_close(gradient, total / index.bincount(minlength=ROWS).clamp(1)[:, None])


@pytest.mark.interpreter
@pytest.mark.parametrize(("at", "wrong"), [(1, ROWS), (1, -1), (2, 500), (2, -4), (2, 1)])
def test_a_wrong_index_or_offset_asserts(at, wrong):
    arguments = [random_tensor((ROWS, 4)), *indices_and_offsets(), False, 0, False, None, False, -1]
    arguments[at][4] = wrong
    with pytest.raises(OutOfBoundsError):
        by_our_kernel(*arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", MODES)
def test_the_module_has_atens_bits_in_the_default_mode(mode):
    module = torch.nn.EmbeddingBag(5000, 128, mode=mode, device=DEVICE)
    ids = torch.randint(5000, (4096, 7), device=DEVICE)
    expected = module(ids)
    with accelerated("_embedding_bag", force=False):
        assert_same_bits(module(ids), expected)
    with accelerated("_embedding_bag_forward_only", force=False):
        assert_same_bits(module.requires_grad_(False)(ids), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("longest", [2**16, 2**16 + 5])
def test_a_mean_has_atens_bits_however_long_its_bag(longest, dtype, vectors):
    table, index = random_tensor((ROWS, 64), dtype), torch.randint(ROWS, (longest + 9,)).cuda()
    arguments = table, index, torch.tensor([0, 3, 9]).cuda(), False, MODES.index("mean")
    with accelerated("_embedding_bag"):
        ours, *_ = torch._embedding_bag(*arguments)
    assert_same_bits(ours, torch._embedding_bag(*arguments)[0])
