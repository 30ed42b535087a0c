"""The records of the ops that reduce: sums, extrema, norms, softmaxes and losses."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from ....core.dtypes import INTEGERS, SHORT_FLOATS
from ....core.expected import in_float64, of_a_mean
from ....core.plan import Results
from ....core.record import EVERY_PLAN, Op
from . import batch_norm, float64, group_norm, layer_norm, softmax, sums

# Were a call to wait for admission, its bits would change from ATen's to ours as it recurred.
_op = functools.partial(Op, dtypes=SHORT_FLOATS, mode="max", free_plans=EVERY_PLAN)

_ORDERED = *SHORT_FLOATS, *INTEGERS


def _reduction(name: str, forms: str, lower: Any, example: Any, **facts: Any) -> Op:
    """Return the record of an op that rounds in its own order. `forms` has {} for its name."""
    public = name.strip("_").removesuffix("_data").removesuffix("_forward")
    reached_by = (
        "its gradient" if "backward" in name else f"`torch.{public.replace('linalg_', 'linalg.')}`"
    )
    overloads = tuple(forms.replace("{}", name).split())
    exact = functools.partial(in_float64, overloads[0])
    defaults: dict[str, Any] = {
        "reached_by": (reached_by,),
        "exact": exact,
        "tolerance": of_a_mean,
        "fuses": True,
    }
    return _op(name=name, overloads=overloads, lower=lower, example=example, **defaults | facts)


def _extremum(name: str, forms: str, lower: Any, dtypes: Any = (*_ORDERED, torch.bool)) -> Op:
    """Return the record of an op whose result is the same in any order, but for a zero's sign."""
    is_least = name.endswith(("min", "all"))
    return Op(
        name=name,
        overloads=tuple(forms.replace("{}", name).split()),
        lower=functools.partial(lower, is_least),
        dtypes=dtypes,
        reached_by=(f"`torch.{name}`",),
        example=lambda x: getattr(x, name)(1),
        tolerance=float64.of_an_extremum if name.removeprefix("a") in ("max", "min") else None,
        fuses=name in ("amax", "amin", "any", "all"),
        free_plans=0,
        needs_gate=True,  # most calls are small, and Python would add microseconds to each
    )


def _gradient_of(example: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., object]:
    def backward(x: torch.Tensor) -> object:
        y = example(x.requires_grad_())
        return torch.autograd.grad(y, x, torch.randn_like(y))

    return backward


def _softmax(name: str) -> list[Op]:
    example = functools.partial(getattr(torch, name.strip("_")), dim=1)
    backward = functools.partial(softmax.lower_softmax_backward, name == "_log_softmax")
    return [
        _reduction(name, "{} {}.out", functools.partial(softmax.lower_softmax, name), example),
        _reduction(f"{name}_backward_data", "{} {}.out", backward, _gradient_of(example)),
    ]


def _loss(name: str, rank: int) -> list[Op]:
    def example(x: torch.Tensor) -> torch.Tensor:
        scores = x[0] if rank == 2 else x[..., None]
        return F.nll_loss(scores, (scores.detach()[:, 0] > 0).long())

    forward, backward = (
        functools.partial(x, rank)
        for x in (softmax.lower_nll_loss, softmax.lower_nll_loss_backward)
    )
    reached_by = ("`F.cross_entropy`", "`F.nll_loss`") if rank == 2 else ("the same over pixels",)
    return [
        _reduction(
            f"{name}_forward",
            "{}",
            forward,
            example,
            reached_by=reached_by,
            tolerance=float64.of_a_loss,
            fuses=False,
        ),
        # Only weights make it round otherwise than ATen, and a call that has them is never held.
        _reduction(
            f"{name}_backward", "{}", backward, _gradient_of(example), is_exact_if_held=True
        ),
    ]


def _norm(
    name: str,
    lowers: tuple[Callable[..., Results], Callable[..., Results]],
    reached_by: tuple[str, ...],
    example: Callable[[torch.Tensor], torch.Tensor],
    of_gradients: Callable[..., torch.Tensor] = float64.of_a_sum,
    references: tuple[Callable[..., Any] | None, ...] = (None, None),
    fewest_corrected: tuple[int, int] = (0, 0),
    **facts: Any,
) -> list[Op]:
    """Return the records of a norm and of its backward."""
    passes = (
        (name, reached_by, example, of_a_mean),
        (f"{name}_backward", ("its gradient",), _gradient_of(example), of_gradients),
    )
    return [
        _op(
            name=name,
            overloads=(name,),
            lower=lower,
            reached_by=reached_by,
            example=example,
            scalars=("eps", "epsilon", "momentum", "exponential_average_factor"),
            exact=functools.partial(in_float64, name),
            tolerance=tolerance,
            reference=reference,
            fewest_corrected=fewest,
            **facts,
        )
        for lower, reference, fewest, (name, reached_by, example, tolerance) in zip(
            lowers, references, fewest_corrected, passes, strict=True
        )
    ]


