"""A variant: a kernel with all that is compiled into it."""

import functools
import json
import pkgutil
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_PACKAGE = __name__.partition(".")[0]


class Passed(str):
    """This is an argument that a kernel takes at run time, written as Triton's type and a launch's
    entry.

    `i32@4` is the launch's value 4, and `*fp16@0` the tensor in the slot that value 0 names.
    `$i64@2` is the word of the call's scalars that value 2 names.
    """

    __slots__ = ()

    @property
    def type(self) -> str:
        return self.partition("@")[0].removeprefix("$")

    @property
    def entry(self) -> int:
        return int(self.partition("@")[2])


@functools.cache
def passed(type: str, entry: int) -> Passed:
    return Passed(f"{type}@{entry}")


class Signature(NamedTuple):
    """This says how a binary takes a launch's values."""

    entries: tuple[int, ...]  # which ones, in its order
    pointers: tuple[int, ...]  # where in that order the slots are
    scalars: tuple[int, ...]  # and the words of the call's scalars
    narrow: tuple[int, ...]  # which of the launch's values it takes as an int32


class Variant:
    """A variant is the unit of compilation: launches with equal variants share a binary.

    `parameters` may nest tuples and records. What is not `Passed` among them is compiled in, and
    may be a number, a string, None or a device function.
    """

    def __init__(
        self, kernel: Any, warps: int, registers: int, parameters: tuple[Any, ...]
    ) -> None:
        self.kernel, self.warps, self.registers = kernel, _untraced(warps), _untraced(registers)
        self._parameters = parameters
        # As text, because 1 == True and 0.0 == -0.0. Unlike `name`, it is written at C's speed.
        self._identity = kernel.fn, self.warps, self.registers, _encode(parameters)

    @functools.cached_property
    def parameters(self) -> Any:
        """Return the parameters, with plain numbers for any traced ones that a planner left."""
        return map_leaves(_untraced, self._parameters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variant) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return Variant.from_name, (self.name,)

    @property
    def name(self) -> str:
        """Return one line of JSON, the same in every process, from which any of them can compile
        it.
        """
        return json.dumps(_described((self.kernel, self.warps, self.registers, self.parameters)))

    @classmethod
    def from_name(cls, name: str) -> "Variant":
        return cls(*_rebuilt(json.loads(name)))

    @property
    def label(self) -> str:
        """Return the kernel's name and a digest, for people to read."""
        return f"{self.kernel.__name__}_{zlib.crc32(self.name.encode()):08x}"

    @property
    def passed(self) -> list[Passed]:
        """Return the run-time arguments, in the order in which the binary takes them."""
        return [leaf for _, leaf in leaves(self.parameters) if isinstance(leaf, Passed)]

    @property
    def signature(self) -> Signature:
        return _signature_of(self)


@functools.cache
def _signature_of(variant: Variant) -> Signature:
    passed = variant.passed
    pointers, scalars = (
        tuple(at for at, each in enumerate(passed) if each[0] == mark) for mark in "*$"
    )
    narrow = tuple(each.entry for each in passed if each.type == "i32")
    return Signature(tuple(each.entry for each in passed), pointers, scalars, narrow)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` throughout nested tuples, keeping the type of named ones."""
    if not isinstance(tree, tuple):
        return function(tree)
    mapped = (map_leaves(function, branch) for branch in tree)
    return getattr(tree, "_make", tuple)(mapped)


def leaves(tree: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Yield each leaf of nested tuples, after the indices that lead to it."""
    if isinstance(tree, tuple):
        for index, branch in enumerate(tree):
            yield from leaves(branch, (*path, index))
    else:
        yield path, tree


def _path(defined: Any) -> str:
    """Return the import path of a record's class, or of a Triton function."""
    defined = defined if isinstance(defined, type) else defined.fn
    return f"{defined.__module__}:{defined.__qualname__}"


def _untraced(leaf: Any) -> Any:
    """Return a traced number as a plain one.

    What is compiled in cannot vary within a class of shapes, and converting it guards that.
    """
    return leaf if type(leaf) is leaf.__class__ else leaf.__class__(leaf)


def _encodable(leaf: Any) -> Any:
    return _untraced(leaf) if isinstance(leaf, (int, float)) else _path(leaf)


_encode = json.JSONEncoder(check_circular=False, default=_encodable).encode


def _described(tree: Any) -> Any:
    if isinstance(tree, tuple):
        fields = list(map(_described, tree))
        return fields if type(tree) is tuple else {_path(type(tree)): fields}
    if isinstance(tree, Passed):
        return {"passed": tree}
    return {_path(tree): None} if callable(tree) else tree


def _rebuilt(tree: Any) -> Any:
    if isinstance(tree, list):
        return tuple(map(_rebuilt, tree))
    if not isinstance(tree, dict):
        return tree
    ((path, fields),) = tree.items()
    if path == "passed":
        return Passed(fields)
    if not path.startswith(_PACKAGE + "."):  # a name may come from a file
        raise ValueError(f"{path} is no part of {_PACKAGE}")
    defined = pkgutil.resolve_name(path)
    return defined if fields is None else defined._make(_rebuilt(fields))
