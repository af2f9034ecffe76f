"""What an exported file holds, and what export refuses. test_export_against_runtime.py compares the numbers."""

import json

import numpy as np
import pytest

import minigrad as mg
from minigrad import errors, nn
from minigrad.autodiff import functional as F
from minigrad.cli import main
from minigrad.cli.run_directory import load_run
from minigrad.onnx.exporter import export, register_exporter
from tests.autodiff.expressions import UNEXPORTABLE, build
from tests.nn.arrays import scramble
from tests.onnx.exporting import Formula

onnx = pytest.importorskip("onnx")

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def shapes(ports):
    return {port.name: [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in ports}


def test_a_small_network_is_the_graph_that_one_would_draw(path, rng, backend):
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2, eps=1e-3, momentum=0.25), nn.ReLU(), nn.MaxPool2d(2)
    model = scramble(nn.Sequential(*layers, nn.Dropout(), nn.Flatten(), nn.Linear(8, 3)), rng)
    before, stream = model.state_dict(), mg.random.get_state()
    export(model, np.ones((1, 1, 6, 6), np.float32), path)

    graph = onnx.load(path).graph
    assert [node.op_type for node in graph.node] == ["Conv", "BatchNormalization", "Relu", "MaxPool", "Reshape", "Gemm"]
    assert {setting.name: setting.f for setting in graph.node[1].attribute} == pytest.approx(
        {"epsilon": 1e-3, "momentum": 0.75}
    )
    assert shapes([*graph.input, *graph.output]) == {"input": ["batch", 1, 6, 6], "output": ["batch", 3]}
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for name, array in model.state_dict().items():
        np.testing.assert_array_equal(stored[name], array)
        np.testing.assert_array_equal(before[name], array)
    assert mg.random.get_state() == stream


def test_a_tied_weight_is_stored_once(path):
    layer = nn.Linear(3, 3, bias=False)
    export(nn.Sequential(layer, nn.Tanh(), layer), np.ones((1, 2, 3), np.float32), path)
    assert [tensor.name for tensor in onnx.load(path).graph.initializer] == ["0.weight"]


def test_names_and_batch_axes(path):
    model = Formula(lambda x: (x[0].T + x[1] * x[2], x[1].sum(0)))
    export(
        model, (X.T, X, X[0], None), path, batch_axes=(1, 0, None), input_names=["a", "b", "c"], output_names=["y", "z"]
    )
    graph = onnx.load(path).graph
    assert shapes(graph.input) == {"a": [3, "batch"], "b": ["batch", 3], "c": [3]}
    assert shapes(graph.output) == {"y": ["batch", 3], "z": [3]}


def test_batch_axes_are_found_where_sizes_coincide(path):
    ones = np.ones((2, 2, 2), np.float32)
    export(nn.GRU(2, 2, 2), (ones, ones), path)
    assert list(shapes(onnx.load(path).graph.input).values()) == [["batch", 2, 2], [2, "batch", 2]]
    export(nn.MultiheadAttention(2, 1), (ones, nn.Mask(ones[0], ones[0])), path)
    assert list(shapes(onnx.load(path).graph.input).values()) == [["batch", 2, 2], ["batch", 2], [2, 2]]


def test_a_fixed_batch_size_allows_a_loop_over_rows(path):
    export(Formula(lambda x: np.stack([row * i for i, row in enumerate(x)])), X, path, batch_axes=None)
    assert shapes(onnx.load(path).graph.output) == {"output": [2, 3]}


