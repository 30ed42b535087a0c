"""What is summed along the reduced axis, and what becomes of the totals."""

from typing import Any, NamedTuple

from ....core.device.language import tl, triton
from ....core.device.numbers import from_word
from .lanes import Array, Axes, store


class Output(NamedTuple):
    result: int  # its place among those of `finish`
    array: Array


class Statistic(NamedTuple):
    """`formulas` has the functions.

    A variance has `counts`, whose two totals come first and give the shift that `terms` takes last.
    """

    terms: Any  # (*sources) -> a term for each total; None if nothing is summed
    finish: Any  # (totals, length, *scalars, *inputs) -> results; None leaves the totals
    length: Any  # how many terms a mean has
    scalars: tuple[Any, ...]
    inputs: tuple[Array, ...]
    outputs: tuple[Output, ...]
    counts: Any  # (*sources) -> how many terms they stand for, and their sum; or else None


@triton.jit
def finished(statistic: Statistic, totals: tl.tuple, inputs: tl.tuple) -> tl.tuple:
    if statistic.finish is None:
        results = totals
    else:
        scalars: tl.tuple = ()
        for at in tl.static_range(len(statistic.scalars)):
            scalars += (from_word(statistic.scalars[at], tl.float32),)
        results = statistic.finish(totals, statistic.length, *(scalars + inputs))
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
