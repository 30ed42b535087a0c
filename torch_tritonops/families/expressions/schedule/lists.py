"""The launch of one expression over lists of dense tensors."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ....core.arguments import Arguments
from ....core.device.addressing import Bits
from ....core.integers import INT32_MAX, ceil_div, maximum
from ....core.operand import VECTOR_BYTES, Operand
from ....core.plan import TOO_LARGE, Decline, PlanBuilder, Scalar
from ....core.tiles import Tile
from ..kernels.evaluator import Program
from ..kernels.lists import Extent, Lane, Roles, across_lists
from ..nodes import Leaf, Node, nodes_under
from .programs import STEPS, UNIFORMS, Values

_TILE = Tile(1, 2048, warps=8, registers=80)  # a thread has 32 bytes of each float32 under way
_LANES_FOR_A_STEP = 8  # a program takes a step for so many, since it must look through them all


@dataclass(eq=False)
class Tensors(Leaf):
    """This leaf is another tensor in each lane. All those of one lane lie alike."""

    operands: Sequence[Operand]

    def __post_init__(self) -> None:
        self.dtype = self.operands[0].dtype


@dataclass(eq=False)
class Numbers(Leaf):
    """This leaf is another number in each lane."""

    scalars: Sequence[Scalar]
    dtype = torch.float32


def plan_lists(plan: PlanBuilder, stores: dict[Tensors, Node], room: int) -> None:
    """Add the launch. Idle lanes make up `room`, so that any number of lanes shares its kernel."""
    nodes = nodes_under(stores.values(), {})
    sources = [each for each in nodes if isinstance(each, Tensors)]
    numbers = [each for each in nodes if isinstance(each, Numbers)]
    lists = list(dict.fromkeys([*sources, *stores]))
    lengths = [math.prod(each.sizes) for each in lists[0].operands]
    vector = VECTOR_BYTES // max([each.dtype.itemsize for each in lists])
    tile = _TILE._replace(load_vector=vector, depth=ceil_div(room, _LANES_FOR_A_STEP))
    share = tile.width * tile.depth
    if maximum(0, *lengths) + share > INT32_MAX:
        raise Decline(TOO_LARGE)
    firsts = [0, *itertools.accumulate([ceil_div(each, share) for each in lengths])]
    arguments = Arguments(Bits(32, 32), firsts[-1], tile)
    words = [[plan.read(scalar, torch.float32) for scalar in each.scalars] for each in numbers]

    def lane(place: int) -> Lane:
        at = min(place, len(lengths) - 1)
        operands = [each.operands[at] for each in lists]
        is_aligned = all(each.alignment == VECTOR_BYTES for each in operands)
        first, aligned = (
            firsts[min(place, len(lengths))],
            lengths[at] // vector * vector * is_aligned,
        )
        return Lane(
            Extent(*map(arguments.index, (first, lengths[at], aligned))),
            tuple(map(arguments.pointer, operands)),
            tuple([arguments.scalar(each[at]) for each in words]),
        )

    values = Values(plan, arguments, {})
    values.add([*sources, *numbers])
    uniforms = [values.uniform(each, each.dtype) for each in nodes if isinstance(each, UNIFORMS)]
    steps = [values.step(each, each.dtype) for each in nodes if isinstance(each, STEPS)]
    program = Program(tuple(uniforms), tuple(steps), values.numbers_of(stores.values()))
    roles = Roles(len(sources), tuple(map(lists.index, stores)))
    plan.add(arguments.launch(across_lists, tuple(map(lane, range(room))), roles, program, tile))
