"""Faults that other importers shipped."""

import ast

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import minigrad as mg
from minigrad.onnx import load
from tests.onnx.graphs import floats, from_nodes, model, run, source

ODD_TEXT = "it's \"odd\"\nprint('ran') # \\"
NAMES = ["a/b", "a:b", "a_b", "0", "class", "self", "np", "forward", ODD_TEXT, "F", "rt", "call", "training", "名前"]


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        ("pads = [0, 1, 1, 0]", [[5, 12, 16], [11, 24, 28], [7, 15, 17]]),
        ('auto_pad = "SAME_LOWER"', [[1, 3, 5], [5, 12, 16], [11, 24, 28]]),
        ('auto_pad = "SAME_UPPER"', [[12, 16, 9], [24, 28, 15], [15, 17, 9]]),
        ('auto_pad = "VALID"', [[12, 16], [24, 28]]),
    ],
)
def test_padding_may_differ_on_each_side(padding, expected, backend):
    text = f"g (float[1, 1, 3, 3] x) => (float[1, 1, ?, ?] y) {{ y = Conv<{padding}>(x, w) }}"
    conv = load(model(text, w=np.ones((1, 1, 2, 2), np.float32)))
    assert run(conv, floats(range(1, 10)).reshape(1, 1, 3, 3))[0, 0].tolist() == expected


@pytest.mark.parametrize(("attributes", "mean"), [("<momentum = 0.9>", 1.0), ("", 1.0), ("<momentum = 0.75>", 2.5)])
def test_momentum_weights_the_old_statistic(attributes, mean, backend):
    text = f"g (float[N, 1] x) => (float[N, 1] y) {{ y = BatchNormalization{attributes}(x, bn_scale, b, m, v) }}"
    norm = load(model(text, bn_scale=floats([1]), b=floats([0]), m=floats([0]), v=floats([1])))
    norm.traced_forward(floats([[9], [11]]))
    assert norm.state_dict()["bn.running_mean"] == pytest.approx([mean])
    assert (type(norm.bn), norm.bn.eps) == (mg.nn.BatchNorm1d, 1e-5)


@pytest.mark.parametrize("layers", [True, False])
def test_names_of_weights_and_nodes_stay_distinct(layers, capsys):
    nodes = [
        helper.make_node("MatMul" if layers else "Mul", [f"t{i}", name], [f"t{i + 1}"], name)
        for i, name in enumerate(NAMES)
    ]
    weights = {name: floats([[i + 2, 0], [0, 1]] if layers else [i + 2, 1]) for i, name in enumerate(NAMES)}
    imported = load(from_nodes(nodes, {"t0": [1, 2]}, [f"t{len(NAMES)}"], weights))
    assert sorted(values.flat[0] for values in imported.state_dict().values()) == list(range(2, len(NAMES) + 2))
    np.testing.assert_allclose(run(imported, floats([[1, 1]])), [[np.prod(np.arange(2.0, len(NAMES) + 2)), 1]], 1e-6)
    assert not capsys.readouterr().out


def test_names_of_inputs_outputs_and_axes_stay_distinct():
    nodes = [helper.make_node("Shape", [name], [f"{name}!"]) for name in NAMES]
    imported = load(from_nodes(nodes, {name: [name] for name in NAMES}, [f"{name}!" for name in NAMES]))
    shapes = run(imported, tuple(np.zeros(size, np.float32) for size in range(len(NAMES))))
    assert [shape.item() for shape in shapes] == list(range(len(NAMES)))


def test_no_text_of_the_model_reaches_the_source_as_it_is():
    node = helper.make_node("MatMul", [ODD_TEXT, f"{ODD_TEXT}.weight"], ["y"], f"/{ODD_TEXT}/MatMul", ODD_TEXT)
    node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", ODD_TEXT, "x"]))
    proto = from_nodes([node], {ODD_TEXT: [ODD_TEXT, 1]}, ["y"], {f"{ODD_TEXT}.weight": floats([[2]])})
    proto.doc_string = proto.producer_name = proto.graph.name = proto.graph.doc_string = '"""' + ODD_TEXT
    text = source(proto)
    assert text.isascii() and "print" not in {
        item.id for item in ast.walk(ast.parse(text)) if isinstance(item, ast.Name)
    }
    assert run(load(proto), floats([[3]])) == 6


@pytest.mark.parametrize("size", [1, 40])  # a small weight is read at once, and a large one when it is needed
@pytest.mark.parametrize("form", ["initializer", "list of floats", "Constant", "side file", "also an input"])
def test_a_shared_weight_is_one_parameter_however_it_is_stored(form, size, tmp_path, backend):
    proto = model(f"g (float[1, {size}] x) => (float[1, {size}] y) {{ h = MatMul(x, w)  y = MatMul(h, w) }}")
    values = 2 * np.eye(size, dtype=np.float32)
    tensor = numpy_helper.from_array(values, "w")
    if form == "list of floats":
        tensor = helper.make_tensor("w", onnx.TensorProto.FLOAT, values.shape, values.ravel().tolist())
    if form == "Constant":
        proto.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=tensor))
    else:
        proto.graph.initializer.append(tensor)
    if form == "also an input":
        proto.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, values.shape))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=form == "side file", location="w.bin", size_threshold=0)
    assert (tmp_path / "w.bin").exists() == (form == "side file")

    imported = load(tmp_path / "m.onnx")
    y, trace = imported.traced_forward(3 * np.eye(1, size, dtype=np.float32))
    (grad,) = mg.flatten(imported.backprop(trace, np.eye(1, size, dtype=np.float32))[1]).values()
    assert (mg.to_numpy(y)[0, 0], len(imported.parameters()), mg.to_numpy(grad)[0, 0]) == (12, 1, 12)


def test_what_an_exporter_computed_is_not_trained():
    """A scale, a mask of −∞ and a bias that the graph fills with zeros were never parameters."""
    text = """g (float[1, 2, 2] x) => (float[1, 2, 2] y) {
        two = Constant<value_ints = [2]>()  zeros = ConstantOfShape(two)
        c = Conv(x, w, zeros)  s = Mul(c, val_7)  m = Add(s, mask)  y = Softmax(m)
    }"""
    imported = load(model(text, w=(2, 2, 1), val_7=floats([0.5]), mask=floats([[0, -np.inf], [0, 0]])))
    assert [parameter.shape for parameter in imported.parameters().values()] == [(2, 2, 1)]


def test_equal_biases_that_the_exporter_stored_once_are_not_tied():
    text = """g (float[1, 2] x) => (float[1, 2] y) {
        b2 = Identity(b1)  h = Gemm(x, w1, b1)  y = Gemm(h, w2, b2)
    }"""
    imported = load(model(text, w1=(2, 2), w2=(2, 2), b1=floats([0, 0])))
    first, second = (parameter.data for parameter in imported.parameters().values() if parameter.ndim == 1)
    first += 1
    assert not second.any()
