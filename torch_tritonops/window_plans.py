"""Unfold and fold for callers that validate once and run many times."""

import contextlib
import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch

from .core.dtypes import INTEGERS, accumulator_of
from .core.operand import Operand
from .core.plan import Decline, PlanBuilder, Policy
from .core.strides import c_contiguous_stride
from .dispatch import routes
from .dispatch.untraced import untraced
from .errors import InvalidProblemError
from .functional.geometry import (
    REDUCTIONS,
    Geometry,
    Padding,
    PerDim,
    one_of,
    parse_geometry,
    parse_integer,
    parse_size,
    plain,
)
from .functional.problem import Problem, check_foldable, check_tensor, unfold_problem
from .functional.windows import derivatives, portable
from .functional.windows.ops import FOLD_ENTRY, UNFOLD_ENTRY
from .runtime import INTERPRETED, backend
from .runtime.executor import address_of
from .runtime.planning import Entry

_Self = TypeVar("_Self", bound="_WindowPlan")


@dataclass(frozen=True)
class Im2ColDescriptor:
    """This describes an image batch and its windows.

    `size` has 1 to 3 entries; `reduce` matters to a fold.
    """

    batch: int
    channels: int
    size: PerDim
    kernel_size: PerDim
    dilation: PerDim = 1
    padding: Padding = 0
    stride: PerDim = 1
    dtype: torch.dtype = torch.float32
    _: KW_ONLY
    padding_mode: str = "zeros"
    layout: str = "columns"
    reduce: str = "sum"

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, plain(getattr(self, field.name)))


def describe(descriptor: Im2ColDescriptor) -> tuple[Geometry, Problem]:
    if not isinstance(descriptor, Im2ColDescriptor):
        raise InvalidProblemError(f"descriptor must be an Im2ColDescriptor, got {descriptor!r}")
    batch, channels, size, *window, dtype, mode, layout, reduce = vars(descriptor).values()
    rank = len(size) if isinstance(size, tuple) else 1
    if not 1 <= rank <= 3:
        raise InvalidProblemError(f"size must have 1 to 3 entries, got {size!r}")
    if not isinstance(dtype, torch.dtype):
        raise InvalidProblemError(f"dtype must be a torch.dtype, got {dtype!r}")
    shape = (
        parse_integer("batch", batch, batch, 0),
        parse_integer("channels", channels, channels, 1),
        *parse_size("size", size, rank),
    )
    geometry = parse_geometry(rank, *window, mode, layout)  # type: ignore[call-arg]
    problem = unfold_problem(shape, geometry, "the descriptor")
    one_of("reduce", reduce, REDUCTIONS)
    return geometry, problem


def check_matches(
    name: str, tensor: torch.Tensor, shape: tuple[int, ...], dtype: torch.dtype
) -> None:
    check_tensor(name, tensor)
    if tensor.shape != shape or tensor.dtype != dtype:
        raise InvalidProblemError(
            f"{name} must match its plan, with shape {shape} and dtype {dtype}, "
            f"got {tuple(tensor.shape)} and {tensor.dtype}"
        )


class PrecisionGuarantee(NamedTuple):
    deterministic: bool  # the same input gives the same bits on every run
    bit_exact: bool  # no float is ever rounded
    accumulator: torch.dtype | None  # None where nothing is summed


class Sku(NamedTuple):
    """This is what runs for a contiguous input on the default device."""

    op: str
    dtype: torch.dtype
    variant: str
    architecture: str


