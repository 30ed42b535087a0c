"""Plans for a convolution and its gradients, each as products with a virtual im2col matrix."""

from collections.abc import Iterator

from .filtering import IMAGE, OUTPUT, WEIGHT, Filtering
from .plan import Plan, Request
from .product import Product, launch_in_parts, launch_product, parts_of
from .product_tiles import Gpu, choose_blocks
from .staging import Staging
from .sweep import POSITION, TAP, WINDOW, Coordinate, Run, sweep_positions, sweep_windows
from .views import Array


def plan_convolution(filtering: Filtering, gpu: Gpu, request: Request) -> Plan:
    staging, tf32 = Staging(len(filtering.layouts), request), filtering.tf32
    for product in _products(filtering, staging):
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


def _products(filtering: Filtering, staging: Staging) -> Iterator[Product]:
    (batch, _, *size), (filters, channels, *_) = (each.sizes for each in filtering.layouts[:2])
    filters //= filtering.groups
    image, weight, output, bias = _arrays(filtering, staging, channels, filters)
    by_channel, by_filter = (Run.along("channel", channels),), (Run.along("filter", filters),)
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
    if filtering.wanted == WEIGHT:
        yield Product(weights.transposed(), outputs.transposed(), columns)
    else:
        yield Product(outputs, columns, weights, bias and bias.view(sweep, (), by_filter, by_group))


def _arrays(
    filtering: Filtering, staging: Staging, channels: int, filters: int
) -> tuple[Array, Array, Array, Array | None]:
    dims = range(len(filtering.window.slides))

    def array(slot: int, first: str, second: str, spatial: str) -> Array:
        layout, fastest = filtering.layouts[slot], _fastest_dim(filtering, slot)
        coordinates: list[Coordinate] = [first, second, *[(spatial, dim) for dim in dims]]
        is_single = (coordinates[fastest], 1) in (("channel", channels), ("filter", filters))
        if slot != filtering.wanted and not is_single:
            slot, layout = staging.along(slot, layout, fastest)
        return Array.of(slot, filtering.element, layout, coordinates)

    image = array(IMAGE, "batch", "channel", POSITION).grouped("channel", channels)
    weight = array(WEIGHT, "filter", "channel", TAP).grouped("filter", filters)
    output = array(OUTPUT, "batch", "filter", WINDOW).grouped("filter", filters)
    biases = [
        Array.of(slot, filtering.element, layout, ["filter"]).grouped("filter", filters)
        for slot, layout in enumerate(filtering.layouts[3:], start=3)
    ]
    return image, weight, output, next(iter(biases), None)


def _fastest_dim(filtering: Filtering, slot: int) -> int:
    """The dim along which an operand should be contiguous."""
    sizes, _, itemsize, _ = filtering.layouts[WEIGHT]
    is_odd = sizes[1] * itemsize % 16 != 0
    return 0 if slot == WEIGHT and filtering.wanted == IMAGE and (filtering.tf32 or is_odd) else 1
