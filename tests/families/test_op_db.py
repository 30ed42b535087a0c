"""PyTorch's own OpInfo samples, for the ops that it has them for."""

import json
import re

import pytest

from tests.families.opinfos import OPINFOS
from tests.support import DEVICE
from tests.support.checks import python
from torch_tritonops.families import OPS

SHARDS = 8 if DEVICE == "cuda" else 24
FOR_TIME = re.compile("ATen is (as fast|faster)|too rare|not been measured")
OTHER_SUBSCRIPTS = {
    "the index is not int32 or int64",
    "there is a mask among several indices",
    "the result of the mask would not be contiguous",
    "ATen is as fast for a mask on the host, where it needs no wait",
    "there is no index tensor",
}
DECLINED = {
    "index": OTHER_SUBSCRIPTS,
    "index_put": OTHER_SUBSCRIPTS,
    "scatter_reduce": {"the reduction is not supported"},
    "index_reduce": {"the reduction is not supported"},
    "cat": {"every input is an empty vector"},
    **dict.fromkeys(
        ("tril", "triu"), {"the tensor is empty or no matrix, or the diagonal is too far"}
    ),
    "constant_pad_nd": {"a padded dim is empty"},
}


@pytest.mark.sampled(1)
@pytest.mark.parametrize("shard", range(8))
def test_pytorchs_samples(shard):
    # In a process of its own, because importing op_db freezes torch's backend flags.
    names = [name for name, info in OPINFOS.items() if info.op_db_name][shard::8]
    counts = json.loads(python("-m", "tests.programs.op_db", *names))
    for routing in "forced", "default":
        assert list(counts[routing]) == names
        for name, (calls, accelerated, declined) in counts[routing].items():
            others = set(declined) - DECLINED.get(name, set())
            assert all(routing == "default" and FOR_TIME.search(each) for each in others), name
            assert accelerated > 0 or (routing == "default" and not OPS[name].free_plans), name
            assert accelerated + sum(declined.values()) == calls, name


@pytest.mark.gate
@pytest.mark.sampled(1)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_op_of_pytorch_gives_its_native_result(shard):
    output = python("-m", "tests.programs.all_ops", shard, SHARDS)
    print(output)
    summary = json.loads(output.splitlines()[-1])
    assert summary["differences"] == {}
    assert summary["samples"] > summary["ops"] > 20
    assert summary["accelerated"]["copy_"] > 0


@pytest.mark.gate
@pytest.mark.sampled(1)
@pytest.mark.parametrize("shard", range(7))
def test_pytorchs_samples_of_the_elementwise_ops(shard):
    counts = json.loads(python("-m", "tests.programs.elementwise_db", shard, 7))
    assert len(counts) >= 3
    assert all(counts.values()), counts
