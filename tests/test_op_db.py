"""PyTorch's own OpInfo samples, for the ops that it has them for."""

import json

from .support.checks import python
from .support.opinfos import OPINFOS

OTHER_SUBSCRIPTS = {
    "the index is not int32 or int64",
    "there is not exactly one index tensor",
    "the tensors are on different devices",
}


def test_pytorchs_samples():
    # In a process of its own, because importing op_db freezes torch's backend flags.
    counts = json.loads(python("-m", "tests.programs.op_db"))
    assert list(counts) == [name for name, info in OPINFOS.items() if info.op_db_name]
    for name, (calls, accelerated, declined) in counts.items():
        assert set(declined) <= (OTHER_SUBSCRIPTS if name in ("index", "index_put") else set()), (
            name
        )
        assert accelerated > 0, name
        # Some of the samples of `x[...]` are views, and some of `scatter` have a `reduce`.
        assert accelerated + sum(declined.values()) == calls or name in ("index", "scatter"), name
