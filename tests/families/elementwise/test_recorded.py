"""Our arithmetic against ATen's on a GPU, as it was recorded there. So no GPU is needed here.

To record it, run this file as a module on a GPU. The inputs are stored beside the results.
"""

import itertools
from pathlib import Path

import pytest
import torch

from tests.families.elementwise.support import FLOATS, OF_FLOATS, Call
from tests.support import DEVICE
from tests.support.checks import accelerated
from tests.support.tensors import assert_same_bits, random_bits
from torch_tritonops.families.expressions.kernels.arithmetic import CLAMP_KEEPS_TIES

RECORD = Path(__file__).with_name("recorded.pt")
LENGTH = 256

# These end in the GPU's approximate instructions, whose last bit the interpreter does not have.
_TRANSCENDENTAL = "silu", "gelu", "sigmoid", "tanh", "silu_backward", "gelu_backward"
_TRANSCENDENTAL += "rsqrt", "pow", "exp", "log", "log1p", "sin", "cos", "erf"
_TRANSCENDENTAL += "softplus", "softplus_backward"
ARITHMETIC = {name: call for name, call in OF_FLOATS.items() if call.op not in _TRANSCENDENTAL}
# On the CPU, ATen refuses a limit that float16 cannot hold, so that call has another limit there.
ARITHMETIC["clamp tiny"] = Call("clamp", lambda x: x.clamp(1e-12, 1e10), floats_only=True)

pytestmark = [pytest.mark.gate, pytest.mark.skipif(not RECORD.exists(), reason="nothing recorded")]


def operands(inputs, call, dtype):
    columns = zip(call.parameters, inputs[str(dtype)], strict=False)
    return [(inputs["mask"] if name == "mask" else each).to(DEVICE) for name, each in columns]


@pytest.fixture(scope="module")
def record():
    return torch.load(RECORD)


@pytest.mark.parametrize("name", ARITHMETIC)
def test_the_bits_are_those_of_aten_on_a_gpu(record, name):
    call = ARITHMETIC[name]
    if f"{name} {FLOATS[0]}" not in record["results"]:
        pytest.skip("the record is older than this op")
    ties_differ = CLAMP_KEEPS_TIES != record["clamp keeps ties"]
    for dtype in FLOATS:
        given = operands(record["inputs"], call, dtype)
        with accelerated(call.op):
            results = [call.function(*given).cpu(), record["results"][f"{name} {dtype}"]]
        if results[0].is_floating_point():  # NumPy passes on other payloads than a GPU
            results = [each.masked_fill(each.isnan(), torch.nan) for each in results]
        if ties_differ and call.op.startswith(("clamp", "relu", "hardtanh")):
            results = [each.masked_fill(each == 0, 0) for each in results]
        assert_same_bits(*results)


def _drawn(dtype):
    """Three operands: all pairs of the special values, ordinary values, and any bits."""
    limits = torch.finfo(dtype)
    special = [0.0, -0.0, limits.tiny / 2, 1, limits.max, torch.inf, -torch.inf, torch.nan]
    values = 4 * torch.randn(3, LENGTH, dtype=dtype)
    values[:2, :64] = torch.tensor(list(itertools.product(special, repeat=2)), dtype=dtype).T
    values[:, -64:] = random_bits((3, 64), dtype)
    return values


def _record():
    torch.manual_seed(0)
    inputs = {str(dtype): _drawn(dtype) for dtype in FLOATS} | {"mask": torch.rand(LENGTH) < 0.5}
    results = {
        f"{name} {dtype}": call.function(*operands(inputs, call, dtype)).cpu()
        for name, call in ARITHMETIC.items()
        for dtype in FLOATS
    }
    source = f"torch {torch.__version__} on an {torch.cuda.get_device_name()}"
    record = {"inputs": inputs, "results": results, "clamp keeps ties": CLAMP_KEEPS_TIES}
    torch.save(record | {"source": source}, RECORD)


if __name__ == "__main__":
    _record()
