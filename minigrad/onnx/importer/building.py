"""From ONNX's messages to a `Graph`, in one pass that also inlines functions and folds what is constant."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper

from minigrad.errors import MinigradError
from minigrad.onnx.importer import control, naming, registry, sizes, structure
from minigrad.onnx.importer.fixed import FixedNames
from minigrad.onnx.importer.folding import ConstantFolder
from minigrad.onnx.importer.graph import Graph, Operation, Value, is_float
from minigrad.onnx.importer.inference import declare, infer, schema_of, type_of
from minigrad.onnx.importer.reading import ModelFile

OLDEST_OPSET = 7
CONSTANT_DTYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": int, "value_ints": int}


class BuildContext(NamedTuple):
    """Where nodes are being built: a graph, a branch, or the body of one call of a function."""

    scope: ChainMap[str, Value]
    nodes: list[Operation]
    opsets: dict[str, int]
    arguments: dict[str, AttributeProto]  # the attributes of the function's call
    declared: dict[str, onnx.TypeProto]
    caller: str = ""
    depth: int = 0
    optional: bool = False  # inside a subgraph, which may never run


def build(file: ModelFile, fixed: Sequence[str] = ()) -> Graph:
    """The model's graph. An input that has an initializer counts as that weight."""
    proto = file.model.graph
    weights = {tensor.name for tensor in proto.initializer} | {item.values.name for item in proto.sparse_initializer}
    inputs = {item.name: declare(Value(item.name), item.type, file) for item in proto.input if item.name not in weights}
    for item in (item for item in proto.input if item.name in inputs):
        axes = enumerate(item.type.tensor_type.shape.dim)
        inputs[item.name].axes = tuple(Value(naming.axis_name(axis.dim_param, number)) for number, axis in axes)
    context = BuildContext(ChainMap(dict(inputs)), [], _opsets(file.model), {}, {})
    builder = _Builder(file, FixedNames(fixed))
    graph = Graph(list(inputs.values()), context.nodes, builder.graph(proto, context))
    builder.fixed.check(file.name)
    graph.drop_dead_nodes()
    return graph


def _opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {registry.standard(opset.domain): opset.version for opset in owner.opset_import}


