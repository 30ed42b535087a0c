"""Trains under torchrun, with no word of the plugin. Usage: data_parallel.py BACKEND ddp|fsdp"""

import atexit
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def main(backend, strategy):
    rank, device = int(os.environ["RANK"]), "cpu" if "TRITON_INTERPRET" in os.environ else "cuda"
    if device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group(backend)
    torch.manual_seed(0)
    layers = nn.Linear(8, 8), nn.Unfold(2, stride=2), nn.Linear(16, 16), nn.Fold(8, 2, stride=2)
    model = nn.Sequential(*layers).to(device)
    if strategy == "fsdp":
        fully_shard(model, mesh=init_device_mesh(device, (dist.get_world_size(),)))
    else:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    torch.manual_seed(1 + rank)
    losses = []
    for _ in range(3):
        loss = model(torch.randn(2, 3, 8, 8, device=device)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    sys.stdout.write(f"rank {rank} losses {losses}\n")
    dist.destroy_process_group()
    # With or without the plugin, one of gloo's threads now and then aborts the interpreter's end.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
