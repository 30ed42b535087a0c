"""What the native gate does that the Python path does not."""

import sys
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import forget_plans, run_script
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops.dispatch import routes
from torch_tritonops.dispatch.gate import binding
from torch_tritonops.runtime import executor

pytestmark = pytest.mark.gate

# Overrides an op that the package does not know, and so has no typed entry for.
OVERRIDE = """
        from torch_tritonops.dispatch import routes
        from torch_tritonops.families import OPS
        from torch_tritonops.core.record import Op
        from torch_tritonops.families.expressions.plan import plan_contiguous
        from torch_tritonops.core.plan import Decline

        def override(name, overloads, lower):
            routes.choose()
            OPS[name] = Op(name, lower, overloads, (torch.float32,), (), None)
            tto.install(include=name)
"""


def test_a_new_op_needs_no_cpp():
    output = run_script(
        OVERRIDE
        + """
        def lower(plan, matrix):
            return plan_contiguous(plan, matrix.view(matrix.sizes[::-1], matrix.strides[::-1]))

        override("t_copy", ("t_copy", "t_copy.out"), lower)
        x, out = torch.randn(3, 5, device=DEVICE), torch.empty(5, 3, device=DEVICE)
        print(torch.t_copy(x).equal(x.T), torch.t_copy(x, out=out) is out, out.equal(x.T))
        print(torch.t_copy(x.double()).equal(x.T.double()), tto.report()["t_copy"])
        """
    )
    counts = "Counts(accelerated=2, declined={'torch.float64 is not supported': 1})"
    assert output == f"True True True\nTrue {counts}\n"


def test_the_key_tells_every_kind_of_argument_apart():
    output = run_script(
        OVERRIDE
        + """
        def shown(argument):
            if hasattr(argument, "sizes"):
                return list(argument.sizes)
            return tuple(map(shown, argument)) if type(argument) is tuple else argument

        def lower(plan, *arguments):
            print(*(repr(shown(argument)) for argument in arguments[1:] or arguments))
            raise Decline("only looking")

        x, aten = torch.ones(2, 3, device=DEVICE), torch.ops.aten
        for _ in range(2):
            override("eq", ("eq.Scalar",), lower)
            for scalar in 1, 1.0, True, 0.0, -0.0, 1 + 2j:
                aten.eq.Scalar(x, scalar)
            override("div", ("div.Tensor_mode",), lower)
            for mode in "floor", "trunc", None:
                torch.div(x, x[0], rounding_mode=mode)
            override("block_diag", ("block_diag",), lower)
            torch.block_diag(x, x[0])
            override("_unsafe_index", ("_unsafe_index.Tensor",), lower)
            aten._unsafe_index(x, [None, torch.zeros(4, dtype=torch.int64, device=DEVICE)])
            override("roll", ("roll",), lower)
            x.roll((1, 2), (0, 1)), x.roll(1)
        """
    )
    assert output.splitlines() == [
        *("1", "1.0", "True", "0.0", "-0.0", "(1+2j)"),
        *("[3] 'floor'", "[3] 'trunc'", "[3] None"),
        "([2, 3], [3])",
        "(None, [4])",
        *("(1, 2) (0, 1)", "(1,) ()"),
    ]


def test_boxed_and_typed_callers_share_a_plan():
    columns = random_tensor((1, 8, 9))
    forget_plans()
    with tto.enable(include="col2im") as report, torch.inference_mode():
        columns = columns.clone()  # with no autograd kernel above it, `torch.ops` stays boxed
        boxed = torch.ops.aten.col2im(columns, (4, 4), 2, 1, 0, 1)
        assert_same_bits(boxed, F.fold(columns, 4, 2))
    assert (report["col2im"].accelerated, routes.choose().cached_plans()) == (2, 1)


