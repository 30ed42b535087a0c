"""`run` reaches the processes that a program starts."""

import json
import re
import socket

import pytest

from tests.support import DEVICE
from tests.support.jobs import BROKEN_UNFOLD, UNEDITED, needs

SPAWNS = """
def child(rank):
    {}

if __name__ == "__main__":
    torch.multiprocessing.start_processes(child, nprocs={}, start_method={!r})
"""

MODEL = f"""
import torch, torch.nn.functional as F
def loss_of(layer):
    image = torch.randn(2, 3, 6, 6, device={DEVICE!r})
    return layer(F.unfold(image, 3).cpu()).square().mean()
"""

LIGHTNING = """
import lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 1)

    def training_step(self, batch):
        assert torch.distributed.get_backend() == "gloo"
        return loss_of(self.layer)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_steps=3, barebones=True
)
trainer.fit(Model(), torch.utils.data.DataLoader(range(20)))
"""

ACCELERATE = """
import accelerate

accelerator = accelerate.Accelerator(cpu=True)
assert (accelerator.num_processes, torch.distributed.get_backend()) == (2, "gloo")
layer = accelerator.prepare(torch.nn.Linear(16, 1))
for _ in range(3):
    accelerator.backward(loss_of(layer))
accelerator.end_training()
"""

REPORTED = "run", "--compile=wait", "--include=im2col", "--report", "--report-file=report.json"


def assert_each_rank_reported(app, errors, calls):
    files = {path.name: json.loads(path.read_text()) for path in app.folder.glob("report*")}
    assert sorted(files) == ["report.rank0.json", "report.rank1.json"]
    assert errors.count("torch_tritonops on") == 2
    assert "torch_tritonops:" not in errors
    for rank in 0, 1:
        report = files[f"report.rank{rank}.json"]
        assert (report["rank"], list(report["ops"])) == (rank, ["im2col"])
        assert report["ops"]["im2col"]["accelerated"] == calls
        assert re.search(rf"on rank {rank}:\nAccelerated .*\nop .*\nim2col +{calls} +0 ", errors)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_each_child_gets_the_options_and_reports_as_its_rank(app, method):
    _, errors = app.command(UNEDITED + SPAWNS.format("work()", 2, method), *REPORTED, "app.py")
    assert_each_rank_reported(app, errors, 1)


@needs("lightning")
def test_lightning(app):
    _, errors = app.command(MODEL + LIGHTNING, *REPORTED, "app.py")
    assert_each_rank_reported(app, errors, 3)


@needs("accelerate")
def test_accelerate(app):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    launch = "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"
    launch += f"--main_process_port={port}", "app.py"
    _, errors = app.command(MODEL + ACCELERATE, *REPORTED, *launch)
    assert_each_rank_reported(app, errors, 3)


def test_a_wrong_kernel_is_caught_in_a_spawned_child_that_swallows_the_error(app):
    child = SPAWNS.format("with __import__('contextlib').suppress(Exception): work()", 1, "spawn")
    _, errors = app.command(UNEDITED + BROKEN_UNFOLD + child, "run", "--verify", "app.py", status=1)
    assert re.match(
        r"torch_tritonops.*: im2col\(.* differs .*, in process", errors.splitlines()[-1]
    )


def test_what_the_children_compared_counts_for_the_job(app):
    source = UNEDITED + SPAWNS.format("rank and work()", 2, "spawn")
    _, errors = app.command(source, "run", "--verify", "--include=im2col", "app.py")
    assert errors.splitlines() == [
        "torch_tritonops on rank 1: compared im2col 1",
        "torch_tritonops on rank 1: verified 1 calls; none differed",
        "torch_tritonops, with its children: compared im2col 1",
        "torch_tritonops, with its children: verified 1 calls; none differed",
    ]
