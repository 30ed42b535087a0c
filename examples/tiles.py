"""Cuts a photograph into overlapping tiles, removes the noise from each, and stitches them back.

Usage: python examples/tiles.py [PICTURE]. It runs on a GPU if there is one, and else on the CPU.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import matplotlib.cbook
import matplotlib.image
import torch

from torch_tritonops.functional import map_windows

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TILE, STRIDE, NOISE = 16, 6, 0.1


def photograph() -> torch.Tensor:
    """The US Navy's portrait of Grace Hopper, which is in the public domain."""
    path = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    return torch.tensor(matplotlib.image.imread(path), device=DEVICE).permute(2, 0, 1) / 255


def tile_by_tile(fn: Callable[[torch.Tensor], torch.Tensor], image: torch.Tensor) -> torch.Tensor:
    """Each tile counts most at its centre, which hides the seams."""
    blended: torch.Tensor = map_windows(
        fn, image, (TILE, TILE), STRIDE, batch_size=256, weight="gaussian"
    )
    return blended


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
    torch.testing.assert_close(tile_by_tile(lambda tiles: tiles, noisy), noisy)
    print(f"its tiles stitch back into the photograph of {size[0]} x {size[1]} pixels")

    restored = tile_by_tile(denoise, noisy)
    before, after = decibels(noisy, clean), decibels(restored, clean)
    print(f"filtering them takes it from {before:.1f} dB to {after:.1f} dB")
    picture = Path(sys.argv[1] if sys.argv[1:] else "build/tiles.png")
    picture.parent.mkdir(parents=True, exist_ok=True)
    side_by_side = torch.cat([noisy, restored], 2).clamp(0, 1).permute(1, 2, 0)
    matplotlib.image.imsave(picture, side_by_side.cpu().numpy())
    print(f"{picture} shows both")


if __name__ == "__main__":
    main()
