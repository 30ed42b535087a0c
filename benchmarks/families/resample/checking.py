"""Whether our kernel gives a case ATen's results."""

import torch

import torch_tritonops as tto
from benchmarks.case import Inputs

from .cases import ResampleCase


def check_results(case: ResampleCase, inputs: Inputs) -> list[torch.Tensor]:
    """Its bits and strides on a GPU; and float32's results, rounded, where it has atomics."""
    function, is_cuda = case.function(), inputs[0].is_cuda
    with tto.disable():
        expected = case.references(inputs)
        native = case.results(function, inputs if is_cuda else tuple(x.to("meta") for x in inputs))
        for each in native:
            torch.full_like(
                each, 99, device=inputs[0].device
            )  # poisons the block that is recycled next
    with tto.enable(include=case.op, force=True) as report:
        results = case.results(function, inputs)
    case.check_accelerated(report)
    with tto.disable():
        for result, like, reference in zip(results, native, expected, strict=True):
            assert (result.dtype, result.shape) == (like.dtype, like.shape), case.name
            assert result.stride() == like.stride() or not is_cuda, f"{case.name} has other strides"
            if result.is_floating_point() and (case.rounds_otherwise or not is_cuda):
                # A sum's terms may be rounded, and may cancel.
                eps = 2 * torch.finfo(result.dtype).eps + 1e-5
                largest = float(reference.nan_to_num(0, 0, 0).abs().max())
                torch.testing.assert_close(
                    result.float(), reference, rtol=eps, atol=eps * largest, equal_nan=True
                )
            else:
                pair = [result, reference]
                if case.op == "max_pool2d_with_indices_backward":  # ATen's may keep a NaN's payload
                    pair = [x.where(x == x, torch.nan) for x in pair]
                bits = (x.contiguous().view(-1).view(torch.uint8) for x in pair)
                assert torch.equal(*bits), f"{case.name} has other bits"
    return results
