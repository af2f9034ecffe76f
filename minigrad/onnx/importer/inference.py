"""The dtype and shape of each value. ONNX infers them, a node at a time, so that it sees what has been folded."""

import functools

import numpy as np
import onnx
from onnx import TypeProto, defs, helper, numpy_helper
from onnx.shape_inference import InferenceError, infer_node_outputs

from minigrad.onnx.importer import sizes
from minigrad.onnx.importer.graph import Operation, Value
from minigrad.onnx.importer.reading import ModelFile

MOST_SHOWN = 1024  # inference reads constants of up to this many numbers, such as a target shape
# Inference refuses valid uses of these: vectors of one number, int32 axes, and sizes of unknown length.
TOO_STRICT = {"Range", "Pad", "Resize"}
CEIL_MODE_MENDED = 22  # before this opset, inference counts a last window that would lie wholly in the padding


@functools.cache
def schema_of(op: str, opset: int, domain: str) -> defs.OpSchema | None:
    """ONNX's definition of an operator, as it stood in an opset."""
    try:
        return defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def declare(value: Value, declared: TypeProto, file: ModelFile) -> Value:
    """Give `value` a type from the file or from inference."""
    containers = []
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        containers.append(kind.removesuffix("_type"))
        declared = getattr(declared, kind).elem_type
    tensor = declared.tensor_type
    value.containers = tuple(containers)
    value.dtype = file.dtype(tensor.elem_type, value.name) if tensor.elem_type else None
    if tensor.HasField("shape"):
        fixed = [axis.dim_value if axis.HasField("dim_value") else -1 for axis in tensor.shape.dim]
        value.shape = tuple(size if size >= 0 else None for size in fixed)
    return value


def type_of(value: Value | None, with_shape: bool = True) -> TypeProto:
    if value is None or value.dtype is None:
        return TypeProto()
    element = helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    found = helper.make_tensor_type_proto(element, value.shape if with_shape else None)
    for container in reversed(value.containers):
        found = (helper.make_sequence_type_proto if container == "sequence" else helper.make_optional_type_proto)(found)
    return found


def infer(node: Operation, proto: onnx.NodeProto, schema: defs.OpSchema, file: ModelFile, lenient: bool) -> None:
    """Type the node's outputs, or note why ONNX finds it invalid.

    A branch may never run for the shapes at hand, so with `lenient` only the dtypes have to fit.
    """
    if node.attribute("ceil_mode") and node.opset < CEIL_MODE_MENDED:
        schema = schema_of(node.op, CEIL_MODE_MENDED, node.domain) or schema
    if schema.deprecated:  # inference refuses these, but a version before or after has the same types
        lenient = True
        others = (schema.since_version - 1, defs.onnx_opset_version())
        schema = next((other for opset in others if (other := schema_of(node.op, opset, node.domain))), schema)
    given = {name: value for name, value in zip(proto.input, node.inputs, strict=True) if value is not None}
    if node.op == "STFT" and (signal := node.inputs[0]) and signal.shape and signal.rank == 2:
        # PyTorch leaves out a real signal's last axis, and ONNX Runtime accepts that.
        given[proto.input[0]] = Value(signal.name, signal.dtype, (*signal.shape, 1))
    shown = {
        name: numpy_helper.from_array(value.array())
        for name, value in given.items()
        if value.read is not None and (value.rank or 0) <= 1 and (value.size or 0) <= MOST_SHOWN
    }
    opsets = [helper.make_opsetid(node.domain, max(node.opset, schema.since_version))]
    for with_shapes in (True, False)[: 1 + (lenient or node.op in TOO_STRICT)]:
        types = {name: type_of(value, with_shapes) for name, value in given.items()}
        try:
            found = infer_node_outputs(schema, proto, types, shown if with_shapes else {}, opset_imports=opsets)
        except (InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError) as error:
            node.problem = "is invalid: " + " ".join(str(error).split())[:300]
            continue
        node.problem = ""
        for name, value in zip(proto.output, node.outputs, strict=True):
            if value is not None and name in found:
                declare(value, found[name], file)
        if (first := node.outputs[0]) is not None and first.size is None:
            first.shape = sizes.shape_from(node) or first.shape
        return
