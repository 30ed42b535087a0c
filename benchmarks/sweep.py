"""Each op from 100 to 100 million elements, in wall time. The declines for speed come from here."""

import functools
import statistics

from .case import Case
from .measure import check_ours
from .series import points
from .timing import Settings, enable_waiting, interleaved, without_overrides


def warm_caches(series: str) -> None:
    for _, case in points(series):
        with case.enabled(force=True):
            case.call()()


def measure_series(series: str) -> dict[str, dict[str, float]]:
    return {str(elements): _measure_point(case) for elements, case in points(series)}


def _measure_point(case: Case) -> dict[str, float]:
    """Our wall time over ATen's, and where we decline, what our kernel's would have been."""
    inputs, function = case.make_inputs(), case.function()
    call = functools.partial(function, *inputs)
    with without_overrides():
        expected, tolerance = case.expected(inputs)
    check_ours(case, inputs, expected, tolerance)
    enable = functools.partial(
        enable_waiting, include=case.op, mode="max"
    )  # each round registers it anew
    settings: Settings = {"aten": without_overrides, "ours": enable}
    if case.settle(call):
        settings["forced"] = functools.partial(enable, force=True)

    def ratios(count: int) -> dict[str, float]:
        rounds = interleaved(call, settings, count)
        return {
            name: round(statistics.median(each[name] / each["aten"] for each in rounds), 3)
            for name in list(settings)[1:]
        }

    rough = ratios(7)
    # A close call needs a finer clock, unless it is long enough for the GPU to set the pace.
    is_clear = rough["ours"] < 0.9 or (rough["ours"] < 1.03 and inputs[0].numel() > 5_000_000)
    return rough if is_clear else ratios(41)
