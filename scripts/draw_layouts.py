"""The picture of the three layouts, drawn from what `unfold2d` returns."""

from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from torch_tritonops.functional import unfold2d

_LETTERS = "abcdefghijkl"
_CHANNELS = ListedColormap(["#f5c98a", "#9ccbe8"])


def draw_layouts(path: Path) -> None:
    image = torch.arange(2 * len(_LETTERS)).view(2, 3, 4)
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = figure.subplots(1, 4, width_ratios=(4, 6, 8, 8))
    _draw(panels[0], image.flatten(0, 1), "2 channels,\n2 x 2 windows", "", "")
    for axes, (layout, across, down) in zip(
        panels[1:],
        [
            ("columns", "windows", "channels, then taps"),
            ("patches", "channels, then taps", "windows"),
            ("patches_channels_last", "taps, then channels", "windows"),
        ],
        strict=True,
    ):
        _draw(axes, unfold2d(image, 2, layout=layout), f'"{layout}"', across, down)
    figure.savefig(path, dpi=90)


def _draw(axes: Axes, numbers: torch.Tensor, title: str, across: str, down: str) -> None:
    """A letter is a position, and a colour a channel."""
    axes.pcolor(numbers // len(_LETTERS), cmap=_CHANNELS, edgecolors="white", linewidth=2)
    for row, values in enumerate(numbers.tolist()):
        for column, value in enumerate(values):
            letter = _LETTERS[value % len(_LETTERS)]
            axes.text(column + 0.5, row + 0.5, letter, ha="center", va="center", size=12)
    axes.set(title=title, xlabel=across, ylabel=down, xticks=[], yticks=[], aspect="equal")
    axes.set_frame_on(False)
    axes.invert_yaxis()
