"""Nothing sees a held result, or changes a held op's input, before the flush."""

import copy
import ctypes
import functools
import io
import os
import pickle
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from tests.fusion.support import assert_same, check, fused_calls, scope
from tests.support import DEVICE
from tests.support.checks import python, run_script
from tests.support.tensors import random_tensor
from torch_tritonops.core.device.language import tl, triton
from torch_tritonops.dispatch.fusion import holdable
from torch_tritonops.dispatch.gate import compilation

pytestmark = pytest.mark.gate

KEY = torch._C._dispatch_key_parse("Fake")
EXTENSION = """
#include <ATen/core/Tensor.h>
extern "C" const void* pointer_of(c10::TensorImpl* given, int how) try {
  const at::Tensor x(c10::intrusive_ptr<c10::TensorImpl>::reclaim_copy(given));
  if (how == 4) return x.unsafeGetTensorImpl()->unsafe_storage().data();
  if (how < 2) return how ? x.const_data_ptr<float>() : x.const_data_ptr();
  return how == 2 ? x.data_ptr<float>() : x.data_ptr();
} catch (const c10::Error&) {
  return nullptr;
}
"""


@pytest.fixture(scope="module")
def pointer_of(tmp_path_factory):
    """A C++ extension that takes a tensor's pointer, with no op."""
    folder, root = tmp_path_factory.mktemp("extension"), Path(torch.__file__).parent
    (folder / "own.cpp").write_text(EXTENSION)
    flags = "-std=c++20", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib", "-o", "own.so"
    command = *compilation.compiler(), *flags, "own.cpp", "-lc10", "-ltorch_cpu"
    python("-c", f"import subprocess; subprocess.check_call({command})", cwd=folder)
    function = ctypes.CDLL(str(folder / "own.so")).pointer_of
    function.argtypes, function.restype = (ctypes.c_void_p, ctypes.c_int), ctypes.c_void_p
    return lambda tensor, how: function(tensor._cdata, how)


def move(target, source):
    """Copy a float between two addresses, behind PyTorch's back."""
    if DEVICE == "cpu":
        return ctypes.memmove(target, source, 4)
    pointers = ctypes.c_void_p(target), ctypes.c_void_p(source)
    assert not ctypes.CDLL("libcuda.so.1").cuMemcpy(*pointers, ctypes.c_size_t(4))


def value_at(address):
    move(ctypes.addressof(value := ctypes.c_float()), address)
    return value.value


def overwrite(address):
    move(address, ctypes.addressof(value := ctypes.c_float(100)))
    return value


@pytest.fixture(scope="module")
def outsider():
    """Runs a function on a thread that is older than fusion, and so passes no barrier."""
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(torch._C._dispatch_tls_is_dispatch_key_included, KEY).result()
        yield lambda function: pool.submit(function).result()


def while_held(action):
    """Return what `action` gives for the held `y = a * b + b`, which is 9, and then `y[0]`."""
    for _ in range(2):  # the first may be the kernel's trial
        own = types.SimpleNamespace()
        own.a, own.b, own.other = (torch.full((8,), x, device=DEVICE) for x in (2.0, 3.0, 0.0))
        own.view = own.a[:]
        with scope() as report:
            own.y = own.a * own.b + own.b
            assert not fused_calls(report)
            seen = action(own), own.y[0].item()
        assert report["mul"].fused
    return seen


@triton.jit
def copy_one(source, target):
    tl.store(target, tl.load(source))


def by_triton(source, target):
    copy_one[(1,)](source, target)
    return target[0].item()


def saved(tensor):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def with_data(target, source):
    target.data = source
    return target


def on_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def by_numpy(x):
    return x.numpy()[0] if DEVICE == "cpu" else value_at(x.__cuda_array_interface__["data"][0])


