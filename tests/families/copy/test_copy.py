"""`copy_`: what reaches it, how it casts, and what it leaves to ATen."""

import contextlib
import itertools

import pytest
import torch

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import accelerated, declined, run_script
from tests.support.planning import meta, plan_for
from tests.support.samples import FLOATING
from tests.support.tensors import assert_same_bits, bytes_of, laid_out, random_bits, random_tensor
from torch_tritonops.core.plan import Decline
from torch_tritonops.dispatch import routes
from torch_tritonops.families.expressions.ops.copies import PLAIN_DTYPES

pytestmark = pytest.mark.gate

DENSE = "ATen is as fast for a dense copy"
RARE = "the call is small, and too rare to repay planning"

REACHING = {
    "contiguous": lambda x: x.permute(2, 0, 1).contiguous(),
    "reshape": lambda x: x.mT.reshape(-1),
    "clone": lambda x: x[:, ::2].clone(),
    "to": lambda x: x.mT.to(torch.bfloat16, memory_format=torch.contiguous_format),
    "channels_last": lambda x: x[None].contiguous(memory_format=torch.channels_last),
    "repeat": lambda x: x.repeat(2, 1, 3),
    "pixel_shuffle": lambda x: x.view(1, 2, 2, 6, 8).permute(0, 3, 1, 4, 2).reshape(12, 16),
    "permute_copy": lambda x: torch.permute_copy(x, (2, 0, 1)),
    "transpose_copy": lambda x: torch.transpose_copy(x, 0, 2),
    "t_copy": lambda x: torch.t_copy(x[0]),
    "expand_copy": lambda x: torch.expand_copy(x[:, :1], (4, 5, 8)),
    "slice_copy": lambda x: torch.slice_copy(x, 1, 1, 6, 2),
    "select_copy": lambda x: torch.select_copy(x, 1, 2),
    "narrow_copy": lambda x: torch.slice_copy(x, 2, 1, 6) if x.is_cpu else x.narrow_copy(2, 1, 5),
    "unfold_copy": lambda x: torch.unfold_copy(x, 2, 4, 2),
    "diagonal_copy": lambda x: torch.diagonal_copy(x, 1),
    "as_strided_copy": lambda x: torch.as_strided_copy(x, (5, 7), (2, 11), 3),
    "squeeze_copy": lambda x: torch.squeeze_copy(x[:, :1]),
    "alias_copy": lambda x: torch.alias_copy(x.mT),
    "detach_copy": lambda x: torch.detach_copy(x.mT),
    "view_copy": lambda x: torch.view_copy(x[..., :4], (24, 4)),
    "view_as_complex_copy": lambda x: torch.view_as_complex_copy(x[..., :2]),
    "view_as_real_copy": lambda x: torch.view_as_real_copy(x.view(torch.complex64).mT),
    "split_copy": lambda x: torch.split_copy(x, 3, 2)[1],
    "split_with_sizes_copy": lambda x: torch.split_with_sizes_copy(x.mT, (3, 5), 1)[1],
    "unbind_copy": lambda x: torch.unbind_copy(x, 1)[4],
}


@pytest.mark.parametrize("name", REACHING)
def test_what_ends_in_copy_reaches_our_kernel(name):
    tensor = random_tensor((4, 6, 8))
    expected = REACHING[name](tensor)
    with accelerated("copy_") as report:
        result = REACHING[name](tensor)
    assert_same_bits(result, expected)
    assert result.stride() == expected.stride()
    assert not name.endswith("_copy") or name not in report


