"""With `free_axes`, ONNX Runtime agrees with the model at lengths that export never saw."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import errors, nn
from minigrad.autodiff import functional as F
from minigrad.onnx.exporter import probing
from tests.onnx.exporting import Formula

pytest.importorskip("onnxruntime")
from tests.onnx.test_export_against_runtime import exported

pytestmark = pytest.mark.peers

UNSEEN = [(5, 13), (1, 41), (9, 10)]  # batch sizes and lengths
TIME = {"time": 1}


@pytest.fixture(autouse=True)
def small_probes_on_reference_ops(monkeypatch):
    monkeypatch.setattr(probing, "LARGEST", 30)
    with mg.use_backend("numpy"):
        yield


def floats(batch, length, size=8):
    return np.random.default_rng(length).standard_normal((batch, length, size), np.float32)


def ids(batch, length):
    return np.random.default_rng(length).integers(0, 9, (batch, length))


def block(**settings):
    return nn.TransformerEncoderLayer(8, 4, 6, causal=True, **settings)


def llama():
    build = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "llama.py"))["build"]
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1, "rms_norm_eps": 1e-5}
    return build({"vocab_size": 9, "hidden_size": 8, "intermediate_size": 6, **heads})


def strided():
    swap = Formula(lambda x: x.swapaxes(1, 2))
    return nn.Sequential(swap, nn.Conv1d(8, 8, 3, 2, 1), swap, nn.SinusoidalPositions(8), block())


def mixed(mask):
    return lambda: Formula(lambda x: F.softmax(np.where(mask(x.shape[1]), x @ x.swapaxes(1, 2), -np.inf)) @ x)


MODELS = {
    "gpt": (lambda: nn.Sequential(nn.Embedding(9, 8), nn.LearnedPositions(50, 8), block()), ids),
    "sinusoidal": (lambda: nn.Sequential(nn.SinusoidalPositions(8), block(rotary=True, num_kv_heads=2)), floats),
    "padding": (lambda: block(num_kv_heads=1), lambda b, t: (floats(b, t), nn.Mask(ids(b, t) == 0))),
    "llama": (llama, lambda b, t: (ids(b, t), ids(b, t) > 1)),
    "lstm": (lambda: nn.Sequential(nn.LSTM(8, 3, 2, bidirectional=True), nn.LastStep(True)), floats),
    "gru": (lambda: nn.GRU(8, 3, bidirectional=True), lambda b, t: (floats(b, t), None, t - np.arange(b))),
    "rnn": (lambda: nn.RNN(8, 3), lambda b, t: (floats(b, t), floats(1, b, 3))),
    "strided": (strided, floats),
    "triangle": (mixed(lambda t: np.tri(t, dtype=bool)), floats),
    "window": (mixed(lambda t: np.tri(t, dtype=bool) & ~np.tri(t, k=-9, dtype=bool)), floats),
    "means": (lambda: Formula(lambda x: x.sum(1) / x.shape[1] + x.sum() / x.size), floats),
    "rows": (lambda: Formula(lambda x: x.reshape(-1, 8)[1:].sum(1)), floats),
    "counts": (lambda: Formula(lambda x: x[..., 0] * np.tile(np.arange(x.shape[1]), (len(x), 1))), floats),
    "own waves": (lambda: Formula(lambda x: x * np.sin(F.positions(x).astype(np.float32))[:, None]), floats),
}


@pytest.mark.parametrize(("build", "draw"), MODELS.values(), ids=MODELS)
def test_any_length(build, draw, tmp_path):
    compare, graph = exported(build(), draw(2, 5), tmp_path, free_axes=TIME)
    assert [dim.dim_param for dim in graph.input[0].type.tensor_type.shape.dim[:2]] == ["batch", "time"]
    for batch, length in UNSEEN:
        compare(draw(batch, length))


def test_two_lengths_and_a_mask_with_both(tmp_path):
    def draw(batch, target, source):
        return floats(batch, target), floats(batch, source), None, nn.Mask(attn_mask=floats(1, target, source)[0])

    free = {"target": (1, None, 0), "source": (None, 1, 1)}
    compare, graph = exported(nn.TransformerDecoderLayer(8, 2, 6, causal=True), draw(2, 2, 2), tmp_path, free_axes=free)
    assert [dim.dim_param for dim in graph.output[0].type.tensor_type.shape.dim] == ["batch", "target", ""]
    compare(draw(5, 13, 9))
    compare(draw(1, 9, 21))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: sum(x[:, t] for t in range(x.shape[1])), "other steps for a time of 5"),
        (lambda x: x * np.sin(np.arange(x.shape[1]))[:, None], "functional.positions"),
        (lambda x: x[:, : min(x.shape[1], 12)], "no simple rule"),
        (lambda x: x.reshape(len(x), 40), "does not run at other time sizes"),
    ],
)
def test_what_cannot_follow_the_length_is_refused(function, message, tmp_path):
    with pytest.raises(errors.UnsupportedError, match=message):
        mg.onnx.export(Formula(function), floats(2, 5), tmp_path / "model.onnx", free_axes=TIME)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("free", [1, {"time": 3}, {"time": None}, {"batch": 1}, {"a": 1, "b": 1}, {"time": (1, 1)}])
def test_impossible_axes_are_refused(free, tmp_path):
    with pytest.raises(errors.ConfigError, match="free_axes"):
        mg.onnx.export(nn.ReLU(), floats(2, 5), tmp_path / "model.onnx", free_axes=free)
