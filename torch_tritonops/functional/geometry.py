"""A window's arguments, as users write them and in the one form that the ops take.

torch.compile traces this module, so it is plain Python without caches.
"""

import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, SupportsIndex

import torch

from ..core.integers import INT32_MAX
from ..core.window import ORDERS, PADDING_MODES
from ..errors import InvalidProblemError

PerDim = SupportsIndex | Sequence[SupportsIndex]
Padding = str | SupportsIndex | Sequence[SupportsIndex | Sequence[SupportsIndex]]

REDUCTIONS = "sum", "mean"

_RULES = "valid", "same", "cover"
_INT64_MAX = 2**63 - 1


class Geometry(NamedTuple):
    kernel_size: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]
    stride: Sequence[int]
    rule: str  # "same" or "cover" replace the padding, once the size is known
    padding_mode: str
    layout: str

    @classmethod
    def of(cls, fields: Sequence[Any]) -> "Geometry":
        """Return the geometry in an op's arguments, whose lists do not hash."""
        return cls._make([*map(tuple, fields[:5]), *fields[5:]])


GEOMETRY_SCHEMA = (
    "int[] kernel_size, int[] dilation, int[] before, int[] after, int[] stride, str rule, "
    "str padding_mode, str layout"
)


def parse_geometry(
    rank: int,
    kernel_size: PerDim,
    dilation: PerDim,
    padding: Padding,
    stride: PerDim,
    padding_mode: str,
    layout: str,
) -> Geometry:
    rule = one_of("padding", padding, _RULES) if isinstance(padding, str) else "valid"
    pairs = _padding_pairs(0 if isinstance(padding, str) else padding, rank)
    return Geometry(
        _positive("kernel_size", kernel_size, rank),
        _positive("dilation", dilation, rank),
        tuple([pair[0] for pair in pairs]),
        tuple([pair[1] for pair in pairs]),
        _positive("stride", stride, rank),
        rule,
        one_of("padding_mode", padding_mode, PADDING_MODES),
        one_of("layout", layout, ORDERS),
    )


def rank_of(*given: object, default: int | None = None) -> int:
    """Return the spatial dims of the first argument that has an entry for each."""
    lengths = [len(each) for each in given if _is_sequence(each)]  # type: ignore[arg-type]
    rank = lengths[0] if lengths else default
    if rank not in (1, 2, 3):
        raise InvalidProblemError(
            "there must be 1 to 3 spatial dims, which a size with an entry for each shows, got "
            + ("only integers" if rank is None else f"{rank}")
        )
    return rank


def parse_size(name: str, size: PerDim, rank: int) -> tuple[int, ...]:
    """Return a size with an entry for each dim. The entries may be symbolic, and stay so."""
    return tuple([parse_integer(name, size, each, 1) for each in per_dim(name, size, rank)])


def parse_integer(name: str, given: object, entry: Any, least: int) -> int:
    """Return a checked integer. `entry` is all or part of the argument `given`."""
    try:
        value: Any = entry if isinstance(entry, (int, torch.SymInt)) else operator.index(entry)
    except TypeError:
        value = None
    if value is None or isinstance(entry, bool):
        raise InvalidProblemError(f"{name} must hold integers, got {given!r}")
    if value < least:
        rule = "must be positive" if least else "must not be negative"
        raise InvalidProblemError(f"{name} {rule}, got {given!r}")
    # A guard on a symbolic size would be one more constraint for torch.export's users to state.
    if not torch.compiler.is_compiling() and value > _INT64_MAX:
        raise InvalidProblemError(f"{name} overflows int64, got {given!r}")
    result: int = value
    return result


def plain(given: Any) -> Any:
    """Return an argument in tuples and Python's own integers, which hash and which Dynamo reads."""
    if _is_sequence(given):
        return tuple(map(plain, given))
    return given.item() if hasattr(given, "item") else given


def one_of(name: str, given: object, choices: Collection[str]) -> str:
    if not isinstance(given, str) or given not in choices:
        raise InvalidProblemError(f"{name} must be one of {tuple(choices)}, got {given!r}")
    return given


def _positive(name: str, given: PerDim, rank: int) -> tuple[int, ...]:
    return tuple([parse_constant(name, given, each, 1) for each in per_dim(name, given, rank)])


def _padding_pairs(padding: Any, rank: int) -> list[list[int]]:
    is_lone_pair = rank == 1 and _is_sequence(padding) and len(padding) == 2
    pairs = []
    for entry in per_dim("padding", [padding] if is_lone_pair else padding, rank):
        pair = entry if _is_sequence(entry) else (entry, entry)
        if len(pair) != 2:
            raise InvalidProblemError(f"padding's pairs must be (before, after), got {padding!r}")
        pairs.append([parse_constant("padding", padding, each, 0) for each in pair])
    return pairs


def parse_constant(name: str, given: object, entry: Any, least: int) -> int:
    """Return an integer that kernels compile in, so that it may not stay symbolic."""
    if type(entry) is int and least <= entry <= INT32_MAX:
        return entry
    value = operator.index(parse_integer(name, given, entry, least))
    if value > INT32_MAX:
        raise InvalidProblemError(f"{name} overflows int32, got {given!r}")
    return value


def per_dim(name: str, given: Any, rank: int) -> Sequence[Any]:
    entries: Sequence[Any] = given if _is_sequence(given) else (given,) * rank
    if len(entries) != rank:
        raise InvalidProblemError(
            f"{name} must be an integer or have one entry for each of {rank} dims, got {given!r}"
        )
    return entries


def _is_sequence(given: object) -> bool:
    """Return whether an argument is a sequence, as a NumPy array of one dim or more is too."""
    if isinstance(given, (tuple, list, int)):
        return not isinstance(given, int)
    return getattr(given, "ndim", 0) > 0
