"""What a plan may hold beyond one output and one launch, on whichever route the suite runs."""

import contextlib
import re
import runpy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import torch_tritonops as tto
from tests.families.windows.support import Windows
from tests.support import DEVICE, ROOT
from tests.support.checks import accelerated, declined, run_script
from tests.support.tensors import assert_same_bits, random_tensor, whole_numbers
from torch_tritonops.core.arguments import Arguments, integer_bits
from torch_tritonops.core.device.numbers import from_word
from torch_tritonops.core.device.reducers import SUM, Reducer
from torch_tritonops.core.plan import Fill, Sort
from torch_tritonops.core.record import Function, Op
from torch_tritonops.core.tiles import Tile
from torch_tritonops.core.window import Window
from torch_tritonops.dispatch import routes, verify
from torch_tritonops.families import OPS
from torch_tritonops.families.expressions.plan import plan_contiguous, plan_copy
from torch_tritonops.families.windows.plan import Folding, plan_fold
from torch_tritonops.runtime.planning import Entry

pytestmark = pytest.mark.both_routes

aten = torch.ops.aten


@contextlib.contextmanager
def listed(op):
    routes.choose()  # or the gate would be built again, for the longer list
    with mock.patch.dict(OPS, {op.name: op}):
        yield


def record(overload, lower, **fields):
    return Op(overload.partition(".")[0], lower, (overload,), (torch.float32,), (), None, **fields)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """A file, since Triton reads a kernel's source."""
    page = (ROOT / "docs/adding-an-op.md").read_text()
    path = tmp_path_factory.mktemp("docs") / "example.py"
    path.write_text("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    return path


@pytest.fixture(scope="module")
def documented(example):
    return runpy.run_path(str(example))["FREXP"]


@pytest.fixture
def frexp(documented):
    with listed(documented):
        yield documented


def test_the_op_in_the_docs_gives_both_of_atens_results(frexp):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16, device=DEVICE).view(torch.half)
    for tensor in every, every.view(256, 256).T[::2], every[7], every[:0]:
        with accelerated("frexp", force=False):
            results = tensor.frexp()
        options = {"rtol": 0, "atol": 0, "equal_nan": True, "check_stride": True}
        torch.testing.assert_close(tuple(results), tuple(tensor.frexp()), **options)


@pytest.mark.gate
def test_the_pointwise_op_in_the_docs(example):
    x = random_tensor((5, 9), torch.bfloat16).T[::2]
    with listed(runpy.run_path(str(example))["CEIL"]), accelerated("ceil"):
        result = x.ceil()
    assert_same_bits(result, x.ceil())


def test_two_outs_are_written_and_each_is_checked(frexp):
    tensor = random_tensor((3, 4), torch.half)
    outs = torch.zeros_like(tensor), torch.zeros_like(tensor, dtype=torch.int32)
    with declined("frexp", "out has another dtype or device"), pytest.raises(RuntimeError):
        torch.frexp(tensor, out=(outs[0], outs[1].long()))
    assert not outs[0].any()
    with declined("frexp", "out overlaps an input"), contextlib.suppress(RuntimeError):
        torch.frexp(tensor, out=(outs[1].view(-1).view(torch.half)[:12].view(3, 4), outs[1]))
    with accelerated("frexp"):
        results = torch.frexp(tensor, out=outs)
    assert all(result is out for result, out in zip(results, outs, strict=True))
    torch.testing.assert_close(outs, tuple(tensor.frexp()), rtol=0, atol=0)


def test_verify_compares_each_result(frexp, monkeypatch, fresh_plans):
    def wrong(plan, source):
        mantissas, exponents = lower(plan, source)
        plan.add(Fill(exponents.slot, 99))
        return mantissas, exponents

    monkeypatch.setattr(verify, "wanted", True)
    monkeypatch.setattr(verify, "mismatches", [])
    lower, tensor = frexp.lower, random_tensor((3, 4), torch.half)
    with accelerated("frexp"):
        tensor.frexp()
    monkeypatch.setitem(vars(frexp), "lower", wrong)
    with tto.enable(), pytest.raises(verify.MismatchError, match="4 of 4 elements of int32"):
        tensor[0].frexp()


@pytest.mark.gate
@pytest.mark.exhaustive
def test_the_gate_builds_typed_entries_for_two_results(example, tmp_path):
    output = run_script(
        f"""
        import runpy
        from torch_tritonops.families import OPS

        OPS["frexp"] = runpy.run_path({str(example)!r})["FREXP"]
        warnings.filterwarnings("error", "torch_tritonops")
        x = torch.tensor([12.0], dtype=torch.half, device=DEVICE)
        with tto.enable() as report:
            outs = torch.frexp(x + x, out=x.frexp())
        print(*(each.item() for each in (*outs, *x.frexp())), report["frexp"].accelerated)
        """,
        TORCH_TRITONOPS_CACHE_DIR=tmp_path,
    )
    assert output == "0.75 5 0.75 4 2\n"


def test_an_output_that_is_not_wanted_is_none():
    def lower(plan, gradient, *rest):
        return [plan_contiguous(plan, gradient) if wanted else None for wanted in rest[-2]]

    x, op = random_tensor((2, 3)), record("batch_norm_backward", lower)
    for mask in [True, False, True], [False, True, False], [False] * 3:
        with listed(op), accelerated(op.name):
            results = aten.batch_norm_backward(x, x, *[x[0]] * 5, True, 1e-5, mask, x[0])
        assert [each is not None and each.equal(x) for each in results] == mask
        assert [each is not None for each in results] == mask


@triton.jit
def store_scalar(target, word):
    tl.store(target, from_word(word, tl.float32))


