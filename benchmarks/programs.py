"""Programs whose shapes change at every step, in plain PyTorch, with random weights and inputs."""

import functools
import random
from collections.abc import Callable

import torch
import torch.nn.functional as F

from .suite.language import LLAMA, create
from .suite.step import Step

Program = Callable[[random.Random], Step]
"""It draws a batch, and returns the step that runs on it."""


def _llama(prompts: int, shortest: int, longest: int, device: str) -> Program:
    with torch.device(device):
        model = create("LlamaForCausalLM", **LLAMA).bfloat16().eval()
    run = torch.inference_mode()(functools.partial(model, logits_to_keep=1))

    def draw(chance: random.Random) -> Step:
        tokens = torch.randint(32000, (prompts, chance.randint(shortest, longest)), device=device)
        return lambda: run(tokens)

    return draw


def _graph_network(device: str) -> Program:
    """Three layers that join each node to the mean of its neighbours, as GraphSAGE's do."""
    width, classes = 128, 40
    sizes = [(2 * width, each) for each in (width, width, classes)]
    layers = torch.nn.ModuleList(torch.nn.Linear(*each) for each in sizes).to(device)
    optimizer = torch.optim.Adam(layers.parameters())

    def step(h: torch.Tensor, edges: torch.Tensor, labels: torch.Tensor) -> None:
        sources, targets = edges
        degrees = h.new_zeros(len(h)).scatter_add_(0, targets, h.new_ones(len(targets)))
        for layer in layers:
            total = torch.zeros_like(h).index_add_(0, targets, h.relu().index_select(0, sources))
            h = layer(torch.cat([h, total / degrees.clamp(min=1)[:, None]], 1))
        F.cross_entropy(h, labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    def draw(chance: random.Random) -> Step:
        nodes = chance.randint(4000, 12000)
        edges = torch.randint(nodes, (2, chance.randint(5 * nodes, 15 * nodes)), device=device)
        labels = torch.randint(classes, (nodes,), device=device)
        return functools.partial(step, torch.randn(nodes, width, device=device), edges, labels)

    return draw


def _swin(device: str) -> Program:
    import transformers

    model = transformers.SwinModel(transformers.SwinConfig()).to(device).eval()
    run = torch.inference_mode()(torch.autocast(device, torch.bfloat16)(model))

    def draw(chance: random.Random) -> Step:
        sides = chance.randint(400, 800), chance.randint(400, 800)
        return functools.partial(run, torch.randn(4, 3, *sides, device=device))

    return draw


PROGRAMS: dict[str, Callable[[str], Program]] = {
    "llama_short_prompts": functools.partial(_llama, 4, 64, 1024),
    "llama_long_prompts": functools.partial(_llama, 8, 1000, 2048),
    "graph_network": _graph_network,
    "swin": _swin,
}
"""Each builds a model on a device."""
