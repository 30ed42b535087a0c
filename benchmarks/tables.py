"""The benchmark's results as Markdown tables."""

import collections
import re
import statistics
from collections.abc import Iterable, Sequence

from torch_tritonops.families.expressions.ops import ELEMENTWISE

from .layouts import KINDS
from .results import Results, chosen

CONTENDERS = {"aten": "ATen", "compile": "torch.compile", "ours": "ours"}
_RECIPES = "recipe", "recipe, compiled", "ours"
OP_TITLES = {"im2col": "unfold", "col2im": "fold", "copy_": "strided copy"}
MOVERS = "cat", "roll", "flip", "constant_pad_nd", "unfold_backward"
GROUPS = {
    **{title: op for op, title in OP_TITLES.items()},
    **{op: op for op in MOVERS},
    "indexed read": "gather|index_select",
    "indexed sum": "(index|scatter)_add/[^,]*$",
    "indexed extremum or mean": "(index|scatter)_reduce",
    "several indices": ".*, several",
    "mask": ".*, masked",
    "embedding gradient": "embedding",
    "ordered sum": ".*, ordered",
    "elementwise": f"({'|'.join(op.name for op in ELEMENTWISE)})/",
    "sum and mean": "(sum|mean)/",
    **{f"{each} norm": f"native_{each}_norm" for each in ("layer", "group", "batch")},
    "pooling": "[^/]*_pool",
    "upsampling": "_?upsample",
    "padding": "re[a-z]+_pad",
}
"""A pattern for the names of each group's cases."""


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, rule, *rows])


def gpu_of(results: Results, *measured: str) -> str:
    """The GPU on which these parts, cases or series were measured, by its short name."""
    return ", ".join(sorted({each["gpu"].split()[1] for each in chosen(results, *measured)}))


def provenance(results: Results) -> str:
    """Where each part was measured."""
    fields = "commit", "gpu", "torch", "triton"
    counts = collections.Counter(
        (key.split()[0], *map(record.get, fields)) for key, record in results["records"].items()
    )
    rows = [[*row, count] for row, count in counts.items()]
    return markdown(["part", "commit", "GPU", "torch", "Triton", "records"], rows, text_columns=5)


def versions(results: Results) -> str:
    records = results["records"].values()
    pairs = sorted({"torch {torch} and Triton {triton}".format(**each) for each in records})
    return f"Measured with {', or '.join(pairs)}."


def group_of(case: str) -> str:
    return next(title for title, pattern in GROUPS.items() if re.match(pattern, case))


def efficiencies(
    results: Results, group: str, contender: str, limit: str = "limit"
) -> dict[str, float]:
    """The limit's device time over the contender's, by case."""
    return {
        name: times.get(limit, times["limit"])["device"] / times[contender]["device"]
        for name, times in results["cases"].items()
        if group_of(name) == group and contender in times
    }


def summary(results: Results) -> str:
    rows = []
    for group in GROUPS:
        values = {name: list(efficiencies(results, group, name).values()) for name in CONTENDERS}
        if values["ours"]:
            gains = [ours / aten for ours, aten in zip(values["ours"], values["aten"], strict=True)]
            names = (f"cases {name}" for name in efficiencies(results, group, "ours"))
            figures = map(mean_and_worst, [*values.values(), gains])
            rows.append([group, gpu_of(results, *names), *figures])
    return markdown(["op", "GPU", *CONTENDERS.values(), "speed-up over ATen"], rows, text_columns=2)


def by_elements(results: Results) -> str:
    """The reads against a limit that counts the chosen elements, and not their whole sectors."""
    values = (efficiencies(results, "indexed read", name, "elements") for name in CONTENDERS)
    cells = [mean_and_worst(list(each.values())) for each in values]
    return markdown(["op", *CONTENDERS.values()], [["indexed read, by elements", *cells]])


def cases(results: Results) -> str:
    rows = [
        [name, gpu_of(results, f"cases {name}"), *_figures(times)]
        for name, times in sorted(results["cases"].items())
    ]
    return markdown(["case", "GPU", "limit", *CONTENDERS.values(), "efficiency"], rows, 2)


def functions(results: Results) -> str:
    rows = [[name, *_figures(times)] for name, times in sorted(results["functions"].items())]
    title = f"case, on an {gpu_of(results, 'functions')}"
    return markdown([title, "limit", *_RECIPES, "efficiency"], rows)


