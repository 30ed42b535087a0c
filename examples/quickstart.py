"""timm's VOLO, unedited, forward and backward: natively, and then with torch_tritonops enabled."""

import os
from collections.abc import Callable

import torch

GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # before anything imports Triton

import matplotlib.cbook  # noqa: E402
import matplotlib.image  # noqa: E402
import timm  # noqa: E402

import torch_tritonops as tto  # noqa: E402

DEVICE, BATCH = ("cuda", 128) if GPU else ("cpu", 1)
SIDE = 224

Step = Callable[[], list[torch.Tensor]]


def photo_crops() -> torch.Tensor:
    """Random crops of the US Navy's portrait of Grace Hopper, which is in the public domain."""
    path = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    photo = torch.tensor(matplotlib.image.imread(path)).permute(2, 0, 1) / 127.5 - 1
    tops, lefts = (torch.randint(length - SIDE, (BATCH,)) for length in photo.shape[1:])
    corners = zip(tops, lefts, strict=True)
    return torch.stack([photo[:, top : top + SIDE, left : left + SIDE] for top, left in corners])


def make_step() -> Step:
    """A training step that returns the logits and every gradient. The weights are random."""
    model = timm.create_model("volo_d1_224").to(DEVICE)
    images, labels = photo_crops().to(DEVICE), torch.randint(1000, (BATCH,), device=DEVICE)

    def step() -> list[torch.Tensor]:
        model.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=GPU):
            logits = model(images)
            loss = torch.nn.functional.cross_entropy(logits, labels)
        loss.backward()
        return [logits.detach(), *(weight.grad for weight in model.parameters())]

    return step


def largest_difference(results: list[torch.Tensor], expected: list[torch.Tensor]) -> float:
    return max((a - b).abs().max().item() for a, b in zip(results, expected, strict=True))


def main() -> None:
    if GPU:
        print(f"VOLO-D1 at batch {BATCH} in bfloat16 on {torch.cuda.get_device_name()}\n")
    else:
        print("No GPU: the kernels run in Triton's interpreter, which shows results, not speed.\n")
    torch.manual_seed(0)
    step = make_step()

    # Some of cuDNN's gradients differ from run to run, which would hide a difference of ours.
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        native = step()
        with tto.enable(compile="wait") as report:  # so that this one step has every kernel
            enabled = step()
    print(report, end="\n\n")
    print(f"largest difference in the outputs:   {largest_difference(enabled[:1], native[:1]):.3g}")
    print(f"largest difference in the gradients: {largest_difference(enabled[1:], native[1:]):.3g}")
    torch.testing.assert_close(enabled, native, rtol=1e-3, atol=1e-4)

    if GPU:
        print(f"\n{tto.compare(step)}")


if __name__ == "__main__":
    main()
