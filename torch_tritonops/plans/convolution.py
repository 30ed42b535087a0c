"""Plans for a convolution and its gradients, each as products with a virtual im2col matrix."""

from collections.abc import Iterator

from ..layout import VECTOR_BYTES
from .depthwise import stage_depthwise
from .filtering import IMAGE, OUTPUT, WEIGHT, Filtering
from .plan import Plan, Request
from .product import Product, launch_in_parts, launch_product, parts_of
from .product_tiles import Gpu, choose_blocks
from .staging import Staging
from .sweep import POSITION, TAP, WINDOW, Coordinate, Run, sweep_positions, sweep_windows
from .views import Array

# By slot, the coordinates of the first two dims, and the name of those that follow.
_COORDINATES: tuple[tuple[str, ...], ...] = (
    ("batch", "channel", POSITION),
    ("filter", "channel", TAP),
    ("batch", "filter", WINDOW),
    ("filter",),
)


def plan_convolution(filtering: Filtering, gpu: Gpu, request: Request) -> Plan:
    staging, tf32 = Staging(len(filtering.layouts), request), filtering.tf32
    arrays = [_array(filtering, slot, staging) for slot in range(len(filtering.layouts))]
    if _is_depthwise(filtering):
        stage_depthwise(filtering, arrays, staging, gpu, request)
        return staging.plan(filtering.result)
    for product in _products(filtering, arrays):
        work = product.work(tf32, along_windows=filtering.wanted == WEIGHT)
        blocks = choose_blocks(work, gpu)
        if request.interpreted:
            blocks = blocks.for_interpreter(work)
        if blocks.parts == 1:
            staging.launches.append(launch_product(product, blocks, tf32))
        else:
            slot = staging.reserve(parts_of(product, blocks))
            staging.launches += launch_in_parts(product, blocks, tf32, slot, request.interpreted)
    return staging.plan(filtering.result)


def _in_a_group(filtering: Filtering) -> dict[Coordinate, int]:
    filters, channels, *_ = filtering.layouts[WEIGHT].sizes
    return {"channel": channels, "filter": filters // filtering.groups}


def _is_depthwise(filtering: Filtering) -> bool:
    return filtering.groups > 1 and set(_in_a_group(filtering).values()) == {1}


def _products(filtering: Filtering, arrays: list[Array]) -> Iterator[Product]:
    image, weight, output, *biases = arrays
    batch, _, *size = filtering.layouts[IMAGE].sizes
    by_channel, by_filter = ((Run.along(*each),) for each in _in_a_group(filtering).items())
    by_image, by_group = (Run.along("batch", batch),), (Run.along("group", filtering.groups),)

    if filtering.wanted == IMAGE:
        for sweep in sweep_positions(filtering.window, tuple(size)):
            rows, inner = sweep.places + by_image, by_filter + sweep.terms
            outer = sweep.phases + by_group
            yield Product(
                image.view(sweep, rows, by_channel, outer),
                output.view(sweep, rows, inner, outer),
                weight.view(sweep, inner, by_channel, outer),
            )
        return
    sweep = sweep_windows(filtering.window, tuple(size))
    rows, inner = sweep.places + by_image, by_channel + sweep.terms
    columns = image.view(sweep, rows, inner, by_group)
    weights = weight.view(sweep, inner, by_filter, by_group)
    outputs = output.view(sweep, rows, by_filter, by_group)
    if filtering.wanted == OUTPUT:
        bias = [each.view(sweep, (), by_filter, by_group) for each in biases]
        yield Product(outputs, columns, weights, *bias)
    else:
        yield Product(weights.transposed(), outputs.transposed(), columns)


def _array(filtering: Filtering, slot: int, staging: Staging) -> Array:
    """An operand is copied first if another order of its dims is much faster to read."""
    layout, names, in_a_group = filtering.layouts[slot], _COORDINATES[slot], _in_a_group(filtering)
    spatial = [(name, dim) for name in names[2:] for dim in range(len(layout.sizes) - 2)]
    coordinates: list[Coordinate] = [*names[:2], *spatial]
    grouped = names[1] if names[0] == "batch" else names[0]
    if slot != filtering.wanted and spatial:
        fastest = _fastest_dim(filtering, slot)
        if _is_depthwise(filtering) or in_a_group.get(coordinates[fastest]) != 1:
            slot, layout = staging.along(slot, layout, fastest)
    array = Array.of(slot, filtering.element, layout, coordinates)
    return array.grouped(grouped, in_a_group[grouped])


def _fastest_dim(filtering: Filtering, slot: int) -> int:
    """Mostly the channels. Tensor cores transpose an operand for free only if it has 16 bits."""
    (_, channels, *_), _, itemsize, _ = filtering.layouts[WEIGHT]
    if _is_depthwise(filtering):
        return 0 if slot == WEIGHT else 1
    if slot != WEIGHT:
        return -1 if filtering.wanted == WEIGHT and filtering.tf32 else 1
    if filtering.wanted == IMAGE:
        return 0 if filtering.tf32 or channels * itemsize % VECTOR_BYTES else 1
    # Without tensor cores, a thread reads a row of the right operand from shared memory at once.
    return 0 if itemsize == 4 and not filtering.tf32 else 1
