"""Unfolds in a DataLoader's workers and in the main process. Usage: data_loader.py fork|spawn"""

import sys

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset

import torch_tritonops as tto
from torch_tritonops.runtime import backend


class Patches(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        image = torch.arange(32.0).view(2, 4, 4) + index
        before = tto.report()["im2col"].accelerated
        return image, F.unfold(image, 2), tto.report()["im2col"].accelerated - before


def install_in_worker(worker):
    tto.install(compile="wait")


def main(method):
    tto.install(compile="wait")
    F.unfold(torch.ones(1, 1, 3, 3, device=backend.DEVICE_TYPE), 2)
    loader = DataLoader(
        Patches(),
        batch_size=2,
        num_workers=2,
        pin_memory=True,
        multiprocessing_context=method,
        worker_init_fn=install_in_worker if method == "spawn" else None,  # a fork inherits it
    )
    in_workers = 0
    for images, patches, accelerated in loader:
        assert images.is_pinned() == torch.cuda.is_available()
        images = images.to(backend.DEVICE_TYPE, non_blocking=True)
        assert F.unfold(images, 2).cpu().equal(patches)
        in_workers += int(accelerated.sum())
    print(tto.report()["im2col"].accelerated, in_workers)


if __name__ == "__main__":
    main(sys.argv[1])
