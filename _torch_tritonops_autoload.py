"""PyTorch calls this at the end of every `import torch`, by its `torch.backends` entry point.

It stands outside the package so that, unless it is wanted, nothing else is imported.
"""

import os
import sys


def autoload() -> None:
    if os.environ.get("TORCH_TRITONOPS", "").strip().lower() in ("", "0", "false", "off", "no"):
        return
    try:
        from torch_tritonops.job import join

        join()
    except Exception as error:  # a warning could be made an error, and fail the import of torch
        print(f"torch_tritonops stays off. {type(error).__name__}: {error}", file=sys.stderr)