class _Builder:
    def __init__(self, file: ModelFile, fixed: FixedNames) -> None:
        self.fixed = fixed
        self.file, self.folder, self.count = file, ConstantFolder(file.name), 0
        self.functions = {(item.domain, item.name, item.overload): item for item in file.model.functions}
        structure.check_expansion(file, self.functions)

    def graph(self, proto: onnx.GraphProto, context: BuildContext) -> list[Value]:
        """Add a graph's nodes to the context, and return its outputs."""
        for tensor in proto.initializer:
            value = context.scope[tensor.name] = self.file.constant(tensor, tensor.name)
            value.fixed = self.fixed.match(tensor.name)
            value.learned = _was_parameter(value) and not value.fixed
        for sparse in proto.sparse_initializer:
            value = context.scope[sparse.values.name] = self.file.sparse_constant(sparse, sparse.values.name)
            value.fixed = self.fixed.match(sparse.values.name)
        declared = {item.name: item.type for item in [*proto.value_info, *proto.output]}
        return self.body(proto.node, [item.name for item in proto.output], context._replace(declared=declared))

    def body(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], context: BuildContext) -> list[Value]:
        structure.check_depth(self.file, context.depth)
        self.count += len(nodes)
        structure.check_count(self.file, self.count)
        for proto in structure.in_order(nodes, self.file):
            results = self.node(self.bound(proto, context), context)
            if proto.op_type == "Constant" and results[0] and self.fixed.match(proto.output[0]):
                results[0].fixed = True
            context.scope.update({name: value for name, value in zip(proto.output, results, strict=False) if value})
        return [self.find(name, context) for name in outputs]

    def find(self, name: str, context: BuildContext) -> Value:
        if name not in context.scope:
            raise self.file.damaged(f"it reads the value {name!r}, which nothing gives")
        return context.scope[name]

    def bound(self, proto: onnx.NodeProto, context: BuildContext) -> onnx.NodeProto:
        """A node of a function, with the call's attributes filled in and the inputs that the call omits left out."""
        if not context.caller:
            return proto
        inputs = ["" if context.scope.get(name) is _OMITTED else name for name in proto.input]
        name = f"{context.caller}/{proto.name or proto.op_type}"
        bound = onnx.NodeProto(name=name, op_type=proto.op_type, domain=proto.domain, overload=proto.overload)
        bound.input.extend(inputs)
        bound.output.extend(proto.output)
        for attribute in proto.attribute:
            if given := context.arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
                bound.attribute.append(given)
                bound.attribute[-1].name = attribute.name
        return bound

    def node(self, proto: onnx.NodeProto, context: BuildContext) -> Sequence[Value | None]:
        """The outputs of a node. It joins the context only if it is left with something to do when the model runs."""
        if not isinstance(proto.op_type, str) or not isinstance(proto.domain, str) or not any(proto.output):
            raise self.file.damaged(f"the node {proto.name!r} has no operator or no output")
        domain = registry.standard(proto.domain)
        inputs = [self.find(name, context) if name else None for name in proto.input]
        outputs = [Value(str(name)) if name else None for name in proto.output]
        node = Operation(proto.op_type, str(proto.name or next(filter(None, proto.output))), inputs, outputs)
        node.domain, node.opset = domain, context.opsets.get(domain, 0)
        node.scope = naming.scope_of(node.name, {item.key: item.value for item in proto.metadata_props})
        node.attributes = {item.name: self.attribute(item, node) for item in proto.attribute}
        node.types_guessed = any(v and v.producer and (v.producer.problem or v.producer.types_guessed) for v in inputs)
        for value in filter(None, outputs):
            value.producer = node

        function = self.functions.get((proto.domain, proto.op_type, proto.overload))
        if function is not None and (domain, node.op) not in registry.REGISTERED:
            return self.call(function, proto, node, context, list(function.attribute_proto))
        schema = schema_of(node.op, node.opset, domain)
        if schema is not None:
            defaults = [item.default_value for item in schema.attributes.values() if item.default_value.type]
            node.defaults = {item.name: self.attribute(item, node) for item in defaults}
            node.problem = _schema_mismatch(node, proto, schema)
            if registry.is_built_in(node) and (results := self.shortcut(node, context)) is not None:
                return results
            if registry.is_built_in(node) and node.op in control.BUILDERS:
                self.subgraphs(node, context)
            elif not node.problem and all(value is None or value.dtype is not None for value in inputs):
                infer(node, proto, schema, self.file, context.optional)
                if not node.problem and not registry.find(node) and (body := _definition(schema, proto, node)):
                    return self.call(
                        body, proto, node, context._replace(opsets=context.opsets | _opsets(body)), defaults
                    )
        if not node.problem and (domain, node.op) not in registry.REGISTERED:
            if schema is None and schema_of(node.op, defs.onnx_opset_version(), domain) and not domain:
                node.problem = f"is not supported in opset {node.opset}, which does not have it yet"
            elif schema is None or not registry.find(node):
                node.problem = "is not supported"
        self.complete_types(node, context)
        if not (registry.is_built_in(node) and (sizes.follow(node) or self.folder.fold(node))):
            context.nodes.append(node)
        return outputs

    def attribute(self, proto: AttributeProto, node: Operation) -> Any:
        try:
            value = helper.get_attribute_value(proto)
        except ValueError as error:
            raise self.file.damaged(f"the attribute {proto.name!r} of {node.label} has no value") from error
        name = next(filter(None, node.outputs)).name
        match proto.type:
            case AttributeProto.FLOAT:
                return float(str(np.float32(value)))  # 0.1, and not 0.10000000149
            case AttributeProto.STRING:
                return value.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [item.decode(errors="replace") for item in value]
            case AttributeProto.TENSOR:
                return self.file.constant(value, name)
            case AttributeProto.SPARSE_TENSOR:
                return self.file.sparse_constant(value, name)
        return value

    def shortcut(self, node: Operation, context: BuildContext) -> Sequence[Value | None] | None:
        """The outputs of a node that has nothing to compute."""
        first = node.inputs[0] if node.inputs else None
        if node.op == "Identity" and first is not None:
            return [_alias(first, node)]
        if node.op == "Constant" and len(node.attributes) == 1 and (output := node.outputs[0]):
            ((kind, given),) = node.attributes.items()
            return [given if isinstance(given, Value) else output.hold(np.array(given, CONSTANT_DTYPES.get(kind, "O")))]
        if node.op == "CastLike" and len(node.inputs) == 2 and first and (like := node.inputs[1]):
            return [first] if first.dtype is not None and like.dtype is not None and first.dtype == like.dtype else None
        if node.op == "Cast" and first and first.dtype is not None:
            return [first] if type_of(first).tensor_type.elem_type == node.attribute("to") else None
        if node.op == "If" and first and first.read and first.size == 1:
            branch = node.attribute("then_branch" if first.array().item() else "else_branch")
            return self.graph(branch, context._replace(scope=context.scope.new_child(), depth=context.depth + 1))
        return None

    def subgraphs(self, node: Operation, context: BuildContext) -> None:
        protos = dict(node.attributes)

        def build(attribute: str, inputs: list[Value]) -> Graph:
            for value, item in zip(inputs, protos[attribute].input, strict=True):
                value.name = item.name
            scope = context.scope.new_child({value.name: value for value in inputs})
            inner = context._replace(scope=scope, nodes=[], depth=context.depth + 1, optional=True)
            graph = node.attributes[attribute] = Graph(inputs, inner.nodes, self.graph(protos[attribute], inner))
            return graph

        try:
            control.BUILDERS[node.op](node, build)
        except ValueError as error:
            if isinstance(error, MinigradError):
                raise
            node.problem = "is invalid: its inputs and outputs do not match those of its subgraph"

    def call(
        self,
        body: onnx.FunctionProto,
        proto: onnx.NodeProto,
        node: Operation,
        context: BuildContext,
        defaults: list[Any],
    ) -> list[Value]:
        """Inline a function."""
        arguments = {item.name: item for item in [*defaults, *proto.attribute]}
        if unknown := set(node.attributes) - {*body.attribute, *(item.name for item in defaults), *_known(node)}:
            node.problem = f"has the unknown attribute {min(map(str, unknown))!r}"
            self.complete_types(node, context)
            context.nodes.append(node)
            return [value or _OMITTED for value in node.outputs]
        given = {name: value for name, value in zip(body.input, node.inputs, strict=False) if value}
        scope = ChainMap(dict.fromkeys(body.input, _OMITTED) | given)
        opsets, depth = context.opsets | _opsets(body), context.depth + 1
        inner = BuildContext(scope, context.nodes, opsets, arguments, {}, node.name, depth, context.optional)
        wanted = [name for name, value in zip(body.output, node.outputs, strict=False) if value]
        results = iter(self.body(body.node, wanted, inner))
        return [next(results) if value else _OMITTED for value in node.outputs[: len(body.output)]]

    def complete_types(self, node: Operation, context: BuildContext) -> None:
        """Fill in what inference left open. Declared sizes are often stale, so only the rank is believed."""
        for value in filter(None, node.outputs):
            if value.dtype is None or value.shape is None:
                declared = declare(Value(value.name), context.declared.get(value.name, onnx.TypeProto()), self.file)
                if value.dtype is None:
                    value.assume(
                        declared if declared.dtype is not None else next(filter(None, node.inputs), value), None
                    )
                if declared.shape and not value.containers:
                    value.shape = (None,) * len(declared.shape)


