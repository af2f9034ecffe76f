"""Published networks beside ONNX Runtime: the nine "light" ones of the onnx package, and MiniLM."""

import re
import runpy
from math import prod
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import minigrad as mg
from minigrad.onnx import load
from tests.onnx.graphs import from_hub, random_inputs, run, run_in_onnx_runtime, source

pytestmark = [pytest.mark.peers, pytest.mark.too_large_to_emulate]

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
NETWORKS = [
    "bvlc_alexnet",
    "densenet121",
    "inception_v1",
    "inception_v2",
    "resnet50",
    "shufflenet",
    "squeezenet",
    "vgg19",
    "zfnet512",
]


def save_with_random_weights(name, folder, rng):
    """These files fill each weight with one number by ConstantOfShape, which would hide any mistake of layout."""
    proto = onnx.load(LIGHT / f"light_{name}.onnx")
    graph, proto.ir_version = proto.graph, 7
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    filled = {node.output[0]: shapes[node.input[0]] for node in graph.node if node.op_type == "ConstantOfShape"}
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    positive = {name for node in nodes if node.op_type == "BatchNormalization" for name in node.input[1::3]}
    with (folder / "weights.bin").open("wb") as file:
        for weight, shape in filled.items():
            values = rng.random(prod(shape), np.float32)
            fan_in = max(shape[-1], prod(shape[2:])) if shape[0] == 1 else prod(shape[1:])
            values -= -0.5 if weight in positive else 0.5
            values *= (12 / fan_in) ** 0.5 if len(shape) > 1 else 1
            tensor = graph.initializer.add(name=weight, dims=shape, data_type=1, data_location=1)
            for key, value in {"location": "weights.bin", "offset": file.tell(), "length": values.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            values.tofile(file)
    del graph.node[:]
    graph.node.extend(nodes)
    if nodes[-1].op_type == "Softmax":  # which could squash a difference, so its input is compared too
        graph.output.append(onnx.helper.make_tensor_value_info(nodes[-1].input[0], 1, None))
    onnx.save(proto, folder / "model.onnx")
    return proto


@pytest.mark.parametrize("name", NETWORKS)
def test_a_light_network_with_random_weights(name, tmp_path, rng):
    inputs = random_inputs(save_with_random_weights(name, tmp_path, rng))
    expected = run_in_onnx_runtime(tmp_path / "model.onnx", inputs)
    imported = load(tmp_path / "model.onnx")
    (tmp_path / "weights.bin").unlink()  # up to 575 MB
    assert np.isfinite(expected[-1]).all() and expected[-1].std() > 0.1 * abs(expected[-1]).mean()
    found = run(imported, *inputs.values())
    for a, b in zip(found if len(expected) > 1 else [found], expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4 * abs(b).max(), strict=True)


@pytest.fixture(scope="module")
def minilm():
    return from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def test_minilm_at_several_batch_sizes_and_lengths(minilm, backend, rng):
    imported = load(minilm)
    for batch, length in [(1, 1), (1, 7), (3, 16), (8, 33), (1, 512)]:
        mask = (np.arange(length) <= rng.integers(length // 2, length, (batch, 1))).astype(np.int64)
        ids, kinds = rng.integers(30522, size=mask.shape), rng.integers(2, size=mask.shape)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": kinds}
        np.testing.assert_allclose(run(imported, (ids, mask, kinds)), run_in_onnx_runtime(minilm, inputs)[0], atol=5e-5)
    with pytest.raises(mg.MinigradError, match=r"\(1, 513\)"):
        imported((np.ones((1, 513), np.int64),) * 3)


def test_minilm_is_made_of_the_librarys_layers(minilm):
    expected = {"nn.Embedding(": 3, "nn.Linear(": 36, "nn.LayerNorm(": 13, "rt.attention(": 6, "F.gelu(": 6}
    text = source(minilm)
    assert {part: text.count(part) for part in expected} == expected
    assert "mg.Parameter" not in text and "F.matmul" not in text


def test_the_example_fine_tunes_minilm(minilm, tmp_path, capsys):
    pytest.importorskip("tokenizers")
    from_hub("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "finetune_minilm.py"))
    example["main"](["--epochs", "2", "--out", str(tmp_path / "tuned.h5")])
    before, after = map(float, re.findall(r"Held-out accuracy \w+: ([\d.]+)%", capsys.readouterr().out))
    assert before < 50 and after >= 75

    tuned = example["Classifier"](load(minilm), 4)
    start = tuned.encoder.state_dict()
    mg.load(tmp_path / "tuned.h5", tuned)
    moved = {path for path, values in tuned.encoder.state_dict().items() if (values != start[path]).any()}
    assert {path for path in start.keys() - moved if path.endswith("weight")} == {"embeddings_word_embeddings.weight"}
