"""Cuts a photograph into overlapping tiles, removes the noise from each, and stitches them back.

Usage: python examples/tiles.py [PICTURE]. It runs on a GPU if there is one, and else on the CPU.
"""

import sys
from pathlib import Path

import matplotlib.cbook
import matplotlib.image
import torch

from torch_tritonops.functional import fold2d, unfold2d

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TILE, STRIDE, NOISE = 16, 6, 0.1


def photograph() -> torch.Tensor:
    """The US Navy's portrait of Grace Hopper, which is in the public domain."""
    path = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    return torch.tensor(matplotlib.image.imread(path), device=DEVICE).permute(2, 0, 1) / 255


def cut(image: torch.Tensor) -> torch.Tensor:
    """(tiles, colours, TILE, TILE). "cover" pads just enough for the tiles to reach the edges."""
    patches = unfold2d(
        image, TILE, padding="cover", stride=STRIDE, padding_mode="reflect", layout="patches"
    )
    return patches.view(len(patches), -1, TILE, TILE)


def stitch(tiles: torch.Tensor, size: torch.Size) -> torch.Tensor:
    """Each tile counts most at its centre, which hides the seams."""
    bell = torch.hann_window(TILE + 1, device=DEVICE)[1:]
    return fold2d(
        tiles.flatten(1),
        size,
        TILE,
        padding="cover",
        stride=STRIDE,
        padding_mode="reflect",
        layout="patches",
        reduce="mean",
        weight=bell.outer(bell),
    )


def denoise(tiles: torch.Tensor) -> torch.Tensor:
    """Noise spreads evenly over a tile's frequencies, and the picture gathers in a few."""
    spectra = torch.fft.fftn(tiles, dim=(1, 2, 3), norm="ortho")
    strong = spectra * (spectra.abs() > 2 * NOISE)
    cleaned: torch.Tensor = torch.fft.ifftn(strong, dim=(1, 2, 3), norm="ortho").real
    return cleaned


def decibels(image: torch.Tensor, clean: torch.Tensor) -> float:
    """The peak signal-to-noise ratio."""
    return float(-10 * (image - clean).square().mean().log10())


def main() -> None:
    torch.manual_seed(0)
    clean = photograph()
    noisy, size = clean + NOISE * torch.randn_like(clean), clean.shape[1:]
    tiles = cut(noisy)
    torch.testing.assert_close(stitch(tiles, size), noisy)
    print(f"{len(tiles):,} tiles stitch back into the photograph of {size[0]} x {size[1]} pixels")

    restored = stitch(denoise(tiles), size)
    before, after = decibels(noisy, clean), decibels(restored, clean)
    print(f"filtering them takes it from {before:.1f} dB to {after:.1f} dB")
    picture = Path(sys.argv[1] if sys.argv[1:] else "build/tiles.png")
    picture.parent.mkdir(parents=True, exist_ok=True)
    side_by_side = torch.cat([noisy, restored], 2).clamp(0, 1).permute(1, 2, 0)
    matplotlib.image.imsave(picture, side_by_side.cpu().numpy())
    print(f"{picture} shows both")


if __name__ == "__main__":
    main()
