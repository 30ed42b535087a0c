"""A plan: what to allocate and what to launch, as data.

The planner's records are named tuples, which are far quicker to build, compare and hash than
dataclasses. A new shape waits for its plan.
"""

import enum
import functools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..layout import VECTOR_BYTES


@dataclass(frozen=True, eq=False)
class Passed:
    """An argument that a kernel takes at run time: entry `index` of a launch's values."""

    type: str  # Triton's name for it
    index: int

    @property
    def is_pointer(self) -> bool:
        return self.type.startswith("*")


passed = functools.cache(Passed)
"""One object for each, so that variants compare and hash at the speed of identity."""


class Variant(NamedTuple):
    """All that a compile depends on. Launches that share a variant share a binary.

    `parameters` may nest tuples. What is not `Passed` among them is compiled in.
    """

    kernel: Any
    warps: int
    registers: int | None  # a thread's allowance; None leaves it to the assembler
    parameters: tuple[Any, ...]

    @property
    def name(self) -> str:
        """The kernel's, and a digest of all that is compiled in."""
        return f"{self.kernel.__name__}_{zlib.crc32(repr(self[1:]).encode()):08x}"

    @property
    def passed(self) -> list[Passed]:
        """In the order in which the binary takes them."""
        return [leaf for _, leaf in leaves(self.parameters) if isinstance(leaf, Passed)]


class Launch(NamedTuple):
    """A kernel on a one-dimensional grid.

    A pointer's value is a slot. The slots are the call's tensors in order, the output if it is new,
    each scratch, and after a sort the sorted keys and then the int64 place that each came from.
    """

    variant: Variant
    programs: int
    values: tuple[int, ...]


class Scratch(NamedTuple):
    """Memory that lasts for one run of a plan, as integers of 2, 4 or 8 bytes."""

    length: int
    itemsize: int


class Plan(NamedTuple):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    launches: tuple[Launch, ...]
    scratch: tuple[Scratch, ...] = ()
    sort_after: int = 0  # after this many launches, if any, torch sorts the first scratch stably
    like: int = 0  # the slot whose dtype a new output takes


class Decline(Exception):
    """Leave the call to ATen. The report shows the message as the reason."""


class Destination(enum.Enum):
    """The tensor that holds a call's result."""

    NEW = enum.auto()
    OUT = enum.auto()  # contiguous
    SELF = enum.auto()


class Request(NamedTuple):
    """What a plan depends on besides the op's own arguments."""

    force: bool = False  # make no decline for speed
    interpreted: bool = False
    output_alignment: int = VECTOR_BYTES
    deterministic: bool = False
    destination: Destination = Destination.NEW
    vector_atomics: bool = True  # the GPU adds 16 bytes at once


class Summand(NamedTuple):
    """The type that a kernel adds: an element, or either half of a complex one."""

    name: str  # Triton's
    itemsize: int
    stored_as: str = ""  # if not as `name`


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
