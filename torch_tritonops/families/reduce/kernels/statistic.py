"""What is summed along the reduced axis, and what becomes of the totals."""

from typing import Any, NamedTuple

from ....core.device.language import tl, triton
from ....core.device.numbers import from_word
from .lanes import Array, Axes, Place, load_held, store


class Output(NamedTuple):
    result: int  # its place among those of `finish`
    array: Array


class Statistic(NamedTuple):
    """`formulas` has the functions. A shift, if there is one, is the last argument of both."""

    terms: Any  # (*sources) -> a term for each total; None if nothing is summed
    finish: Any  # (totals, length, *scalars, *inputs) -> results; None leaves the totals
    length: Any  # how many terms a mean has
    scalars: tuple[Any, ...]
    inputs: tuple[Array, ...]
    outputs: tuple[Output, ...]
    samples: tuple[Array, ...]  # three, whose median is the shift


@triton.jit
def sampled_shift(statistic: Statistic, kept: Place, axes: Axes) -> tl.tuple:
    """It is near the mean even if one sample is an outlier."""
    shift: tl.tuple = ()
    if len(statistic.samples) > 0:
        a, b, c = load_held(statistic.samples, kept, axes)
        shift += (tl.maximum(tl.minimum(a, b), tl.minimum(tl.maximum(a, b), c)),)
    return shift


@triton.jit
def finished(statistic: Statistic, totals: tl.tuple, inputs: tl.tuple, shift: tl.tuple) -> tl.tuple:
    if statistic.finish is None:
        results = totals
    else:
        scalars: tl.tuple = ()
        for at in tl.static_range(len(statistic.scalars)):
            scalars += (from_word(statistic.scalars[at], tl.float32),)
        results = statistic.finish(totals, statistic.length, *(scalars + inputs + shift))
    return results


@triton.jit
def store_results(
    outputs: tl.tuple,
    results: tl.tuple,
    mask: tl.tensor,
    kept: tl.tuple,
    reduced: tl.tuple,
    axes: Axes,
    displacement: tl.tensor = 0,
) -> None:
    for at in tl.static_range(len(outputs)):
        store(
            outputs[at].array, results[outputs[at].result], mask, kept, reduced, axes, displacement
        )
