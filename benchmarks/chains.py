"""Chains of eager ops from real models, which measure fusion.

A chain's step is its forward and, if an input requires a gradient, its backward. Those in `ROWS`
need only elementwise ops, moves and reductions along rows. Those in `WIDE` also need norms of two
passes, dropout, losses, sums down columns or indices.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Forward = Callable[..., Sequence[Tensor]]

_BRAIN, _SINGLE = torch.bfloat16, torch.float32


class Chain(NamedTuple):
    forward: Forward
    inputs: Callable[[int], Sequence[Tensor]]  # from the size of the batch
    batch: int

    def step(
        self, batch: int = 0, forward: Forward | None = None
    ) -> Callable[[], Sequence[Tensor]]:
        """Return a step on new inputs, which gives the results and then the gradients."""
        given, run = self.inputs(batch or self.batch), forward or self.forward
        leaves = [each for each in given if each.requires_grad]
        seeds = list(map(torch.randn_like, self.forward(*given))) if leaves else []

        def step() -> Sequence[Tensor]:
            results = run(*given)
            return [*results, *(torch.autograd.grad(results, leaves, seeds) if leaves else ())]

        return step


def _fixed(*sizes: int, dtype: torch.dtype = _BRAIN) -> Tensor:
    return torch.randn(sizes, dtype=dtype)


def _trained(*sizes: int, dtype: torch.dtype = _BRAIN) -> Tensor:
    return _fixed(*sizes, dtype=dtype).requires_grad_()


def _affine(width: int, make: Callable[..., Tensor] = _trained) -> list[Tensor]:
    return [make(width, dtype=_SINGLE) for _ in range(2)]


def _rms_norm(x: Tensor, weight: Tensor) -> Sequence[Tensor]:
    single = x.float()
    scale = (single.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()
    return [weight * (single * scale).to(x.dtype)]


def _residual_and_rms_norm(x: Tensor, update: Tensor, weight: Tensor) -> Sequence[Tensor]:
    total = x + update
    return [total, *_rms_norm(total, weight)]


def _rotary_embedding(queries: Tensor, cos: Tensor, sin: Tensor) -> Sequence[Tensor]:
    heads = queries.transpose(1, 2)
    return [heads * cos + torch.cat([-heads[..., 32:], heads[..., :32]], -1) * sin]


def _swiglu(both: Tensor) -> Sequence[Tensor]:
    gate, values = both.chunk(2, -1)
    return [F.silu(gate) * values]


def _gelu(x: Tensor) -> Sequence[Tensor]:
    return [0.5 * x * (1.0 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3.0))).tanh())]


def _residual_and_layer_norm(x: Tensor, update: Tensor, *affine: Tensor) -> Sequence[Tensor]:
    total = x + update
    return [total, F.layer_norm(total, x.shape[-1:], affine[0], affine[1]).to(_BRAIN)]


def _masked_softmax(scores: Tensor, is_hidden: Tensor) -> Sequence[Tensor]:
    return [(scores * 0.125).masked_fill(is_hidden, -math.inf).float().softmax(-1).to(_BRAIN)]


def _position_bias(scores: Tensor, down: Tensor, across: Tensor) -> Sequence[Tensor]:
    return [(scores + (down.unsqueeze(-1) + across.unsqueeze(-2))).flatten(-2).softmax(-1)]


def _shifted_windows(x: Tensor, weight: Tensor, bias: Tensor) -> Sequence[Tensor]:
    shifted = F.layer_norm(x, x.shape[-1:], weight, bias).roll((-3, -3), (1, 2))
    return [shifted.view(-1, 8, 7, 8, 7, 96).transpose(2, 3).contiguous().to(_BRAIN)]


def _reaction_and_diffusion(food: Tensor, eater: Tensor) -> Sequence[Tensor]:
    around = food.roll(1, -1) + food.roll(-1, -1) + food.roll(1, -2) + food.roll(-1, -2) - 4 * food
    return [food + 0.16 * around - food * eater * eater + 0.035 * (1 - food)]


def _normalised_pixels(pixels: Tensor, mean: Tensor) -> Sequence[Tensor]:
    images = pixels.movedim(-1, 1).float().div_(255).sub_(mean).mul_(4.4)
    return [images.to(_BRAIN, memory_format=torch.contiguous_format)]


def _batch_norm_add_relu(x: Tensor, shortcut: Tensor, *affine: Tensor) -> Sequence[Tensor]:
    return [F.batch_norm(x, None, None, affine[0], affine[1], True).add_(shortcut).relu_()]


def _group_norm_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Sequence[Tensor]:
    return [F.silu(F.group_norm(x.float(), 32, weight, bias)).to(_BRAIN)]


def _softmax_and_dropout(scores: Tensor) -> Sequence[Tensor]:
    return [F.dropout((scores * 0.125).float().softmax(-1), 0.1).to(_BRAIN)]


def _modulated_layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Sequence[Tensor]:
    return [(F.layer_norm(x, x.shape[-1:]) * (1 + scale) + shift).to(_BRAIN)]


def _message_passing(x: Tensor, weights: Tensor, edges: Tensor) -> Sequence[Tensor]:
    messages = x.index_select(0, edges[0]) * weights
    return [torch.zeros_like(x).scatter_add_(0, edges[1, :, None].expand_as(messages), messages)]


def _graph(nodes: int) -> Sequence[Tensor]:
    edges = nodes * 1166243 // 169343  # as in ogbn-arxiv
    features = _trained(nodes, 256, dtype=_SINGLE)
    return features, _fixed(edges, 1, dtype=_SINGLE), torch.randint(nodes, (2, edges))


def _channels_last(batch: int) -> Tensor:
    return _fixed(batch, 56, 56, 256).movedim(-1, 1).requires_grad_()


ROWS = {
    "residual_and_rms_norm": Chain(
        _residual_and_rms_norm, lambda n: (_fixed(n, 2048), _fixed(n, 2048), _fixed(2048)), 16384
    ),
    "rms_norm_with_frozen_weight": Chain(
        _rms_norm, lambda n: (_trained(n, 2048), _fixed(2048)), 16384
    ),
    "rotary_embedding": Chain(
        _rotary_embedding,
        lambda n: (_trained(n, 2048, 32, 64), _fixed(2048, 64), _fixed(2048, 64)),
        8,
    ),
    "swiglu": Chain(_swiglu, lambda n: [_trained(n, 2 * 5632)], 8192),
    "gelu_written_out": Chain(_gelu, lambda n: [_trained(n, 3072)], 16384),
    "residual_layer_norm_and_cast": Chain(
        _residual_and_layer_norm,
        lambda n: (_trained(n, 197, 768, dtype=_SINGLE), _trained(n, 197, 768), *_affine(768)),
        128,
    ),
    "masked_softmax": Chain(
        _masked_softmax,
        lambda n: (_trained(n, 12, 1024, 1024), torch.ones(1024, 1024).triu(1).bool()),
        8,
    ),
    "decomposed_position_bias": Chain(
        _position_bias,
        lambda n: (_fixed(n, 64, 64, 64, 64), _fixed(n, 64, 64, 64), _fixed(n, 64, 64, 64)),
        48,
    ),
    "shifted_windows": Chain(
        _shifted_windows,
        lambda n: (_fixed(n, 56, 56, 96, dtype=_SINGLE), *_affine(96, _fixed)),
        128,
    ),
    "reaction_and_diffusion": Chain(
        _reaction_and_diffusion, lambda n: [_fixed(n, 2048, 2048, dtype=_SINGLE) for _ in "uv"], 4
    ),
    "normalised_pixels": Chain(
        _normalised_pixels,
        lambda n: (torch.randint(256, (n, 224, 224, 3)).byte(), _fixed(3, 1, 1, dtype=_SINGLE)),
        256,
    ),
}

WIDE = {
    "batch_norm_add_relu": Chain(
        _batch_norm_add_relu, lambda n: (_channels_last(n), _channels_last(n), *_affine(256)), 256
    ),
    "group_norm_silu": Chain(
        _group_norm_silu, lambda n: (_trained(n, 128, 256, 256), *_affine(128)), 16
    ),
    "softmax_and_dropout": Chain(_softmax_and_dropout, lambda n: [_trained(n, 12, 1024, 1024)], 8),
    "cross_entropy": Chain(
        lambda scores, labels: [F.cross_entropy(scores.float(), labels)],
        lambda n: (_trained(n, 128256), torch.randint(128256, (n,))),
        4096,
    ),
    "modulated_layer_norm": Chain(
        _modulated_layer_norm,
        lambda n: (_trained(n, 256, 768, dtype=_SINGLE), _trained(n, 1, 768), _trained(n, 1, 768)),
        64,
    ),
    "message_passing": Chain(_message_passing, _graph, 169343),
}

CHAINS = ROWS | WIDE
