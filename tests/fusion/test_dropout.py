"""Dropout in a chain draws the numbers that ATen's kernel would."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from tests.fusion.support import assert_same, chains_of, check, scope
from tests.support import DEVICE
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops.core.plan import Coverage
from torch_tritonops.core.record import Function
from torch_tritonops.families.expressions.ops.dropout import lower_dropout
from torch_tritonops.runtime.executor import Call
from torch_tritonops.runtime.loader import Compile
from torch_tritonops.runtime.planning import Entry

pytestmark = pytest.mark.gate

DTYPES = torch.float32, torch.bfloat16, torch.float16
_WORD = 2**32 - 1


def philox(seed, stream, draw):
    """Return the four words of a draw, as Salmon and others define Philox 4x32-10."""
    a, b, c, d, low, high = draw & _WORD, draw >> 32, stream, 0, seed & _WORD, seed >> 32
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second >> 32 ^ b ^ low, second & _WORD, first >> 32 ^ d ^ high, first & _WORD
        low, high = low + 0x9E3779B9 & _WORD, high + 0xBB67AE85 & _WORD
    return a, b, c, d


def test_the_reference_has_the_generators_published_answer():
    assert philox(0, 0, 0) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


def mask_in_memory(elements, vector, p, threads, seed, offset):
    """Walk through the elements as each of ATen's threads does."""
    words = np.empty(elements, np.uint32)
    for thread in range(threads):
        draw = offset // 4
        for start in range(thread * vector, elements, threads * vector):
            for at in range(start, start + vector, 4):
                words[at : at + 4], draw = philox(seed, thread, draw), draw + 1
    uniform = words.astype(np.float32) * np.float32(2**-32) + np.float32(2**-33)
    return torch.from_numpy(uniform < np.float32(1 - p)).to(DEVICE)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(6, 8, 5), (3, 8, 2731)], ids=str)
def test_the_kernel_draws_as_atens_threads_do(shape, dtype):
    x, p, threads = random_tensor(shape, dtype).permute(2, 0, 1), 0.3, 24
    seed, offset = 2**63 + 12345, 2**34 - 8
    arguments = x, p, True, threads, seed - 2**64, offset
    call = Call(Entry(Function("dropout", lower_dropout), scalars=(4, 5)), arguments)
    assert not call.prepare(Coverage.ALL, True, Compile.WAIT)
    y, mask = call.run()
    expected = mask_in_memory(x.numel(), 16 // x.itemsize, p, threads, seed, offset)
    assert_same(mask, expected.view(shape).permute(2, 0, 1))
    scale = np.float32(1 / float(np.float32(1 - p)))
    assert_same_bits(y, (x.float() * mask * scale).to(dtype))


CHAINS = {
    "_to_copy+_softmax+native_dropout": lambda x, _: F.dropout(x.float().softmax(-1), 0.1),
    "native_dropout+add": lambda x, y: F.dropout(x, 0.5) + y,
    "native_dropout+add+native_layer_norm": lambda x, y: F.layer_norm(F.dropout(x) + y, (200,)),
    "native_dropout+native_dropout": lambda x, _: F.dropout(F.dropout(x.mT, 0.2), 0.7),
}


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("rows", [3, 4000])
@pytest.mark.parametrize("name", CHAINS)
def test_the_mask_and_the_generators_state_are_atens(name, rows, dtype):
    x, y = (random_tensor((rows, 8, 200), dtype) for _ in range(2))

    def run():
        result = CHAINS[name](x, y)
        return result, torch.cuda.get_rng_state(), torch.rand(5, device=DEVICE)

    assert chains_of(check(run)) == [name]


@pytest.mark.gpu
def test_a_dropout_that_runs_alone_or_never_keeps_its_place_in_the_stream():
    x = random_tensor((40, 64))

    def run():
        early, odd = F.dropout(x), F.dropout(x[1:, 1:] * 2 + 1)
        F.dropout(x)
        late = F.dropout(x.clone())
        torch.manual_seed(1)
        return late, odd, early

    check(run)


@pytest.mark.gpu
def test_checkpointing_draws_the_same_mask_again():
    x = random_tensor((40, 64)).requires_grad_()

    def run():
        y = checkpoint(lambda x: F.dropout(x.exp()).square(), x, use_reentrant=False)
        return y.detach(), torch.autograd.grad(y.sum(), x)

    assert any("native_dropout+" in each for each in chains_of(check(run)))


@pytest.mark.gpu
def test_each_replay_of_a_graph_draws_a_new_mask():
    x = random_tensor((40, 64))

    def replays(fuse):
        torch.manual_seed(0)
        with scope(fuse):
            F.dropout(x * 2).exp()
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y = F.dropout(x * 2).exp()
            return [(graph.replay(), y.cpu())[1] for _ in range(2)]

    first, second = replays(fuse=True)
    assert not first.equal(second)
    assert_same([first, second], replays(fuse=False))


@pytest.mark.gpu
def test_a_recurrent_layer_keeps_its_own_stream():
    layers, x = torch.nn.LSTM(8, 8, 2, dropout=0.5, device=DEVICE), random_tensor((5, 4, 8))
    check(lambda: [layers(F.dropout(x * 2))[0].detach() for _ in range(3)])
