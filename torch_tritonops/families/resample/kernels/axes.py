"""One spatial dim of a resampling, and the positions that a thread's block and patch have in it."""

from typing import Any, NamedTuple

from ....core.device.addressing import within
from ....core.device.language import tl, triton
from ....core.device.patches import Block


class Functions(NamedTuple):
    """These are a map's device functions, from `maps.py`.

    Each but `weight` also takes the geometry.

    One that it lacks is 0, since Triton 3.6 takes no None in a nested record.
    """

    source: Any
    source_tag: Any
    target_tag: Any
    confine: Any = 0  # to the source, so that no load needs a mask
    tally: Any = 0  # a position's terms, if most have far fewer than others
    weight: Any = 0  # from the two tags, and the block's own weight


class Lengths(NamedTuple):
    source: Any
    target: Any
    terms: Any


class Axis(NamedTuple):
    functions: Functions
    block: Block
    geometry: Any
    lengths: Lengths


class Planes(NamedTuple):
    length: Any  # of the dim along which a thread's planes run
    is_whole: bool  # no thread has a spare one


@triton.jit
def plane_starts(
    arrays: tl.tuple, first: tl.tensor, other: tl.tensor, planes: Planes, HEIGHT: tl.constexpr
) -> tl.tuple:
    """Return for each array a row of pointers for each vector of planes, and which of those exist.

    Spare rows repeat the last.
    """
    starts: tl.tuple = ()
    exist: tl.tuple = ()
    for at in tl.static_range(len(arrays)):
        vectors = tl.arange(0, HEIGHT // arrays[at].access.plane_vector)[:, None]
        plane = first + vectors * arrays[at].access.plane_vector
        exist += ((plane < planes.length) | planes.is_whole,)
        if not planes.is_whole:
            plane = tl.minimum(plane, planes.length - arrays[at].access.plane_vector)
        offsets = (
            plane * arrays[at].access.plane_strides[0] + other * arrays[at].access.plane_strides[1]
        )
        starts += (arrays[at].pointer + offsets,)
    return starts, exist


@triton.jit
def output_positions(number: tl.tensor, axis: Axis) -> tl.tuple:
    """Return the output positions of block `number`, and which exist.

    A spare output repeats the last.
    """
    positions: tl.tuple = ()
    exists: tl.tuple = ()
    for at in tl.static_range(len(axis.block.uses)):
        position = number * len(axis.block.uses) + at
        exists += (position < axis.lengths.target,)
        positions += (tl.minimum(position, axis.lengths.target - 1) if at > 0 else position,)
    return positions, exists


@triton.jit
def patch_positions(number: tl.tensor, first_term: tl.tensor, axis: Axis) -> tl.tuple:
    """Return for each place of block `number`'s patch its position, whether it is there, and its
    tag.
    """
    outputs, _ = output_positions(number, axis)
    places: tl.tuple = ()
    for at in tl.static_range(len(axis.block.offsets)):
        if axis.block.advance:
            position = number * axis.block.advance + axis.block.offsets[at]
            present = tl.full(position.shape, True, tl.int1)
        else:
            position, present = axis.functions.source(
                outputs[at // len(axis.block.uses[0])],
                first_term + axis.block.offsets[at],
                axis.geometry,
            )
        tag = axis.functions.source_tag(position, axis.geometry)
        if axis.functions.confine == 0:
            present &= within(position, axis.lengths.source)
        else:
            position = axis.functions.confine(position, axis.geometry)
        places += ((position, present, tag),)
    return places
