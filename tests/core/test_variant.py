"""A variant's identity and its name."""

import json
import pickle

import pytest

from tests.support.checks import run_script
from tests.support.planning import meta, plan_for
from torch_tritonops.core.device.reducers import MEAN, SUM
from torch_tritonops.core.variant import Variant, passed
from torch_tritonops.families.expressions.kernels.tiled import tiled


def test_constants_that_python_calls_equal_make_different_variants():
    constants = 0, 0.0, -0.0, False, 1, 1.0, True, None, "1", (1,), SUM, MEAN, passed("i32", 1)
    variants = [Variant(tiled, 4, 0, (each,)) for each in constants]
    assert len(set(variants)) == len({each.name for each in variants}) == len(constants)
    assert pickle.loads(pickle.dumps(variants)) == variants


def test_a_nan_equals_itself():
    first, second = (Variant(tiled, 4, 0, (float("nan"),)) for _ in range(2))
    assert first == second == Variant.from_name(first.name)


def test_another_process_compiles_a_variant_from_its_name():
    plan = plan_for("col2im", meta((2, 27, 16)), (6, 6), (3, 3), (1, 1), (0, 0), (1, 1))
    ((variant, *_),) = plan.launches
    output = run_script(
        f"""
        from torch_tritonops.core.variant import Variant
        from torch_tritonops.runtime.compiler import compile_variant

        variant = Variant.from_name({variant.name!r})
        print(variant.name, compile_variant(variant, 90).name, sep="\\n")
        """,
        TRITON_INTERPRET=None,
    )
    assert output.splitlines() == [variant.name, "tritonops_fold"]


def test_a_name_reaches_nothing_outside_the_package():
    with pytest.raises(ValueError, match="math:sin is no part of torch_tritonops"):
        Variant.from_name(json.dumps([{"math:sin": None}, 4, 0, []]))
