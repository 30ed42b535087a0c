"""The functions of PyTorch's OpInfo database that we do not take, by their distance from the limit.

A function's first few samples are tiled until they are large, along either end and along all dims.
"""

import functools
import math
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from tqdm import tqdm

from torch_tritonops.profiling.trace import Trace, traced

from .case import distinct_bytes
from .measure import limit_for
from .processes import Figures, forkserver
from .results import Results
from .tables import gpu_of, markdown
from .timing import seconds_each

# Arithmetic bounds these, so the memory limit says nothing of them.
_BY_ARITHMETIC = re.compile(
    r"linalg|fft|stft|mm$|mv$|matmul|conv|linear$|attention|dist$|dot$|svd|cholesky|^lu|qr|solve"
    r"|inverse|einsum|^(inner|cov|corrcoef|logdet|matrix_exp|pca_lowrank)$|jiterator|sparse"
)
# With tiled channels, batch norm writes past its running statistics. The rest repeat one function.
_SKIPPED = re.compile(r"batch_norm|polygamma_n_[1-9]|special_polygamma")
_ELEMENTS, _SAMPLES, _MOST_SECONDS, _WORST = 2**23, 2, 20, 20


@functools.cache
def functions() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db  # which takes seconds

    bound_by_memory = (each for each in op_db if not _BY_ARITHMETIC.search(each.name))
    return {each.full_name: each for each in bound_by_memory if not _SKIPPED.search(each.full_name)}


def measure_untaken() -> Figures:
    """A tiled sample may be invalid, and so spoil its process or never end. That is replaced."""
    context, worst = forkserver(), {}
    pool = context.Pool(1)
    for name in tqdm(pool.apply(_names), "untaken"):
        try:
            worst[name] = pool.apply_async(_worst_call, [name]).get(_MOST_SECONDS)
        except (context.TimeoutError, RuntimeError):
            pool.terminate()
            pool = context.Pool(1)
            pool.apply(_names)
            worst[name] = {"failed": True}
    pool.terminate()
    return ranking(worst)


def ranking(functions: dict[str, Figures | None]) -> Figures:
    timed = [(name, x) for name, x in functions.items() if x and "aten" in x]
    timed.sort(key=lambda each: _efficiency(each[1]))
    failed = sum(bool(x and x.get("failed")) for x in functions.values())
    return {"worst": dict(timed[:_WORST]), "timed": len(timed), "failed": failed}


def _efficiency(figures: Figures) -> float:
    return float(figures["limit"] / figures["aten"])


def _names() -> list[str]:
    return list(functions())


def large_calls(entry: Any, device: str, elements: int) -> Iterator[tuple[Any, ...]]:
    """Yield each call's input, further arguments and keywords."""
    dtypes = entry.supported_dtypes(device)
    for dtype in [each for each in (torch.float32, torch.int64) if each in dtypes][:1]:
        samples = [x for x in entry.sample_inputs(device, dtype) if _can_grow(x.input)]
        for sample in sorted(samples, key=lambda x: x.input.ndim < 2)[:_SAMPLES]:
            call, shape = (sample.input, sample.args, sample.kwargs), sample.input.shape
            times, rank = math.ceil(elements / math.prod(shape)), len(shape)
            at_the_front, evenly = [times] + [1] * (rank - 1), [round(times ** (1 / rank))] * rank
            yield _tiled(call, shape, at_the_front, False)
            if rank > 1:
                yield _tiled(call, shape, at_the_front[::-1], False)
                yield from (_tiled(call, shape, evenly, each) for each in (False, True))


def _can_grow(x: object) -> bool:
    return isinstance(x, Tensor) and x.layout is torch.strided and x.ndim > 0 and x.numel() > 1


def _tiled(call: Any, shape: torch.Size, times: list[int], is_transposed: bool) -> Any:
    def tiled(x: Tensor) -> Tensor:
        if x.shape != shape:
            return x
        return x.repeat(times).mT.contiguous().mT if is_transposed else x.repeat(times)

    return tree_map_only(Tensor, tiled, call)


def _worst_call(name: str) -> Figures | None:
    warnings.simplefilter("ignore")
    entry = functions()[name]
    measured = filter(None, (_measure(entry, *x) for x in large_calls(entry, "cuda", _ELEMENTS)))
    return min(measured, key=_efficiency, default=None)


def _measure(entry: Any, x: Tensor, args: Any, kwargs: Any) -> Figures | None:
    """Return nothing for a call that is refused, only makes a view, or mostly ends in our ops."""
    try:
        results = entry(x, *args, **kwargs)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        torch.cuda.synchronize()  # which raises again if the device has asserted
        return None
    trace = _trace_of(lambda: entry(x, *args, **kwargs))
    if 2 * sum(ms for *_, ms in trace.supported_calls()) >= trace.device_ms:
        return None
    leaves = tree_leaves((x, args, kwargs, results))
    moved = sum(distinct_bytes(each) for each in leaves if _can_grow(each))
    return {
        "input": f"{str(x.dtype).removeprefix('torch.')} {tuple(x.shape)}, strides {x.stride()}",
        "aten": round(1000 * trace.device_ms, 1),
        "limit": round(1000 * _trace_of(limit_for(moved)).device_ms, 1),
    }


def _trace_of(call: Callable[[], object]) -> Trace:
    with traced() as trace:
        seconds_each(call, 1)
    return trace


def table(results: Results) -> str:
    figures = results["untaken"]
    rows = [
        [f"`{name}`", x["input"], f"{x['aten']:.0f}", f"{_efficiency(x):.2g}"]
        for name, x in figures["worst"].items()
    ]
    title = f"function, on an {gpu_of(results, 'untaken')}"
    worst = markdown([title, "input", "ATen, us", "efficiency"], rows, text_columns=2)
    return f"{worst}\n\n{figures['timed']} functions were timed, and {figures['failed']} failed."
