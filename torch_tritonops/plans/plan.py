"""A plan: what to allocate and what to launch, as data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..layout import VECTOR_BYTES


@dataclass(frozen=True)
class Pointer:
    """The address of the call's tensor in `slot`: the inputs in order, then the output."""

    slot: int
    element: str  # Triton's name for the type to read it as


@dataclass(frozen=True)
class Scalar:
    """A value passed at run time. A bare number among a launch's arguments is compiled in."""

    value: int
    type: str


@dataclass(frozen=True)
class Passed:
    """Where a `Variant` takes an argument at run time."""

    type: str


@dataclass(frozen=True)
class Variant:
    """All that a compile depends on. Launches that share a variant share a binary."""

    kernel: Any
    warps: int
    registers: int | None
    parameters: tuple[Any, ...]


@dataclass(frozen=True)
class Launch:
    """A kernel on a one-dimensional grid. `arguments` may nest tuples."""

    kernel: Any
    programs: int
    warps: int
    arguments: tuple[Any, ...]
    registers: int | None = None  # a thread's allowance; None leaves it to the assembler

    @property
    def variant(self) -> Variant:
        parameters = map_leaves(_forget_value, self.arguments)
        return Variant(self.kernel, self.warps, self.registers, parameters)


@dataclass(frozen=True)
class Plan:
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    launches: tuple[Launch, ...]


class Decline(Exception):
    """Leave the call to ATen. The report shows the message as the reason."""


@dataclass(frozen=True)
class Request:
    """What a plan depends on besides the op's own arguments."""

    force: bool = False  # make no decline for speed
    interpreted: bool = False
    output_alignment: int = VECTOR_BYTES


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` throughout nested tuples, keeping the type of named ones."""
    if not isinstance(tree, tuple):
        return function(tree)
    mapped = (map_leaves(function, branch) for branch in tree)
    return getattr(tree, "_make", tuple)(mapped)


def leaves(tree: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Each leaf of nested tuples, after the indices that lead to it."""
    if isinstance(tree, tuple):
        for index, branch in enumerate(tree):
            yield from leaves(branch, (*path, index))
    else:
        yield path, tree


def _forget_value(argument: Any) -> Any:
    if isinstance(argument, Pointer):
        return Passed("*" + argument.element)
    return Passed(argument.type) if isinstance(argument, Scalar) else argument
