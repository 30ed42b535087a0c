"""Which calls share a kernel, and what that spares."""

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from benchmarks.chains import ROWS
from tests.fusion.support import chains_of, check, fused_calls, scope
from tests.support import DEVICE
from tests.support.checks import run_script, variants_loaded
from tests.support.sanitizer import sanitized
from tests.support.tensors import assert_same_bits, random_bits, random_tensor
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.verify import MismatchError
from torch_tritonops.families.expressions.fusion import composition

pytestmark = pytest.mark.gate


def rms_norm(x):
    wide = x.float()
    return (wide * (wide.square().mean(-1, True) + 1e-6).rsqrt()).to(x.dtype)


# Each takes two tensors of (6, 10, 16), and is one kernel.
WHOLE = {
    "arithmetic": lambda x, y: (x * y + 1).tanh(),
    "casts": lambda x, y: x.half().float().clone().bfloat16(),
    "a fill": lambda x, y: torch.full_like(x, 3) * y + torch.zeros(16, device=DEVICE),
    "in place": lambda x, y: (x * 2).add_(y).relu_(),
    "into memory": lambda x, y: y.cummax(0).values[1:].add_(x[1:] * 2),
    "two results": lambda x, y: (z := x + y, z.float().exp()),
    "two branches": lambda x, y: (x * y, x.exp()),
    "a transpose": lambda x, y: (x + y).transpose(0, 2).contiguous(),
    "a reshape": lambda x, y: ((x + y[:, :1]).view(60, 4, 4) * 2).flatten() + 1,
    "halves": lambda x, y: torch.mul(*(x + y).chunk(2, -1)),
    "cat": lambda x, y: torch.cat([-x[..., 8:], x[..., :8]], -1) * y,
    "stack": lambda x, y: torch.stack([x * 2, y.exp()], 1),
    "rolls": lambda x, y: (x + y).roll(3, 1).roll(-1, 1) + x.roll(1, 2),
    "a flip": lambda x, y: (x * 2).flip(0, 2) + y,
    "padding": lambda x, y: F.pad(F.pad(x + y, (1, 2), value=1), (0, 0, 3, 0)) * 2,
    "a slice of padding": lambda x, y: F.pad(x + y, (4, 4))[..., 2:10] * 2,
    "rms norm": lambda x, y: rms_norm(x + y),
    "layer norm": lambda x, y: F.layer_norm((x + y).float(), (16,)).bfloat16(),
    "softmax": lambda x, y: (x / 8).masked_fill(y < 0, -9).float().softmax(-1).bfloat16(),
    "a sum beside a result": lambda x, y: (z := x * y, z.sum((0, 1))),
    "after a sum": lambda x, y: (x * y).sum(-1).sqrt() + 1,
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_chain_is_one_kernel(name):
    x, y = (random_tensor((6, 10, 16), torch.bfloat16) for _ in range(2))
    report = check(lambda: WHOLE[name](x, y))
    assert len(chains_of(report)) == 1, report
    assert all(each.fused == each.accelerated for each in report.values()), report


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", ROWS)
def test_the_benchmarks_chains(name):
    chain = ROWS[name]
    if DEVICE == "cpu" and sum(each.numel() for each in chain.inputs(1)) > 2**20:
        pytest.skip("too large for the interpreter")
    with torch.device(DEVICE):
        step = chain.step(3 if DEVICE == "cuda" else 1)
    check(step)


def test_a_nan_loses_its_payload_as_it_does_unfused():
    x = random_bits((4096,), torch.bfloat16)
    check(lambda: (x.float().bfloat16(), x.float().half().clone(), x.clone().flip(0)))


@pytest.mark.interpreter
def test_a_cat_of_cats_reads_only_its_input():
    x = random_tensor((3, 8, 16))

    def run():
        return torch.cat([torch.cat([x, x], 2)] * 2, 1)

    assert chains_of(check(run)) == ["cat+cat"]
    with sanitized() as accesses, scope():
        result = run()
    accesses.assert_within([x], result)


def test_a_dead_result_is_not_stored():
    x = random_tensor((40, 32))
    with sanitized() as accesses, scope():
        result = ((x * 2).exp() + x).tanh()
    accesses.assert_within([x], result)
    accesses.assert_wrote_once(result)


@pytest.mark.gpu
def test_a_dead_result_is_not_allocated():
    x = random_tensor((2**20,))
    for _ in range(2):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with scope():
            result = ((x * 2).exp() + x).tanh()
        peak = torch.cuda.max_memory_allocated() - before
        del result
    assert peak == x.nbytes


def test_an_op_on_other_memory_ends_no_chain():
    x, weight = random_tensor((8, 16)), random_tensor((16, 16))
    assert chains_of(check(lambda: F.silu(x @ weight) * (x @ weight.T))) == ["silu+mul"]


def test_the_branches_of_a_backward_pass_are_added_in_the_kernel():
    x, seed = random_tensor((8, 16)).requires_grad_(), random_tensor((8, 16))
    with tto.disable():
        y = x.sin() * x + x.tanh()
    (chain,) = chains_of(check(lambda: torch.autograd.grad(y, x, seed, retain_graph=True)))
    assert chain.count("add") == 2


def test_costly_work_is_not_repeated_by_a_broadcast():
    x, row = random_tensor((1024, 512)), random_tensor((512,))
    assert chains_of(check(lambda: x * (row * 2).sin() + (row + 1))) == ["mul+add+add", "mul+sin"]


def test_a_kernel_that_would_take_long_to_compile_is_split():
    inputs = [random_tensor((64,)) for _ in range(4)]

    def run():
        kept = [(inputs[0] * 2 + each).tanh() for each in inputs]
        return kept, [(x * y).sin().exp().sum() for x, y in zip(kept, inputs, strict=True)]

    assert max(each.count("sum") for each in chains_of(check(run))) < len(inputs)


def test_a_long_run_of_ops_is_flushed_in_parts():
    inputs = [random_tensor((8, 16)) for _ in range(30)]

    def run():
        total = inputs[0]
        for each in inputs * 4:
            total = total * 0.5 + each
        return total

    assert fused_calls(check(run)) > 200


def test_a_known_chain_at_a_new_size_needs_no_python_and_no_kernel():
    def run(rows):
        with scope():
            return rms_norm(random_tensor((rows, 64), torch.bfloat16) * 2)

    with variants_loaded() as variants:
        run(40), run(40)
        before, known = routes.choose().new_shapes().by_python, len(variants)
        run(44), run(56)
    assert (routes.choose().new_shapes().by_python, len(variants)) == (before, known)


def test_a_small_chain_earns_its_kernel_by_recurring(fresh_plans):
    x = random_tensor((8, 16))
    with tto.enable(fuse=True, compile="wait") as first:
        results = [(x * 2 + 1).cumsum(0)]
    with tto.enable(fuse=True, compile="wait") as later:
        results += [(x * 2 + 1).cumsum(0) for _ in range(300)]
    assert (first["mul"].fused, later["mul"].fused > 0) == (0, True)
    assert_same_bits(results[-1], results[0])


def test_a_call_that_nothing_joins_is_soon_not_held_there_but_still_is_elsewhere(fresh_plans):
    x = random_tensor((8, 16))

    def step():
        (x * 2).data_ptr()
        (x * 2 + 1).data_ptr()

    def flushes(steps):
        with torch.autograd.profiler.profile() as profile:
            for _ in range(steps):
                step()
        return [each.name for each in profile.function_events].count("tritonops::flush")

    with scope(force=False):
        assert flushes(10) == 20
    with tto.enable(mode="max", fuse=True, compile="wait") as report:
        assert flushes(10) == 10 + 1  # the first call of a block is at a site of its own
        assert flushes(100) > 100
    assert chains_of(report) == ["mul+add"] * 110


def test_a_chain_whose_kernel_is_not_loaded_runs_one_by_one():
    x = random_tensor((3, 5, 7), torch.half)
    expected = (x * 3).abs().neg() - x
    with scope(compile=False) as report:
        result = (x * 3).abs().neg() - x
    assert_same_bits(result, expected)
    assert not fused_calls(report)


def test_a_chain_is_split_where_one_kernel_would_raise_the_peak_of_memory():
    """Each result is kept, so only the input's memory can be spared, and only if it has died."""
    output = run_script("""
        from tests.fusion.support import chains_of, scope
        def step(is_kept):
            inputs = [torch.randn(2**19, device=DEVICE)]
            with scope() as report:
                first = (inputs[0] if is_kept else inputs.pop()) * 2
                second = first + 1
                third = second.abs()
            assert third.equal((first + 1).abs())
            print(*chains_of(report))
        step(False), step(True)
        if DEVICE == "cuda":
            torch.empty(2**24, device=DEVICE)
            step(False)
    """)
    assert output.split() == ["add+abs", *["mul+add+abs"] * (2 if DEVICE == "cuda" else 1)]


def test_an_op_that_is_off_is_not_held():
    x = random_tensor((8, 16))
    assert chains_of(check(lambda: (x * 2 + 1).softmax(1).exp(), mode="default")) == ["mul+add"]
    assert chains_of(check(lambda: (x * 2 + 1).exp(), exclude="exp")) == ["mul+add"]


def test_a_number_is_read_when_the_op_is_called():
    def run():
        number = torch.tensor(2.0)
        result = random_tensor((8, 16)) * number + 1
        number.fill_(5)
        return result

    check(run)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + x[:, :3],
        lambda x: x[1:].add_(x[:-1]),
        lambda x: x.int().add_(x),
        lambda x: x.half().masked_fill(x > 0, 1e9),
        lambda x: x.sum(5),
        lambda x: x.clone(memory_format=torch.channels_last),
        lambda x: x.view(7, -1),
        lambda x: torch.zeros(-1, device=DEVICE),
    ],
)
def test_an_error_is_raised_by_the_call_that_raises_it_natively(call):
    x = random_tensor((8, 16))
    with pytest.raises((RuntimeError, IndexError)) as native:
        call(x * 2)
    with scope():
        held = x * 2
        with pytest.raises(native.type) as ours:
            call(held)
    assert str(ours.value).splitlines()[0] == str(native.value).splitlines()[0]
    assert_same_bits(held, x * 2)


