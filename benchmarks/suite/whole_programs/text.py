"""Fine-tuning, sampling from and pretraining a language model."""

import torch
import torch.nn.functional as F
from torch import nn

from ..language import LLAMA_1B, create
from ..step import ModelStep, inference, optimizing, skewed_ids

_HEAD = 64  # the width of one head of attention


def llama_with_lora() -> ModelStep:
    """Half of Llama 3.2 1B in bfloat16 has an adapter on each linear layer, and a padded batch."""
    import peft

    frozen = create("LlamaForCausalLM", **LLAMA_1B | {"num_hidden_layers": 8}).bfloat16()
    adapted = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
    adapters = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=adapted, r=16, lora_alpha=32, lora_dropout=0.05
    )
    model, tokens = peft.get_peft_model(frozen, adapters), skewed_ids(128256, 4, 1024)
    is_text = torch.arange(1024) < torch.tensor([[984], [884], [784], [684]])
    batch = {"attention_mask": is_text.long(), "labels": tokens.where(is_text, -100)}
    return optimizing(model, lambda: model(input_ids=tokens, use_cache=False, **batch).loss)


def qwen_sampling() -> ModelStep:
    """`generate` draws 16 tokens with Qwen's defaults, after 8 prompts that are padded to 128."""
    vocabulary = 151936
    model = create(
        "Qwen2ForCausalLM",
        vocab_size=vocabulary,
        tie_word_embeddings=True,
        num_hidden_layers=6,
        hidden_size=1536,
        intermediate_size=8960,
        num_attention_heads=12,
        num_key_value_heads=2,
    )
    is_text = torch.arange(128) >= torch.arange(0, 56, 7)[:, None]
    prompts = {"input_ids": skewed_ids(vocabulary, 8, 128), "attention_mask": is_text.long()}
    sampling = {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "repetition_penalty": 1.05}
    ends = {"min_new_tokens": 16, "max_new_tokens": 16}
    ends |= {"pad_token_id": 0, "eos_token_id": vocabulary - 1}
    return inference(model, lambda: model.generate(**prompts, do_sample=True, **sampling, **ends))


class _PlainAttention(nn.Module):
    """Causal attention that writes its scores out, as a tutorial's does."""

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.split, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.dropout, self.visible = nn.Dropout(0.1), torch.ones(1, 1, length, length).tril()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.split(x).chunk(3, -1)
        queries, keys, values = (each.unflatten(-1, (-1, _HEAD)).transpose(1, 2) for each in parts)
        scores = (queries @ keys.mT * _HEAD**-0.5).masked_fill(self.visible == 0, -torch.inf)
        mixed = (self.dropout(scores.softmax(-1)) @ values).transpose(1, 2).contiguous()
        return self.dropout(self.join(mixed.view_as(x)))


class _Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)  # type: ignore[no-untyped-call]


def gpt_with_plain_attention() -> ModelStep:
    """Eight layers of GPT-2 share their embedding with the head, and train with dropout."""
    width, length, vocabulary = 768, 1024, 50304
    body = nn.Sequential(nn.Dropout(0.1))
    for _ in range(8):
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        body.append(_Residual(nn.LayerNorm(width), _PlainAttention(width, length)))
        body.append(_Residual(nn.LayerNorm(width), widen, nn.GELU(), narrow, nn.Dropout(0.1)))
    body.extend([nn.LayerNorm(width), head := nn.Linear(width, vocabulary, bias=False)])
    words, places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
    words.weight = head.weight
    text = skewed_ids(vocabulary, 8, length + 1)
    given, following = text[:, :-1].contiguous(), text[:, 1:].flatten()

    def loss() -> torch.Tensor:
        logits = body(words(given) + places(torch.arange(length, device=given.device)))
        return F.cross_entropy(logits.flatten(0, 1), following, ignore_index=-1)

    return optimizing(nn.ModuleList([words, places, body]), loss)
