"""Every public layer and taped expression exports, and ONNX Runtime agrees at batch sizes that export never saw."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.autodiff import functional as F
from minigrad.core.trees import leaves, map_leaves
from minigrad.onnx.exporter import probing, register_exporter
from tests.autodiff.expressions import EXPORTABLE, build
from tests.nn.arrays import scramble
from tests.nn.test_contract import CASES, KINDS, PUBLIC
from tests.onnx.exporting import Formula

pytestmark = pytest.mark.peers
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

UNSEEN_SIZES = (5, 11)


@pytest.fixture(autouse=True)
def small_batches_on_reference_ops(monkeypatch):
    monkeypatch.setattr(probing, "LARGEST", 0)  # test_export.py has the large batch
    with mg.use_backend("numpy"):
        yield


def arrays(tree):
    return [leaf for leaf in leaves(tree) if leaf is not None]


def exported(model, example, path, **settings):
    """The checked file as a function that compares ONNX Runtime with the model, and the graph."""
    mg.onnx.export(model, example, path / "model.onnx", **settings)
    proto = onnx.load(path / "model.onnx")
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path / "model.onnx", options)

    def compare(x):
        results = session.run(None, {port.name: a for port, a in zip(proto.graph.input, arrays(x), strict=True)})
        for result, expected in zip(results, arrays(model(x)), strict=True):
            np.testing.assert_allclose(result, expected, rtol=2e-4, atol=5e-5, strict=True)

    return compare, proto.graph


def resized(x, graph, size, rng):
    """Rows of `x` along the axes that the graph calls its batch, with other floats."""
    ports = iter(graph.input)

    def draw(array):
        if array is None:
            return None
        axes = [axis for axis, dim in enumerate(next(ports).type.tensor_type.shape.dim) if dim.dim_param == "batch"]
        array = array.take(rng.integers(array.shape[axes[0]], size=size), axes[0]) if axes else array
        return array + rng.standard_normal(array.shape, np.float32) if array.dtype.kind == "f" else array

    return map_leaves(draw, x)


def test_the_cases_cover_every_public_layer():
    assert set(PUBLIC) - set(KINDS) <= {nn.Module, nn.Taped}
    assert any(issubclass(kind, nn.Taped) for kind in KINDS)


LIBRARY = {
    f"{kind.__name__} {case.label}".strip(): case
    for kind, case in zip(KINDS, CASES, strict=True)
    if kind in PUBLIC or issubclass(kind, nn.Taped)
}


@pytest.mark.parametrize("case", LIBRARY.values(), ids=LIBRARY)
def test_layer(case, rng, tmp_path):
    model, x = scramble(case.build(), rng), case.x(rng)
    compare, graph = exported(model, x, tmp_path)
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    compare(x)
    for size in UNSEEN_SIZES:
        compare(resized(x, graph, size, rng))


@pytest.mark.parametrize("source", EXPORTABLE)
def test_expression(source, rng, tmp_path):
    function, draw = build(source)
    compare, _ = exported(Formula(lambda x: function(*x)), draw(rng, 2, np.float32), tmp_path)
    for size in UNSEEN_SIZES:
        compare(draw(rng, size, np.float32))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.shape[0], 2, 3).reshape(len(x) * 3, 2),
        lambda x: x.sum(0) / x.shape[0] + x[0] / np.sqrt(np.float32(len(x))) + x[0] * (len(x) - 1) + x[len(x) - 1],
        lambda x: (x @ x.T).ravel(),
        lambda x: x @ x.T * np.eye(len(x)),
        lambda x: (x @ x.T).reshape(len(x), 1, len(x)),
        lambda x: np.concatenate([np.ones((len(x), 2), np.float32), x, np.zeros_like(x)], 1),
        lambda x: x * np.arange(len(x), dtype=np.float32)[:, None] + np.arange(1, 2 * len(x), 2)[:, None],
        lambda x: np.split(np.concatenate([x, -x]), 2)[1],
        lambda x: (x.T, x > 0, x.argmax(1), np.full(3, len(x)), x),
    ],
)
def test_what_follows_the_batch_size(function, rng, tmp_path):
    compare, _ = exported(Formula(function), rng.standard_normal((1, 6), np.float32), tmp_path)
    for size in (1, *UNSEEN_SIZES, 100):
        compare(rng.standard_normal((size, 6), np.float32))


def test_special_values(tmp_path):
    def function(x):
        unary = [f(x) for f in (np.log1p, np.expm1, np.trunc, np.cbrt, np.isfinite, F.softplus, F.silu)]
        binary = (np.arctan2, np.logaddexp, np.fmax, np.copysign)
        return (*unary, *(f(x, x.mT) for f in binary), np.log1p(x * 1e-20) * 1e20, np.expm1(x * 1e-20) * 1e20)

    x = np.array([-np.inf, -100, -1, -0.5, 0, 2, 100], np.float32).reshape(1, -1, 1)
    with np.errstate(all="ignore"):
        exported(Formula(lambda x: function(np.maximum(x, -200))), x, tmp_path)[0](x)


def random_layer(rng):
    """A layer whose settings have many corners, for an input of shape (B, 4, 7, 9)."""
    kernel, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (4, 4, 3))
    padding = [
        tuple(rng.integers(0, gap * (size - 1) + 1, 2).tolist()) for size, gap in zip(kernel, dilation, strict=True)
    ]
    ceil, flag = (bool(rng.integers(2)) for _ in range(2))
    extra = [int(rng.integers(max(both))) for both in zip(stride, dilation, strict=True)]
    factors = tuple(rng.choice([0.5, 1, 1.5, 2, 3, 7], 2).tolist())
    size = tuple(rng.choice([1, 3, 7, 9, 14, 18, 27], 2).tolist())
    border = str(rng.choice(["zeros", "reflect", "replicate", "circular"]))
    builders = [
        lambda: nn.MaxPool2d(kernel, stride, padding, dilation, ceil_mode=ceil),
        lambda: nn.AvgPool2d(kernel, stride, padding, ceil, flag, dilation=dilation),
        lambda: nn.Conv2d(4, 6, kernel, stride, padding, dilation, 2, flag, border),
        lambda: nn.ConvTranspose2d(4, 6, kernel, stride, padding, extra, 2, flag, dilation),
        lambda: nn.Upsample(scale_factor=factors, mode="nearest-exact" if flag else "nearest"),
        lambda: nn.Upsample(size if ceil else None, None if ceil else factors, "bilinear", flag),
        lambda: nn.AdaptiveAvgPool2d(size),
    ]
    return builders[rng.integers(len(builders))]()


@pytest.mark.parametrize("seed", range(70))
def test_random_settings(seed, tmp_path):
    rng = np.random.default_rng(seed)
    compare, _ = exported(random_layer(rng), rng.standard_normal((1, 4, 7, 9), np.float32), tmp_path)
    compare(rng.standard_normal((5, 4, 7, 9), np.float32))


def test_empty_sequences_and_blind_queries(rng, tmp_path):
    def draw(*shape):
        return rng.standard_normal(shape, np.float32)

    x = draw(3, 4, 2), (draw(2, 3, 5), draw(2, 3, 5)), np.array([4, 0, 2], np.int32)
    exported(nn.LSTM(2, 5, bidirectional=True), x, tmp_path)[0](x)
    x = draw(3, 3, 4), nn.Mask(np.tri(3, dtype=bool), draw(6, 3, 3))
    exported(nn.MultiheadAttention(4, 2), x, tmp_path, batch_axes=None)[0](x)


def test_features_that_a_layer_converts(rng, tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(6, 2))
    for x in (rng.integers(0, 256, (2, 2, 3), np.uint8), rng.standard_normal((2, 2, 3))):
        exported(model, x, tmp_path)[0](np.concatenate([x, x[:1]]))


def test_a_registered_exporter_and_a_users_pair(rng, tmp_path):
    class Scaled(nn.Module):
        def __init__(self):
            self.weight, self.inner = mg.Parameter([2.0, 3.0]), nn.Linear(2, 2)

        def forward(self, x):
            return self.inner.forward(x) * self.weight.data

    register_exporter(Scaled)(lambda layer, x: layer.inner(x) * layer.weight)
    relu = mg.autodiff.pair(lambda x: x**3, lambda dy, y, x: 3 * dy * x**2, name="relu")  # not the library's
    rounded = mg.autodiff.pair(np.rint, lambda dy, y, x: dy, name="straight_through")
    model = nn.Sequential(Scaled(), Formula(lambda x: relu(x) + rounded(x)))
    exported(model, np.ones((1, 2), np.float32), tmp_path)[0](rng.standard_normal((5, 2), np.float32))
