"""A step of each model, in plain PyTorch, with random weights and inputs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .cases import WORKLOADS

Step = Callable[[], object]

# The shape of Llama 3.2 1B.
LLAMA = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
_PROMPTS, _PROMPT_TOKENS = 8, 1024


def _training(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            value = loss()
        value.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _timm(workload: dict[str, Any]) -> Step:
    import timm

    model = timm.create_model(workload["name"]).cuda()
    images = torch.randn(workload["batch"], *model.default_cfg["input_size"], device="cuda")
    labels = torch.randint(1000, (workload["batch"],), device="cuda")
    return _training(model, lambda: torch.nn.functional.cross_entropy(model(images), labels))


def _optical_flow(workload: dict[str, Any]) -> Step:
    import torchvision

    model = torchvision.models.get_model(workload["name"]).cuda()
    frames = torch.randn(2, workload["batch"], 3, *workload["size"], device="cuda")
    flow = torch.randn(workload["batch"], 2, *workload["size"], device="cuda")

    def loss() -> torch.Tensor:
        return torch.stack([(guess - flow).abs().mean() for guess in model(*frames)]).sum()

    return _training(model, loss)


def _llama(decodes: bool) -> Step:
    import transformers

    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA)).bfloat16().eval()
        prompts = torch.randint(LLAMA["vocab_size"], (_PROMPTS, _PROMPT_TOKENS))
    run = torch.inference_mode()(functools.partial(model, use_cache=True, logits_to_keep=1))
    if not decodes:
        return lambda: run(prompts)
    # The cache grows by a token with each step, so its shapes never repeat.
    cache, tokens = run(prompts).past_key_values, prompts[:, :1].contiguous()

    def step() -> object:
        # cuDNN's attention plans each new length for tens of milliseconds, which would hide us.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
            return run(tokens, past_key_values=cache).logits.argmax(-1)

    return step


_BY_SOURCE = {"timm": _timm, "torchvision": _optical_flow}

STEPS: dict[str, Callable[[], Step]] = {
    **{
        each["name"]: functools.partial(_BY_SOURCE[each["source"]], each)
        for each in WORKLOADS["models"]
    },
    "llama_prefill": functools.partial(_llama, decodes=False),
    "llama_decode": functools.partial(_llama, decodes=True),
}
"""Each builds a model, and returns its step."""