class _WindowPlan:
    _op: ClassVar[str]
    _into_out: ClassVar[Entry]

    def __init__(self, descriptor: Im2ColDescriptor) -> None:
        self._descriptor, (self._geometry, self._problem) = descriptor, describe(descriptor)
        self._shapes = self._problem.image_shape, self._problem.matrix_shape
        self._options: tuple[Any, ...] = self._geometry  # the op's arguments after its input
        self._reduce = descriptor.reduce if self._op == "col2im" else None
        if self._reduce:
            check_foldable(descriptor.dtype)
            self._shapes = self._shapes[::-1]
            self._options = None, self._problem.size, self._reduce, *self._geometry
        self._sku = self._choose_kernel()

    @classmethod
    def select(cls: type[_Self], descriptor: Im2ColDescriptor) -> _Self:
        """Validate the descriptor and choose the kernel, which compiles at its first run."""
        return cls(descriptor)

    @property
    def descriptor(self) -> Im2ColDescriptor:
        return self._descriptor

    @property
    def output_dims(self) -> tuple[int, ...]:
        """Return the windows along each spatial dim."""
        return self._problem.counts

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._shapes[1]

    @property
    def workspace_size(self) -> int:
        """Return the bytes that a run with `out` needs besides its input and its output."""
        return 0

    @property
    def precision_guarantee(self) -> PrecisionGuarantee:
        if self._reduce is None:
            return PrecisionGuarantee(True, True, None)
        dtype = self._descriptor.dtype
        return PrecisionGuarantee(True, dtype in INTEGERS, accumulator_of(dtype))

    @property
    def sku(self) -> Sku:
        return self._sku

    def run(
        self,
        input: torch.Tensor,
        out: torch.Tensor | None = None,
        *,
        stream: torch.cuda.Stream | None = None,
    ) -> torch.Tensor:
        """Run the plan on an input of any strides. Without `out`, the result is differentiable."""
        check_matches("input", input, self._shapes[0], self._descriptor.dtype)
        if stream is not None and getattr(stream, "device", None) != input.device:
            raise InvalidProblemError(f"stream must be one of {input.device}, got {stream!r}")
        with contextlib.nullcontext() if stream is None else torch.cuda.stream(stream):
            if out is not None:
                return untraced(self._run_into, input, out)
            if reduce := self._reduce:
                return derivatives.fold(input, None, self._problem.size, reduce, self._geometry)
            return derivatives.unfold(input, self._geometry)

    def __repr__(self) -> str:
        return f"{type(self).__name__}.select({self._descriptor!r})"

    def _run_into(self, input: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        check_matches("out", out, self.output_shape, self._descriptor.dtype)
        _check_writable(out, input)
        input = input.resolve_conj().resolve_neg()
        if routes.execute(self._into_out, input, *self._options, out) is None:
            if self._reduce:
                portable.fold_into(out, input, self._problem, None, self._reduce)
            else:
                portable.unfold_into(out, input, self._problem)
        torch.autograd.graph.increment_version(out)
        return out

    def _choose_kernel(self) -> Sku:
        dtype, shape, device = self._descriptor.dtype, self._shapes[0], backend.default_device()
        if device.type == backend.DEVICE_TYPE:
            with contextlib.suppress(Decline):
                source = Operand(shape, c_contiguous_stride(shape), dtype)
                plan = PlanBuilder([source], backend.describe(device), Policy(force=True))
                result = self._into_out.function.lower(plan, source, *self._options)
                variant = next((each.label for each in plan.build(result).variants), "none")
                architecture = "interpreter" if INTERPRETED else f"sm_{plan.device.capability}"
                return Sku(self._op, dtype, variant, architecture)
        return Sku(self._op, dtype, "pytorch", device.type)


class Im2ColPlan(_WindowPlan):
    """This plan unfolds the descriptor's images."""

    _op, _into_out = "im2col", Entry(UNFOLD_ENTRY.function, outs=1)


class Col2ImPlan(_WindowPlan):
    """This plan folds windows back to the descriptor's images."""

    _op, _into_out = "col2im", Entry(FOLD_ENTRY.function, outs=1)


def _check_writable(out: torch.Tensor, source: torch.Tensor) -> None:
    if out.device != source.device:
        raise InvalidProblemError(f"out must be on {source.device} as input is, got {out.device}")
    if not out.is_contiguous() or out.is_conj() or out.is_neg():
        raise InvalidProblemError(
            f"out must be contiguous, and no lazy conjugate or negation, got strides {out.stride()}"
        )
    if torch.is_grad_enabled() and (source.requires_grad or out.requires_grad):
        raise InvalidProblemError("with out, neither input nor out may require grad")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise InvalidProblemError("out is an inference tensor, so it needs inference mode")
    # `data_ptr` first gives a copy-on-write tensor memory of its own.
    start, other = out.data_ptr(), address_of(source)
    span = Operand(source.shape, source.stride(), source.dtype).span
    if start and max(start, other) < min(start + out.nbytes, other + span):
        raise InvalidProblemError("out must not overlap input in memory")