def functions_summary(results: Results) -> str:
    rows = []
    for label, prefix in {"unfold": "unfold/", "fold": "fold/", "both": ""}.items():
        matching = [
            times for name, times in results["functions"].items() if name.startswith(prefix)
        ]
        ratios = [*(("limit", each) for each in CONTENDERS), ("aten", "ours")]
        columns = (
            [t[over]["device"] / t[under]["device"] for t in matching] for over, under in ratios
        )
        rows.append([label, *map(mean_and_worst, columns)])
    title = f"function, on an {gpu_of(results, 'functions')}"
    return markdown([title, *_RECIPES, "speed-up over the recipe"], rows)


def clocks(times: dict[str, dict[str, float]], names: Iterable[str]) -> list[str]:
    """Each contender's device and wall time, if it ran."""
    return ["{device:.1f} / {wall:.0f}".format(**times[n]) if n in times else "" for n in names]


def _figures(times: dict[str, dict[str, float]]) -> list[str]:
    limit, ours = times["limit"]["device"], times["ours"]
    efficiency = f"{limit / ours['device']:.2f}" + " (declined)" * bool(ours.get("declined"))
    return [f"{limit:.1f}", *clocks(times, CONTENDERS), efficiency]


def random_copies(results: Results) -> str:
    return _random(results, "random", "copies", "float64", "float32", "bfloat16", "uint8")


def random_expressions(results: Results) -> str:
    dtypes = "float32", "bfloat16", "float16", "int", "bool"
    return _random(results, "random_elementwise", "elementwise calls", *dtypes)


def random_functions(results: Results) -> str:
    return _random(results, "random_functions", "calls", "float32", "bfloat16", "float16", "int")


def random_by_kind(results: Results, part: str, kinds: dict[str, str]) -> str:
    """`kinds` has a pattern for the names of each row's calls."""
    figures = results[part]

    def row(label: str, pattern: str) -> list[object]:
        cases = [each for name, each in figures["cases"].items() if re.match(pattern, name)]
        shares = ([x["limit"] / x[side] for x in cases] for side in ("aten", "ours"))
        speeds = *map(statistics.median, shares), min(x["aten"] / x["ours"] for x in cases)
        declined = sum("declined" in each for each in cases)
        return [label, len(cases), *(f"{each:.2f}" for each in speeds), declined]

    title = f"kind, on an {gpu_of(results, part)}"
    header = title, "count", "ATen, median", "ours, median", "least speed-up", "declined"
    table = markdown(header, [row(*each) for each in kinds.items()])
    return f"{table}\n\nThey need {figures['compiles']} compiles between them."


def _random(results: Results, part: str, title: str, *dtypes: str) -> str:
    cases = results[part]["cases"]

    def row(label: str, pattern: str) -> list[object]:
        matching = [times for name, times in cases.items() if re.search(pattern, name)]
        aten, ours = ([t["limit"] / t[each] for t in matching] for each in ("aten", "ours"))
        gain = min(times["aten"] / times["ours"] for times in matching)
        figures = statistics.median(aten), statistics.median(ours), min(ours), gain
        return [label, len(matching), *(f"{each:.2f}" for each in figures)]

    title = f"{title}, on an {gpu_of(results, part)}"
    header = title, "count", "ATen, median", "ours, median", "ours, worst", "least speed-up"
    table = markdown(header, [row("all", ""), *(row(x, rf"\bu?{x}") for x in (*KINDS, *dtypes))])
    return f"{table}\n\nThey need {results[part]['compiles']} compiles between them."


def overheads(results: Results) -> str:
    figures = results["overheads"]

    def compared(label: str, key: str) -> list[list[object]]:
        aten, ours = figures[key]["aten"], figures[key]["ours"]
        return [[label, group, aten[group], ours[group]] for group in ours]

    rows = [
        *compared("largest peak memory over the output's size", "peak_memory"),
        *(["time at ten times the batch", name, "", x] for name, x in figures["growth"].items()),
        *(
            ["compiles for 200 image sizes, unfold and fold", f"{name}'s window", "", count]
            for name, count in figures["compiles"].items()
        ),
        *(
            ["first call with an empty cache, s", f"{OP_TITLES[op]} {window}", "", seconds]
            for window, by_op in figures["first_call"].items()
            for op, seconds in by_op.items()
        ),
    ]
    return markdown(
        [f"measure, on an {gpu_of(results, 'overheads')}", "of", "ATen", "ours"],
        rows,
        text_columns=2,
    )


def host(results: Results) -> str:
    by_op = results["host"]["ops"]
    labels = {
        "aten": "ATen",
        "ours": "ours",
        "ratio": "ratio",
        "declined": "added if declined",
        "off": "added if off",
    }
    rows = [[f"`{op}`", *(figures[key] for key in labels)] for op, figures in by_op.items()]
    mean = statistics.geometric_mean(figures["ratio"] for figures in by_op.values())
    return (
        markdown([f"a small call on an {gpu_of(results, 'host')}, us", *labels.values()], rows)
        + f"\n\nThe ratios' geometric mean is {mean:.2f}. Entering and leaving `enable()` takes "
        f"{results['host']['block']:.0f} us.\nA dense call, which the gate declines without a key, "
        f"pays {results['host']['dense_copy']:.2f} us in `copy_`, and "
        f"{results['host']['dense_add']:.2f} us in `add`."
    )


