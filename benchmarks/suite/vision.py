"""Classifiers, optical flow and segmentation."""

import itertools
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from .step import ModelStep, inference, mean_square, training


def _classifier(name: str, batch: int = 128, channels_last: bool = False) -> ModelStep:
    import timm

    model = timm.create_model(name)
    images = torch.randn(batch, *model.default_cfg["input_size"])
    if channels_last:
        model, images = (each.to(memory_format=torch.channels_last) for each in (model, images))
    return training(model, lambda: mean_square(model(images)))


def _raft() -> ModelStep:
    import torchvision

    model, frames = torchvision.models.get_model("raft_large"), torch.randn(2, 12, 3, 368, 496)

    def loss() -> torch.Tensor:
        return torch.stack([flow.float().abs().mean() for flow in model(*frames)]).sum()

    return training(model, loss)


def _segformer() -> ModelStep:
    import transformers

    config = transformers.SegformerConfig(num_labels=19)
    model = transformers.SegformerForSemanticSegmentation(config)
    images, labels = torch.randn(16, 3, 512, 512), torch.randint(19, (16, 512, 512))
    return training(model, lambda: model(images, labels=labels).loss.float().mean())


def _sam_encoder() -> ModelStep:
    import transformers

    model = transformers.SamVisionModel(transformers.SamVisionConfig())
    images = torch.randn(4, 3, 1024, 1024, dtype=torch.bfloat16)
    return inference(model, lambda: model(images))


class UNet(nn.Module):
    """Max pooling down, and linear interpolation up, with reflected padding and group norms."""

    def __init__(self, dims: int, widths: list[int]) -> None:
        super().__init__()
        convolution = {2: nn.Conv2d, 3: nn.Conv3d}[dims]
        self.pool = {2: nn.MaxPool2d, 3: nn.MaxPool3d}[dims](2)
        self.mode = {2: "bilinear", 3: "trilinear"}[dims]

        def stage(inputs: int, outputs: int) -> nn.Module:
            first = convolution(inputs, outputs, 3, padding=1, padding_mode="reflect")
            return nn.Sequential(first, nn.GroupNorm(8, outputs), nn.SiLU())

        self.encoder = nn.ModuleList(stage(*each) for each in itertools.pairwise([3, *widths]))
        pairs = itertools.pairwise(reversed(widths))
        self.decoder = nn.ModuleList(stage(coarse + fine, fine) for coarse, fine in pairs)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        levels: list[torch.Tensor] = []
        for stage in self.encoder:
            levels.append(x := stage(self.pool(x) if levels else x))
        for stage, level in zip(self.decoder, levels[-2::-1], strict=True):
            x = stage(torch.cat([level, F.interpolate(x, scale_factor=2, mode=self.mode)], 1))
        return x


def _unet(batch: int, sides: list[int], width: int) -> ModelStep:
    model = UNet(len(sides), [width << level for level in range(4)])
    images = torch.randn(batch, 3, *sides)
    return training(model, lambda: mean_square(model(images)))


_CONTIGUOUS = (
    *("volo_d1_224", "swin_tiny_patch4_window7_224", "convnext_tiny", "vit_base_patch16_224"),
    *("resnet50", "poolformer_s24", "eva02_small_patch14_224"),
)
_CHANNELS_LAST = {"resnet50": 256, "efficientnet_b0": 256, "inception_v3": 128}

MODELS = {
    **{name: partial(_classifier, name) for name in _CONTIGUOUS},
    **{
        f"{name}/channels_last": partial(_classifier, name, batch, channels_last=True)
        for name, batch in _CHANNELS_LAST.items()
    },
    "raft_large": partial(_raft),
    "segformer_b0": partial(_segformer),
    "sam_encoder": partial(_sam_encoder),
    "unet2d": partial(_unet, 16, [256, 256], 64),
    "unet3d": partial(_unet, 2, [96, 96, 96], 32),
}
