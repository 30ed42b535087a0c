"""Hugging Face's language models."""

from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from .step import ModelStep, inference, skewed_ids, training

LLAMA = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 6,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
}
LLAMA_1B = LLAMA | {"num_hidden_layers": 16, "vocab_size": 128256, "tie_word_embeddings": True}
_MIXTURE = {"num_hidden_layers": 3, "num_experts": 32, "vocab_size": 32000}
_DEBERTA = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
}


def create(name: str, **sizes: Any) -> Any:
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**sizes))


def _words(batch: int, length: int) -> torch.Tensor:
    return skewed_ids(30000, batch, length)


def _trained(name: str, batch: int, length: int, has_loss: bool = True, **sizes: Any) -> ModelStep:
    model, words = create(name, **sizes), _words(batch, length)
    labels = {"labels": words} if has_loss else {}
    return training(model, lambda: model(words, **labels)[0].float().mean())


def _prefill(name: str, **sizes: Any) -> ModelStep:
    model, words = create(name, **sizes), _words(8, 2048)
    return inference(model, lambda: model(words, logits_to_keep=1))


def llama_decode() -> ModelStep:
    """Llama 3.2 1B's shape. The cache grows by a token at each step, so its shapes never repeat."""
    model, words = create("LlamaForCausalLM", **LLAMA_1B).bfloat16(), _words(8, 1024)
    with torch.no_grad():
        cache, last = model(words, logits_to_keep=1).past_key_values, words[:, -1:].contiguous()

    def step() -> object:
        # cuDNN's attention plans each new length for tens of milliseconds, which would hide us.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
            return model(last, past_key_values=cache).logits.argmax(-1)

    return inference(model, step)


MODELS = {
    "bert_base": partial(_trained, "BertForMaskedLM", 32, 512),
    "gpt2": partial(_trained, "GPT2LMHeadModel", 16, 1024),
    "deberta_v3": partial(_trained, "DebertaV2Model", 16, 512, False, **_DEBERTA),
    "llama_train": partial(_trained, "LlamaForCausalLM", 8, 2048, True, **LLAMA),
    "llama_prefill": partial(_prefill, "LlamaForCausalLM", **LLAMA),
    "qwen3_moe_prefill": partial(_prefill, "Qwen3MoeForCausalLM", **_MIXTURE),
}
