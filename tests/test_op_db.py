"""PyTorch's own OpInfo samples, for the ops that it has them for."""

import json

import pytest

from .support import DEVICE
from .support.checks import python
from .support.opinfos import OPINFOS

OTHER_SUBSCRIPTS = {
    "the index is not int32 or int64",
    "there is not exactly one index tensor",
    "the tensors are on different devices",
}
DECLINED = {
    "index": OTHER_SUBSCRIPTS,
    "index_put": OTHER_SUBSCRIPTS,
    "cat": {"every input is an empty vector"},
    "constant_pad_nd": {"a padded dim is empty"},
}


def test_pytorchs_samples():
    # In a process of its own, because importing op_db freezes torch's backend flags.
    counts = json.loads(python("-m", "tests.programs.op_db"))
    assert list(counts) == [name for name, info in OPINFOS.items() if info.op_db_name]
    for name, (calls, accelerated, declined) in counts.items():
        assert set(declined) <= DECLINED.get(name, set()), name
        assert accelerated > 0, name
        # Some of the samples of `x[...]` are views, and some of `scatter` have a `reduce`.
        assert accelerated + sum(declined.values()) == calls or name in ("index", "scatter"), name


@pytest.mark.gate
@pytest.mark.parametrize("shard", range(8) if DEVICE == "cuda" else [0])
def test_every_op_of_pytorch_gives_its_native_result(shard):
    """The interpreter has time for one op in 24."""
    output = python("-m", "tests.programs.all_ops", shard, 8 if DEVICE == "cuda" else 24)
    print(output)
    summary = json.loads(output.splitlines()[-1])
    assert summary["differences"] == {}
    assert summary["samples"] > summary["ops"] > 20
    assert summary["accelerated"]["copy_"] > 0
