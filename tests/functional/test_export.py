"""ONNX, `torch.fx`, `torch.jit.trace` and the FLOP counter."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import torch_tritonops as tto
from tests.support import DEVICE
from tests.support.checks import without_kernels
from tests.support.tensors import random_tensor
from torch_tritonops.core.window import ORDERS, PADDING_MODES
from torch_tritonops.functional import (
    conv2d,
    dynamic_filter2d,
    fold,
    map_windows,
    offsets,
    unfold,
    unfold1d,
)

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


class Model(torch.nn.Module):
    """Each kind of module, and of function under the name by which a user imports it."""

    def __init__(self):
        super().__init__()
        window = {"padding": "cover", "stride": 2, "padding_mode": "reflect", "layout": "patches"}
        self.layers = torch.nn.Sequential(
            tto.nn.Conv2d(2, 4, 3, padding=1, padding_mode="circular"),
            tto.nn.Unfold2d(3, **window),
            tto.nn.Fold2d((6, 4), 3, **window, reduce="mean", weight=torch.rand(3, 3) + 1),
            tto.nn.Conv2d(4, 6, 1),
        )
        self.weight = torch.nn.Parameter(torch.randn(2, 1, 2, 2))

    def forward(self, image, index):
        taps = self.layers(image).unflatten(1, (2, 3))
        image = dynamic_filter2d(image, taps, (1, 3), padding=(0, 1))
        image = conv2d(image, weight=self.weight, padding="same", groups=2)
        return unfold1d(image.flatten(2), 3, 2, (1, 2)), offsets(index, (2, 3), (1, 10))


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return Model().to(DEVICE).eval()


def inputs(batch):
    return random_tensor((batch, 2, 6, 4)), torch.arange(6, device=DEVICE)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "torchscript"])
def test_onnxruntime_gives_our_results_for_any_batch(model, dynamo, tmp_path):
    onnxruntime, path = pytest.importorskip("onnxruntime"), tmp_path / "model.onnx"
    by_export = {"dynamic_shapes": ({0: "batch"}, None)}
    options = (
        by_export if dynamo else {"dynamic_axes": {"image": {0: "batch"}}, "opset_version": 18}
    )
    torch.onnx.export(
        model, inputs(2), path, input_names=["image", "index"], dynamo=dynamo, **options
    )
    image, index = inputs(3)
    feed = {"image": image.cpu().numpy(), "index": index.cpu().numpy()}
    results = onnxruntime.InferenceSession(path).run(None, feed)
    expected = [each.cpu() for each in model(image, index)]
    assert_close(list(map(torch.tensor, results)), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize(("rank", "batch"), [(1, ()), (2, (2,)), (3, (1,))])
def test_what_is_exported_gives_the_functions_results(rank, batch, mode, layout, monkeypatch):
    size, kernel = (5, 4, 6)[:rank], (3, 2, 2)[:rank]
    window, options = (kernel, 2, [(1, 2)] * rank, 2), {"padding_mode": mode, "layout": layout}
    image, weight = random_tensor((*batch, 2, *size)), torch.rand(kernel, device=DEVICE)

    def results():
        matrix = unfold(image, *window, **options)
        mean = fold(matrix, size, *window, **options, reduce="mean", weight=weight)
        return matrix, mean, fold((9 * matrix).int(), size, *window, **options)

    expected = results()
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)
    with without_kernels():
        assert_close(results(), expected)


def test_fx_keeps_each_function_as_a_node(model):
    traced, arguments = torch.fx.symbolic_trace(model), inputs(1)
    names = [x.target.__name__ for x in traced.graph.nodes if x.op == "call_function"]
    assert (
        " ".join(names) == "conv2d unfold2d fold2d conv2d dynamic_filter2d conv2d unfold1d offsets"
    )
    assert_close(traced(*arguments), model(*arguments))


def reloaded_trace(model, example, **options):
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, example, **options), saved)
    return torch.jit.load(io.BytesIO(saved.getvalue()))


def test_a_jit_trace_is_saved_and_serves_another_batch(model):
    arguments, traced = inputs(2), reloaded_trace(model, inputs(1), check_trace=False)
    assert_close(traced(*arguments), model(*arguments))


class Tiled(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.AvgPool2d(3, 1, 1), torch.nn.Upsample(None, 2))
        self.weight = weight

    def forward(self, image):
        return map_windows(self.net, image, 4, 3, batch_size=3, weight=self.weight, padding=(0, 1))


def by_onnxruntime(model, image):
    pytest.importorskip("onnxruntime")
    program = torch.onnx.export(model.cpu().eval(), (image.cpu(),))
    return lambda image: program(image.cpu())[0].to(DEVICE)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("weight", [None, "gaussian"])
@pytest.mark.parametrize(
    "export",
    [lambda model, _: torch.fx.symbolic_trace(model), reloaded_trace, by_onnxruntime],
    ids=["fx", "jit", "onnx"],
)
def test_map_windows_is_exported(export, weight):
    model, first, second = Tiled(weight), *(random_tensor((1, 2, 6, 5)) for _ in range(2))
    exported = export(model, first)
    for image in first, second, second:  # TorchScript optimizes a graph once it has run
        assert_close(exported(image), model(image))


@pytest.mark.parametrize("shape", [(1, 2, 6, 5), (3, 2, 6, 5), (2, 2, 5, 6), (2, 2, 9, 5)], ids=str)
def test_a_trace_of_map_windows_refuses_another_shape(shape):
    traced = reloaded_trace(Tiled(None), random_tensor((2, 2, 6, 5)))
    for _ in range(3):
        traced(random_tensor((2, 2, 6, 5)))
    with pytest.raises(RuntimeError, match="size"):
        traced(random_tensor(shape))


def test_map_windows_refuses_the_torchscript_exporter(tmp_path):
    image, path = random_tensor((1, 2, 6, 5)), tmp_path / "model.onnx"
    with pytest.raises(tto.UnsupportedError, match="dynamo=True"):
        torch.onnx.export(Tiled(None), (image,), path, dynamo=False)
    assert not path.exists()


def flops_of(function, *operands):
    with FlopCounterMode(display=False) as counter:
        function(*operands).sum().backward()
    return counter.get_total_flops()


def test_flops_are_counted_in_both_passes():
    shapes = (2, 4, 6, 6), (6, 4, 3, 3), (2, 2, 9, 4, 4)
    image, weight, taps = (random_tensor(each).requires_grad_() for each in shapes)
    dense = flops_of(F.conv2d, image, weight)
    assert flops_of(conv2d, image, weight) == dense == 3 * 2 * (2 * 6 * 4 * 4) * (4 * 9)
    assert flops_of(lambda: conv2d(image, weight[:, :2], groups=2)) == dense // 2
    assert flops_of(dynamic_filter2d, image, taps, 3) == 3 * 2 * (2 * 4 * 4 * 4) * 9
