"""Whole programs have the same bits and strides fused and unfused."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.dispatch.test_convergence import convolutional
from tests.fusion import random_programs
from tests.fusion.support import assert_same, fused_calls, scope
from tests.support import DEVICE
from tests.support.checks import deterministic

pytestmark = pytest.mark.gate

STEPS = 50


@pytest.mark.sampled(4)
@pytest.mark.parametrize("seed", range(0, 400, 4))
def test_random_programs(seed):
    assert sum(map(random_programs.compare, range(seed, seed + 4))) > 8


@pytest.mark.sampled(2)
@pytest.mark.parametrize("seed", range(1000, 1100))
def test_random_programs_in_the_gpus_tiles(seed, gpu_tiles):
    assert sum(random_programs.compare(each, 1, DEVICE == "cuda") for each in (seed, -seed))


@pytest.mark.gpu
@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(2000, 2052))
def test_random_programs_at_many_sizes(seed):
    """Between them these call over 100,000 ops, not counting views."""
    large = range(27 if seed % 3 == 0 else 0)
    assert sum(random_programs.compare(seed, sizes, sizes in large) for sizes in range(64))


def llama():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 256, "intermediate_size": 704, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "attn_implementation": "eager"}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=500, **sizes, **heads)
    )
    model.register_forward_hook(lambda _, inputs, output: output.logits.flatten(0, 1))
    tokens = torch.randint(500, (8, 257))
    return model, [tokens[:, :-1]], tokens[:, 1:].flatten()


def vision_transformer():
    vision = pytest.importorskip("timm.models.vision_transformer")
    sizes = {"num_classes": 10, "embed_dim": 192, "depth": 2, "num_heads": 3}
    model = vision.VisionTransformer(64, 8, **sizes, init_values=0.1, drop_rate=0.1)
    return model, [torch.randn(32, 3, 64, 64)], torch.arange(32) % 10


def train(make, mode, fuse):
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model, inputs, labels = make()
    model(*inputs)
    optimizer, losses = torch.optim.AdamW(model.parameters()), []
    with deterministic(), scope(fuse, mode) as report:
        for _ in range(STEPS):
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = F.cross_entropy(model(*inputs), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            losses.append(loss.item())
    return losses, list(model.state_dict().values()), report


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "max"])
@pytest.mark.parametrize("make", [convolutional, llama, vision_transformer])
def test_fifty_steps_of_training(make, mode, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    *expected, _ = train(make, mode, fuse=False)
    losses, weights, report = train(make, mode, fuse=True)
    assert_same([losses, weights], expected)
    assert fused_calls(report) >= STEPS
    assert losses[-1] < losses[0]