def test_the_report_lists_chains_and_what_ended_them():
    x = random_tensor((8, 16))
    report = check(lambda: [(x * 2 + 1) @ x.T for _ in range(3)])
    own = report.to_dict()
    assert own["chains"] == [{"ops": "mul+add", "launches": 3, "ended_by": {"mm": 3}}]
    assert (own["ops"]["mul"]["fused"], report["add"].fused) == (3, 3)
    assert str(report).splitlines()[-1].split() == ["3", "mm", "mul+add"]


def test_the_profiler_and_compare_name_a_chain_by_its_ops():
    x = random_tensor((256, 64))
    comparison = tto.compare(lambda: (x * 2 + 1).cumsum(0), steps=2, fuse=True).to_dict()
    (row,) = (each for each in comparison["ops"] if each["op"] == "mul+add")
    assert row["accelerated"] == 1
    assert DEVICE == "cpu" or row["enabled_ms"] > 0
    with torch.autograd.profiler.profile() as profile, scope():
        result = x * 2 + 1
    assert "tritonops::fused mul+add" in [each.name for each in profile.function_events]
    assert_same_bits(result, x * 2 + 1)


def test_a_profile_that_records_shapes_has_the_right_ones_and_ends_no_chain():
    x = random_tensor((256, 64))
    with torch.autograd.profiler.profile(record_shapes=True) as profile, scope() as report:
        result = ((x * x)[:100] + x[:1]).relu()
    assert chains_of(report) == ["mul+add+relu"]
    add = next(each for each in profile.function_events if each.name == "aten::add")
    assert add.input_shapes[:2] == [[100, 64], [1, 64]]
    assert_same_bits(result, ((x * x)[:100] + x[:1]).relu())


def test_compare_computes_what_a_step_returns():
    x = random_tensor((8, 64))
    comparison = tto.compare(lambda: x * 2 + 1, steps=2, fuse=True, force=True).to_dict()
    assert {each["op"]: each["accelerated"] for each in comparison["ops"]}["mul+add"] == 1


def test_verify_compares_a_fused_kernel_with_its_calls():
    x = random_tensor((8, 16))
    with scope(verify=True) as report:
        result = (x * 2).add_(1)
    assert (report["mul"].fused, report["mul"].verified > 0) == (1, True)
    assert_same_bits(result, x * 2 + 1)


def test_verify_finds_a_fused_kernel_that_differs(monkeypatch, fresh_plans):
    x = random_tensor((8, 16))
    monkeypatch.setattr(composition, "_cast", lambda value, dtype: value * value)
    with pytest.raises(MismatchError, match="_to_copy"), scope(verify=True):
        result = x.half().float()
    assert_same_bits(result, x.half().float())
