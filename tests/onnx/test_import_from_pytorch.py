"""Networks from PyTorch's two exporters: results as ONNX Runtime's, and gradients as PyTorch's."""

import functools
import warnings

import numpy as np
import onnx
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.onnx import load
from tests.onnx.graphs import run, run_in_onnx_runtime, source

pytestmark = pytest.mark.peers

NETWORKS = ["ResNet", "UNet", "LSTM", "Transformer", "Encoder"]
EXPORTS = [(name, exporter) for name in NETWORKS for exporter in ("torchscript", "dynamo")]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch = pytest.importorskip("torch")
    from tests.onnx import torch_models

    @functools.cache
    def export(name, exporter):
        torch.manual_seed(0)
        network, path = getattr(torch_models, name)().eval(), tmp_path_factory.mktemp(name) / "model.onnx"
        for values in network.state_dict().values():  # no two alike, and no norm that does nothing
            values += 0.2 * (torch.rand(values.shape) - 0.5) if values.is_floating_point() else 0
        example = torch.randn(network.shapes[0])
        free = [axis for axis, (a, b) in enumerate(zip(*network.shapes, strict=True)) if a != b]
        if exporter == "dynamo":
            settings = {"dynamic_shapes": [dict.fromkeys(free, torch.export.Dim.DYNAMIC)], "optimize": name != "ResNet"}
        else:
            settings = {"dynamic_axes": {"x": free}, "do_constant_folding": name != "ResNet"}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(network, (example,), path, input_names=["x"], dynamo=exporter == "dynamo", **settings)
        return network, path

    return export


@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_results_are_onnx_runtimes(exported, name, exporter, backend, rng):
    network, path = exported(name, exporter)
    model = load(path)
    for shape in network.shapes:
        x = rng.standard_normal(shape, np.float32)
        np.testing.assert_allclose(run(model, x), run_in_onnx_runtime(path, {"x": x})[0], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_gradients_are_pytorchs(exported, name, exporter, backend, rng):
    import torch

    network, path = exported(name, exporter)
    model, x = load(path), torch.tensor(rng.standard_normal(network.shapes[1], np.float32), requires_grad=True)
    y = network(x)
    dy = rng.standard_normal(y.shape, np.float32)
    theirs = dict(network.named_parameters())
    expected_dx, *expected = torch.autograd.grad(y, [x, *theirs.values()], torch.tensor(dy))

    with mg.inference(model):
        dx, grads = model.backprop(model.traced_forward(x.detach().numpy())[1], dy)
    # Exporters rename weights, so each is known by its numbers. It must also have PyTorch's layout again.
    grads, weights = mg.flatten(grads), model.state_dict()
    ours = {weights[path].tobytes(): mg.to_numpy(grad) for path, grad in grads.items()}
    assert len(ours) == len(model.parameters()) == len(theirs)
    np.testing.assert_allclose(mg.to_numpy(dx), expected_dx, rtol=1e-3, atol=1e-4 * expected_dx.abs().max())
    for (label, weight), grad in zip(theirs.items(), expected, strict=True):
        found = ours[weight.detach().numpy().tobytes()]
        np.testing.assert_allclose(found, grad, rtol=1e-3, atol=1e-4 * grad.abs().max(), err_msg=label)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_batch_normalization_survives_and_trains_as_in_pytorch(exported, exporter, rng):
    import copy

    import torch

    network, path = exported("ResNet", exporter)
    assert [node.op_type for node in onnx.load(path).graph.node].count("BatchNormalization") == 10
    model, network = load(path), copy.deepcopy(network).train()
    assert sum(type(member) is nn.BatchNorm2d for member in vars(model).values()) == 10
    x = rng.standard_normal(network.shapes[1], np.float32)
    y, _ = model.traced_forward(x)
    np.testing.assert_allclose(mg.to_numpy(y), network(torch.tensor(x)).detach(), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(model.state_dict()["bn1.running_mean"], network.bn1.running_mean, rtol=1e-4, atol=1e-6)


LAYERS = {
    "ResNet": {"self.layer2_0_downsample_0 = nn.Conv2d(8, 16, 1, stride=2, bias=False)": 1, "nn.Linear(16, 5)": 1},
    "UNet": {"self.up2 = nn.ConvTranspose2d(16, 8, 2, stride=2)": 1, "F.silu(": 5},
    "LSTM": {"nn.LSTM(6, 8, bidirectional=True)": 1, "nn.LSTM(16, 8, bidirectional=True)": 1},
    "Transformer": {"nn.Linear(": 9, "nn.LayerNorm(16)": 4, "F.gelu(": 2, "rt.attention(": 2, "nn.Embedding(": 1},
    "Encoder": {"nn.Linear(": 8, "nn.LayerNorm(16)": 4, "F.gelu(": 2, "rt.attention(": 2},
}


@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_the_layers_are_recognised(exported, name, exporter):
    text = source(exported(name, exporter)[1])
    assert {part: text.count(part) for part in LAYERS[name]} == LAYERS[name]
