"""Small ONNX models, written in ONNX's own text form."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import minigrad as mg
from minigrad.core.trees import map_leaves
from minigrad.onnx.importer.translation import translate


def model(text, opset=21, domains=(), **weights):
    """`text` is a graph such as "g (float[N] x) => (float[N] y) { y = Relu(x) }", then any functions.

    A weight is an array, or the shape of a random one.
    """
    imports = ", ".join([f'"" : {opset}', *(f'"{domain}" : 1' for domain in domains)])
    built = parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    rng = np.random.default_rng(0)
    for name, given in weights.items():
        array = rng.normal(0, 0.5, given).astype(np.float32) if isinstance(given, tuple) else np.asarray(given)
        built.graph.initializer.append(numpy_helper.from_array(array, name))
    return built


def from_nodes(nodes, inputs, outputs, initializers=(), opset=21):
    """For names that the text form cannot spell. `inputs` gives each float input's shape."""
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in dict(initializers).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def source(proto):
    return translate(proto).source


def run(module, x):
    return map_leaves(mg.to_numpy, module(x))


def run_in_onnx_runtime(model, inputs):
    """The outputs for inputs by name. `model` is a path or a ModelProto."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL  # each operator as it is written
    given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return runtime.InferenceSession(given, options, ["CPUExecutionProvider"]).run(None, inputs)


def from_hub(repository, name):
    """The path of a file from Hugging Face. The test is skipped if it cannot be fetched."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(repository, name)
    except Exception as error:  # the client has errors of many families
        pytest.skip(f"{repository} cannot be fetched: {error}")


def floats(*values):
    return np.array(*values, np.float32)


def random_inputs(proto, free=3):
    """Inputs for a model: normal floats, small positive integers, and `free` entries on each axis that varies."""
    rng, found = np.random.default_rng(1), {}
    weights = {tensor.name for tensor in proto.graph.initializer}
    for declared in (item for item in proto.graph.input if item.name not in weights):
        tensor = declared.type.tensor_type
        shape = [axis.dim_value or free for axis in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        found[declared.name] = np.asarray(
            rng.normal(size=shape) if dtype.kind == "f" else rng.integers(1, 4, shape), dtype
        )
    return found


def as_argument(inputs):
    return tuple(inputs.values()) if len(inputs) > 1 else next(iter(inputs.values()))
