"""The kernels compile for each supported architecture, into the code that their plans expect."""

import json

import pytest

from tests.support.checks import python, run_script


@pytest.mark.parametrize("capability", [80, 90, 100])
def test_offline_compiles(capability):
    output = python("-m", "tests.programs.offline", capability, TRITON_INTERPRET=None)
    kernels, indexed, functions, filters = json.loads(output)
    assert {facts["index_bits"] for facts in kernels.values()} == {32, 64}
    names = {facts["name"] for facts in kernels.values()}
    movers = {"cat", "roll", "flip", "pad"} if capability == 90 else set()
    assert names == {
        f"tritonops_{n}" for n in {"copy", "transpose_words", "unfold", "fold"} | movers
    }
    for name, facts in kernels.items():
        assert facts["plain"], name
        assert facts["loads"] + facts["stores"] == facts["planned"], name
        assert not facts["atomics"], name
        assert not facts["divides"] or facts["index_bits"] == 64, name
        # More than a table of rows would mean that Triton passes every address between threads.
        assert facts["shared_bytes"] <= 128 or facts["transposed"], name
        assert facts["shared_bytes"] <= 64 * 1024, name

    for name, facts in functions.items():
        assert facts["plain"], name
        assert facts["planned"][0] in facts["loads"], name
        assert facts["stores"] == facts["planned"][1:], name
        assert not facts["atomics"], name
        assert facts["shared_bytes"] <= 16 * 1024, name

    for facts in filters:
        assert not facts["atomics"], facts
        assert not facts["divides"] or facts["case"] == "long", facts
        if facts["name"] == "multiply" and facts["case"] not in ("one element", "long"):
            if (facts["case"], capability) != ("float64", 100):  # which Triton 3.6 leaves out
                assert facts["tensor_cores"] == (facts["case"] != "float32"), facts
            assert facts["copies"] == ["0x10"], facts  # asynchronous, and of 16 bytes
        elif facts["case"] == "dynamic":
            assert not facts["shared_bytes"], facts  # each thread has all of its channels
    assert {"multiply", "sum_parts"} <= {facts["name"] for facts in filters}

    looking_up = {"gather", "scatter", "scatter_value", "scatter_add", "sort_keys", "offsets"}
    looking_up |= {"gather_columns"} if capability == 90 else set()
    others = {"sum_runs", "elect_hubs", "merge_hubs"}
    assert {facts["name"] for facts in indexed} == {f"tritonops_{n}" for n in looking_up | others}
    for facts in indexed:
        name = facts["name"].removeprefix("tritonops_")
        assert facts["plain"], facts
        assert facts["asserts"] == (name in looking_up), facts
        assert not facts["shared_bytes"] or name in others or not facts["planned"], facts
        if facts["planned"] and name not in ("sort_keys", "elect_hubs", "merge_hubs"):
            assert max(facts["writes"]) == facts["planned"], facts


def test_a_kernel_that_needs_more_than_a_plain_launch_is_recognised():
    output = run_script(
        """
        from tests.support.planning import meta, plan_for
        from torch_tritonops.runtime.compiler import compile_variant, is_launched_plainly

        variant = plan_for("unsqueeze_copy", meta((8, 8)), 0).launches[0].variant
        kernel = compile_variant(variant, 90)
        ptx, metadata = kernel.asm["ptx"], kernel.metadata
        print(is_launched_plainly(kernel, variant))
        for change in {"global_scratch_size": 128}, {"num_ctas": 2}, {"num_warps": 1}:
            kernel.metadata = metadata._replace(**change)
            print(is_launched_plainly(kernel, variant))
        kernel.metadata = metadata
        for other in ptx.replace("_copy(", "_copy(.param .u64 more,"), ptx.replace(".u32", ".u64"):
            kernel.asm["ptx"] = other
            print(is_launched_plainly(kernel, variant))
        """,
        TRITON_INTERPRET=None,
    )
    assert output.split() == ["True"] + ["False"] * 5
