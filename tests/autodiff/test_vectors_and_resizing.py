"""`one_hot`, `normalize` and `interpolate`: values, gradients and export."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff import functional as F
from tests.onnx.exporting import Formula

X = np.random.default_rng(0).standard_normal((2, 3, 4, 5)).astype(np.float32)
CALLS = [
    lambda F, x: F.normalize(x),
    lambda F, x: F.normalize(x, 1, -1),
    lambda F, x: F.normalize(x, np.inf, 2),
    lambda F, x: F.normalize(x * 0, eps=0.1),
    lambda F, x: F.interpolate(x, scale_factor=1.7),
    lambda F, x: F.interpolate(x, (7, 3), mode="bilinear", align_corners=True),
    lambda F, x: F.interpolate(x[:, 0], None, [1.5], "linear", recompute_scale_factor=True),
    lambda F, x: F.one_hot(x.argmax(-1), 5) * x,
]


@pytest.mark.peers
@pytest.mark.parametrize("call", CALLS)
def test_values_and_gradients_are_pytorchs_and_it_exports(backend, tmp_path, call):
    torch, onnxruntime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    x = torch.tensor(X, requires_grad=True)
    expected = call(torch.nn.functional, x)
    expected.sin().sum().backward()
    np.testing.assert_allclose(mg.to_numpy(call(F, mg.asarray(X))), expected.detach().numpy(), atol=1e-5, strict=True)
    dx = mg.grad(lambda x: np.sin(call(F, x)).sum())(mg.asarray(X))
    np.testing.assert_allclose(mg.to_numpy(dx), x.grad, atol=1e-5)

    mg.onnx.export(Formula(lambda x: call(F, x)), X, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: X})[0], expected.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: F.one_hot([0, 3], 3), "3"),
        (lambda: F.one_hot([0.0], 3), "integer"),
        (lambda: F.normalize(X, p=0), "needs p"),
        (lambda: F.normalize(X, dim=4), "no axis 4"),
        (lambda: F.interpolate(X), "either"),
        (lambda: F.interpolate(X, 2, mode="linear"), "1 spatial axes"),
        (lambda: F.interpolate(X, scale_factor=0.1), "at least one entry"),
    ],
)
def test_bad_input_is_refused_by_name(attempt, message):
    with mg.use_backend("numpy"), pytest.raises(mg.MinigradError, match=message):
        attempt()
