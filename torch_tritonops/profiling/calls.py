"""Each ATen call of a step: how many bytes it must move, and which line of the program made it."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..core.operand import Operand
from ..dispatch import routes
from ..dispatch.tally import Total
from ..families import OPS

MARK = "tritonops_call_"
"""In a profile, each call is inside an event with this name and its number."""

_BOUND_BY_ARITHMETIC = re.compile(
    "mm|matmul|linear$|linear_backward|einsum|conv|attention|rnn|lstm|gru|fft|linalg|cdist|ctc"
    "|sort|topk|unique|multinomial"
)
_VISITS_PART_OF_ITS_FIRST_TENSOR = re.compile(
    "index|gather|scatter|take|^embedding(_bag)?$|nll_loss(2d)?_forward"
)
_IGNORES_ITS_FIRST_TENSOR = re.compile("^(copy|fill|zero|normal|uniform|bernoulli)_$|_like$|^new_")
_IS_A_COPY = re.compile(
    "^(copy_|_to_copy|clone|repeat|(?!index).*_copy|pixel_.*|(slice|select)_backward)$"
)

_LIBRARIES = tuple(f"{each}/" for each in (Path(torch.__file__).parent, Path(__file__).parents[1]))


class Call(NamedTuple):
    op: str
    source: str
    largest: str  # of its tensors
    bytes: int  # 0 unless memory is what bounds it
    is_accelerated: bool
    declined: str | None


class CallRecorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Call] = []
        self._source_of_node: dict[int, str] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Return True, or else compiled code would run eagerly."""
        return True

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func.namespace != "aten":
            return func(*args, **kwargs or {})
        source, before = self._source(), Counter(routes.tally())
        with torch.profiler.record_function(f"{MARK}{len(self.calls)}"):
            results = func(*args, **kwargs or {})
        op, inputs, outputs = func.overloadpacket.__name__, _tensors(args), _tensors(results)
        counted = Counter(routes.tally()) - before
        labels = [label for ours, label in counted if _does_the_work(ours, op)]
        reasons = [label for label in labels if isinstance(label, str)]
        largest = max(inputs + outputs, key=torch.Tensor.numel, default=None)
        self.calls.append(
            Call(
                op,
                source,
                "" if largest is None else _describe(largest),
                _least_bytes(op, inputs, outputs),
                Total.ACCELERATED in labels and not reasons,
                "; ".join(reasons) or None,
            )
        )
        return results

    def _source(self) -> str:
        """Return the user's line that made a call.

        A call of the backward pass has the line of its forward.
        """
        if node := torch._C._current_autograd_node():
            return self._source_of_node.get(node._sequence_nr(), node.name())
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = frame.f_back
        source = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
        # Autograd has just numbered this call's node, if it has one.
        number = torch.autograd._get_sequence_nr() - 1  # type: ignore[attr-defined]
        self._source_of_node.setdefault(number, f"{source}, backward")
        return source


def _does_the_work(ours: str, op: str) -> bool:
    """Return whether one of our ops is all that a call does.

    Many ops copy an argument or scale a result, and that call's fate says nothing of theirs.
    """
    if OPS[ours].is_elementwise:
        return op.removesuffix("_") in (ours, f"r{ours}")
    return ours != "copy_" or bool(_IS_A_COPY.search(op))


def _tensors(values: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def _describe(tensor: torch.Tensor) -> str:
    sizes = "" if tensor.is_nested else list(tensor.shape)
    return f"{str(tensor.dtype).removeprefix('torch.')}{sizes}"


def _least_bytes(op: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> int:
    """Return the bytes that it takes to read each input and write each output once."""
    tensors = inputs + outputs
    is_plain = all(each.layout == torch.strided and not each.is_nested for each in tensors)
    is_transfer = len({each.device for each in tensors if each.dim()}) > 1
    if _BOUND_BY_ARITHMETIC.search(op) or not is_plain or is_transfer:
        return 0
    read, written = (
        {id(x): Operand(tuple(x.shape), x.stride(), x.dtype).distinct_bytes for x in each}
        for each in (inputs, outputs)
    )
    first = next(iter(read), None)
    if first and _IGNORES_ITS_FIRST_TENSOR.search(op):
        del read[first]
    elif first and _VISITS_PART_OF_ITS_FIRST_TENSOR.search(op):
        most = max((size for key, size in (read | written).items() if key != first), default=0)
        for sizes in filter(lambda each: first in each, (read, written)):
            sizes[first] = min(sizes[first], most)
    return sum(read.values()) + sum(written.values())
