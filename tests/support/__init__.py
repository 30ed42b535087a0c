"""What the tests share."""

from pathlib import Path

from torch_tritonops.runtime import INTERPRETED

DEVICE = "cpu" if INTERPRETED else "cuda"
ROOT = Path(__file__).parents[2]
