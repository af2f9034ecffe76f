"""The body of the generated `call`: one line for each node, with variables reused as a person would reuse them."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from minigrad.onnx.importer import naming, registry
from minigrad.onnx.importer.fields import Fields
from minigrad.onnx.importer.graph import Formula, Graph, Operation, Value, is_half, is_native, with_sources
from minigrad.onnx.importer.literals import Code, is_short, literal
from minigrad.onnx.importer.node import Node, Refusal, Several

UNTELLING = re.compile(r"(conv|bn|fc|linear|dense|gemm|mat_mul|n|batch_norm|layer_norm|norm|relu)?[\d_]*d?")
REARRANGING, LONGEST_CHAIN = ("Reshape", "Transpose", "Squeeze", "Unsqueeze"), 8


class Writer:
    """Writes the nodes of a graph and of its subgraphs.

    Shape arithmetic stays on the host, where it needs no waiting for a GPU. All else is on the model's device, and
    `rt.place` stands wherever a host array joins it.
    """

    def __init__(self, graph: Graph) -> None:
        self.fields = Fields()
        self.names = naming.Names(naming.RESERVED_VARIABLES, naming.LONGEST_VARIABLE)
        self.lines: list[str] = []
        self.imports: list[str] = []
        self.problems: list[str] = []
        self.variables: dict[Value, str] = {}
        self.on_host: set[Value] = set()
        self.users, self.needed = graph.users(), set(graph.needs())
        self._indent = ""
        self._temporaries: list[str] = []

    def block(self, graph: Graph, owned: Sequence[Value] = ()) -> None:
        """Write a graph's nodes. The variables of `owned` and of the nodes' outputs are free once they are read."""
        last_reader = {value: node for node in graph.nodes for value in node.needs()}
        mortal = {*owned, *(value for node in graph.nodes for value in node.outputs)} - {*with_sources(graph.outputs)}
        section, sections = None, naming.sections(node.scope for node in graph.nodes)
        for node in graph.nodes:
            if section != (section := sections[node.scope] or section) and not self._indent:
                self.add("")
            dying = [value for value in dict.fromkeys(node.needs()) if value in mortal and last_reader[value] is node]
            self.node(node, dying)

    def node(self, operation: Operation, dying: Sequence[Value] = ()) -> None:
        outer, self._temporaries = self._temporaries, []
        try:
            node = Node(operation, self._generator(operation), self)
            result = node.generator.write(node)
            given = [name for name in sorted(node.unread) if operation.attributes[name] != operation.defaults.get(name)]
            if given:
                raise Refusal("; ".join(f"has the unsupported attribute {name!r}" for name in given))
            self._assign(operation, node, result, dying)
        except Refusal as refusal:
            if not operation.doubtful or str(refusal).startswith(("has the un", "is not supported")):
                self.problems.append(f"{operation.label} {refusal}")
            self.variables.update(dict.fromkeys(filter(None, operation.outputs), "_"))
            for graph in operation.subgraphs() if operation.problem else ():
                self.variables.update(dict.fromkeys(graph.inputs, "_"))
                self.block(graph)
        kept = {self.variables.get(value) for value in filter(None, operation.outputs)}
        for name in [*self._temporaries, *map(self.variables.__getitem__, dying)]:
            if name not in kept:
                self.names.release(name)
        self._temporaries = outer

    def add(self, line: str) -> None:
        self.lines.append(self._indent + line)

    def add_import(self, statement: str) -> None:
        if statement not in self.imports:
            self.imports.append(statement)
            aliases = [item for item in ast.walk(ast.parse(statement)) if isinstance(item, ast.alias)]
            self.names.taken.update(item.asname or item.name.partition(".")[0] for item in aliases)

    @contextmanager
    def indented(self, header: str) -> Iterator[None]:
        self.add(header)
        self._indent += "    "
        start = len(self.lines)
        try:
            yield
            if len(self.lines) == start:
                self.add("pass")
        finally:
            self._indent = self._indent[4:]

    def temporary(self, wish: str, code: str | None = None) -> str:
        """A variable that lives as long as the node that is being written."""
        self._temporaries.append(name := self.names.take(wish))
        if code is not None:
            self.add(f"{name} = {code}")
        return name

    def fits_host(self, value: Value | None) -> bool:
        """Whether shape arithmetic can read it."""
        if value is None or value.read is None:
            return value is None or value in self.on_host or value.sizes is not None
        return not value.learned and is_short(value.shape) and is_native(value.dtype)

    def items(self, value: Value) -> tuple[Any, ...]:
        """The numbers and the source of the formulas in a result of shape arithmetic."""
        return tuple(
            Code(item.template.format(*map(self.variables.get, item.values))) if isinstance(item, Formula) else item
            for item in value.sizes or ()
        )

    def array(self, value: Value, dtype: Any = None, on_host: bool = False, fixed: bool = False) -> str:
        """Source for a value as an array of `dtype`, on the model's device unless `on_host` is set."""
        has, dtype = value.dtype, value.dtype if dtype is None else dtype
        if value.sizes is not None:
            items = self.items(value)
            code = f"np.array({literal(list(items) if value.rank else items[0])}, {literal(has)})"
        elif value.read is None:
            code = self.variables[value]
        elif on_host and self.fits_host(value):
            code = literal(value.array())
        else:
            code, has = self.fields.constant(value, fixed)
        if not on_host and (value.sizes is not None or value in self.on_host):
            code = f"rt.place(self, {code})"
        return code if has is None or has == dtype else f"{code}.astype({literal(dtype)})"

    def _generator(self, operation: Operation) -> registry.Generator:
        if operation.problem:
            raise Refusal(operation.problem)
        if (generator := registry.find(operation)) is None:
            raise Refusal("is not supported")
        for value in filter(None, [*operation.inputs, *operation.outputs]):
            if value.dtype is None or value.dtype.kind in "Oc":
                raise Refusal("works on text, complex numbers or values of no known type, which are not supported")
        return generator

    def _assign(self, operation: Operation, node: Node, result: Any, dying: Sequence[Value]) -> None:
        codes: list[Any] = [result] if isinstance(result, str | Several) else list(result)
        count = result.length if isinstance(result, Several) else len(codes)
        if extra := [index for index in range(count, node.output_count) if node.wants(index)]:
            raise Refusal(f"has the unsupported output number {extra[0] + 1}")
        outputs = [operation.outputs[index] if node.wants(index) else None for index in range(count)]
        for value, code in zip(outputs, codes * count if isinstance(result, Several) else codes, strict=False):
            if value is not None:
                own = code in self._temporaries and code not in map(self.variables.get, filter(None, outputs))
                self.variables[value] = (
                    code if own else self._name(node, value, dying if len(codes) == 1 == count else ())
                )
                self.on_host.update([value] if node.on_host else [])
        targets = ["_" if value is None else self.variables[value] for value in outputs]
        if isinstance(result, Several):
            self.add(f"{', '.join(targets)}{',' * (count == 1)} = {result.code}")
            codes = list(targets)
        for value, target, code in zip(outputs, targets, codes, strict=True):
            if value is not None and node.generator.widens and _is_narrow(value, node):
                code = f"({code}).astype({literal(value.dtype)})"
            if value is not None and code != target:
                self.add(f"{target} = {code}")

    def _name(self, node: Node, value: Value, dying: Sequence[Value]) -> str:
        """A result takes over the variable of an input that nobody needs any more. Where branches meet, it is `x`."""
        heirs = [
            self.variables[old]
            for old in dying
            if old in node.operation.inputs and (old.dtype == value.dtype or node.op == "Cast")
        ]
        if len(heirs) > 1 and node.op in ("Add", "Sum", "Concat") and ("x" in heirs or "x" not in self.names.taken):
            self.names.taken.add("x")
            return "x"
        role = self._role(value)
        if heirs and role in heirs[0] and not node.generator.creates and not node.op.endswith("Attention"):
            return heirs[0]
        wishes = dict(zip(node.operation.outputs, node.wishes, strict=False))
        wish = role or naming.identifier(wishes.get(value, ""))
        return self.names.take("y" if UNTELLING.fullmatch(wish) else wish)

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