READS = {
    "an op": lambda x: x.y.cummax(0).values[0].item(),
    "an op of ours that is never held": lambda x: x.y.topk(2).values[0].item(),
    "a list of tensors": lambda x: torch._foreach_abs([x.other, x.y])[1][0].item(),
    "tolist": lambda x: x.y.tolist()[0],
    "print": lambda x: 9 * ("[9., 9." in repr(x.y)),
    "data_ptr": lambda x: value_at(x.y.data_ptr()),
    "a view's pointer": lambda x: value_at(x.y.view(2, 4).T[1:].data_ptr()),
    "the storage": lambda x: value_at(x.y.untyped_storage().data_ptr()),
    "numpy": lambda x: by_numpy(x.y),
    "dlpack": lambda x: torch.from_dlpack(x.y)[0].item(),
    "a capsule": lambda x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x.y))[0].item(),
    "triton": lambda x: by_triton(x.y, x.other),
    "save": lambda x: saved(x.y)[0].item(),
    "pickle": lambda x: pickle.loads(pickle.dumps(x.y))[0].item(),
    "deepcopy": lambda x: copy.deepcopy(x.y)[0].item(),
    "a parameter": lambda x: nn.Parameter(x.y)[0].item(),
    "another dtype": lambda x: x.y.view(torch.int32).view(torch.float32)[0].item(),
    "set_": lambda x: x.other.set_(x.y)[0].item(),
    "a lazy clone": lambda x: torch._lazy_clone(x.y)[0].item(),
    "a list as index": lambda x: x.y[[0, 1]][0].item(),
    "a new thread": lambda x: on_a_new_thread(lambda: x.y.cummax(0).values[0].item()),
    "a sparse tensor": lambda x: x.y.to_sparse().values()[0].item(),
}

WRITES = {
    "an op": lambda x: x.a.normal_(),
    "an op that could be held": lambda x: x.a.mul_(x.b),
    "an old view": lambda x: x.view.fill_(100),
    "out": lambda x: torch.add(x.other, 1, out=x.a),
    "a list of tensors": lambda x: torch._foreach_zero_([x.other, x.a]),
    "data_ptr": lambda x: overwrite(x.a.data_ptr()),
    "triton": lambda x: by_triton(x.other, x.a),
    "a new thread": lambda x: on_a_new_thread(x.a.normal_),
    "deletion": lambda x: (vars(x).update(a=0, view=0), torch.arange(8.0, device=DEVICE)),
    "a storage that shrinks": lambda x: x.a.untyped_storage().resize_(0),
    "a storage that grows": lambda x: x.a.untyped_storage().resize_(4096),
    "a lazy clone": lambda x: (torch._lazy_clone(x.a), x.a.zero_()),
}


@pytest.mark.parametrize("name", READS)
def test_a_read_sees_the_result(name):
    assert while_held(READS[name]) == (9, 9)


@pytest.mark.parametrize("name", WRITES)
def test_a_write_to_an_input_comes_after_the_held_ops(name):
    assert while_held(WRITES[name])[1] == 9


def test_a_thread_that_passes_no_barrier(outsider):
    assert while_held(lambda x: outsider(lambda: x.y[:2].cummax(0)[0][0].item())) == (9, 9)
    assert while_held(lambda x: outsider(lambda: x.a.uniform_(50, 60)))[1] == 9
    assert while_held(lambda x: outsider(lambda: x.a.resize_(4096).zero_()))[1] == 9


@pytest.mark.parametrize(
    "alias",
    [
        lambda x: x.y,
        lambda x: x.y.view(2, 4)[1].unsqueeze(0),
        lambda x: x.y.detach(),
        lambda x: x.y.data,
        lambda x: with_data(x.other, x.y),
    ],
)
def test_an_extension_gets_the_result(pointer_of, alias):
    for how in range(4):
        assert while_held(lambda x, how=how: value_at(pointer_of(alias(x), how))) == (9, 9)


def test_a_read_that_no_hook_sees_finds_no_memory(pointer_of):
    assert while_held(lambda x: pointer_of(x.y, 4)) == (None, 9)


def test_memory_that_another_library_has_is_not_held():
    x = random_tensor((8,))
    with scope() as report:
        foreign, expected = torch.from_dlpack(x), x.cumsum(0)[0].item() * 2
        address, results = foreign.data_ptr(), [x * 2, foreign * 2]
        overwrite(address)
    assert [each[0].item() for each in results] == [expected] * 2
    assert not fused_calls(report)


def perceptron():
    layers = (each for _ in range(3) for each in (nn.Linear(32, 32), nn.SiLU()))
    return nn.Sequential(*layers).to(DEVICE)


def train(model, forward=None):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        (forward or model)(random_tensor((8, 32)) * 2 + 1).mul(3).square().mean().backward()
        optimizer.step()
    return [getattr(each, "_local_tensor", each).detach() for each in model.parameters()]


def checkpointed(use_reentrant):
    model = perceptron()

    def block(x):
        return F.dropout(model(x) * 2 + x).tanh()

    return train(
        model, lambda x: checkpoint(block, x.requires_grad_(), use_reentrant=use_reentrant)
    )


