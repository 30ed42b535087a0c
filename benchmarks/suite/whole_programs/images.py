"""Training a diffusion model and a mobile classifier, and augmenting a batch on the GPU."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from ..step import ModelStep, optimizing

_WIDTH, _HEAD, _CLASSES, _TIMES = 768, 64, 1000, 1000  # of DiT-B/2


class _ModulatedBlock(nn.Module):
    """A transformer's block, whose norms and residuals a condition shifts, scales and gates."""

    def __init__(self) -> None:
        super().__init__()
        self.modulate, self.head_norm = nn.Linear(_WIDTH, 6 * _WIDTH), nn.RMSNorm(_HEAD)
        self.split, self.join = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.widen, self.narrow = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)

    def attend(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.split(x).unflatten(-1, (3, -1, _HEAD)).permute(2, 0, 3, 1, 4)
        *pair, values = heads.unbind()
        queries, keys = (self.head_norm(each.float()).to(values.dtype) for each in pair)
        mixed = F.scaled_dot_product_attention(queries, keys, values)
        return self.join(mixed.transpose(1, 2).flatten(2))

    def feed_forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.narrow(F.gelu(self.widen(x), approximate="tanh"))

    def forward(self, x: torch.Tensor, condition: torch.Tensor) -> torch.Tensor:
        controls = self.modulate(F.silu(condition)).unsqueeze(1).chunk(6, -1)
        branches = (self.attend, controls[:3]), (self.feed_forward, controls[3:])
        for branch, (shift, scale, gate) in branches:
            x = x + gate * branch(F.layer_norm(x, [_WIDTH], eps=1e-6) * (1 + scale) + shift)
        return x


class _DiffusionTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(4, _WIDTH, kernel_size=2, stride=2)
        self.places = nn.Parameter(0.02 * torch.randn(1, 256, _WIDTH))
        self.times = nn.Sequential(nn.Linear(256, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH))
        self.classes = nn.Embedding(_CLASSES + 1, _WIDTH)  # the last stands for none
        self.blocks = nn.ModuleList([_ModulatedBlock() for _ in range(12)])
        self.pixels = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 2 * 2 * 4))

    def forward(self, x: torch.Tensor, times: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        rates = (torch.arange(128, device=x.device) * -math.log(10000) / 128).exp()
        phases = times.float().outer(rates)
        is_dropped = torch.rand(len(x), device=x.device) < 0.1
        condition = self.times(torch.cat([phases.cos(), phases.sin()], 1))
        condition = condition + self.classes(torch.where(is_dropped, _CLASSES, classes))
        tokens = self.patches(x).flatten(2).mT + self.places
        for block in self.blocks:
            tokens = block(tokens, condition)
        patches = self.pixels(tokens).view(-1, 16, 16, 2, 2, 4)
        return patches.permute(0, 5, 1, 3, 2, 4).reshape(x.shape)


def diffusion_transformer() -> ModelStep:
    """DiT-B/2 learns to predict noise, and a loop over its tensors keeps their moving average."""
    model, latents = _DiffusionTransformer(), torch.randn(64, 4, 32, 32)
    classes = torch.randint(_CLASSES, (64,))
    signals = (1 - torch.linspace(1e-4, 0.02, _TIMES)).cumprod(0)
    averages = {each: each.detach().clone() for each in model.parameters()}

    def loss() -> torch.Tensor:
        times, noise = torch.randint_like(classes, _TIMES), torch.randn_like(latents)
        signal = signals[times].view(-1, 1, 1, 1)
        noisy = signal.sqrt() * latents + (1 - signal).sqrt() * noise
        return F.mse_loss(model(noisy, times, classes), noise)

    update = optimizing(model, loss)

    def step() -> None:
        update()
        with torch.no_grad():
            for parameter, average in averages.items():
                average.mul_(0.999).add_(parameter, alpha=0.001)

    return ModelStep(model, step)


def mobilenet() -> ModelStep:
    """MobileNetV3-Large trains on contiguous images, with SGD and smoothed labels."""
    import torchvision

    model = torchvision.models.get_model("mobilenet_v3_large")
    images, labels = torch.randn(256, 3, 224, 224), torch.randint(1000, (256,))
    sgd = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=1e-5)
    return optimizing(
        model, lambda: F.cross_entropy(model(images), labels, label_smoothing=0.1), sgd
    )


def augmentation() -> ModelStep:
    """Decoded photographs become two views: one cropped, tinted and blurred, and one warped."""
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.v2 import functional as transforms

    batch, side = 256, 224
    photographs = torch.randint(256, (batch, 375, 500, 3), dtype=torch.uint8).movedim(-1, 1)
    statistics = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    tints = {"brightness": 1.2, "contrast": 0.8, "saturation": 1.3, "hue": 0.05}

    def tinted(x: torch.Tensor) -> torch.Tensor:
        x = transforms.resized_crop(x, 20, 60, 320, 380, [side] * 2, InterpolationMode.BICUBIC)
        x = transforms.horizontal_flip(x.clamp_(0, 1))
        for quality, amount in tints.items():
            x = getattr(transforms, f"adjust_{quality}")(x, amount)
        return transforms.normalize(transforms.gaussian_blur(x, [9] * 2, [1.5] * 2), *statistics)

    def warped(x: torch.Tensor) -> torch.Tensor:
        x = transforms.resize(x, [256] * 2)
        warps = torch.eye(2, 3, device=x.device) + 0.15 * torch.randn(batch, 2, 3, device=x.device)
        grid = F.affine_grid(warps, [batch, 3, side, side], align_corners=False)
        x = F.grid_sample(x, grid, padding_mode="reflection", align_corners=False)
        is_grey = torch.rand(batch, 1, 1, 1, device=x.device) < 0.2
        x = transforms.rgb_to_grayscale(x, 3).where(is_grey, x)
        x = transforms.solarize(x, 0.5) + 0.02 * torch.randn_like(x)
        x = transforms.normalize(x, *statistics)
        x[..., 40:100, 80:160] = 0
        return x

    def step() -> torch.Tensor:
        images = transforms.to_dtype(photographs, torch.float32, scale=True)
        views = torch.cat([tinted(images), warped(images)])
        return views.to(torch.bfloat16, memory_format=torch.channels_last)

    return ModelStep(nn.Identity(), step)
