"""The offset calculator as a kernel of its own."""

from ....core.device.addressing import Nest, lanes, offsets_at
from ....core.device.indices import require
from ....core.device.language import tl, triton


@triton.jit(repr=lambda _: "tritonops_offsets")
def offsets(
    index: tl.tensor, target: tl.tensor, places: Nest, array: Nest, COUNT: tl.constexpr
) -> None:
    """Store the offset of each linear index.

    `places` runs through the index tensor, and each index counts iterations of `array`.
    """
    entry, exists = lanes(places, COUNT)
    linear = tl.load(index + offsets_at(entry, places)[0], exists, 0)
    require((linear >= 0) & (linear < array.length))
    tl.store(target + entry, offsets_at(linear, array)[0], exists)
