"""The passes of a convolution as implicit GEMMs, with the virtual im2col matrix.

An operand is read in place if its matrix has vectors along either side: channels last, a plane of
a pointwise layer, or the rows of a patch. Any other is first copied to channels last.
"""

from collections.abc import Sequence

import torch

from ...core.integers import ceil_div, minimum, next_power_of_two
from ...core.loops import Loops, volume
from ...core.operand import SECTOR_BYTES, VECTOR_BYTES, Operand
from ...core.plan import Fill, PlanBuilder
from ...core.window import Window
from ..expressions.plan import plan_sum
from .gemm import Gemm, plan_gemm
from .iteration_space import (
    BATCH,
    CHANNEL,
    FILTER,
    GROUP,
    POSITION,
    TAP,
    WINDOW,
    IterationSpace,
    over_positions,
    over_windows,
    whole,
    with_all_coordinates,
)
from .problem import DGRAD, FPROP, Layer, Pass
from .repacking import Repacker, packed, plan_move
from .views import View

# Narrower loads cost a GEMM more than a copy does, unless it makes few products of each element.
# Single elements of 16 bits are not even loaded asynchronously, and took up to 4 times as long.
_NARROWEST_LOAD_BYTES, _NARROWEST_FOR_FEW_PRODUCTS, _FEW_PRODUCTS = 8, 4, 96

# From so many products of each element, TF32 is rounded in copies. A GEMM that rounds as it loads
# runs at half the speed.
_PRODUCTS_FOR_ROUNDED_COPIES = 160

# Under a short stride, a tile of the input's gradient would write parts of sectors along each row.
# With so many channels the result is made channels last, and then copied.
_CHANNELS_FOR_A_DETOUR = 8

# With a longer stride, neighbouring windows of a row would each take a sector of their own.
_WIDEST_STRIDE_FOR_ROWS = 2

_FIRST_SPATIAL = {CHANNEL: POSITION, FILTER: WINDOW}  # of the image, and of the output


