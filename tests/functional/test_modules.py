"""Modules and functions that stand in for PyTorch's own."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import without_fallback
from tests.support.tensors import random_tensor
from torch_tritonops import InvalidProblemError, functional

FLOAT64 = {"device": DEVICE, "dtype": torch.float64}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "stride": 2, "padding": 1, "bias": False},
        {"kernel_size": 2, "padding": "same", "dilation": 3, "padding_mode": "circular"},
        {"kernel_size": 3, "padding": 2, "groups": 2, "padding_mode": "reflect"},
    ],
    ids=["strided", "same", "grouped"],
)
def test_a_convolution_has_torchs_arguments_state_and_results(rank, options):
    theirs, ours = (
        getattr(nn, f"Conv{rank}d")(2, 4, **options, **FLOAT64) for nn in (torch.nn, tto.nn)
    )
    ours.load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    image = random_tensor((1, 2, *[5] * rank), torch.float64)
    with without_fallback():
        result = pickle.loads(pickle.dumps(ours))(image)
    assert_close(result, theirs(image))


def test_convert_keeps_each_module_its_parameters_and_its_hooks():
    class Own(torch.nn.Conv2d):
        pass

    layers = torch.nn.Conv2d(2, 2, 3), torch.nn.Unfold(2), torch.nn.Fold(4, 2), Own(2, 1, 1)
    model = torch.nn.Sequential(torch.nn.Sequential(*layers)).to(**FLOAT64)
    layers[0].register_forward_hook(lambda module, inputs, output: output * 2)
    native, parameters = copy.deepcopy(model), list(map(id, model.parameters()))
    assert tto.nn.convert(tto.nn.convert(model)) is model
    assert list(map(type, layers)) == [tto.nn.Conv2d, tto.nn.Unfold2d, tto.nn.Fold2d, Own]
    assert list(map(id, model.parameters())) == parameters
    assert list(model.state_dict()) == list(native.state_dict())
    image = random_tensor((1, 2, 6, 6), torch.float64)
    with without_fallback():
        model(image).sum().backward()
    native(image).sum().backward()
    assert_close(*([each.grad for each in x.parameters()] for x in (model, native)))


def test_convert_leaves_a_complex_convolution_and_refuses_what_is_no_module():
    assert type(tto.nn.convert(torch.nn.Conv1d(1, 1, 1, dtype=torch.cfloat))) is torch.nn.Conv1d
    with pytest.raises(InvalidProblemError, match="model must be a module"):
        tto.nn.convert([torch.nn.Conv1d(1, 1, 1)])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unfold_and_fold_find_their_rank(rank):
    image = random_tensor((2, 3, *[4] * rank))
    columns = getattr(functional, f"unfold{rank}d")(image, 2, stride=2)
    assert functional.unfold(image, 2, stride=2).equal(columns)
    assert functional.unfold(image[0], 2, stride=(2,) * rank).equal(columns[0])
    assert functional.fold(columns, (4,) * rank, 2, stride=2).equal(image)
    assert functional.fold(columns, 4, (2,) * rank, stride=2).equal(image)


def test_a_rank_that_is_unknown_or_too_high_is_refused():
    with pytest.raises(InvalidProblemError, match="got only integers"):
        functional.fold(random_tensor((1, 4, 4)), 4, 2, stride=2)
    with pytest.raises(InvalidProblemError, match="1 to 3 spatial dims.* got 4"):
        functional.unfold(random_tensor((2,) * 6), 1)


@pytest.mark.parametrize(
    "cast", [torch.nn.Module.half, lambda x: x.to(DEVICE, torch.half), lambda x: x.type(torch.half)]
)
def test_no_cast_narrows_a_folds_weight(cast):
    """At the corners it is under 2**-30."""
    bell = torch.exp(-((torch.arange(16.0, device=DEVICE) - 7.5) ** 2) / 8)
    weight = bell[:, None, None] * bell[:, None] * bell
    fold = cast(torch.nn.Sequential(tto.nn.Fold3d(16, 16, reduce="mean", weight=weight)))
    assert fold[0].weight.cpu().equal(weight.cpu())
    assert (fold.to(DEVICE)(torch.ones(1, 16**3, 1, dtype=torch.half, device=DEVICE)) == 1).all()
    assert fold.double()[0].weight.dtype == torch.float64
    assert fold.to("meta", torch.half)[0].weight.is_meta


@pytest.mark.parametrize(
    "bad", [torch.tensor(2.5), np.array(2.5), torch.tensor([2.5, 2])], ids=repr
)
def test_a_tensor_or_an_array_of_floats_is_no_size(bad):
    image = random_tensor((1, 1, 4, 4))
    for call in (
        lambda: functional.unfold2d(image, bad),
        lambda: functional.unfold(image, 2, padding=bad),
        lambda: functional.fold2d(image[0], bad, 2),
        lambda: functional.conv2d(image, image, stride=bad),
        lambda: functional.map_windows(torch.neg, image, 2, batch_size=bad),
        lambda: tto.Im2ColPlan.select(tto.Im2ColDescriptor(bad, 1, (4, 4), 2)),
        lambda: tto.nn.Unfold2d(bad),
    ):
        with pytest.raises(InvalidProblemError, match="must hold integers"):
            call()
