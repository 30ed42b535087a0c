"""How far a result is from the exact one."""

import math

import torch
from torch import Tensor

import torch_tritonops as tto
from benchmarks.case import Inputs

from .reduce_case import ReduceCase


def error_of(result: Tensor, exact: Tensor) -> float:
    """The root mean square of its errors, over that of the units in its last places."""
    if not result.is_floating_point():
        return 0 if result.equal(exact) else math.inf
    facts = torch.finfo(result.dtype)
    units = facts.eps * exact.abs().clamp(min=facts.tiny).log2().floor().exp2()
    return float((result.double() - exact).norm() / units.norm())


def is_as_accurate(error: float, native_error: float) -> bool:
    return error <= max(1, 1.25 * native_error)


def errors_of(case: ReduceCase, inputs: Inputs) -> list[tuple[float, float]]:
    """Ours and ATen's, for each result. Raises if ours are not laid out as ATen's, or vary."""
    function = tto.enable(include=case.op, force=True)(case.function())
    with tto.disable() as report:
        ours, again = case.results(function, inputs), case.results(function, inputs)
        sides = ours, again, case.results(case.function(), inputs), case.exact(inputs)
        case.check_accelerated(report)
        errors = []
        for result, repeated, native, exact in zip(*sides, strict=True):
            if result is None or repeated is None or native is None or exact is None:
                continue
            layouts = [(each.dtype, each.shape, each.stride()) for each in (result, native)]
            if layouts[0] != layouts[1] or not result.equal(repeated):
                raise RuntimeError(f"{case.name} does not repeat, or differs from ATen: {layouts}")
            if result.numel():
                errors.append(
                    (round(error_of(result, exact), 3), round(error_of(native, exact), 3))
                )
    return errors
