"""Plans for a dynamic filter and its gradients."""

from ..layout import Layout
from ..shapes import c_contiguous_stride
from .filtering import IMAGE, OUTPUT, WEIGHT, Filtering
from .plan import Plan, Request
from .product_tiles import Gpu
from .staging import Staging
from .sweep import POSITION, TAP, WINDOW, Run, Sweep, sweep_positions, sweep_windows
from .taps import WARPS, TapTiling, launch_sum_of_channels, launch_weighing, tiles_of
from .views import Array, View

# A thread has all the channels of one window, so it loads each weight once, and sums them alone.
_CHANNELS = 16

# A sum over taps must also keep its totals in registers.
_WEIGHED_TOGETHER, _CORRELATED_TOGETHER = 4, 7


def plan_dynamic_filter(filtering: Filtering, gpu: Gpu, request: Request) -> Plan:
    staging = Staging(len(filtering.layouts), request)
    batch, channels, *size = filtering.layouts[IMAGE].sizes
    channels //= filtering.groups
    arrays = _arrays(filtering, staging, channels)
    by_channel, by_image = (Run.along("channel", channels),), (Run.along("batch", batch),)

    def views(sweep: Sweep) -> list[View]:
        outer = *sweep.terms, *sweep.phases, Run.along("group", filtering.groups)
        return [
            array.view(sweep, () if slot == WEIGHT else by_channel, sweep.places + by_image, outer)
            for slot, array in enumerate(arrays)
        ]

    def tiling(planes: View, unrolled: int) -> TapTiling:
        tiles = tiles_of(planes, _CHANNELS, 32 * WARPS, request.interpreted)
        return TapTiling(*tiles, len(size), unrolled, vectors=False)

    if filtering.wanted == IMAGE:
        for image, weight, output in map(views, sweep_positions(filtering.window, tuple(size))):
            tiles = tiling(image, _WEIGHED_TOGETHER)
            staging.launches.append(launch_weighing(image, output, weight, None, tiles))
        return staging.plan(filtering.result)
    image, weight, output = views(sweep_windows(filtering.window, tuple(size)))
    if filtering.wanted == OUTPUT:
        launch = launch_weighing(output, image, weight, None, tiling(output, _WEIGHED_TOGETHER))
    else:
        tiles = tiling(output, _CORRELATED_TOGETHER if channels <= _CHANNELS else 1)
        launch = launch_sum_of_channels(weight, image, output, tiles)
    staging.launches.append(launch)
    return staging.plan(filtering.result)


def _arrays(filtering: Filtering, staging: Staging, channels: int) -> list[Array]:
    """Neighbouring threads read neighbouring positions, so each row is made contiguous."""
    placed = [
        (slot, layout) if slot == filtering.wanted else staging.along(slot, layout, -1)
        for slot, layout in enumerate(filtering.layouts)
    ]
    slot, (sizes, strides, *rest) = placed[WEIGHT]
    kernel = [slide.kernel for slide in filtering.window.slides]
    by_tap = [strides[2] * each for each in c_contiguous_stride(kernel)]
    split = (*sizes[:2], *kernel, *sizes[3:]), (*strides[:2], *by_tap, *strides[3:])
    placed[WEIGHT] = slot, Layout(*split, *rest)
    coordinates = (
        ("batch", "channel", (POSITION, 0), (POSITION, 1)),
        ("batch", "group", (TAP, 0), (TAP, 1), (WINDOW, 0), (WINDOW, 1)),
        ("batch", "channel", (WINDOW, 0), (WINDOW, 1)),
    )
    image, weight, output = [
        Array.of(slot, filtering.element, layout, names)
        for (slot, layout), names in zip(placed, coordinates, strict=True)
    ]
    return [image.grouped("channel", channels), weight, output.grouped("channel", channels)]
