"""Convolution layers: those that lose most time in public models, and seeded random ones."""

import json
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from torch_tritonops.core.strides import strides_along

KINDS = (
    *("patches", "stem", "depthwise", "pointwise", "contiguous", "channels_last"),
    *("grouped", "transposed", "dilated"),
)

PUBLISHED_SEED = 4
"""The rules and the tiles were tuned on seeds 1 to 3."""

_FASTEST_DIM = {"contiguous": -1, "channels_last": 1}
_WIDTHS = 16, 24, 32, 40, 48, 64, 72, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024
_MOST_PRODUCTS = 10**11


class Layer(NamedTuple):
    """`layouts` names that of the input, the weight and the output's gradient, or gives strides.

    A layer with None for the last has no backward.
    """

    name: str  # it starts with the kind
    dtype: str
    input: Sequence[int]
    weight: Sequence[int]
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int
    bias: bool
    layouts: Sequence[Any]
    input_grad: bool = True
    output_padding: Sequence[int] | None = None  # only a transposed layer has this

    @property
    def options(self) -> tuple[Any, ...]:
        """Return the arguments of `torch.convolution` that follow the tensors."""
        extra, is_transposed = self.output_padding, self.output_padding is not None
        window = list(self.stride), list(self.padding), list(self.dilation)
        return *window, is_transposed, list(extra or [0] * len(self.stride)), self.groups

    @property
    def output(self) -> tuple[int, ...]:
        taps = zip(self.weight[2:], self.dilation, strict=True)
        spans, extras = [step * (size - 1) + 1 for size, step in taps], self.options[4]
        dims = list(zip(self.input[2:], spans, self.stride, self.padding, extras, strict=True))
        if self.output_padding is None:
            sizes = [(n + 2 * pad - span) // stride + 1 for n, span, stride, pad, _ in dims]
            return self.input[0], self.weight[0], *sizes
        sizes = [(n - 1) * stride + span - 2 * pad + more for n, span, stride, pad, more in dims]
        return self.input[0], self.weight[1] * self.groups, *sizes

    def tensors(self, device: str = "cuda") -> list[Any]:
        """Return a random input, weight, bias and gradient. The last two may be None."""
        shapes = self.input, self.weight, self.output[1:2], self.output
        layouts = *self.layouts[:2], "contiguous" if self.bias else None, self.layouts[2]
        options: dict[str, Any] = {"dtype": getattr(torch, self.dtype), "device": device}
        return [
            layout and torch.empty_strided(shape, _strides(shape, layout), **options).normal_()
            for shape, layout in zip(shapes, layouts, strict=True)
        ]

    def forward(self, input: Any, weight: Any, bias: Any, _: Any) -> torch.Tensor:
        return torch.convolution(input, weight, bias, *self.options)

    def backward(self, input: Any, weight: Any, _: Any, gradient: Any) -> list[torch.Tensor]:
        mask = [self.input_grad, True, self.bias]
        results = torch.ops.aten.convolution_backward.default(
            gradient, input, weight, self.output[1:2], *self.options, mask
        )
        return [each for each, is_wanted in zip(results, mask, strict=True) if is_wanted]

    def step(self, *tensors: Any) -> list[torch.Tensor]:
        output = self.forward(*tensors)
        return [output, *(self.backward(*tensors) if self.layouts[2] else ())]


def _strides(shape: Sequence[int], layout: Any) -> Sequence[int]:
    return strides_along(tuple(shape), _FASTEST_DIM[layout]) if isinstance(layout, str) else layout


def model_layers() -> list[Layer]:
    return [
        Layer(**each) for each in json.loads(Path(__file__).with_name("layers.json").read_text())
    ]


def random_layers(seed: int = PUBLISHED_SEED, count: int = 200) -> list[Layer]:
    chance = random.Random(seed)
    layers: list[Layer] = []
    while len(layers) < count:
        kind = KINDS[len(layers) % len(KINDS)]
        if layer := _random_layer(chance, kind, f"{kind}/{len(layers)}"):
            layers.append(layer)
    return layers


def _random_layer(chance: random.Random, kind: str, name: str) -> Layer | None:
    """Its larger activation has from 100,000 to 100 million elements, or else there is none."""
    rank = chance.choice([2, 2, 2, 2, 3] if kind == "channels_last" else [1, 2, 2, 2, 2, 3])
    kernel, stride, dilation = _random_window(chance, kind, rank)
    channels, filters, groups = _random_channels(chance, kind)
    is_same = kind != "patches" and chance.random() < 0.8
    padding = dilation * (kernel - 1) // 2 * is_same
    shortest, longest = ((100, 40_000), (7, 300), (6, 80))[rank - 1]
    side = shortest * (longest / shortest) ** chance.random()
    size = [round(side * chance.choice([1, 1, 1, chance.uniform(0.6, 1.5)])) for _ in range(rank)]
    if chance.random() < 0.5:
        size = [max(each // 8 * 8, each % 8) for each in size]
    is_last = kind == "channels_last" or (kind != "contiguous" and chance.random() < 0.4)
    layouts = ["channels_last" if is_last and rank > 1 else "contiguous"] * 3
    is_transposed = kind == "transposed"
    weight = (channels, filters // groups) if is_transposed else (filters, channels // groups)
    layer = Layer(
        name,
        chance.choice(["bfloat16", "bfloat16", "float16", "float32"]),
        (1, channels, *size),
        (*weight, *[kernel] * rank),
        [stride] * rank,
        [padding] * rank,
        [dilation] * rank,
        groups,
        chance.random() < 0.5,
        layouts,
        channels > 4 or chance.random() < 0.2,
        [chance.randrange(stride)] * rank if is_transposed else None,
    )
    if min(layer.output) < 1:
        return None
    elements = max(math.prod(layer.input), math.prod(layer.output))
    batch = round(10 ** chance.uniform(5, 8) / elements)
    windows = math.prod((layer.input if is_transposed else layer.output)[2:])
    if not 1 <= batch <= 512 or batch * windows * math.prod(layer.weight) > _MOST_PRODUCTS:
        return None
    return layer._replace(input=(batch, channels, *size))


def _random_window(chance: random.Random, kind: str, rank: int) -> tuple[int, int, int]:
    """Return a kernel, a stride and a dilation."""
    stride = chance.choice([1, 1, 2])
    if kind == "patches":
        return (side := chance.choice([2, 4, 7, 8, 14, 16][: 2 if rank == 3 else 6])), side, 1
    if kind == "pointwise":
        return 1, chance.choice([1, 1, 1, 1, 2]), 1
    if kind == "stem":
        return chance.choice([3, 3, 5, 7]), chance.choice([1, 2, 2, 4]), 1
    if kind == "depthwise":
        sides = ([3, 4, 7, 15, 31], [3, 3, 3, 5, 5, 7, 9, 13, 31], [3, 3, 5])[rank - 1]
        return chance.choice(sides), stride, chance.choice([1, 1, 1, 1, 2])
    if kind == "transposed":
        return *chance.choice([(2, 2), (4, 2), (3, 2), (3, 1), (8, 4)][: 7 - rank]), 1
    if kind == "dilated":
        return 3, 1, chance.choice([2, 3, 4, 6, 12])
    return chance.choice([3, 3, 3, 5, 7][: 6 - rank]), stride, 1


def _random_channels(chance: random.Random, kind: str) -> tuple[int, int, int]:
    """Return those of the input and of the output, and the number of groups."""
    channels, filters = chance.choice(_WIDTHS), chance.choice(_WIDTHS)
    if kind == "stem" or (kind == "patches" and chance.random() < 0.5):
        return chance.choice([1, 2, 3, 3, 3, 4]), filters, 1
    if kind == "depthwise":
        return channels, channels * chance.choice([1, 1, 1, 1, 2, 3]), channels
    if kind == "grouped":
        groups, width = chance.choice([2, 4, 8, 16, 32]), chance.choice([4, 8, 16, 24, 48, 64])
        return groups * width, groups * width * chance.choice([1, 1, 2]), groups
    return channels, chance.choice([1, 3, 19, 21]) if chance.random() < 0.1 else filters, 1