def programs(results: Results, part: str = "programs") -> str:
    def row(name: str, figures: dict[str, float]) -> list[object]:
        new = figures["by_class"] + figures["by_admission"] + figures["by_python"]
        return [
            name,
            f"{figures['aten']:.1f}",
            f"**{figures['speed']:.2f}**",
            *(f"{figures[key]:.2f}" for key in ("worst_speed", "median_speed", "device_speed")),
            figures["stalls"],
            new,
            f"{1 - figures['by_python'] / (new or 1):.1%}",
        ]

    title = f"program, on an {gpu_of(results, part)}"
    speeds = "speed-up", "of the worst run", "of the median step", "in device time"
    header = title, "native, ms", *speeds, "stalls", "new shapes", "with no Python"
    return markdown(header, [row(*program) for program in results[part].items()])


def new_shapes(results: Results) -> str:
    rows = [
        [
            f"`{op}`",
            *(f"{figures[key]:.1f}" for key in ("cached", "added")),
            f"{figures['by_class']:.1%}",
            figures["new_class"],
        ]
        for op, figures in results["new_shapes"].items()
    ]
    title = f"a small call on an {gpu_of(results, 'new_shapes')}, us"
    header = title, "cached", "added for a new shape", "with no Python", "planned in Python"
    return markdown(header, rows)


def cold_start(results: Results) -> str:
    labels = {
        "first": "added to the first step, with `install()`",
        "worst_later": "the most added to a later step",
        "fast": "until steps are within 3% of their final speed",
        "settled": "until the last small kernel is compiled",
        "native": "a native step",
        "finally": "a step after that",
    }
    modes = results["cold_start"]
    rows = [[text, *(f"{x[key]:.3f}" for x in modes.values())] for key, text in labels.items()]
    title = f"a training step with empty caches, on an {gpu_of(results, 'cold_start')}, s"
    return markdown([title, *modes], rows)


def first_minute(results: Results) -> str:
    figures = results["first_minute"]
    line, has_gate = figures["one_line"], figures["second_run_has_the_gate"]
    rows = [
        [name, f"{x['first']:.2f}", f"{x['worst_later']:.3f}", x["stalls"], f"{x['speed']:.2f}"]
        for name, x in figures["programs"].items()
    ]
    title = f"new shapes with empty caches, on an {gpu_of(results, 'first_minute')}"
    header = title, "added to the first step, s", "to a later one, s", "stalls", "speed-up"
    return (
        f"{markdown(header, rows)}\n\nOne `F.unfold` under `enable()` takes {line['seconds']} s, "
        f"and runs {'our kernel' if line['accelerated'] else 'natively'}. A short program's second "
        f"run,\na minute later, {'has' if has_gate else 'lacks'} the gate."
    )


def first_use(results: Results) -> str:
    cold, cached = results["first_use"]["cold"], results["first_use"]["cached"]
    labels = {"install": "`install()` or the first `enable()`"}
    labels |= {op: f"then the first `{op}`" for op in cold if op not in labels}
    rows = [[labels[step], f"{cold[step]:.3f}", f"{cached[step]:.3f}"] for step in cold]
    return markdown(
        [f"step, on an {gpu_of(results, 'first_use')}", "empty caches, s", "full caches, s"], rows
    )


def sweep(results: Results) -> str:
    shown = [str(10**power) for power in (2, 4, 6, 8)]
    rows = []
    for name, points in results["sweep"].items():
        worst = max(points, key=lambda elements: points[elements]["ours"])
        cells = (_point(points[elements]) if elements in points else "" for elements in shown)
        gpu = gpu_of(results, f"sweep {name}")
        rows.append([name, gpu, *cells, _point(points[worst]), f"{int(worst):,}"])
    return markdown(
        ["series", "GPU", *(f"{int(each):,}" for each in shown), "worst", "at"], rows, 2
    )


def _point(ratios: dict[str, float]) -> str:
    forced = f" ({ratios['forced']:.2f})" if "forced" in ratios else ""
    return f"{ratios['ours']:.2f}{forced}"


def mean_and_worst(values: list[float]) -> str:
    if not values:
        return ""
    digits = 3 if min(values) < 0.01 else 2
    return f"{statistics.geometric_mean(values):.2f} ({min(values):.{digits}f})"
