"""The maps between a dim and the same dim with a padding that repeats it."""

from typing import NamedTuple

from ...core.arguments import Arguments
from ...core.integers import maximum
from .kernels import maps
from .kernels.axes import Functions
from .problem import Map


class Edges(NamedTuple):
    before: int
    size: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    def geometry(self, arguments: Arguments) -> maps.Padding:
        return maps.Padding(*map(arguments.index, (self.before, self.size, self.padded)))


def originals(mode: str, edges: Edges) -> Map:
    """Return the map in which each padded position takes the one that it repeats."""
    source = {"reflect": maps.reflected, "replicate": maps.replicated}[mode]
    functions = Functions(source, maps.itself, maps.itself, confine=maps.itself)
    return Map(edges.size, edges.padded, 1, functions, edges.geometry)


def aliases(mode: str, edges: Edges) -> Map:
    """Return the map in which each position gathers itself and the places in the padding that
    repeat it.
    """
    before, after = maximum(edges.before, 0), maximum(edges.after, 0)
    if mode == "replicate":
        terms = edges.padded if edges.size == 1 else 1 + maximum(before, after)
    else:
        terms = 1 if before + after == 0 else 2 if before + after < edges.size - 1 else 3
    source, count = {
        "reflect": (maps.reflection_of, maps.count_reflections),
        "replicate": (maps.replica_of, maps.count_replicas),
        "circular": (maps.wrap_of, maps.count_wraps),
    }[mode]
    functions = Functions(source, maps.itself, maps.itself, tally=count)
    return Map(edges.padded, edges.size, terms, functions, edges.geometry)
