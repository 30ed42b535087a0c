"""Left on in a real program: threads, workers, ranks, compilers, and running out of things."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import torch_tritonops as tto
from tests.support import references
from tests.support.checks import accelerated, finish, python, run_script, start_python, with_imports
from tests.support.tensors import assert_same_bits, random_tensor
from torch_tritonops.runtime import INTERPRETED, backend

GEOMETRY = (2, 2), (1, 1), (0, 0), (2, 2)


def block(image):
    return F.fold(F.unfold(image, *GEOMETRY).sin(), image.shape[-2:], *GEOMETRY)


@pytest.mark.both_routes
def test_eight_threads_call_ops_while_another_toggles_the_switch():
    """In a process of its own, so that the first registration meets running calls too."""
    output = run_script("""
        import sys, threading, time
        from concurrent.futures import ThreadPoolExecutor

        images = [torch.randn(1, 2, 4, 4 + 2 * index, device=DEVICE) for index in range(8)]
        unfolded = [F.unfold(image, 2, stride=2) for image in images]
        stop = threading.Event()

        def call_ops(image, expected):
            while not stop.is_set():
                columns = F.unfold(image, 2, stride=2)
                folded = F.fold(columns, image.shape[2:], 2, stride=2)
                assert columns.equal(expected) and torch.unsqueeze_copy(folded, 0)[0].equal(image)
                time.sleep(0.001)

        wanted = 2000 if DEVICE == "cuda" else 30
        with ThreadPoolExecutor(8) as pool:
            threads = [pool.submit(call_ops, *each) for each in zip(images, unfolded)]
            try:
                while tto.report()["unsqueeze_copy"].accelerated < wanted:
                    assert not any(thread.done() for thread in threads)
                    for switch in tto.enable(), tto.disable(), tto.enable(include="col2im"):
                        with switch:
                            time.sleep(0.0005)
                    tto.install(force=True)
                    time.sleep(0.0005)
                    tto.uninstall()
            finally:
                stop.set()
                print([thread.result() for thread in threads].count(None))
        # `equal` calls `all`. A native op that began with the switch off may copy with it on.
        declined = {(op, why) for op, each in tto.report().items() for why in each.declined}
        print(sorted(each for each in declined if each[0] not in ("all", "copy_")))
    """)
    assert output == "8\n[]\n"


@pytest.mark.both_routes
def test_no_count_is_lost_between_threads():
    tensor = random_tensor((0, 4))
    with accelerated("unsqueeze_copy") as report, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: [torch.unsqueeze_copy(tensor, 0) for _ in range(2000)], range(8)))
    assert report["unsqueeze_copy"].accelerated == 16_000


@pytest.mark.sampled(1)
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(method):
    # A worker's tensors are on the CPU, where only the interpreter's overrides are.
    assert python("-m", "tests.programs.data_loader", method) == f"5 {8 if INTERPRETED else 0}\n"


@pytest.mark.interpreter
@pytest.mark.both_routes
def test_a_fork_while_another_thread_is_inside_a_call():
    output = run_script("""
        import os, threading

        torch.set_num_threads(1)
        image, stop = torch.ones(1, 1, 3, 3), threading.Event()

        def keep_busy():
            while not stop.is_set():
                with tto.enable():
                    F.unfold(image, 2)

        tto.install()
        F.unfold(image, 2)
        thread = threading.Thread(target=keep_busy)
        thread.start()
        for _ in range(5):
            if not (child := os.fork()):
                with tto.enable() as report:
                    os._exit(int(F.unfold(image, 2).sum()) + report["im2col"].accelerated)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        stop.set()
    """)
    assert output.split() == ["17"] * 5


@pytest.mark.both_routes
def test_a_clean_exit_with_the_plugin_installed():
    script = """
        import atexit, os, threading

        one = torch.ones(1, device=DEVICE)

        def call(label, side, one=one, write=os.write, im2col=torch._C._nn.im2col):
            total = im2col(one.expand(1, 1, side, side), 1, 1, 0, 1).sum()
            write(1, b"%s %d\\n" % (label, total.item()))

        class Late:
            def __del__(self, call=call):
                call(b"finaliser", 5)

        def in_a_block():
            with tto.enable():
                yield

        atexit.register(call, b"atexit", 4)
        tto.install()
        late, never_closed = Late(), in_a_block()
        next(never_closed)
        call(b"main", 2)
        print(tto.report()["im2col"].accelerated, flush=True)
        main = threading.main_thread()
        threading.Thread(target=lambda: (main.join(), call(b"thread", 3))).start()
    """
    output, errors = finish(start_python("-c", with_imports(script)))
    assert (output, errors) == ("main 4\n1\nthread 9\natexit 16\nfinaliser 25\n", "")


@pytest.mark.sampled(1, per="backend")
@pytest.mark.parametrize(
    ("backend", "strategy"),
    [
        ("gloo", "ddp"),
        pytest.param("gloo", "fsdp", marks=pytest.mark.interpreter),
        pytest.param("nccl", "ddp", marks=pytest.mark.gpu),
        pytest.param("nccl", "fsdp", marks=pytest.mark.gpu),
    ],
)
def test_data_parallel_training_under_torchrun(backend, strategy):
    ranks = min(torch.cuda.device_count(), 2) if backend == "nccl" else 2  # NCCL wants a GPU each

    def train(*launcher):
        torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
        program = "tests/programs/data_parallel.py", backend, strategy
        loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        return start_python(*torchrun, f"--nproc-per-node={ranks}", *launcher, *program, **loopback)

    run = "-m", "torch_tritonops", "run", "--report"
    processes = train(), train(*run, "--compile=wait"), train(*run)
    outputs, (_, waited, in_background) = zip(*map(finish, processes), strict=True)
    losses = [sorted(re.findall("^rank .*", output, re.MULTILINE)) for output in outputs]
    assert losses[0] == losses[1] == losses[2]
    assert len(losses[0]) == ranks
    for rank in range(ranks):
        assert re.search(rf"on rank {rank}:\n.*\n.*\nim2col +6 +0 .*B\ncol2im +6 +0 ", waited)
        # What is not ours yet is being compiled in the background.
        counts = re.search(rf"(?s)on rank {rank}:\n.*?\nim2col(.*?)col2im", in_background)[1]
        assert sum(map(int, re.findall(r" \d+\b(?!\.)", counts))) == 6
        assert all("background" in each for each in re.findall(" [a-z].*", counts))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    image = random_tensor((2, 3, 4, 6)).requires_grad_()
    (expected,) = torch.autograd.grad(block(image).square().sum(), image)
    with accelerated("im2col", "col2im") as report:
        checkpoint(block, image, use_reentrant=reentrant).square().sum().backward()
    assert report["im2col"].accelerated == 3  # forward, recomputed, and as fold's gradient
    assert_same_bits(image.grad, expected)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile(mode):
    """Inductor decomposes our ops, so one is hidden in a custom op and one after a graph break."""
    output = run_script(f"""
        @torch.library.custom_op("test::patches", mutates_args=())
        def patches(image: torch.Tensor) -> torch.Tensor:
            return F.unfold(image, 2, stride=2)

        patches.register_fake(lambda image: F.unfold(image, 2, stride=2))
        eager_copy = torch.compiler.disable(lambda x: torch.unsqueeze_copy(x, 0))

        def model(image):
            return eager_copy(F.fold(2 * patches(image + 1), 8, 2, stride=2))

        compiled = torch.compile(model, mode={mode!r})
        tto.install()
        for _ in range(5):
            image = torch.randn(2, 3, 8, 8, device=DEVICE)
            assert compiled(image).equal(2 * (image + 1)[None])
        print(*(tto.report()[op].accelerated for op in ("im2col", "unsqueeze_copy")))
    """)
    # A CUDA graph is warmed up once and captured once, and then replays our kernel unseen.
    assert output == f"{2 if mode != 'default' and not INTERPRETED else 5} 5\n"


@pytest.mark.both_routes
@pytest.mark.usefixtures("fresh_plans")
@pytest.mark.parametrize("is_planned", [False, True], ids=["refused", "allocated"])
def test_running_out_of_memory_raises_and_recovers(is_planned, monkeypatch):
    image = random_tensor((1, 2, 4, 4))
    vast = image[:, :1, :1, :1].expand(1, 2**25 if INTERPRETED else 2**18, 2**10, 2**10)
    error = RuntimeError if INTERPRETED else torch.OutOfMemoryError
    if is_planned:  # as where the memory is there, but is in use
        facts = backend.describe(image.device)._replace(memory_bytes=2**62)
        monkeypatch.setattr(backend, "describe", lambda _: facts)
    with tto.enable(force=True) as report:
        for _ in range(2):
            with pytest.raises(error, match="memory"):
                F.unfold(vast, *GEOMETRY)
            assert_same_bits(F.unfold(image, *GEOMETRY), references.unfold(image, *GEOMETRY))
    assert report["im2col"].accelerated == 2
    assert report["im2col"].declined == ({} if is_planned else {"the sizes are too large": 2})


@pytest.mark.gpu
def test_a_million_calls_over_50000_shapes_leave_host_memory_flat():
    output = run_script("""
        import random

        def resident_kib():
            return int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0])

        sizes = [(32 + index // 200, 32 + index % 200) for index in range(25_000)]
        random.Random(0).shuffle(sizes)
        memory = torch.randn(2 * 256 * 256, device=DEVICE)
        tto.install()
        for done, (height, width) in enumerate(sizes):
            if done == 10_000:  # the kernels are loaded, and the cache has turned over
                print(resident_kib())
            image = memory[: 2 * height * width].view(1, 2, height, width)
            for _ in range(20):
                F.unfold(image, 3, padding=1), torch.unsqueeze_copy(image, 0)
        print(resident_kib())
        print(sum(counts.accelerated for counts in tto.report().values()))
    """)
    before, after, calls = map(int, output.split())
    assert calls == 1_000_000
    assert after - before < 2048  # KiB: under 4 bytes a call, or 70 a shape


@pytest.mark.gpu
def test_the_profiler_shows_our_kernels_by_name_under_their_ops():
    image = random_tensor((2, 3, 4, 6))
    with accelerated("im2col", "col2im", "unsqueeze_copy"), torch.profiler.profile() as profile:
        torch.unsqueeze_copy(block(image), 0)
        torch.cuda.synchronize()
    kernels = {event.name: [each.name for each in event.kernels] for event in profile.events()}
    assert kernels["aten::im2col"] == ["tritonops_unfold"]
    assert kernels["aten::col2im"] == ["tritonops_fold"]
    assert kernels["aten::unsqueeze_copy"] == ["tritonops_copy"]
