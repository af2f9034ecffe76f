"""The body of the generated `call`: one line for each node, with variables reused as a person would reuse them."""

import re
from collections.abc import Sequence
from typing import Any

from minigrad.onnx.importer import naming, registry
from minigrad.onnx.importer.emitter import Emitter
from minigrad.onnx.importer.graph import Graph, Operation, Value, is_half, with_sources
from minigrad.onnx.importer.literals import literal
from minigrad.onnx.importer.node import Node, Refusal, TupleResult

GENERIC_NAME = re.compile(r"(conv|bn|fc|linear|dense|gemm|mat_mul|n|batch_norm|layer_norm|norm|relu)?[\d_]*d?")
REARRANGING, LONGEST_CHAIN = ("Reshape", "Transpose", "Squeeze", "Unsqueeze"), 8


class Writer(Emitter):
    """Runs the generator of each node of a graph and of its subgraphs, and names the results."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.problems: list[str] = []

    def block(self, graph: Graph, owned: Sequence[Value] = ()) -> None:
        """Write a graph's nodes. The variables of `owned` and of the nodes' outputs are free once they are read."""
        last_reader = {value: node for node in graph.nodes for value in node.needs()}
        releasable = {*owned, *(value for node in graph.nodes for value in node.outputs)} - {
            *with_sources(graph.outputs)
        }
        section, sections = None, naming.sections(node.scope for node in graph.nodes)
        for node in graph.nodes:
            if section != (section := sections[node.scope] or section) and not self._indent:
                self.add("")
            last_uses = [
                value for value in dict.fromkeys(node.needs()) if value in releasable and last_reader[value] is node
            ]
            self.node(node, last_uses)

    def node(self, operation: Operation, last_uses: Sequence[Value] = ()) -> None:
        outer, self._temporaries = self._temporaries, []
        try:
            node = Node(operation, self._generator(operation), self, self.block)
            result = node.generator.write(node)
            given = [name for name in sorted(node.unread) if operation.attributes[name] != operation.defaults.get(name)]
            if given:
                raise Refusal("; ".join(f"has the unsupported attribute {name!r}" for name in given))
            self._assign(operation, node, result, last_uses)
        except Refusal as refusal:
            if not operation.types_guessed or str(refusal).startswith(("has the un", "is not supported")):
                self.problems.append(f"{operation.label} {refusal}")
            self.variables.update(dict.fromkeys(filter(None, operation.outputs), "_"))
            for graph in operation.subgraphs() if operation.problem else ():
                self.variables.update(dict.fromkeys(graph.inputs, "_"))
                self.block(graph)
        kept = {self.variables.get(value) for value in filter(None, operation.outputs)}
        for name in [*self._temporaries, *map(self.variables.__getitem__, last_uses)]:
            if name not in kept:
                self.names.release(name)
        self._temporaries = outer

    def _generator(self, operation: Operation) -> registry.Generator:
        if operation.problem:
            raise Refusal(operation.problem)
        if (generator := registry.find(operation)) is None:
            raise Refusal("is not supported")
        for value in filter(None, [*operation.inputs, *operation.outputs]):
            if value.dtype is None or value.dtype.kind in "Oc":
                raise Refusal("works on text, complex numbers or values of no known type, which are not supported")
        return generator

    def _assign(self, operation: Operation, node: Node, result: Any, last_uses: Sequence[Value]) -> None:
        codes: list[Any] = [result] if isinstance(result, str | TupleResult) else list(result)
        count = result.length if isinstance(result, TupleResult) else len(codes)
        if extra := [index for index in range(count, node.output_count) if node.wants(index)]:
            raise Refusal(f"has the unsupported output number {extra[0] + 1}")
        outputs = [operation.outputs[index] if node.wants(index) else None for index in range(count)]
        for value, code in zip(outputs, codes * count if isinstance(result, TupleResult) else codes, strict=False):
            if value is not None:
                own = code in self._temporaries and code not in map(self.variables.get, filter(None, outputs))
                self.variables[value] = (
                    code if own else self._name(node, value, last_uses if len(codes) == 1 == count else ())
                )
                self.on_host.update([value] if node.on_host else [])
        targets = ["_" if value is None else self.variables[value] for value in outputs]
        if isinstance(result, TupleResult):
            self.add(f"{', '.join(targets)}{',' * (count == 1)} = {result.code}")
            codes = list(targets)
        for value, target, code in zip(outputs, targets, codes, strict=True):
            if value is not None and node.generator.widens and _is_narrow(value, node):
                code = f"({code}).astype({literal(value.dtype)})"
            if value is not None and code != target:
                self.add(f"{target} = {code}")

    def _name(self, node: Node, value: Value, last_uses: Sequence[Value]) -> str:
        """A result takes over the variable of an input that nobody needs any more. Where branches meet, it is `x`."""
        reusable = [
            self.variables[old]
            for old in last_uses
            if old in node.operation.inputs and (old.dtype == value.dtype or node.op == "Cast")
        ]
        if (
            len(reusable) > 1
            and node.op in ("Add", "Sum", "Concat")
            and ("x" in reusable or "x" not in self.names.taken)
        ):
            self.names.taken.add("x")
            return "x"
        role = self._role(value)
        if reusable and role in reusable[0] and not node.generator.creates and not node.op.endswith("Attention"):
            return reusable[0]
        name_hints = dict(zip(node.operation.outputs, node.name_hints, strict=False))
        hint = role or naming.identifier(name_hints.get(value, ""))
        return self.names.take("y" if GENERIC_NAME.fullmatch(hint) else hint)

    def _role(self, value: Value | None) -> str:
        """`query`, `key` or `value` for what is only rearranged on its way to attention."""
        for _ in range(LONGEST_CHAIN):
            if value is None or len(self.users[value]) != 1 or (user := self.users[value][0]) is None:
                break
            if user.op == "Attention" and value in user.inputs[:3]:
                return ("query", "key", "value")[user.inputs.index(value)]
            value = user.outputs[0] if user.op in REARRANGING and user.inputs[0] is value else None
        return ""


def _is_narrow(value: Value, node: Node) -> bool:
    """Whether NumPy may have computed this output in a wider dtype than it has."""
    return is_half(value.dtype) or (value.dtype.kind in "iu" and node.input_count > 0 and value.dtype == node.dtype(0))
