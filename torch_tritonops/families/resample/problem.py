"""A resampling: a map for each spatial dim, and a recipe of the terms that they give."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.arguments import Arguments
from ...core.loops import Loop, coalesce
from ...core.operand import Operand
from ...core.periods import Period
from .kernels.axes import Functions
from .kernels.recipes import Recipe

BATCH, CHANNELS, SPATIAL = 0, 1, 2


class Map(NamedTuple):
    """A map says where each of `target` positions finds its terms among `source` positions."""

    source: int
    target: int
    terms: int  # the most that one has
    functions: Functions
    geometry: Callable[[Arguments], Any]  # passes the numbers that those take
    period: Period | None = None  # it is compiled in, so only a short one is given
    periodic: Functions | None = None  # for a block of whole periods, if they differ


class Resampling(NamedTuple):
    """This describes a resampling.

    Each operand is (batch, channels, *spatial). The first of each side has the elements.
    """

    sources: tuple[Operand, ...]
    targets: tuple[Operand, ...]
    maps: tuple[Map, ...]
    recipe: Recipe
    absent: tuple[float, ...] = (0,)  # for each source, what stands in for a term that is masked

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.sources + self.targets

    def with_merged_planes(self) -> "Resampling":
        """Return the problem with a batch of 1, wherever the images follow their channels in every
        operand.
        """
        operands = [x.unsqueezed(0) if self._is_unbatched(x) else x for x in self.operands]
        strides = [each.steps for each in operands]
        planes = [
            Loop(operands[0].sizes[dim], tuple([each[dim] for each in strides]))
            for dim in (CHANNELS, BATCH)
        ]
        idle = Loop(1, (0,) * len(operands))
        channels, batch, *_ = *coalesce(planes), idle, idle
        merged = [
            each.view(
                (batch.size, channels.size, *each.sizes[SPATIAL:]),
                (batch.strides[at], channels.strides[at], *strides[at][SPATIAL:]),
            )
            for at, each in enumerate(operands)
        ]
        count = len(self.sources)
        return self._replace(sources=tuple(merged[:count]), targets=tuple(merged[count:]))

    def _is_unbatched(self, operand: Operand) -> bool:
        return len(operand.sizes) < SPATIAL + len(self.maps)
