"""Plans for a dynamic filter and its gradients."""

from ..kernels.dynamic_filter import correlate_taps, weigh_taps
from ..kernels.matrix import Cut, Side
from ..layout import Layout, volume
from ..shapes import c_contiguous_stride, tile_sizes
from .filtering import IMAGE, OUTPUT, WEIGHT, Filtering
from .plan import Launch, Plan, Request
from .product_tiles import Gpu
from .staging import Staging
from .sweep import POSITION, TAP, WINDOW, Run, Sweep, sweep_positions, sweep_windows
from .tiling import INTERPRETER_TILE, REGISTERS_FOR_GATHERS
from .views import ONE_TILE, Array, MatrixArguments, Tiles, View, fewest_loops

_CHANNELS, _WARPS = 16, 4

# Taps whose loads are in flight together. A sum must also keep its total in registers.
_WEIGHED_TOGETHER, _CORRELATED_TOGETHER = 4, 7


def plan_dynamic_filter(filtering: Filtering, gpu: Gpu, request: Request) -> Plan:
    staging = Staging(len(filtering.layouts), request)
    batch, channels, *size = filtering.layouts[IMAGE].sizes
    channels //= filtering.groups
    arrays = _arrays(filtering, staging, channels)
    by_channel, by_image = (Run.along("channel", channels),), (Run.along("batch", batch),)

    def views(sweep: Sweep) -> list[View]:
        """The taps are their first outer loops."""
        outer = *sweep.terms, *sweep.phases, Run.along("group", filtering.groups)
        return [
            array.view(sweep, () if slot == WEIGHT else by_channel, sweep.places + by_image, outer)
            for slot, array in enumerate(arrays)
        ]

    if filtering.wanted == IMAGE:
        for image, weight, output in map(views, sweep_positions(filtering.window, tuple(size))):
            staging.launches.append(_weigh(image, output, weight, request))
    else:
        image, weight, output = views(sweep_windows(filtering.window, tuple(size)))
        launch = _weigh if filtering.wanted == OUTPUT else _correlate
        staging.launches.append(launch(output, image, weight, request))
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


def _weigh(result: View, planes: View, weights: View, request: Request) -> Launch:
    rows, columns = _tiles(result, request)
    programs = rows.number * columns.number * volume(result.outer[2:])
    spare = max(rows.side, columns.side)
    arguments = MatrixArguments((result, planes, weights), spare, programs, _WARPS)
    return arguments.launch(
        weigh_taps,
        REGISTERS_FOR_GATHERS,
        arguments.matrix(result, rows, columns, vectors=False),
        arguments.matrix(planes, rows, columns, vectors=False),
        arguments.matrix(weights, ONE_TILE, columns, vectors=False),
        _taps(arguments, planes, weights, _WEIGHED_TOGETHER),
        arguments.grid((rows.number, columns.number), _without_taps(result, planes, weights)),
    )


def _correlate(gradient: View, planes: View, weights: View, request: Request) -> Launch:
    rows, columns = _tiles(gradient, request)
    programs = columns.number * volume(gradient.outer[2:])
    spare = max(rows.side, columns.side)
    arguments = MatrixArguments((gradient, planes, weights), spare, programs, _WARPS)
    return arguments.launch(
        correlate_taps,
        REGISTERS_FOR_GATHERS,
        arguments.matrix(weights, ONE_TILE, columns, vectors=False),
        arguments.matrix(planes, rows, columns, vectors=False),
        arguments.matrix(gradient, rows, columns, vectors=False),
        _taps(arguments, planes, weights, _CORRELATED_TOGETHER if rows.number == 1 else 1),
        arguments.grid((columns.number,), _without_taps(weights, planes, gradient)),
        arguments.index(rows.number - 1) if rows.number > 1 else None,
    )


def _tiles(view: View, request: Request) -> tuple[Tiles, Tiles]:
    channels, positions = view.shape
    (height,), width = tile_sizes(_CHANNELS, channels), 32 * _WARPS
    if request.interpreted:
        (width,) = tile_sizes(INTERPRETER_TILE // height, positions)
    return Tiles.over(channels, height), Tiles.over(positions, width)


def _taps(arguments: MatrixArguments, planes: View, weights: View, unrolled: int) -> Side:
    pairs = zip(planes.outer[:2], weights.outer[:2], strict=True)
    dims = tuple([dim._replace(target=other.source) for dim, other in pairs])
    return Side(arguments.axis(fewest_loops(dims), len(planes.bounds)), Cut(unrolled, True))


def _without_taps(*views: View) -> list[View]:
    return [view._replace(outer=view.outer[2:]) for view in views]