@pytest.mark.parametrize(
    "kind", ["off", "declined", pytest.param("accelerated", marks=pytest.mark.gpu)]
)
def test_a_cached_call_runs_no_python(kind):
    tensor = random_tensor((4, 4))
    out = torch.empty(1, 4, 8 if kind == "declined" else 4, device=DEVICE)
    out = out[..., ::2] if kind == "declined" else out
    events = []
    with tto.enable(), tto.enable(exclude="unsqueeze_copy" if kind == "off" else None) as report:
        torch.unsqueeze_copy(tensor, 0, out=out)
        sys.setprofile(lambda frame, event, argument: events.append(event))
        torch.unsqueeze_copy(tensor, 0, out=out)
        sys.setprofile(None)
    assert "call" not in events
    counts = report["unsqueeze_copy"]
    assert (counts.accelerated, sum(counts.declined.values())) == {
        "off": (0, 0),
        "declined": (0, 2),
        "accelerated": (2, 0),
    }[kind]


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_cached_calls_go_on_while_another_thread_keeps_the_gil(compile):
    output = run_script(f"""
        import sys, threading, time

        loop = torch.jit.CompilationUnit('''
        def loop(x: Tensor, calls: int):
            for _ in range(calls):
                x = torch.unsqueeze_copy(x, 0)[0]
            return x
        ''').loop

        def calls():
            counts = tto.report()["unsqueeze_copy"]
            return counts.accelerated if {compile} else sum(counts.declined.values())

        def run(count):
            with torch.jit.optimized_execution(False):
                loop(x, count)

        x = torch.ones(4, 4, device=DEVICE)
        tto.install(compile={compile})
        run(10)
        thread = threading.Thread(target=run, args=(100_000,))
        thread.start()
        while calls() < 100:  # past the first iteration, whose `x` Python owns
            time.sleep(0.001)
        sys.setswitchinterval(1000)
        deadline = time.monotonic() + 60
        while calls() < 100_010 and time.monotonic() < deadline:
            pass
        print(calls())
    """)
    assert output == "100010\n"


@pytest.mark.gpu
def test_an_unknown_launch_convention_warns_once_and_launches_through_python():
    output = run_script("""
        from torch_tritonops.runtime import compiler

        compiler._PLAIN["a_field_that_triton_dropped"] = 0
        image = torch.randn(2, 3, 8, 8, device=DEVICE)
        expected = [F.unfold(image, kernel) for kernel in (2, 3, 3)]
        with warnings.catch_warnings(record=True) as caught, tto.enable() as report:
            warnings.simplefilter("always")
            results = [F.unfold(image, kernel) for kernel in (2, 3, 3)]
        print(all(map(torch.equal, results, expected)), report["im2col"].accelerated)
        print(*(str(each.message)[:34] for each in caught))
    """)
    assert output == "True 3\ntorch_tritonops does not recognise\n"


def _calls_by_name():
    image, weight = random_tensor((2, 8, 6, 6)), random_tensor((4, 8, 3, 3))
    plan = tto.Im2ColPlan.select(tto.Im2ColDescriptor(2, 8, (6, 6), 3))
    columns, index = random_tensor(plan.output_shape), torch.arange(6, device=DEVICE)
    return {
        "unfold": lambda: tto.functional.unfold2d(image, 3),
        "fold": lambda: tto.functional.fold2d(columns, 6, 3),
        "conv": lambda: tto.functional.conv2d(image, weight, stride=2),
        "offsets": lambda: tto.functional.offsets(index, (2, 3), (1, 2)),
        "plan": lambda: plan.run(image, columns),
    }


@pytest.mark.parametrize("name", ["unfold", "fold", "conv", "offsets", "plan"])
def test_a_function_is_planned_once_and_run_by_the_gate(name, fresh_plans):
    call = _calls_by_name()[name]
    with mock.patch.object(executor.Call, "run", None):
        first = call().clone()
        with mock.patch.object(binding, "plan_call", None):
            assert_same_bits(call(), first)
    assert routes.choose().cached_plans() == 1


