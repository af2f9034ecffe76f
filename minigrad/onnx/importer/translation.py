"""The four steps together."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import onnx

import minigrad.onnx.importer.generators  # noqa: F401  (registers them)
from minigrad.backend.arrays import Array
from minigrad.errors import UnsupportedError
from minigrad.onnx.importer import naming, patterns
from minigrad.onnx.importer.building import build
from minigrad.onnx.importer.graph import Value
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.reading import ModelFile
from minigrad.onnx.importer.source import assemble, formatted
from minigrad.onnx.importer.writer import Writer


class Translation(NamedTuple):
    code: str  # what `load` runs: the statements of `source`, without a formatter's line breaks
    weights: dict[str, Callable[[], Array]]  # by path in the model; each is read from the file when it is called
    inputs: list[str]  # as the file names them

    @property
    def source(self) -> str:
        """The text of model.py."""
        return formatted(self.code)


def translate(model: str | os.PathLike[str] | onnx.ModelProto, fixed: Sequence[str] = ()) -> Translation:
    """The source and the weights of a model, or one error that lists all that stands in the way."""
    file = ModelFile(model)
    graph = build(file, fixed)
    patterns.simplify(graph, file.name)
    writer = Writer(graph)
    argument = writer.names.take("x" if len(graph.inputs) == 1 else "inputs")
    expected = {}
    for value in graph.inputs:
        if value.dtype is None or value.dtype.kind in "Oc":
            writer.problems.append(f"The input {value.name!r} is no tensor of real numbers")
            writer.variables[value] = "_"
            continue
        name = writer.names.take(value.name, "x") if len(graph.inputs) > 1 else naming.identifier(value.name) or "x"
        writer.variables[value] = name if len(graph.inputs) > 1 else argument
        expected[name + "_" * (name in naming.KEYWORDS)] = _expected(value)
    if expected:
        checks = ", ".join(f"{name}={literal(spec)}" for name, spec in expected.items())
        writer.add(
            f"{', '.join(map(writer.variables.__getitem__, graph.inputs))} = rt.receive(self, {argument}, {checks})"
        )
    for value in graph.inputs:
        for number, axis in enumerate(value.axes):
            if axis in writer.needed:
                writer.variables[axis] = writer.names.take(axis.name)
                writer.add(f"{writer.variables[axis]} = {writer.variables[value]}.shape[{number}]")
    writer.block(graph, graph.inputs)
    texts = [value for value in graph.outputs if value.read is not None and value.dtype.kind in "Oc"]
    writer.problems += [f"The output {value.name!r} is no tensor of real numbers" for value in texts]
    if writer.problems:
        listed = "".join(f"\n  {problem.rstrip('.')}." for problem in writer.problems)
        raise UnsupportedError(f"{file.name} cannot be imported:{listed}\n`minigrad.onnx.register` adds an operator.")
    # A caller may write to a result, and must not reach the model's own arrays by it.
    writer.add("return " + ", ".join(writer.array(value) + ".copy()" * bool(value.read) for value in graph.outputs))
    code = assemble(writer.fields.lines, argument, writer.lines, writer.imports)
    return Translation(code, writer.fields.weights, [value.name for value in graph.inputs])


def _expected(value: Value) -> Any:
    """What `rt.receive` checks: the dtype, then each axis as its size or as the name of a size that varies."""
    if value.containers:
        return None
    if value.shape is None:
        return value.dtype, Code("...")
    return value.dtype, *(axis.name if n is None else n for axis, n in zip(value.axes, value.shape, strict=True))