def test_inputs_are_updated_in_place_with_scalars_from_each_call(fresh_plans):
    def lower(plan, x, weight, bias, mean, variance, training, momentum, eps):
        for statistic, scalar in (mean, momentum), (variance, eps):
            arguments = Arguments(integer_bits(0, 0), 1, Tile(1, 1))
            pointer = arguments.pointer(plan.update(statistic))
            word = arguments.scalar(plan.read(scalar, torch.float32))
            plan.add(arguments.launch(store_scalar, pointer, word))
        return [plan_contiguous(plan, each) for each in (x, mean, variance)]

    op = record("_native_batch_norm_legit", lower, scalars=("momentum", "eps"))
    x, statistics = random_tensor((4, 1)), torch.zeros(2, 4, device=DEVICE)[:, :1]
    for scalars in [0.5, 0.25], [-0.0, 3.0], [0.0, torch.inf]:
        with listed(op), tto.enable(include=op.name) as report:
            _, *saved = aten._native_batch_norm_legit(x, None, None, *statistics, True, *scalars)
            assert report[op.name].accelerated == 1
        assert_same_bits(statistics[:, 0], torch.tensor(scalars))
        assert torch.stack(saved).equal(statistics)
    assert routes.choose().cached_plans() == 1
    with listed(op), declined(op.name, "out overlaps an input"):
        aten._native_batch_norm_legit(x, None, None, x[0], statistics[1], True, 0.5, 0.25)


@pytest.mark.parametrize(
    ("op", "call"),
    [
        ("constant_pad_nd", lambda x, ids, value: F.pad(x, (1, 2), value=value)),
        ("scatter", lambda x, ids, value: x.scatter(0, ids[:, None], value)),
        ("index_add", lambda x, ids, value: x.index_add(0, ids, x, alpha=value)),
    ],
    ids=["pad", "scatter", "index_add"],
)
def test_a_new_scalar_needs_no_new_plan(op, call, fresh_plans):
    inputs = whole_numbers((3, 4), torch.half), torch.tensor([2, 0, 1], device=DEVICE)
    for value in 2.0, -0.0, 0.0, 0.5:
        with tto.enable(include=op, force=True) as report:
            result = call(*inputs, value)
        assert report[op].accelerated == 1
        assert_same_bits(result, call(*inputs, value))
    with tto.enable(include=op, force=True) as report, contextlib.suppress(RuntimeError):
        call(*inputs, 1e30)
    assert routes.choose().cached_plans() == 1
    assert report[op].accelerated or report[op].declined == {"the scalar does not fit the dtype": 1}


def test_steps_of_each_type_run_in_order():
    def lower(plan, keys, fill):
        padded = plan.allocate((keys.sizes[0] + 2,), keys.dtype)
        ordered, order = (plan.output(padded.sizes, each) for each in (keys.dtype, torch.int64))
        plan.add(Fill(padded.slot, fill))
        plan_copy(plan, padded.view(keys.sizes, (1,), 1), keys)
        plan.add(Sort(padded.slot, ordered.slot, order.slot))
        return ordered, None, order

    routes.choose()
    keys = torch.tensor([9, 2, 7], dtype=torch.int32, device=DEVICE)
    ordered, nothing, order = routes.execute(Entry(Function("sorted", lower)), keys, 5)
    assert (ordered.tolist(), nothing, order.tolist()) == ([2, 5, 5, 7, 9], None, [2, 0, 4, 3, 1])


@triton.jit
def lowest(SHAPE: tl.constexpr, DTYPE: tl.constexpr):
    return tl.full(SHAPE, float("-inf"), DTYPE)


@triton.jit
def larger(total, term, ELEMENT: tl.constexpr):
    return tl.maximum(total, term)


@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_a_fold_takes_any_reducer(mode):
    windows = Windows.of((7, 8), 3, padding=1, stride=2, mode=mode)

    def lower(plan, matrix):
        image, slides = (
            plan.output((2, 3, 7, 8), matrix.dtype),
            Window.of(*[(n, n) for n in (3, 1, 1, 2)]).slides,
        )
        maximum = Reducer(lowest, larger, SUM.finish, absent=-torch.inf)
        plan_fold(plan, image, matrix, Folding(Window(slides, mode), reducer=maximum))
        return image

    routes.choose()
    matrix = random_tensor(windows.matrix_shape(2, 3))
    result = routes.execute(Entry(Function("max_fold", lower)), matrix)
    expected = torch.full((1 + result.numel(),), -torch.inf)
    expected.scatter_reduce_(0, windows.sources(2, 3).flatten(), matrix.cpu().flatten(), "amax")
    assert_same_bits(result.flatten(), expected[1:])


@pytest.mark.parametrize(
    ("overload", "scalars", "why"),
    [
        ("equal", (), "must return only tensors"),
        ("unbind_copy.int", (), "must return only tensors"),
        ("t", (), "returns a view"),
        ("clone", (), "has an argument that no key can hold"),
        ("bernoulli", (), "has an argument that no key can hold"),
        ("tile", ("dims",), "has no such scalar"),
    ],
)
def test_a_schema_that_no_plan_can_serve_is_refused_at_registration(overload, scalars, why):
    op = record(overload, None, scalars=scalars)
    with listed(op), pytest.raises(TypeError, match=f"cannot override aten::{overload}.*{why}"):
        tto.install(include=op.name)
    kernels = torch._C._dispatch_dump(f"aten::{overload}")
    assert not re.search(f"^{DEVICE.upper()}.*tritonops", kernels, re.MULTILINE)
    assert not tto.is_enabled()
