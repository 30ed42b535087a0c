"""Cases for embedding bags, scans and top-k, and random calls of those and of some others.

The others are filtered resizings, adaptive max pooling, thin concatenations and sums into columns.
"""

import itertools
import math
import random
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from .case import Case, Function, Inputs
from .families.copy.cases import CatCase
from .families.indexed.cases import skewed
from .families.reduce.reduce_case import ReduceCase, reduce_case
from .families.reduce.reference import Results
from .families.resample.cases import FILTERS, with_backward
from .layouts import KINDS, random_sizes, random_tensor

SUM, MEAN, MAX = range(3)
_DTYPES = torch.float32, torch.bfloat16, torch.float16


def _meta(*sizes: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(sizes, dtype=dtype, device="meta")


class _Float64Case(ReduceCase):
    """Its exact results are ATen's in float64."""

    def make_consistent(self, inputs: Inputs) -> None:
        if self.op == "cumprod" and inputs[0].is_floating_point():  # so that it stays finite
            memory = inputs[0].new_empty(0).set_(inputs[0].untyped_storage())
            memory.div_(4 * math.sqrt(inputs[0].size(self.arguments[1]))).exp_()

    def exact(self, inputs: Inputs) -> Results:
        doubled = (x.double() if x.is_floating_point() else x for x in inputs)
        return tree_leaves(self.function()(*doubled))


class _TopCase(_Float64Case):
    def exact(self, inputs: Inputs) -> Results:
        """Of equal values the first comes first."""
        (x,), (_, k, dim, is_greatest) = inputs, self.arguments
        ordered = x.double().sort(dim=dim, descending=is_greatest, stable=True)
        values, indices = (each.narrow(dim, 0, k) for each in ordered)
        return [values.to(torch.float64 if x.is_floating_point() else x.dtype), indices]


class _BagsCase(_Float64Case):
    """Its workload's name says whether the indices are skewed."""

    def make_consistent(self, inputs: Inputs) -> None:
        given = self.named(inputs)
        index, rows = given["indices"], given.get("num_weights") or len(given["weight"])
        index.random_(rows)
        if "skewed" in self.workload:
            index.copy_(skewed(rows, [len(index)], str(index.device)))
        count = len(given["grad"] if "grad" in given else given["offsets"])
        bags = torch.randint(count, index.shape, device=index.device).sort().values
        sizes = bags.bincount(minlength=count)
        for name, value in {"offset2bag": bags, "bag_size": sizes}.items():
            if name in given:
                given[name].copy_(value)
        if "offsets" in given:
            given["offsets"].copy_(sizes.cumsum(0) - sizes)

    def limits(self, inputs: Inputs, result: Tensor) -> dict[str, int]:
        """Of the table, only the rows that are chosen are read, each once."""
        given = self.named(inputs)
        unread = 0
        if "weight" in given:
            unread = (len(given["weight"]) - len(given["indices"].unique())) * given["weight"][
                0
            ].nbytes
        return {"limit": super().limits(inputs, result)["limit"] - unread}


class ColumnsCase(Case):
    """It adds to the elements under each diagonal, as the gradient of `x[:, i, j]` does."""

    def make_inputs(self, device: str = "cuda") -> Inputs:
        count, side, _ = self.shape
        i, j = torch.tril_indices(side, side, -1, device=device)
        return self.random(self.shape, device), i, j, self.random((count, len(i)), device)

    def aten_arguments(self, inputs: Inputs) -> tuple[object, ...]:
        table, i, j, values = inputs
        return table, [None, i, j], values, True, False

    def function(self) -> Function:
        return lambda *inputs: torch.ops.aten._index_put_impl_.default(*self.aten_arguments(inputs))


def line_cases(
    name: str, x: Tensor, dim: int, k: int = 2, is_greatest: bool = True
) -> Iterator[Case]:
    """Yield each scan along a dim, and the best `k` along it."""
    for op in "cumsum", "cumprod", *["_logcumsumexp"] * x.is_floating_point():
        yield reduce_case(op, name, x, dim, kind=_Float64Case)
    yield reduce_case("topk", name, x, min(k, x.size(dim)), dim, is_greatest, kind=_TopCase)


def bag_cases(
    name: str, table: Tensor, bags: int, entries: int, mode: int = SUM, is_weighted: bool = False
) -> Iterator[Case]:
    index, offsets, nothing = (_meta(n, dtype=torch.int64) for n in (entries, bags, 0))
    weights = table.new_empty(entries) if is_weighted and mode == SUM else None
    gradient = table.new_empty(bags, table.size(1))
    # Older versions of ATen have no gradient of weights in bfloat16.
    factors = [x.half() if x.dtype is torch.bfloat16 else x for x in (gradient, table)]
    calls = {
        "": (table, index, offsets, False, mode, False, weights),
        "_forward_only": (table, index, offsets, False, mode, False, weights),
        "_dense_backward": (
            gradient,
            index,
            index,
            offsets,
            nothing,
            len(table),
            False,
            min(mode, MEAN),
            weights,
        ),
        "_per_sample_weights_backward": (*factors, index, offsets, index, SUM),
    }
    for suffix, arguments in calls.items():
        yield reduce_case(f"_embedding_bag{suffix}", name, *arguments, kind=_BagsCase)


def image_assorted(
    name: str, dtype: str, shape: list[int], is_last: bool = False
) -> Iterator[Case]:
    """Yield a call of each op along the images' rows, and of bags of a few of those rows."""
    x = _meta(*shape, dtype=getattr(torch, dtype))
    yield from line_cases(name, x, 1 if is_last else 3)
    rows = x.flatten(0, 2)
    yield from bag_cases(name, rows, len(rows) // 4 + 1, len(rows) + 1)


def thin_cat(name: str, dtype: torch.dtype, rows: tuple[int, ...], widths: list[int]) -> Case:
    layouts = tuple((x.shape, x.stride()) for x in (_meta(*rows, each) for each in widths))
    return CatCase("cat", name, str(dtype).removeprefix("torch."), rows, (-1,), layouts=layouts)


def _named(op: str, cases: Iterator[Case]) -> Case:
    return next(each for each in cases if each.op == op)


def reported_cases() -> Iterator[Case]:
    """Yield the calls that users have reported as slow."""
    brain = torch.bfloat16
    for rows, each in (400000, 20), (30, 8):
        cases = bag_cases(f"skewed {rows}", _meta(rows, 128), 32768, 32768 * each)
        yield _named("_embedding_bag_dense_backward", cases)
    yield ColumnsCase("index_put", "pairs", "bfloat16", (32768, 27, 27), (), in_place=True)
    yield _named("cumsum", line_cases("experts", _meta(262144, 16, dtype=torch.int64), 0))
    yield _named("cumsum", line_cases("vocabulary", _meta(48, 151936), 1))
    for op, x, outputs, passes in (
        ("upsample_bicubic2d", _meta(8, 256, 48, 48, dtype=brain), (96, 96), 2),
        ("_upsample_bilinear2d_aa", _meta(8, 48, 320, 320, dtype=torch.half), (160, 160), 2),
        ("_upsample_bicubic2d_aa", _meta(16, 3, 1080, 1440), (336, 336), 1),
    ):
        yield from with_backward(op, "reported", x, outputs, False, None, None)[:passes]
    yield _named("topk", line_cases("router", _meta(65536, 128), 1, 8))
    yield _named("topk", line_cases("retrieval", _meta(96, 1000000), 1, 64))
    video = _meta(1, 128, 17, 272, 480, dtype=brain)
    yield with_backward("upsample_nearest3d", "video", video, (34, 544, 960), *[None] * 3)[0]
    yield thin_cat("encodings", torch.float32, (4096, 192), [3] * 21)


def _random_image(chance: random.Random, elements: int, dtype: torch.dtype) -> Tensor:
    channels = chance.choice((3, 3, 16, 64, 200))
    side = max(math.isqrt(elements // channels // chance.choice((1, 4, 16))), 8)
    sides = [
        round(side * chance.uniform(0.7, 1.4)) // 8 * 8 + chance.choice((8, 8, 11)) for _ in "hw"
    ]
    x = _meta(max(elements // channels // math.prod(sides), 1), channels, *sides, dtype=dtype)
    return x.contiguous(memory_format=chance.choice((torch.contiguous_format, torch.channels_last)))


def _random_case(
    chance: random.Random, op: str, name: str, elements: int, dtype: torch.dtype
) -> Case:
    if op == "cat":
        widths = [chance.randint(1, 7) for _ in range(chance.choice((2, 3, 6, 21, 40)))]
        return thin_cat(name, dtype, (elements // sum(widths),), widths)
    if "bag" in op:
        width, each = chance.choice((16, 64, 100, 128, 512)), chance.choice((1, 3, 20))
        table, bags = (
            _meta(round(10 ** chance.uniform(1.5, 5.7)), width, dtype=dtype),
            elements // width,
        )
        name += chance.choice((" skewed", " uniform"))
        mode, is_weighted = chance.randrange(3), chance.random() < 0.3
        return _named(op, bag_cases(name, table, bags, bags * each, mode, is_weighted))
    if "2d" in op:
        factor = chance.choice((0.5, 2, chance.uniform(0.2, 0.9), chance.uniform(1.1, 3)))
        factor = min(factor, 1 / factor) if "pool" in op else factor
        x = _random_image(chance, round(elements / max(factor, 1) ** 2), dtype)
        outputs = tuple(max(round(each * factor), 1) for each in x.shape[2:])
        options = () if "pool" in op else (chance.random() < 0.15, None, None)
        return _named(
            op, iter(with_backward(op.removesuffix("_backward"), name, x, outputs, *options))
        )
    rank, kind = chance.randint(1, 3), "dense" if chance.random() < 0.7 else chance.choice(KINDS)
    dtype = torch.int32 if op == "cumsum" and chance.random() < 0.3 else dtype
    x = random_tensor(
        chance, kind if rank > 1 else "dense", random_sizes(chance, rank, elements), dtype
    )
    dim = rank - 1 if chance.random() < 0.6 else chance.randrange(rank)
    k = chance.choice((1, 2, 5, 8, 20, 50, 128))
    return _named(op, line_cases(name, x, dim, k, chance.random() < 0.7))


def random_cases(
    count: int = 150, seed: int = 0, bits: tuple[float, float] = (23, 26)
) -> Iterator[Case]:
    """The ops take turns. A call's images, lines or bags have 2**bits[0] to 2**bits[1] bytes."""
    chance = random.Random(seed)
    turns = (
        *("_embedding_bag", "_embedding_bag_dense_backward", "cumsum", "topk", "cumprod"),
        *(*FILTERS, *[f"{each}_backward" for each in FILTERS], "adaptive_max_pool2d", "cumsum"),
        *("topk", "_logcumsumexp", "cat", "_embedding_bag_per_sample_weights_backward"),
    )
    for number, op in zip(range(count), itertools.cycle(turns)):
        dtype = chance.choice(_DTYPES)
        elements = math.ceil(2 ** chance.uniform(*bits) / dtype.itemsize)
        yield _random_case(chance, op, str(number), elements, dtype)


def measured_cases() -> Iterator[Case]:
    return itertools.chain(reported_cases(), random_cases())