class ImplicitGemms:
    """This plans one pass as matrix products. Its operands have a dim for each coordinate."""

    def __init__(self, plan: PlanBuilder, layer: Layer, repacker: Repacker, work: Pass) -> None:
        self._plan, self._layer, self._repacker, self._work = plan, layer, repacker, work
        self._rank = len(layer.window.slides)
        products = layer.products_per_element(work.image.sizes[CHANNEL], work.output.sizes[FILTER])
        self._is_rounded = layer.tf32 and products >= _PRODUCTS_FOR_ROUNDED_COPIES
        has_few = products < _FEW_PRODUCTS
        self._narrowest_bytes = _NARROWEST_FOR_FEW_PRODUCTS if has_few else _NARROWEST_LOAD_BYTES

    def add(self) -> None:
        direction, image, weight, output, bias = self._work
        if direction == DGRAD:
            return self._add_dgrad()
        image, window = _without_skipped(image, self._layer.window)
        space = over_windows(window, image.sizes[POSITION : POSITION + self._rank])
        pixels, by_group = space.places + whole(image, BATCH), whole(image, GROUP)
        if direction == FPROP:
            image, is_by_terms = self._activation(image, CHANNEL, [space])
            filters, taps = whole(output, FILTER), _depth(image, CHANNEL, space, is_by_terms)
            weight = self._weight(image, CHANNEL, is_by_terms, [(space, filters)])
            sides = pixels, filters, taps, by_group
            return self._multiply(Gemm(space, *sides, output, image, weight, bias))
        if self._is_rounded:
            # Tensor cores read TF32 only along the depth, which here runs through the windows.
            is_by_terms = all(each.stride <= _WIDEST_STRIDE_FOR_ROWS for each in window.slides)
            layout = (self._in_planes if is_by_terms else self._channels_last)(image, CHANNEL)
            image = self._repacker.copy_of(image, layout, in_tf32=True)
            if bias:  # whose terms are not to be rounded
                plan_sum(self._plan, with_all_coordinates(bias), with_all_coordinates(output))
            output, bias = (
                self._repacker.copy_of(output, self._in_planes(output, FILTER), True),
                None,
            )
        else:
            image, is_by_terms = self._activation(image, CHANNEL, [space])
            output, _ = self._activation(output, FILTER, [space._replace(terms=(), limits={})])
        sides = whole(output, FILTER), _depth(image, CHANNEL, space, is_by_terms), pixels, by_group
        return self._multiply(Gemm(space, *sides, weight, output, image, None, bias, True))

    def _add_dgrad(self) -> None:
        """Add the launches of the input's gradient.

        The phases of a space share their windows, so they are further columns of one product.
        """
        _, image, _, output, bias = self._work
        every = list(over_positions(self._layer.window, image.sizes[POSITION:][: self._rank]))
        spaces = [each for each in every if bias or volume(each.terms)]
        run_bytes = self._layer.window.slides[-1].stride * image.itemsize
        is_last, result = image.strides[CHANNEL] == 1, image
        is_scattered = not is_last and image.itemsize < run_bytes < SECTOR_BYTES
        if is_scattered and image.sizes[CHANNEL] >= _CHANNELS_FOR_A_DETOUR:
            is_last, result = True, self._repacker.scratch(packed(image, self._last_order(CHANNEL)))
        if len(spaces) < len(every):
            self._plan.add(Fill(result.slot, 0))
        channels, by_group = whole(image, CHANNEL), whole(image, GROUP)
        products = [(x, channels + x.phases if is_last else x.phases + channels) for x in spaces]
        output, is_by_terms = self._activation(output, FILTER, spaces)
        weight = self._weight(output, FILTER, is_by_terms, products)
        for space, columns in products:
            pixels = space.places + whole(image, BATCH)
            sides = pixels, columns, _depth(output, FILTER, space, is_by_terms), by_group
            self._multiply(Gemm(space, *sides, result, output, weight, bias))
        if result is not image:
            plan_move(self._plan, image, result)

    def _multiply(self, problem: Gemm) -> None:
        plan_gemm(self._plan, problem, self._layer.tf32, self._is_rounded)

    def _activation(
        self, operand: Operand, channel: int, spaces: Sequence[IterationSpace]
    ) -> tuple[Operand, bool]:
        """Return the image or the output as a GEMM should read it.

        With it comes whether its terms lie closer together in memory than its channels do.
        """
        for is_by_terms in (False,) if operand.strides[channel] == 1 else (False, True):
            sides = [
                (x, x.places + whole(operand, BATCH), _depth(operand, channel, x, is_by_terms))
                for x in spaces
            ]
            narrowest = max(self._narrowest_bytes, 2 * operand.itemsize)
            if not self._is_rounded and _load_bytes(operand, sides) >= narrowest:
                return operand, is_by_terms
        layout = self._channels_last(operand, channel)
        return self._repacker.copy_of(operand, layout, self._is_rounded), False

    def _weight(
        self,
        activation: Operand,
        channel: int,
        is_by_terms: bool,
        products: Sequence[tuple[IterationSpace, Loops]],
    ) -> Operand:
        """Return the weight, or a copy that has the activation's channels or wider vectors."""
        weight, other = self._work.weight, CHANNEL + FILTER - channel
        taps = [TAP + dim for dim in reversed(range(self._rank))]
        inner = [*taps, channel] if is_by_terms else [channel, *taps]
        longer = {channel: activation.sizes[channel]}
        along_depth = packed(weight, [*inner, other, GROUP], longer)
        along_columns = packed(weight, [other, *inner, GROUP], longer)
        # Tensor cores transpose an operand for free only if it has 16 bits. Without them a thread
        # reads a row of the right operand from shared memory at once.
        if weight.itemsize == 2:
            layouts = [weight] * (weight.sizes == along_depth.sizes) + [along_depth, along_columns]
        else:
            is_by_rows = weight.dtype is torch.float32 and not self._layer.tf32
            layouts = [along_columns if is_by_rows else along_depth]
        sides = [(x, _depth(activation, channel, x, is_by_terms), y) for x, y in products]
        best = max(layouts, key=lambda each: _load_bytes(each, sides))
        return weight if best is weight else self._repacker.copy_of(weight, best, self._is_rounded)

    def _channels_last(self, operand: Operand, channel: int) -> Operand:
        """Return a layout in which channels of zeros fill up a vector: a stem's 3 become 4."""
        channels, vector = operand.sizes[channel], VECTOR_BYTES // operand.itemsize
        vector = next_power_of_two(minimum(channels, vector))
        vector = max(vector, _NARROWEST_LOAD_BYTES // operand.itemsize)
        longer = {channel: ceil_div(channels, vector) * vector}
        return packed(operand, self._last_order(channel), longer)

    def _in_planes(self, operand: Operand, channel: int) -> Operand:
        _, _, *plane, _ = self._last_order(channel)
        return packed(operand, [*plane, channel, GROUP, BATCH])

    def _last_order(self, channel: int) -> list[int]:
        first = _FIRST_SPATIAL[channel]
        return [channel, GROUP, *reversed(range(first, first + self._rank)), BATCH]


def _depth(operand: Operand, channel: int, space: IterationSpace, is_by_terms: bool) -> Loops:
    """Return the loops of one window: its terms, and the operand's channels."""
    channels = whole(operand, channel)
    return space.terms + channels if is_by_terms else channels + space.terms


def _load_bytes(operand: Operand, matrices: Sequence[tuple[IterationSpace, Loops, Loops]]) -> int:
    """Return the widest load that each of these matrices of the operand allows."""
    views = [View.of(operand, *each, whole(operand, GROUP)) for each in matrices]
    return minimum(VECTOR_BYTES, *[view.widest_vector() * operand.itemsize for view in views])


def _without_skipped(image: Operand, window: Window) -> tuple[Operand, Window]:
    """Return the image and the window without the positions that no tap reads.

    Where a window of one tap has a stride, a copy need only take the positions that are read.
    """
    sizes, strides, slides = list(image.sizes), list(image.strides), list(window.slides)
    for dim, slide in enumerate(window.slides):
        if slide.kernel == 1 and not slide.padding and not slide.surplus:
            sizes[POSITION + dim] = slide.windows(sizes[POSITION + dim])
            strides[POSITION + dim] *= slide.stride * (sizes[POSITION + dim] > 1)
            slides[dim] = slide._replace(stride=1)
    return image.view(tuple(sizes), tuple(strides)), Window(tuple(slides), window.mode)
