"""Living with an imported model: its folder, training it, adding an operator, and what importing costs."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import minigrad as mg
from minigrad import data, losses, nn, optim
from minigrad.cli import main
from minigrad.core.trees import leaves
from minigrad.errors import ConfigError, UnsupportedError
from minigrad.onnx import backend as onnx_backend
from minigrad.onnx import convert, export, load, register
from minigrad.onnx.importer import registry
from tests.onnx.families import FAMILIES
from tests.onnx.graphs import as_argument, floats, model, random_inputs, run, source

ROOT = Path(__file__).parents[2]
CLASSIFIER = model(
    """g (float[N, 4] x) => (float[N, 2] y) {
        a = Gemm<transB = 1>(x, body_weight, body_bias)  b = BatchNormalization(a, norm_scale, norm_bias, m, v)
        c = Relu(b)  y = Gemm<transB = 1>(c, head_weight, head_bias)
    }""",
    **{"body_weight": (8, 4), "head_weight": (2, 8), "head_bias": (2,), "v": np.ones(8, np.float32)},
    **dict.fromkeys(["body_bias", "norm_scale", "norm_bias", "m"], (8,)),
)


def python(code, *arguments):
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, cwd=ROOT
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_command_writes_the_source_that_load_runs(tmp_path, capsys):
    onnx.save(CLASSIFIER, path := tmp_path / "m.onnx")
    assert main(["import-onnx", str(path), "-o", str(tmp_path / "new" / "out"), "--json"]) == 0
    written = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert Path(written["source"]).read_text() == source(path)
    imported = runpy.run_path(written["source"])["Model"]()
    mg.load(written["weights"], imported)
    np.testing.assert_equal(imported.state_dict(), load(path).state_dict())


WITHOUT_ONNX = """
import pathlib, runpy, sys
sys.modules.update(dict.fromkeys(["onnx", "ml_dtypes", "google"]))  # importing any of them now fails
import numpy as np
import minigrad as mg
from minigrad.core.trees import leaves

mg.set_backend("numpy")
for folder in pathlib.Path(sys.argv[1]).iterdir():
    model = runpy.run_path(folder / "model.py")["Model"]()
    mg.load(folder / "model.h5", model)
    x = tuple(np.load(folder / "x.npz").values())
    np.savez(folder / "y.npz", *leaves(model(x if len(x) > 1 else x[0])))
try:
    import minigrad.onnx
    minigrad.onnx.load("m.onnx")
except mg.MinigradError as error:
    print(error)