def _batch_norm_example(x: torch.Tensor) -> torch.Tensor:
    return torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)[0]


def _cudnn_example(x: torch.Tensor) -> torch.Tensor:
    weight, bias = x.new_ones(2, x.shape[1])
    return torch.cudnn_batch_norm(x, weight, bias, None, None, True, 0.1, 1e-5)[0]


REDUCTIONS = (
    *(_extremum(name, "{} {}.out", sums.lower_extremum) for name in ("amax", "amin")),
    *(_extremum(name, "{}.dim {}", sums.lower_max_or_min) for name in ("max", "min")),
    *(
        _extremum(name, "{} {}.out", sums.lower_place, _ORDERED[:-1])
        for name in ("argmax", "argmin")
    ),
    *(_extremum(name, "{}.dim {}.dims {}", sums.lower_any_or_all) for name in ("any", "all")),
    _reduction(
        "sum",
        "{}.dim_IntList {}.IntList_out",
        functools.partial(sums.lower_sum, False),
        lambda x: x.sum((0, 2)),
        reached_by=("`torch.sum`", "the gradient of a broadcast"),
        tolerance=float64.of_a_sum,
    ),
    _reduction(
        "mean", "{}.dim {}.out", functools.partial(sums.lower_sum, True), lambda x: x.mean((0, 2))
    ),
    *(
        _reduction(
            name, "{}.correction", functools.partial(sums.lower_moments, name), getattr(torch, name)
        )
        for name in ("var", "std", "var_mean", "std_mean")
    ),
    _reduction("linalg_vector_norm", "{} {}.out", sums.lower_vector_norm, torch.linalg.vector_norm),
    _reduction("logsumexp", "{}", softmax.lower_logsumexp, lambda x: x.logsumexp(1)),
    *_softmax("_softmax"),
    *_softmax("_log_softmax"),
    _reduction(
        "_safe_softmax",
        "{}",
        softmax.lower_safe_softmax,
        lambda x: torch.ops.aten._safe_softmax(x, 1),
        reached_by=("the plain form of `F.scaled_dot_product_attention`",),
    ),
    *_loss("nll_loss", 2),
    *_loss("nll_loss2d", 4),
    *_norm(
        "native_layer_norm",
        (layer_norm.lower_layer_norm, layer_norm.lower_layer_norm_backward),
        ("`F.layer_norm`",),
        lambda x: F.layer_norm(x, x.shape[-1:]),
        fuses=True,
        references=(
            float64.right_layer_norm if layer_norm.OVERFLOWS_32_BITS else None,
            float64.right_row_norm_gradients,
        ),
        fewest_corrected=(layer_norm.MOST_ADDRESSED + 1, 0),
    ),
    *_norm(
        "_fused_rms_norm",
        (layer_norm.lower_rms_norm, layer_norm.lower_rms_norm_backward),
        ("`F.rms_norm`",),
        lambda x: F.rms_norm(x, list(x.shape[-1:])),
        references=(None, float64.right_row_norm_gradients),
        fuses=True,
        needs_gpu=True,
    ),
    *_norm(
        "native_group_norm",
        (group_norm.lower_group_norm, group_norm.lower_group_norm_backward),
        ("`F.group_norm`",),
        lambda x: F.group_norm(x, 3),
        fuses=True,
    ),
    *_norm(
        "native_batch_norm",
        (batch_norm.lower_batch_norm, batch_norm.lower_batch_norm_backward),
        ("`F.batch_norm`", "`F.instance_norm`"),
        _batch_norm_example,
        fuses=True,
    ),
    _reduction(
        "batch_norm_update_stats",
        "{}",
        batch_norm.lower_update_stats,
        lambda x: torch.batch_norm_update_stats(x, None, None, 0.1),
        reached_by=("`F.batch_norm` that trains, under `fuse=True`",),
        scalars=("momentum",),
        fuses=False,
    ),
    *_norm(
        "cudnn_batch_norm",
        (batch_norm.lower_cudnn_batch_norm, batch_norm.lower_cudnn_batch_norm_backward),
        ("the same, with a weight and a bias",),
        _cudnn_example,
        float64.of_cudnn_gradients,
        dtypes=(torch.float16, torch.float32),
        fuses=True,
        needs_gpu=True,
    ),
)