def test_a_call_goes_on_natively_while_python_waits_for_it():
    """As under DDP, whose hooks copy under a lock that the GIL's holder may be waiting for."""
    output = run_script(
        """
        import ctypes, sys, threading, time

        copy_later = torch.jit.CompilationUnit('''
        def copy_later(target: Tensor, source: Tensor, state: Tensor):
            # Views, since touching a tensor that Python owns may take the GIL.
            to, of, flag = target.T, source.T, state[0]
            flag.add_(1)
            while int(flag) < 2:
                pass
            return to.copy_(of), of, flag, target, source, state
        ''').copy_later

        source = torch.randn(5, 7, device=DEVICE).T
        target, state = torch.empty(7, 5, device=DEVICE), torch.zeros(1, dtype=torch.int8)
        flag = ctypes.c_int8.from_address(state.data_ptr())
        tto.install(include="copy_", force=True)
        run = torch.jit.optimized_execution(False)(copy_later.__call__)
        thread = threading.Thread(target=run, args=(target, source, state))
        thread.start()
        while not flag.value:
            time.sleep(0.01)
        sys.setswitchinterval(1000)
        flag.value, deadline = 2, time.monotonic() + 60
        while BUSY not in tto.report()["copy_"].declined and time.monotonic() < deadline:
            pass
        print(tto.report()["copy_"].declined.get(BUSY))
        sys.setswitchinterval(0.005)
        thread.join()
        print(target.equal(source))
    """.replace("BUSY", repr(binding.BUSY))
    )
    assert output == "1\nTrue\n"


def test_python_ends_only_once_a_plan_that_has_begun_is_done():
    output = run_script("""
        import atexit, threading, time
        from torch_tritonops.core.plan import Decline
        from torch_tritonops.families import OPS

        def slowly(*arguments):
            has_begun.set()
            time.sleep(1)
            print("planned")
            raise Decline("too slow")

        def at_the_end():
            print("closed")
            thread.join()  # torch aborts if Python stops a thread that is inside an op
            total = int(F.unfold(image.double(), 3).sum())
            print(total, *tto.report()["im2col"].declined, sep="\\n")

        atexit.register(at_the_end)  # after the gate's own
        image, has_begun = torch.ones(1, 1, 4, 4, device=DEVICE), threading.Event()
        tto.install()
        vars(OPS["im2col"])["lower"] = slowly
        thread = threading.Thread(target=F.unfold, args=(image, 2), daemon=True)
        thread.start()
        has_begun.wait()
    """)
    planned, closed, total, *reasons = output.splitlines()
    assert (planned, closed, total, binding.BUSY in reasons) == ("planned", "closed", "36", True)


@pytest.mark.gpu  # the interpreter's launches need the GIL themselves
def test_verifying_gives_up_where_the_gils_holder_waits_for_the_caller():
    """The main thread keeps the GIL until the op returns, as one that waits for a lock does."""
    script = """
        import ctypes, sys, threading, time

        flip_later = torch.jit.CompilationUnit('''
        def flip_later(x: Tensor, state: Tensor):
            # Views, since touching a tensor that Python owns may take the GIL.
            own, flag = x[0], state[0]
            flag.add_(1)
            while int(flag) < 2:
                pass
            result = own.flip(0)
            flag.add_(1)
            return result, own, flag, x, state
        ''').flip_later

        x, state = torch.arange(3, device=DEVICE)[None], torch.zeros(1, dtype=torch.int8)
        flag, results = ctypes.c_int8.from_address(state.data_ptr()), []
        with tto.enable(include="flip", verify=True) as report:
            x[0].flip(0)
            run = torch.jit.optimized_execution(False)(flip_later.__call__)
            thread = threading.Thread(target=lambda: results.append(run(x, state)[0]))
            thread.start()
            while not flag.value:
                time.sleep(0.01)
            sys.setswitchinterval(1000)
            flag.value, deadline = 2, time.monotonic() + 60
            while flag.value < 3 and time.monotonic() < deadline:
                pass
            print(flag.value)
            sys.setswitchinterval(0.005)
            thread.join()
        print(results[0].tolist(), report["flip"].accelerated, report["flip"].verified)
    """
    assert run_script(script) == "3\n[2, 1, 0] 2 1\n"