def in_inference_mode():
    with torch.inference_mode():
        x = random_tensor((8, 8))
        return F.linear((x * 2).relu_().T.contiguous().to(torch.half) + 1, x.half())


def under_a_mode():
    seen = []

    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    x = random_tensor((8,)) * 2 + 1
    with Log():
        return (x.detach()[1:] * 2 + 1).sum(), seen


def twice_differentiated():
    x = random_tensor((8,)).requires_grad_()
    (gradient,) = torch.autograd.grad((x.sin() * x).sum(), x, create_graph=True)
    return torch.autograd.grad((gradient * gradient).sum(), x)


def with_a_stolen_gradient():
    x, seen = random_tensor((8,)).requires_grad_(), []
    x.register_hook(lambda gradient: seen.append(gradient.untyped_storage()._cdata))
    (x * 3 * 2).backward(torch.ones_like(x))
    return x.grad, seen == [x.grad.untyped_storage()._cdata]


def on_several_threads():
    shared, inputs = random_tensor((64,)), [random_tensor((64,)) for _ in range(3)]

    def work(x):
        leaf = x.clone().requires_grad_()
        for _ in range(20):
            ((leaf * 2 + shared).tanh() * x).sum().backward()
            x.mul_(0.99).data_ptr()
        return leaf.grad

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(work, inputs)), shared * 2 + 1


def compiled_in_part():
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"
    model, part = perceptron(), torch.compile(lambda x: (x * x.sigmoid()).tanh(), backend=backend)
    return train(model, lambda x: part(model(x) * 2 + 1))


def with_a_condition():
    x = random_tensor((8,)) * 2 + 1
    return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x + 1,)) * 2


PROGRAMS = {
    "training": lambda: train(perceptron()),
    "checkpoints": functools.partial(checkpointed, False),
    "reentrant checkpoints": functools.partial(checkpointed, True),
    "inference mode": in_inference_mode,
    "a dispatch mode": under_a_mode,
    "double backward": twice_differentiated,
    "a stolen gradient": with_a_stolen_gradient,
    "transforms": lambda: torch.vmap(torch.func.grad(lambda x: (x.sin() * x).sum()))(
        random_tensor((4, 8)) * 2
    ),
    "threads": on_several_threads,
    "torch.compile": compiled_in_part,
    "torch.cond": with_a_condition,
}


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_has_the_unfused_results(name):
    check(PROGRAMS[name])


@pytest.mark.sampled(2)
@pytest.mark.parametrize("strategy", ["collectives", "ddp", "fsdp"])
def test_distributed_training(strategy):
    output = run_script(f"""
        import torch.distributed as dist
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
        from tests.fusion.test_barrier import check, perceptron, random_tensor, train

        def collectives():
            x, gathered = random_tensor((64,)) * 2 + 1, torch.zeros(64, device=DEVICE)
            dist.all_reduce(x, async_op=True).wait()
            dist.all_gather_into_tensor(gathered, x * 3 + 1)
            return x, gathered + 1

        def ddp():
            return train(torch.nn.parallel.DistributedDataParallel(perceptron()))

        def fsdp():
            model, policy = perceptron(), MixedPrecisionPolicy(torch.bfloat16, torch.float32)
            for each in *model[::2], model:
                fully_shard(each, mesh=mesh, mp_policy=policy)
            return train(model)

        backend = "nccl" if DEVICE == "cuda" else "gloo"
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
        mesh = init_device_mesh(DEVICE, (1,))
        check({strategy})
        print("the same", flush=True)
        __import__("os")._exit(0)
    """)
    assert output.endswith("the same\n")


def keep_the_gpu_busy():
    torch.cuda._sleep(50_000_000)


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["event", "generic event", "wait_stream", "synchronize", "query"])
def test_another_stream_sees_the_result_once_it_has_waited(how):
    def run():
        x, side, main = random_tensor((2**16,)), torch.cuda.Stream(), torch.cuda.current_stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            keep_the_gpu_busy()
            y = x * 2 + 1
        if "event" in how:
            (event := torch.cuda.Event() if how == "event" else torch.Event()).record(side)
            event.wait(main)
        elif how == "wait_stream":
            main.wait_stream(side)
        elif how == "synchronize":
            side.synchronize()
        while how == "query" and not side.query():
            pass
        return y.sort()[0].cpu()

    check(run)