def hard_to_round(dtype):
    """Every narrow value. Of wider types, those on and beside each narrow type's ties."""
    if dtype.itemsize <= 2:
        return (
            torch.arange(2 ** (8 * dtype.itemsize))
            .to(torch.int32)
            .view(dtype)[:: 4 // dtype.itemsize]
        )
    values = [random_bits((4096,), dtype).cpu()]
    integer = torch.int32 if dtype == torch.float32 else torch.int64
    for narrow in torch.float16, torch.bfloat16:
        steps = hard_to_round(narrow).to(dtype)
        ties = (steps[:-1] / 2 + steps[1:] / 2)[::13].contiguous()
        values += [(ties.view(integer) + by).view(dtype) for by in (-1, 0, 1)]
    return torch.cat([*values, torch.tensor([65519.99, 65520, -0.0, 1e-46, 3.4e38], dtype=dtype)])


@pytest.mark.parametrize(
    ("source", "target"),
    [pair for pair in itertools.product((*FLOATING, torch.uint8), FLOATING) if len(set(pair)) == 2],
    ids=str,
)
def test_casts_round_as_atens(source, target):
    values = laid_out(hard_to_round(source).to(DEVICE), step=2)
    expected = values.to(target)
    with accelerated("copy_"):
        result = values.to(target)
    # A GPU's NaNs must match bit for bit. The interpreter's are NumPy's.
    exempt = (result.isnan() & expected.isnan() & result.is_cpu).cpu()
    assert bytes_of(result)[~exempt].equal(bytes_of(expected)[~exempt])


@pytest.mark.parametrize("source", PLAIN_DTYPES, ids=str)
def test_casts_to_and_from_integers_and_bools(source):
    """A float that an integer cannot hold has no one result, so only a GPU tries those."""
    values = random_bits((4096,), source)
    if source is torch.bool:
        values = random_tensor((4096,), source)
    elif source.is_floating_point and DEVICE == "cpu":
        values = (50 * random_tensor((4096,), source)).clamp(0, 127)
    values = laid_out(values, step=2)
    for target in PLAIN_DTYPES:
        if target is not source and not (source.is_floating_point and target.is_floating_point):
            expected = values.to(target)
            with accelerated("copy_") as report:
                result = values.to(target)
            assert_same_bits(result, expected)
            assert not report["copy_"].declined


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (torch.float32, torch.complex64),
        (torch.float32, torch.float8_e5m2),
    ],
    ids=str,
)
def test_other_casts_are_left_to_aten(source, target):
    tensor = random_tensor((5, 4), source).T
    tensor = tensor.abs() if tensor.is_floating_point() else tensor
    with declined("copy_", "the cast is not among floats, integers and bools", force=True):
        result = tensor.to(target)
    assert_same_bits(result, tensor.to(target))


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.permute(2, 0, 1)], ids=["plain", "permuted"]
)
def test_a_dense_copy_is_left_to_aten_and_takes_no_plan(view, fresh_plans):
    tensor = view(random_tensor((3, 4, 5)))
    with declined("copy_", DENSE):
        assert tensor.clone().equal(tensor)
    assert routes.choose().cached_plans() == 0


def test_dense_casts_are_accelerated():
    tensor = random_tensor((2**21,))
    with accelerated("copy_", force=False):
        narrow = tensor.bfloat16()
    with accelerated("copy_", force=False):
        wide = tensor.new_empty(2**21).copy_(narrow)
    assert_same_bits(narrow, tensor.bfloat16())
    assert_same_bits(wide, narrow.float())


@pytest.mark.parametrize(
    ("length", "is_declined"), [(768, False), (2**23, False), (769, True), (2**25, True)]
)
def test_a_cast_that_aten_vectorises_is_taken_in_whole_vectors_up_to_a_size(length, is_declined):
    arguments = "copy_", meta((length,), torch.bfloat16), meta((length,)), False
    with pytest.raises(Decline, match=DENSE) if is_declined else contextlib.nullcontext():
        assert plan_for(*arguments, force=False).launches


@pytest.mark.parametrize(("kept", "is_declined"), [(5, True), (8, False), (43, True), (129, False)])
def test_a_destination_with_gaps_inside_its_sectors_is_left_to_aten(kept, is_declined):
    arguments = "copy_", meta((1000, 160))[:, :kept], meta((kept, 1000)).T, False
    assert plan_for(*arguments).launches
    with pytest.raises(Decline, match="gaps") if is_declined else contextlib.nullcontext():
        plan_for(*arguments, force=False)


def test_a_large_call_is_planned_at_once_and_a_small_one_when_it_keeps_coming(fresh_plans):
    large, small = random_tensor((1024, 1024)).T, random_tensor((7, 9)).T
    with accelerated("copy_", force=False):
        large.contiguous()
    with tto.enable() as report:
        results = [small.contiguous() for _ in range(258)]
    assert (report["copy_"].accelerated, report["copy_"].declined) == (3, {RARE: 255})
    assert all(result.equal(small) for result in results)


@pytest.mark.gate
def test_the_bytes_of_small_calls_count_only_for_their_own_shape(fresh_plans):
    tensors = [random_tensor((512 + 64 * more, 1024)).T for more in range(4)]
    with tto.enable() as report:
        for tensor in *tensors, tensors[0]:
            tensor.contiguous()
    assert (report["copy_"].accelerated, report["copy_"].declined) == (1, {RARE: 4})


@pytest.mark.gate
def test_a_shape_that_was_waiting_is_served_once_another_has_had_its_plan(fresh_plans):
    waiting, other = random_tensor((7, 9)).T, random_tensor((7, 11)).T
    with tto.enable() as report:
        for tensor in [waiting, waiting, *[other] * 256, waiting]:
            assert tensor.contiguous().equal(tensor)
    assert (report["copy_"].accelerated, report["copy_"].declined) == (2, {RARE: 257})


