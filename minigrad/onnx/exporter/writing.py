"""From a model to an ONNX file."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import minigrad
from minigrad import random
from minigrad.core.module import Module
from minigrad.errors import ConfigError, InputTypeError, UnsupportedError, import_extra
from minigrad.onnx.exporter.free_sizes import Size, generalize
from minigrad.onnx.exporter.graph import IR_VERSION, OPSET, Graph, OnnxNode
from minigrad.onnx.exporter.probing import Port, Probe, Prober
from minigrad.records.atomic import PathLike, as_path, write_atomic

MOST_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the nodes
_SMALL = 16  # constants of up to this many numbers are merged where they are equal


def export(
    model: Module,
    example_input: Any,
    path: PathLike,
    *,
    batch_axes: int | Sequence[int | None] | str | None = "auto",
    free_axes: Mapping[str, int | Sequence[int | Sequence[int] | None]] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Write a model's inference as an ONNX file that takes any batch size. The file appears whole or not at all.

    `example_input` is what `model` takes: an array, or a tuple whose arrays become the graph's inputs, in order. It
    fixes their dtypes and all sizes but the batch's. `batch_axes` has the batch axis of each array, or None for one
    without. By default the first array has it first, and the others' are found by trial. None alone fixes the batch.

    `free_axes` names further sizes that the file leaves open, as in {"time": 1}. One number is that axis of the first
    array, and of each other array in which it is as long. Or give an axis, several or None for each array.
    """
    onnx = import_extra("onnx", "onnx", "Exporting a model")
    if not isinstance(model, Module):
        raise InputTypeError(f"export takes a module first, but got {type(model).__name__}.")
    target = as_path(path)
    if sum(owned.data.nbytes for owned in (*model.parameters().values(), *model.buffers().values())) > MOST_BYTES:
        raise UnsupportedError(f"{type(model).__name__} cannot be exported: one ONNX file holds at most 2 GB.")
    try:
        # Spelling a step with others computes branches that are never chosen, and those may overflow.
        with random.replay(random.get_state()), np.errstate(all="ignore"):
            prober = Prober(model, example_input, batch_axes, free_axes, input_names, output_names)
            probes, names, free = prober.probes(), prober.names, {}
            for name in prober.free:
                i, axis = prober.first_axis(name)
                free[name] = Size(names[i], axis, tuple(probe.sizes[name] for probe in probes))
            graph = generalize([probe.graph for probe in probes], free)
    except UnsupportedError as error:
        raise UnsupportedError(f"{type(model).__name__} cannot be exported to ONNX. {error}") from error

    labels = {(i, axis): name for name, axes in prober.free.items() for i, own in enumerate(axes) for axis in own}
    inputs = [
        Port(name, array.dtype, tuple(labels.get((i, axis), size) for axis, size in enumerate(array.shape)))
        for i, (name, array) in enumerate(zip(names, prober.arrays, strict=True))
    ]
    outputs = [_output(probes, i, free) for i in range(len(probes[0].outputs))]
    every_name = [*prober.paths.values(), *names, *(port.name for port in outputs)]
    if len(set(every_name)) < len(every_name):
        raise ConfigError("The names of the inputs, the outputs and the parameters must differ: pass other names.")
    data = _model_proto(
        onnx, type(model).__name__, graph, inputs, outputs, set(prober.paths.values())
    ).SerializeToString()
    try:
        onnx.checker.check_model(data, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedError(
            f"{type(model).__name__} cannot be exported, as ONNX refuses its graph: {error}"
        ) from error
    write_atomic(target, data)


def _output(probes: Sequence[Probe], position: int, free: dict[str, Size]) -> Port:
    """An output with its sizes: a number where all probes agree, the name of a free size, or else unknown."""
    names: dict[Any, str] = {size.seen: name for name, size in free.items()}
    by_axis = zip(*(probe.outputs[position].shape for probe in probes), strict=True)
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else names.get(sizes) for sizes in by_axis)
    return probes[0].outputs[position]._replace(shape=shape)


def _tidied(graph: Graph, outputs: Sequence[Port], paths: set[str]) -> list[OnnxNode]:
    """The nodes that an output needs, with one name for small constants that are equal."""
    first: dict[Any, str] = {}
    merged = {
        name: first.setdefault((array.dtype, array.shape, array.tobytes()), name)
        for name, array in graph.constants.items()
        if array.size <= _SMALL and name not in paths
    }
    needed, kept = {port.name for port in outputs}, []
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            kept.append(node._replace(inputs=[merged.get(name, name) for name in node.inputs]))
            needed.update(kept[-1].inputs)
    return _without_renaming(kept[::-1], {port.name for port in outputs})


def _without_renaming(nodes: list[OnnxNode], outputs: set[str]) -> list[OnnxNode]:
    """Some nodes only give the outputs their names. Where it can, the node that computes one takes the name."""
    computed = {name for node in nodes for name in node.outputs}
    naming = [node for node in nodes if node.outputs[0] in outputs]
    names = {node.inputs[0]: node.outputs[0] for node in naming if node.inputs[0] in computed}
    renamed = [
        node._replace(inputs=[names.get(n, n) for n in node.inputs], outputs=[names.get(n, n) for n in node.outputs])
        for node in nodes
    ]
    return [node for node in renamed if node.inputs != node.outputs]


def _model_proto(onnx: Any, title: str, graph: Graph, inputs: list[Port], outputs: list[Port], paths: set[str]) -> Any:
    helper = onnx.helper

    def described(port: Port) -> Any:
        return helper.make_tensor_value_info(port.name, helper.np_dtype_to_tensor_dtype(port.dtype), port.shape)

    def written(node: OnnxNode) -> Any:
        attributes = {
            key: helper.np_dtype_to_tensor_dtype(setting) if isinstance(setting, np.dtype) else setting
            for key, setting in node.attributes.items()
        }
        return helper.make_node(node.operator, node.inputs, node.outputs, node.outputs[0], **attributes)

    nodes = _tidied(graph, outputs, paths)
    used = {name for node in nodes for name in node.inputs}
    model = helper.make_model(
        helper.make_graph(map(written, nodes), title, map(described, inputs), map(described, outputs)),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="minigrad",
        producer_version=minigrad.__version__,
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in graph.constants.items() if name in used
    )
    return model