_OMITTED = Value("")


def _was_parameter(initializer: Value) -> bool:
    """ONNX does not say. A lone number seldom was one, unless its name says so; any other float array counts."""
    if not is_float(initializer.dtype) or not initializer.size:
        return False
    name = str(initializer.name)
    return initializer.size > 1 or (not naming.is_auto_name(name) and (bool(initializer.rank) or "." in name))


def _alias(source: Value, node: Operation) -> Value:
    """What Identity gives. PyTorch stores equal weights once and names the others so, but zeros are not tied."""
    if source.learned and source.is_zeros_or_ones() and (output := node.outputs[0]) is not None:
        output.hold(source.array()).learned = True
        return output
    return source


def _known(node: Operation) -> list[str]:
    schema = schema_of(node.op, node.opset, node.domain)
    return [] if schema is None else list(schema.attributes)


def _schema_mismatch(node: Operation, proto: onnx.NodeProto, schema: defs.OpSchema) -> str:
    """Why a node does not fit the definition that the generators are written for."""
    if not node.domain and node.opset > defs.onnx_opset_version():
        return (
            f"is from opset {node.opset}, and the installed onnx package knows only up to {defs.onnx_opset_version()}"
        )
    oldest = schema_of(node.op, max(node.opset, OLDEST_OPSET), node.domain)
    if not node.domain and oldest is not None and oldest.since_version != schema.since_version:
        return f"is from opset {node.opset}, and its meaning has changed by opset {OLDEST_OPSET}, the oldest supported"
    if (node.domain, node.op, schema.since_version) == ("", "Scan", 8):
        return "has the batch axis of opset 8, which is not supported"
    known: Any = schema.attributes
    faults = [f"has the unknown attribute {name!r}" for name in node.attributes if name not in known]
    faults += [
        f"lacks the attribute {name!r}" for name in known if known[name].required and name not in node.attributes
    ]
    mistyped = [
        item.name for item in proto.attribute if item.name in known and item.type != known[item.name].type.value
    ]
    faults += [f"has the attribute {name!r} of a wrong type" for name in mistyped]
    return "; ".join(faults) if (node.domain, node.op) not in registry.REGISTERED else ""


def _definition(schema: Any, proto: onnx.NodeProto, node: Operation) -> onnx.FunctionProto | None:
    """The function by which ONNX defines an operator in terms of others, if it has one."""
    dependent = schema.has_context_dependent_function
    versions = schema.context_dependent_function_opset_versions if dependent else schema.function_opset_versions
    if not versions:
        return None
    version = max((number for number in versions if number <= node.opset), default=min(versions))
    if dependent:
        types = [type_of(value).SerializeToString() for value in node.inputs]
        try:
            text = schema.get_context_dependent_function_with_opset_version(version, proto.SerializeToString(), types)
        except (RuntimeError, ValueError):
            return None
    else:
        text = schema.get_function_with_opset_version(version)
    return onnx.FunctionProto.FromString(text) if text else None