@pytest.mark.gate
def test_small_shapes_that_never_repeat_pay_for_a_plan_together(fresh_plans):
    tensor, before = random_tensor((40, 50)), routes.choose().new_shapes().by_python
    with tto.enable(include="copy_") as report:
        for rows, columns in 2 * list(itertools.product(range(2, 40), range(2, 50))):
            part = tensor[:rows, :columns].T
            assert part.contiguous().equal(part)
    plans = routes.choose().new_shapes().by_python - before
    assert report["copy_"].declined[RARE] >= 2047 * plans > 0
    assert report["copy_"].accelerated > 10 * plans


@pytest.mark.parametrize(
    ("tensor", "is_declined"),
    [(meta(2**23), True), (meta(2**23 - 1), False), (meta((2**12, 2**12)).T, False)],
)
def test_a_large_dense_unsqueeze_copy_is_left_to_aten(tensor, is_declined):
    assert plan_for("unsqueeze_copy", tensor, 0).launches
    with pytest.raises(Decline, match="dense") if is_declined else contextlib.nullcontext():
        plan_for("unsqueeze_copy", tensor, 0, force=False)


def test_overlap_is_left_to_aten_though_it_shares_a_key_with_a_legal_copy():
    memory = torch.arange(16.0, device=DEVICE)
    with accelerated("copy_"):
        memory[:8].copy_(memory[8:])
    with (
        declined("copy_", "out overlaps an input", force=True),
        pytest.raises(RuntimeError, match="single memory location"),
    ):
        memory[4:12].copy_(memory[:8])
    with declined("copy_", "out overlaps an input", force=True):
        memory.copy_(memory)
    assert memory.tolist() == [*range(8, 16)] * 2


def test_a_destination_that_overlaps_itself_raises_pytorchs_error():
    target, source = torch.zeros(4, device=DEVICE), random_tensor((3, 4))
    with (
        declined("copy_", "the destination may overlap itself", force=True),
        pytest.raises(RuntimeError, match="more than one element of the written-to tensor"),
    ):
        target.expand(3, 4).copy_(source)
    assert not target.any()


def test_a_write_into_a_slice_touches_nothing_else_and_bumps_the_version():
    target, source = torch.zeros(6, 9, device=DEVICE), random_tensor((3, 4)).T
    with accelerated("copy_"):
        target[1:5, 2::3] = source
    assert target._version == 1
    assert target[1:5, 2::3].equal(source)
    assert target.count_nonzero() == 12


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize("lazy", [torch.conj, torch._neg_view], ids=["conj", "neg"])
def test_lazy_bits_are_left_to_aten(side, lazy):
    source, target = (
        random_tensor((3, 4), torch.complex64).T,
        random_tensor((4, 3), torch.complex64),
    )
    source, target = (lazy(source), target) if side == "source" else (source, lazy(target))
    with declined("copy_", "a tensor's values are not in its memory", force=True):
        target.copy_(source)
    assert target.equal(source)


@pytest.mark.filterwarnings("ignore")
def test_other_kinds_of_tensor_and_wrapped_numbers_are_left_to_aten():
    dense = random_tensor((4, 4))
    sparse, nested = dense.to_sparse(), torch.nested.nested_tensor([dense, dense[:2]])
    quantized = torch.quantize_per_tensor(dense, 0.1, 0, torch.qint8)
    with tto.enable(force=True):
        assert torch.empty_like(sparse).copy_(sparse).to_dense().equal(dense)
        assert torch.empty_like(nested).copy_(nested)[1].equal(dense[:2])
        assert quantized.T.contiguous().int_repr().equal(quantized.int_repr().T)
        assert (dense + 2).equal(dense + torch.full_like(dense, 2))
        assert dense.clone().copy_(3).unique().tolist() == [3]
        assert not dense.clone().copy_(torch._efficientzerotensor((4, 4), device=DEVICE)).any()
        with pytest.raises(RuntimeError, match="quantized"):
            dense.T.copy_(quantized)


@pytest.mark.gpu
@pytest.mark.parametrize("force", [False, True])
def test_transfers_are_left_to_aten(force):
    host = torch.randn(5, 7)
    with declined("copy_", "the tensors are on different devices", force):
        there = host.cuda()
    with declined("copy_", "the tensors are on different devices", force):
        assert there.cpu().equal(host)


def test_without_the_gate_it_is_off():
    output = run_script(
        """
        with tto.enable(force=True) as report:
            print(tto.is_enabled("copy_"), tto.is_enabled("cat"))
            torch.ones(3, 4, device=DEVICE).T.contiguous()
        print(report["copy_"])
        from torch_tritonops.cli.doctor import doctor
        doctor()
        """,
        TORCH_TRITONOPS_GATE=0,
    )
    assert output.startswith("False True\nCounts(accelerated=0, declined={})\n")
    assert " off without the gate" in output
