"""An expression: what a call computes, as data, with nothing said of tiles or kernels.

`x.sum(1) * 2` of a matrix is `Store(result, Reduce(SUM, [Load(x)], axis).totals[0] * Constant(2))`.
All of an expression's operands have one rank. An operand's strides are its index map, so a
transpose, a slice or a flip needs no node, and a size of 1 is a broadcast.

Nodes are compared by identity, because a hash of a traced size would tie a plan to one shape.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ...core.operand import Operand
from ...core.plan import Conversions, Scalar
from .kernels import arithmetic
from .kernels.statistics import Statistic

Dims = Collection[int]


class Node:
    """A node has a value for each element. Each operator computes in float32, and rounds once."""

    dtype: torch.dtype
    arguments: Sequence["Node"]

    def __add__(self, other: "Node") -> "Node":
        return Apply(arithmetic.plus, (self, other))

    def __sub__(self, other: "Node") -> "Node":
        return Apply(arithmetic.minus, (self, other))

    def __mul__(self, other: "Node") -> "Node":
        return Apply(arithmetic.mul, (self, other))

    def to(self, dtype: torch.dtype) -> "Node":
        """Return it as ATen casts it. Any byte but 0 of a stored bool is true."""
        is_stored_bool = isinstance(self, Load) and self.dtype is torch.bool
        value = Cast([self], torch.bool) if is_stored_bool else self
        return value if value.dtype is dtype else Cast([value], dtype)


class Leaf(Node):
    arguments = ()


class RowIndex(NamedTuple):
    """An operand with a row index also advances by each index times `stride`.

    It has a stride of 0 along the dims that the index runs through.
    """

    indices: "Load"
    extent: int
    stride: int
    wraps: bool = False  # a negative index counts from the end


@dataclass(eq=False)
class Load(Leaf):
    """A load gives an operand's elements. Along a dim in `valid` they have a start and a length.

    Outside that range it goes on from its own end if it `wraps`. If not, a `Pad` gives the value.
    """

    operand: Operand
    valid: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    wraps: bool = False
    is_read: bool = True  # or else only its ranges count, and its operand may have no such memory
    rows: RowIndex | None = None

    def __post_init__(self) -> None:
        self.dtype = self.operand.dtype

    @property
    def is_partial(self) -> bool:
        return bool(self.valid) and not self.wraps


@dataclass(eq=False)
class Position(Leaf):
    """This is the offset of each element in an operand that has no memory, such as its index on one
    dim.
    """

    operand: Operand

    def __post_init__(self) -> None:
        self.dtype = self.operand.dtype


@dataclass(eq=False)
class Draws(Position):
    """This is the random word that ATen's dropout draws for each offset."""

    seed: Scalar
    offset: Scalar
    threads: int  # of ATen's kernel
    quads: int  # in each of its vectors


@dataclass(eq=False)
class Address(Leaf):
    """This is where an operand starts, for a device function that loads from it by an index."""

    operand: Operand
    dtype = torch.int64


@dataclass(eq=False)
class Number(Leaf):
    """This scalar is read from each call, and taken through `conversions` to its dtype."""

    scalar: Scalar
    dtype: torch.dtype = torch.float32
    conversions: Conversions = ()
    half: int = 0  # which 8 of its bytes are meant, if it has 16


@dataclass(eq=False)
class Constant(Leaf):
    """This is an integer or a float32 that the planner knows.

    It is passed, unless it `is_compiled_in`.
    """

    value: float
    dtype: torch.dtype = torch.float32
    is_compiled_in: bool = False


@dataclass(eq=False)
class Cast(Node):
    """A cast gives its argument in another dtype, which a device function may round further."""

    arguments: Sequence[Node]
    dtype: torch.dtype
    function: Any = None


@dataclass(eq=False)
class Pad(Node):
    """A pad gives its first argument inside the valid range of `load`, and its second outside."""

    arguments: Sequence[Node]
    load: Load

    def __post_init__(self) -> None:
        self.dtype = self.arguments[0].dtype


