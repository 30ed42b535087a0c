"""What is particular to `im2col`, `col2im` and `unfold_backward`."""

import pytest
import torch

import torch_tritonops as tto
from tests.families.windows.opinfos import COL2IM, IM2COL, UNFOLD_BACKWARD
from tests.support import DEVICE
from tests.support.checks import accelerated, check_against_reference, declined
from tests.support.planning import bits_of, meta, plan_for, tile_of
from tests.support.tensors import assert_same_bits, laid_out, random_tensor


@pytest.mark.parametrize("info", [IM2COL, COL2IM], ids=["im2col", "col2im"])
def test_integers_are_refused_as_in_pytorch(info):
    tensor = random_tensor(info.typical.shape, torch.int32)
    refusal = pytest.raises(NotImplementedError, match="not implemented for 'Int'")
    with declined(info.name, "torch.int32 is not supported"), refusal:
        info.op(tensor, *info.typical.arguments)


def test_fold_adds_in_float32():
    """256 + 1 is 256 in bfloat16, so a sum kept in bfloat16 would never leave it."""
    columns = torch.ones(1, 9, 9, dtype=torch.bfloat16, device=DEVICE)
    columns[0, 8, 0] = 256
    with accelerated("col2im"):
        result = torch.nn.functional.fold(columns, 3, 3, padding=1)
    assert result[0, 0, 1, 1] == 264


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_fold_of_special_values(dtype):
    limits = torch.finfo(dtype)
    pairs = [(torch.inf, 1), (torch.inf, -torch.inf), (torch.nan, 1), (limits.max, limits.max)]
    pairs += [(-0.0, -0.0), (limits.tiny / 4, limits.tiny / 4), (1, limits.eps / 2)]
    # Two taps and two windows, which meet at the middle one of three positions.
    columns = torch.zeros(len(pairs), 2, 2, dtype=dtype, device=DEVICE)
    columns[:, 1, 0], columns[:, 0, 1] = torch.tensor(pairs, dtype=dtype).T
    with accelerated("col2im"):
        sums = torch.nn.functional.fold(columns, (1, 3), (1, 2))[:, 0, 0, 1].cpu()
    expected = [torch.inf, torch.nan, torch.nan, torch.inf, 0, limits.tiny / 2, 1]
    expected = torch.tensor(expected, dtype=dtype)
    torch.testing.assert_close(sums, expected, rtol=0, atol=0, equal_nan=True)
    assert not sums[4].signbit()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("taps", "step"), [(9, 2), (3, 3), (2, 5), (40, 1)])
def test_unfold_backward_has_atens_bits(dtype, taps, step):
    gradient = random_tensor((8, 50), dtype).unfold(1, taps, step).clone()
    gradient[0] = -0.0
    arguments = gradient, (8, 50), 1, taps, step
    with accelerated("unfold_backward"):
        result = UNFOLD_BACKWARD.op(*arguments)
    assert_same_bits(result, UNFOLD_BACKWARD.op(*arguments))


def test_unfold_backward_of_a_gradient_that_runs_along_the_batch():
    gradient = laid_out(random_tensor((40, 3, 9, 4)), (3, 2, 1, 0))
    check_against_reference(UNFOLD_BACKWARD, gradient, (40, 3, 20), 2, 4, 2)


def test_the_gradient_of_unfold_and_istft_reach_the_kernel():
    signal, window = random_tensor((2, 640)).requires_grad_(), torch.hann_window(64, device=DEVICE)
    spectrum = torch.stft(signal.detach(), 64, 16, window=window, return_complex=True)

    def results():
        (gradient,) = torch.autograd.grad(signal.unfold(1, 64, 16).square().sum(), signal)
        return gradient, torch.istft(spectrum, 64, 16, window=window)

    with tto.enable(force=True) as report:
        ours = results()
    assert (report["unfold_backward"].accelerated, report["unfold_backward"].declined) == (3, {})
    torch.testing.assert_close(ours, results(), rtol=0, atol=0)


def test_the_call_that_the_architecture_page_follows():
    def launch_for(side):
        image = meta((32, 64, side, side))
        return plan_for("im2col", image, (3, 3), (1, 1), (1, 1), (1, 1)).launches[0]

    launch, tile = launch_for(56), tile_of(launch_for(56))
    assert (launch.programs, len(launch.variant.passed), bits_of(launch)) == (12544, 22, (32, 32))
    assert tile[:6] == (1, 512, 4, False, 1, 4)
    assert launch_for(64).variant == launch.variant