"""


def test_the_source_of_every_family_runs_without_the_onnx_package(tmp_path):
    for family, proto in FAMILIES.items():
        convert(proto, tmp_path / family)
        np.savez(tmp_path / family / "x.npz", **random_inputs(proto))
    assert "pip install" in python(WITHOUT_ONNX, tmp_path)
    for family, proto in FAMILIES.items():
        with np.load(tmp_path / family / "y.npz") as found, mg.use_backend("numpy"):
            np.testing.assert_equal(list(found.values()), list(leaves(load(proto)(as_argument(random_inputs(proto))))))


def test_convert_writes_formatted_source(tmp_path):
    for family, proto in FAMILIES.items():
        convert(proto, tmp_path / family)
    for settings in (["--isolated"], ["--config", ROOT / "pyproject.toml"]):
        ruff = [sys.executable, "-m", "ruff", "format", "--check", "--no-cache", *settings, tmp_path]
        result = subprocess.run(ruff, capture_output=True, text=True)
        assert result.stdout.strip() == f"{len(FAMILIES)} files already formatted"


def test_it_trains(backend, rng):
    x = rng.standard_normal((64, 4), np.float32)
    batches = data.Loader((x, (x[:, 0] > x[:, 1]).astype(np.int64)), batch_size=32)
    learner = mg.Learner(load(CLASSIFIER), losses.CrossEntropy(), optim.Adam(0.05), metrics=[mg.metrics.Accuracy()])
    learner.fit(batches, epochs=15)
    assert learner.evaluate(batches)["accuracy"] > 0.9


def test_its_layers_can_be_wrapped(backend, rng):
    x, target = rng.standard_normal((8, 4), np.float32), np.arange(8) % 2
    plain, wrapped = load(CLASSIFIER), load(CLASSIFIER)
    start = plain.state_dict()
    plain.norm = nn.Frozen(plain.norm)
    wrapped.body, wrapped.norm = nn.LR(wrapped.body, 0.1), nn.Frozen(wrapped.norm)
    for imported in (plain, wrapped):
        mg.Learner(imported, losses.CrossEntropy(), optim.SGD(1.0)).step(x, target)
    full, scaled = (
        {path: values - start[path] for path, values in each.state_dict().items()} for each in (plain, wrapped)
    )
    assert abs(full["body.weight"]).max() > 0.01 and abs(full["head.weight"]).max() > 0.01
    for path, change in scaled.items():
        factor = {"body": 0.1, "norm": 0, "head": 1}[path.partition(".")[0]]
        np.testing.assert_allclose(change, factor * full[path], atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_it_keeps_the_contract(family):
    """`forward` and `backprop` change nothing, inputs may be read-only, and two traces can be alive at once."""
    imported, inputs = load(FAMILIES[family]), random_inputs(FAMILIES[family])
    for array in inputs.values():
        array.flags.writeable = False
    y, trace = imported.traced_forward(as_argument(inputs))
    first = imported.backprop(trace, y)
    imported.traced_forward(as_argument(random_inputs(FAMILIES[family], free=4)))
    state = imported.state_dict()
    imported.forward(as_argument(inputs))
    np.testing.assert_equal(imported.backprop(trace, y), first)
    np.testing.assert_equal(imported.state_dict(), state)


def test_a_fine_tuned_model_can_be_exported_again(tmp_path, rng):
    imported, x = load(CLASSIFIER), rng.standard_normal((5, 4), np.float32)
    mg.Learner(imported, losses.CrossEntropy(), optim.SGD(0.1)).step(x, np.arange(5) % 2)
    export(imported, x[:2], tmp_path / "again.onnx")
    np.testing.assert_allclose(run(load(tmp_path / "again.onnx"), x), run(imported, x), atol=1e-5)


def test_importing_draws_no_random_numbers_but_the_model_can_start_afresh(rng):
    expected = nn.Linear(2, 2).state_dict()
    mg.seed(0)
    imported = load(CLASSIFIER)
    np.testing.assert_equal(nn.Linear(2, 2).state_dict(), expected)
    imported.rand_params(rng)
    assert 0 < abs(imported.state_dict()["body.weight"]).max() <= 0.5


def test_the_backend_interface_takes_names_and_single_nodes():
    x = floats([[1, -2, 3, -4]])
    np.testing.assert_array_equal(onnx_backend.run_model(CLASSIFIER, {"x": x})["y"], run(load(CLASSIFIER), x))
    assert onnx_backend.run_node(onnx.helper.make_node("Relu", ["a"], ["b"]), [x])[0].tolist() == [[1, 0, 3, 0]]
    assert onnx_backend.is_compatible(CLASSIFIER) and not onnx_backend.is_compatible(custom("y = com.example.Odd(x)"))


@pytest.fixture
def no_generators(monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", {})


def test_only_writing_the_source_needs_the_formatter(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ruff", None)
    proto = model("g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }")
    assert run(load(proto), floats([[1, -1]])).tolist() == [[1, 0]]
    with pytest.raises(mg.MinigradError, match=r"needs ruff.*\[onnx\]"):
        convert(proto, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def custom(nodes, **weights):
    return model(f"g (float[N, 2] x) => (float[N, 2] y) {{ {nodes} }}", domains=["com.example"], **weights)


def test_a_registered_generator_gives_a_field_a_line_an_import_and_weights(no_generators):
    @register("Gain", domain="com.example")
    def gain(node):
        node.add_import("import math")
        layer = node.layer(node.call("nn.Diag", node.shape(1)[0]), weight=1)
        scaled = node.line("scaled", node.call(layer, node.input(0)))
        return f"{scaled} * {node.call('math.sqrt', node.attribute('power', 1.0))}"

    proto = custom("h = com.example.Gain<power = 4.0>(x, gain_weight)  y = Relu(h)", gain_weight=floats([3, 5]))
    assert "self.gain = nn.Diag(2)" in source(proto) and "\nimport math\n" in source(proto)
    assert run(load(proto), floats([[1, -1]])).tolist() == [[6, 0]]
    mg.gradcheck(load(proto), floats([[1, -1]]))
    with pytest.raises(UnsupportedError, match="has the unsupported attribute 'colour'"):
        load(custom("y = com.example.Gain<colour = 1>(x, w)", w=(2,)))
    with pytest.raises(UnsupportedError, match="needs its weights to be constants"):
        load(custom("w = ReduceMax<keepdims = 0>(x, first)  y = com.example.Gain(x, w)", first=np.array([0])))


def test_a_registered_generator_replaces_a_built_in_one(no_generators):
    register("Relu")(lambda node: node.call("F.leaky_relu", node.input(0), 0.5))
    assert run(load(custom("y = Relu(x)")), floats([[1, -1]])).tolist() == [[1, -0.5]]


def test_text_that_a_registered_generator_passes_on_stays_text(no_generators):
    register("Echo", "com.example")(lambda node: f"{node.input(0)} * {node.call('len', node.attribute('label'))}")
    proto = custom("y = com.example.Echo(x)")
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("label", text := "\"'\n\\) + é("))
    assert run(load(proto), floats([[1, -1]])).tolist() == [[len(text), -len(text)]]


def test_a_registered_generator_must_fill_its_layer(no_generators):
    register("Dense", "com.example")(lambda node: node.call(node.layer("nn.Linear(2, 2)", weight=1), node.input(0)))
    with pytest.raises(ConfigError, match=r"dense\.bias"):
        load(custom("y = com.example.Dense(x, dense_weight)", dense_weight=(2, 2)))


PEAK = """
import re, sys
import h5py, minigrad.onnx.importer.translation
from minigrad.onnx import convert, load

def status(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

load(sys.argv[1])  # a small one, so that all code is loaded
before = status("VmRSS")
load(sys.argv[2])
print(status("VmHWM") - before)
convert(sys.argv[2], sys.argv[3])
print(status("VmHWM") - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("side_file", [False, True])
def test_peak_memory_stays_under_twice_the_models_size(side_file, tmp_path):
    """The hardest case: one weight is the whole model, and the layer holds it transposed."""
    weight = np.arange(4000 * 3000, dtype=np.float32).reshape(4000, 3000)
    big = model("g (float[N, 4000] x) => (float[N, 3000] y) { y = MatMul(x, fc_weight) }", fc_weight=weight)
    onnx.save(big, tmp_path / "big.onnx", save_as_external_data=side_file)
    onnx.save(CLASSIFIER, tmp_path / "small.onnx")
    peaks = python(PEAK, tmp_path / "small.onnx", tmp_path / "big.onnx", tmp_path / "out").split()
    loading, converting = (int(peak) / weight.nbytes for peak in peaks)
    assert loading < 1.25 and converting < 2
    np.testing.assert_array_equal(load(tmp_path / "big.onnx").state_dict()["fc.weight"], weight.T)