@dataclass(eq=False)
class Apply(Node):
    """This applies a device function to its arguments, and rounds the result to `dtype`."""

    function: Any
    arguments: Sequence[Node]
    dtype: torch.dtype = torch.float32


@dataclass(eq=False)
class Addend(Apply):
    """A store of this value adds it, by atomics, to the rows that an index chooses."""

    rows: RowIndex | None = None


class Axis(NamedTuple):
    """An axis has the dims of a reduction, with all else that the order of its terms depends on.

    Reductions that share one `Axis` object are taken side by side.
    """

    like: Operand  # it has the terms' sizes, and of its strides only their order counts
    dims: Dims
    rereads: int = 0  # so many large operands are needed again once the totals are known
    is_crossed: bool = False  # of `like` and another operand, just one runs along the dims
    run: int = 0  # if not 0, no vector may span two stretches of this length along the dims

    @property
    def is_inner(self) -> bool:
        """Return whether the fastest dim is one that is reduced."""
        return all(dim in self.dims for dim in memory_order(self.like)[:1])

    @property
    def is_kept_first(self) -> bool:
        """Return whether the slowest dim is one that is reduced."""
        return all(dim in self.dims for dim in memory_order(self.like)[-1:])


@dataclass(eq=False)
class Reduce(Node):
    """This is a statistic of its arguments along an axis. Other nodes take its `totals`."""

    statistic: Statistic
    arguments: Sequence[Node]
    axis: Axis

    def __post_init__(self) -> None:
        self.dtype = self.arguments[0].dtype
        self.totals = [Total([self], at) for at in range(self.statistic.totals)]


@dataclass(eq=False)
class Total(Node):
    """This is one total of its argument, a `Reduce`. A sum of floats may really be wider."""

    arguments: Sequence[Reduce]
    number: int

    def __post_init__(self) -> None:
        self.dtype = self.arguments[0].dtype


class Store(NamedTuple):
    operand: Operand
    value: Node


class Expression(NamedTuple):
    name: str  # of its kernel in a profile, if that is a copy's
    stores: Sequence[Store]
    is_fused: bool = False  # so it is compiled for its own structure, and shares no kernel


Replaced = Mapping[Node, Node]
"""The nodes that others now stand for, such as a total that an earlier kernel has stored."""


def resolved(node: Node, replaced: Replaced) -> Node:
    return resolved(replaced[node], replaced) if node in replaced else node


def number_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype in which ATen keeps a number beside tensors of this one."""
    return torch.float32 if dtype.is_floating_point else dtype


def collapsed(sizes: Sequence[int], dims: Dims) -> tuple[int, ...]:
    """Return the sizes of a reduction's result that keeps its dims."""
    return tuple([1 if dim in dims else size for dim, size in enumerate(sizes)])


def first_along(operand: Operand, dims: Dims) -> Operand:
    """Return a view that has only the first element along each of these dims."""
    return operand.view(collapsed(operand.sizes, dims), operand.strides)


def nodes_under(roots: Iterable[Node], replaced: Replaced) -> list[Node]:
    """Return each node that the roots need, after its own arguments."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if (node := resolved(node, replaced)) not in found:
            for argument in node.arguments:
                visit(argument)
            if isinstance(node, Pad):
                visit(node.load)
            found[node] = None

    for root in roots:
        visit(root)
    return list(found)


def memory_order(operand: Operand) -> list[int]:
    """Return the dims that are longer than 1, from the fastest. Those that it repeats come last."""
    steps = operand.steps
    dims = [dim for dim in reversed(range(len(steps))) if operand.sizes[dim] != 1]
    return sorted(dims, key=lambda dim: (not steps[dim], steps[dim]))


def fastest_dims(sizes: Sequence[int], operands: Iterable[Operand]) -> list[int]:
    """Return the fastest dim of each operand that has all of these sizes."""
    large = [each for each in operands if each.sizes == tuple(sizes)]
    return [dim for each in large for dim in memory_order(each)[:1] if each.strides[dim]]
