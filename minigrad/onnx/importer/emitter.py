"""The generated `call` while it is being written: its lines, and the variable that holds each value."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minigrad.onnx.importer import naming
from minigrad.onnx.importer.fields import Fields
from minigrad.onnx.importer.graph import Formula, Graph, Value, is_native
from minigrad.onnx.importer.literals import Code, is_short, literal


class Emitter:
    """Collects lines of source, and gives the source for a value.

    Shape arithmetic stays on the host, where it needs no waiting for a GPU. All else is on the model's device, and
    `rt.place` stands wherever a host array joins it.
    """

    def __init__(self, graph: Graph) -> None:
        self.fields = Fields()
        self.names = naming.Names(naming.RESERVED_VARIABLES, naming.LONGEST_VARIABLE)
        self.lines: list[str] = []
        self.imports: list[str] = []
        self.variables: dict[Value, str] = {}
        self.on_host: set[Value] = set()
        self.users, self.needed = graph.users(), set(graph.needs())
        self._indent = ""
        self._temporaries: list[str] = []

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

    def temporary(self, hint: str, code: str | None = None) -> str:
        """A variable that lives as long as the node that is being written."""
        self._temporaries.append(name := self.names.take(hint))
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