@pytest.mark.gpu
def test_a_gradient_that_crosses_streams_keeps_its_memory_until_it_is_used():
    def run():
        x, side = random_tensor((2**16,)).requires_grad_(), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        early = (x * 5).roll(1).sort()[0]  # whose backward takes any memory that was freed too soon
        with torch.cuda.stream(side):
            far = x.sort()[0]
            far.grad_fn.register_prehook(lambda _: keep_the_gpu_busy())
        torch.cuda.current_stream().wait_stream(side)
        total = ((far * 2 + 1).tanh() + early).sum()
        return torch.autograd.grad(total, x)

    check(run)


@pytest.mark.gpu
def test_a_graph_captures_its_own_ops_and_a_replay_comes_after_held_ones():
    def run():
        x, graph = random_tensor((64,)), torch.cuda.CUDAGraph()
        before = (x * 2 + 1).cumsum(0), x * 3 - 1
        with torch.cuda.graph(graph):
            y = x * 2 + 1
        x.add_(1)
        graph.replay()
        first = y * 2 + x  # the next replay overwrites `y`
        graph.replay(), x.add_(1), graph.replay()
        return before, first, y.clone()

    check(run)


@pytest.mark.gpu
def test_without_memory_the_results_that_are_owed_raise_and_the_program_goes_on():
    output = run_script("""
        from tests.fusion.support import scope
        x = torch.ones(2**14, device=DEVICE)
        torch.cuda.set_per_process_memory_fraction(2**29 / torch.cuda.mem_get_info()[1])
        with scope():
            small, large = x * 2 + 1, x[:, None] * x + 1
            for action in torch.cuda.synchronize, large.data_ptr, large.sum:
                try:
                    action()
                except RuntimeError as error:
                    print(type(error).__name__, "out of memory" in str(error))
            print(small[0].item(), (x * 2 + 2)[0].item())
    """)
    assert output.splitlines() == ["OutOfMemoryError True", *["RuntimeError True"] * 2, "3.0 4.0"]


def test_a_block_that_ends_by_an_exception_leaves_its_results():
    x = random_tensor((8,))
    with pytest.raises(KeyError), scope():  # noqa: PT012
        y = x * 2 + 1
        raise KeyError
    assert not torch._C._dispatch_tls_is_dispatch_key_included(KEY)
    assert_same(y, x * 2 + 1)


def test_an_interrupt_in_a_flush_loses_no_result(fresh_plans):
    x, interrupt = random_tensor((8,)), mock.Mock(side_effect=KeyboardInterrupt)
    with scope():
        y = x * 2 + 1
        with (
            mock.patch.object(holdable, "lower_chain", interrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            y.data_ptr()
    assert_same(y, x * 2 + 1)


def test_a_fork_finds_nothing_held():
    def fork(own):
        if not (child := os.fork()):
            os._exit(int(own.y[0].item()) if DEVICE == "cpu" else int((torch.ones(9) * 1).sum()))
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert while_held(fork) == (9, 9)


def test_fusion_that_began_inside_a_guard_or_on_another_thread_reaches_the_main_one():
    output = run_script("""
        import threading
        x = torch.ones(8, device=DEVICE)

        def in_a_guard():
            with torch.inference_mode():
                tto.install(fuse=True, force=True)

        def elsewhere():
            (thread := threading.Thread(target=in_a_guard)).start(), thread.join()

        for install in in_a_guard, elsewhere:
            install()
            before = tto.report()["mul"].fused
            results = [(x * 2 + 1).tolist()[0] for _ in range(4)]
            tto.uninstall()
            print(results, tto.report()["mul"].fused > before)
    """)
    assert output == "[3.0, 3.0, 3.0, 3.0] True\n" * 2


def test_without_a_hook_it_warns_once_and_does_not_fuse():
    output = run_script("""
        other = torch.library.Library("_", "IMPL")
        other.fallback(torch.library.fallthrough_kernel, "Fake")
        with warnings.catch_warnings(record=True) as caught:
            for _ in range(2):
                with tto.enable(fuse=True, force=True) as report:
                    y = torch.ones(8, device=DEVICE) * 2 + 1
        print(y[0].item(), report["mul"].fused, *[each.message for each in caught])
    """)
    assert output.startswith("3.0 0 torch_tritonops does not fuse")
    assert output.count("another library uses its dispatch key") == 1