def test_export_import_export(path, rng):
    model = scramble(
        nn.Sequential(nn.Embedding(5, 4), nn.TransformerEncoderLayer(4, 2, 6), nn.GRU(4, 3), nn.LastStep()), rng
    )
    ids = rng.integers(0, 5, (9, 3))
    with mg.use_backend("numpy"):
        for _ in range(2):
            export(model, ids[:2], path)
            expected, model = model(ids), mg.onnx.load(path)
            np.testing.assert_allclose(model(ids), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "`if`"),
        (lambda x: x / x.max().item(), "Python number"),
        (lambda x: x / np.max(x.data), "off the tape"),
        (lambda x: np.eye(3)[x.argmax(1)], "fills or indexes one"),
        (lambda x: x[:, : x.argmax() % 2], "Python number|not on Tensors"),
        (lambda x: np.stack([row * 2 for row in x]), "other steps for a batch of 2 than for one of 3"),
        (lambda x: x[:, :1].squeeze(), "`squeeze`"),
        (lambda x: x * 2 if len(x) > 500 else x, "other steps .* 1031"),
        (lambda x: x / min(len(x), 256), "no simple rule"),
        (lambda x: x[: len(x) // 2], "no simple rule"),
        (lambda x: x @ x.T * np.eye(len(x))[::-1], "no simple rule"),
        (lambda x: x.reshape(2, 3), "does not run at other batch sizes"),
        (lambda x: x + mg.random.normal(x.shape), "random"),
        (lambda x: F.dropout(x, training=True), "random"),
        (mg.autodiff.pair(lambda x: np.fft.fft(x).real, np.add, name="spectrum"), "fourier, which 'spectrum' uses"),
    ],
)
def test_what_would_be_wrong_is_refused_and_the_old_file_stays(function, message, path):
    path.write_text("old")
    with pytest.raises(errors.UnsupportedError, match=f"Formula cannot be exported.*({message})"):
        export(Formula(function), X, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_ids_that_leave_the_tape_are_noticed_in_a_plain_example(path):
    model = Formula(lambda ids: ids * np.sqrt(ids.data if isinstance(ids, mg.Tensor) else ids))
    with pytest.raises(errors.UnsupportedError, match="off the tape"):
        export(model, np.zeros((1, 4), np.int64), path)


@pytest.mark.parametrize("source", UNEXPORTABLE)
def test_steps_that_onnx_lacks_are_named(source, path, rng):
    function, draw = build(source)
    with pytest.raises(errors.UnsupportedError, match=r"no operator for \w+|shape depends on"):
        export(Formula(lambda x: function(*x)), draw(rng, 2, np.float32), path)


def test_an_explicit_layer_needs_a_right_exporter(path):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    class Renamed(nn.Linear):
        pass

    model = nn.Sequential(Renamed(3, 3), head=nn.Sequential(Doubled(3, 1)))
    with pytest.raises(errors.UnsupportedError, match=r"Layer 'head.0', Doubled.*register_exporter"):
        export(model, X, path)
    register_exporter(Doubled)(lambda layer, x: F.linear(x, layer.weight, layer.bias))
    with pytest.raises(errors.UnsupportedError, match=r"Doubled.*something other than its exporter"):
        export(model, X, path)
    register_exporter(Doubled)(lambda layer, x: 2 * F.linear(x, layer.weight, layer.bias))
    export(model, X, path)
    assert path.exists()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda path: export(X, nn.ReLU(), path), "module first"),
        (lambda path: export(nn.ReLU(), [[1.0]], path), "example input"),
        (lambda path: export(nn.ReLU(), X[:0], path), "at least 1"),
        (lambda path: export(nn.Linear(4, 1), X, path), "4 features"),
        (lambda path: export(nn.ReLU(), X, path, batch_axes=2), "batch_axes"),
        (lambda path: export(nn.ReLU(), X, path, input_names=["a", "b"]), "input_names"),
        (lambda path: export(nn.Linear(3, 1), X, path, output_names=["bias"]), "must differ"),
        (lambda path: export(nn.ReLU(), X, path / "missing" / "model.onnx"), "missing"),
        (lambda path: register_exporter(nn.ReLU()), "class"),
    ],
)
def test_bad_arguments(attempt, message, path):
    with pytest.raises(mg.MinigradError, match=message):
        attempt(path)
    assert not list(path.parent.iterdir())


def test_the_command_exports_a_run(tmp_path, capsys, rng):
    table, run = tmp_path / "table.csv", tmp_path / "run"
    table.write_text("a,b,label\n" + "".join(f"{a},{b},{'yes' if a > b else 'no'}\n" for a, b in rng.random((40, 2))))
    with mg.use_backend("numpy"):
        assert main(["train", str(table), "--target", "label", "--epochs", "1", "--out", str(run)]) == 0
        assert main(["export-onnx", str(run), "--json"]) == 0
        report, trained = json.loads(capsys.readouterr().out.splitlines()[-1]), load_run(run)
        assert report == {"path": str(run / "model.onnx"), "input_shape": ["batch", 2], "classes": ["no", "yes"]}
        np.testing.assert_allclose(mg.onnx.load(report["path"])(X[:, :2]), trained.model(X[:, :2]), atol=1e-5)
    assert main(["export-onnx", str(run)]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert main(["export-onnx", str(run), "--overwrite"]) == 0
    assert main(["export-onnx", str(tmp_path)]) == 2
    assert "is not a run" in capsys.readouterr().err
