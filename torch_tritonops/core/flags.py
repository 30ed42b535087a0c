"""PyTorch's flags for convolutions, as Python reads them. The gate reads the same in C++."""

import torch

_CONVOLUTIONS = torch.backends.cudnn.conv  # type: ignore[attr-defined]


def allows_tf32() -> bool:
    """Return whether a convolution may round its float32 factors to TF32."""
    return bool(_CONVOLUTIONS.fp32_precision == "tf32")
