"""PyTorch's own OpInfo samples, for the ops that it has them for."""

import pytest

from .support.checks import run_script
from .support.opinfos import OPINFOS

LISTED = {name: info for name, info in OPINFOS.items() if info.op_db_name}


@pytest.mark.parametrize("info", LISTED.values(), ids=LISTED)
def test_pytorchs_samples(info):
    # In a process of its own, because importing op_db freezes torch's backend flags.
    output = run_script(f"""
        from torch.testing._internal.common_methods_invocations import op_db
        from torch_tritonops.ops import OPS

        entry = next(entry for entry in op_db if entry.name == {info.op_db_name!r})
        assert entry.supported_dtypes(DEVICE) <= set(OPS[{info.name!r}].dtypes)
        samples = list(entry.sample_inputs(DEVICE, torch.float32))
        for sample in samples:
            expected = entry(sample.input, *sample.args, **sample.kwargs)
            with tto.enable(force=True):
                result = entry(sample.input, *sample.args, **sample.kwargs)
            torch.testing.assert_close(result, expected, rtol=0, atol=0, check_stride=True)
        print(len(samples), tto.report()[{info.name!r}].accelerated)
    """)
    samples, accelerated = map(int, output.split())
    assert accelerated == samples > 0
