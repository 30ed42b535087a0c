"""A pretrained ResNet-18 names what is in a photograph: by PyTorch's convolutions, then by ours.

The weights are timm's, 47 MB from the Hugging Face Hub. Without a GPU the kernels are interpreted.
"""

import os

import torch

GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

import matplotlib.cbook  # noqa: E402
import PIL.Image  # noqa: E402
import timm  # noqa: E402

import torch_tritonops as tto  # noqa: E402

DEVICE = "cuda" if GPU else "cpu"


def photograph(model: torch.nn.Module) -> torch.Tensor:
    """The US Navy's portrait of Grace Hopper, which is in the public domain."""
    path = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    image: torch.Tensor = prepare(PIL.Image.open(path))
    return image[None].to(DEVICE)


def swap_convolutions(model: torch.nn.Module) -> int:
    return sum(isinstance(each, tto.nn.Conv2d) for each in tto.nn.convert(model).modules())


@torch.inference_mode()
def main() -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    model.to(DEVICE, memory_format=torch.channels_last)
    image = photograph(model)
    native = model(image)[0].softmax(0).topk(5)
    print(f"swapped {swap_convolutions(model)} convolutions")
    ours = model(image)[0].softmax(0).topk(5)
    if not ours.indices.equal(native.indices):
        raise SystemExit(f"the top five differ: {ours} against {native}")

    names = timm.data.ImageNetInfo()
    print(f"{'the same top five':<30}{'PyTorch':>9}{'ours':>9}")
    for index, *shares in zip(native.indices.tolist(), native.values, ours.values, strict=True):
        name = names.index_to_description(index).split(",")[0]
        print(f"{name:<30}{shares[0]:>9.2%}{shares[1]:>9.2%}")


if __name__ == "__main__":
    main()
