"""Unedited programs, in processes of their own."""

import os
import re
from importlib.util import find_spec

import pytest

from . import DEVICE, ROOT
from .checks import finish, start_python

UNEDITED = f"""
import torch, torch.nn.functional as F
def work():
    image = torch.randn(2, 3, 6, 6, device={DEVICE!r})
    torch.unsqueeze_copy(F.fold(F.unfold(image, 3), 6, 3), 0)
"""

BROKEN_UNFOLD = """
from torch_tritonops.families import OPS
lower = OPS["im2col"].lower
vars(OPS["im2col"])["lower"] = lambda plan, image, *geometry: lower(
    plan, image._replace(strides=(0, 0, 0, 0)), *geometry
)
"""

WITHOUT_A_GPU = {"TRITON_INTERPRET": None, "CUDA_VISIBLE_DEVICES": ""}


class App:
    """`app.py` in a folder of its own, where the checkout's entry point is seen as if installed."""

    def __init__(self, folder):
        self.folder = folder
        project = (ROOT / "pyproject.toml").read_text()
        entry = re.search(r'entry-points\."torch.backends"]\n(.*)', project)[1].replace('"', "")
        (metadata := folder / "site" / "torch_tritonops-0.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: torch-tritonops\nVersion: 0\n")
        (metadata / "entry_points.txt").write_text(f"[torch.backends]\n{entry}\n")
        paths = [str(folder / "site"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.variables = {"PYTHONPATH": os.pathsep.join(paths), "GLOO_SOCKET_IFNAME": "lo"}

    def start(self, source, *arguments, **variables):
        (self.folder / "app.py").write_text(source)
        return start_python(*arguments, cwd=self.folder, **self.variables | variables)

    def python(self, source, *arguments, status=0, **variables):
        return finish(self.start(source, *arguments, **variables), status)

    def command(self, source, *arguments, **options):
        return self.python(source, "-m", "torch_tritonops", *arguments, **options)


def needs(*modules):
    """Without importing them, which takes seconds."""
    return pytest.mark.skipif(not all(map(find_spec, modules)), reason=f"needs {modules}")
