"""What a generator sees of a node, and how it asks for source."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.onnx.importer import naming
from minigrad.onnx.importer.emitter import Emitter
from minigrad.onnx.importer.fields import AS_IS, STATISTIC, TRANSPOSED, Weight
from minigrad.onnx.importer.graph import Graph, Operation, Shape, Value, is_float, is_half, is_native
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.registry import Generator
from minigrad.onnx.importer.source import libraries


class Refusal(Exception):
    """A generator cannot write this node. The writer collects all of them into one error."""


class TupleResult(NamedTuple):
    """One expression that gives a tuple: the node's first `length` outputs."""

    code: str
    length: int


class Node:
    """One use of an operator, for its generator.

    Inputs are numbered as in the operator's definition. An attribute that the generator never asks for is reported
    as unsupported, unless it has its default value.
    """

    def __init__(
        self, operation: Operation, generator: Generator, emitter: Emitter, write_subgraph: Callable[[Graph], None]
    ) -> None:
        self.op, self.opset = operation.op, operation.opset
        self.input_count, self.output_count = len(operation.inputs), len(operation.outputs)
        self.operation, self.generator, self.emitter = operation, generator, emitter
        self.write_subgraph = write_subgraph
        self.unread = set(operation.attributes)
        self.on_host = generator.creates or (generator.foldable and all(map(emitter.fits_host, operation.inputs)))
        self.name_hints: tuple[str, ...] = ()  # names for the outputs

    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute's value, or its default in the model's opset, or `default`. Text is data: pass it to `call`."""
        self.unread.discard(name)
        value = self.operation.attribute(name, default)
        return value.array() if isinstance(value, Value) else tuple(value) if isinstance(value, list) else value

    def has(self, index: int) -> bool:
        """Whether an optional input is given."""
        return index < self.input_count and self.operation.inputs[index] is not None

    def wants(self, index: int) -> bool:
        """Whether anything reads this output."""
        return index < self.output_count and self.operation.outputs[index] in self.emitter.needed

    def dtype(self, index: int) -> Any:
        """An input's NumPy dtype."""
        return self.value(index).dtype

    def shape(self, index: int) -> Shape | None:
        """An input's shape, with None for a size that varies; None if not even its rank is known."""
        return self.value(index).shape

    def constant(self, index: int) -> Array | None:
        """An input's numbers, if they are known before the model runs."""
        return self.value(index).array() if self.has(index) and self.value(index).read else None

    def input(self, index: int) -> Code:
        """Source for an input as an array, or `None` if it is left out. A weight becomes a Parameter."""
        return self.array(index, fixed=False)

    def call(self, function: str, *args: Any, **kwargs: Any) -> Code:
        """Source for a call. Arguments that are not source from this node are written as escaped literals."""
        defaults = _defaults(function)
        named = [f"{name}={literal(value)}" for name, value in kwargs.items() if defaults.get(name) != literal(value)]
        given = list(map(literal, args))
        while given and given[-1] == "None" == [*defaults.values(), *[""] * len(given)][len(given) - 1]:
            given.pop()
        return Code(f"{function}({', '.join([*given, *named])})")

    def layer(self, constructor: str, **weights: int) -> Code:
        """Source for a field that the constructor builds, such as `nn.PReLU(8)`, with weights from these inputs."""
        if not all(self.can_own(index) for index in weights.values()):
            self.refuse("needs its weights to be constants")
        return self.build(constructor, {role: self.weight(index) for role, index in weights.items()})

    def line(self, name: str, code: str) -> Code:
        """Add the line `name = code` before the node's own, and return the variable, which may get a number."""
        return Code(self.emitter.temporary(name, code))

    def add_import(self, statement: str) -> None:
        """Add an import. Those of `np`, `mg`, `nn`, `F` (the functional namespace) and `rt` come by themselves."""
        self.emitter.add_import(statement)

    def refuse(self, reason: str) -> NoReturn:
        """Give up on this node. The reason continues a sentence that starts with the node's name."""
        raise Refusal(reason)

    # The rest serves the built-in generators, and may change.

    def value(self, index: int) -> Value:
        value = self.operation.inputs[index] if index < self.input_count else None
        if value is None:
            self.refuse(f"lacks its input number {index + 1}")
        return value

    def output(self, index: int = 0) -> Value:
        return self.operation.outputs[index] or Value("")

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that must have one of these values. The first stands in where the opset has no default."""
        value = self.attribute(name, allowed[0])
        return value if value in allowed else self.refuse(f"has the unsupported attribute {name}={value!r}")

    def rank(self, index: int) -> int:
        shape = self.shape(index)
        return len(shape) if shape is not None else self.refuse(f"needs the rank of its input number {index + 1}")

    def array(self, index: int, fixed: bool) -> Code:
        if not self.has(index):
            return Code("None")
        value = self.value(index)
        dtype = np.dtype(np.float32) if self.generator.widens and is_half(value.dtype) else value.dtype
        return Code(self.emitter.array(value, dtype, self.on_host, fixed))

    def operands(self, *indices: int) -> list[Code]:
        """Inputs for NumPy's broadcasting: a constant number is written as such if an array has its dtype."""
        numbers = [index for index in indices if self.is_number(index)]
        if len(numbers) == len(indices):
            numbers = numbers[1:]
        return [
            Code(f"({literal(self.number(index))})") if index in numbers else self.input(index) for index in indices
        ]

    def is_number(self, index: int) -> bool:
        value = self.value(index)
        known = value.sizes is not None or (value.read is not None and not value.learned)
        return known and value.shape == () and is_native(value.dtype)

    def number(self, index: int) -> Any:
        """An input that is one number, as a Python value or as source for one. None if it is left out."""
        if not self.has(index) or self.value(index).size == 0:
            return None
        if (items := self._items(index)) is not None:
            return items[0] if len(items) == 1 else self.refuse(f"needs one number as its input number {index + 1}")
        return Code(f"{self.emitter.variables[self.value(index)]}.item()")

    def numbers(self, index: int) -> Any:
        """An input that is a few numbers, as a tuple or as source for one. None if it is left out."""
        if not self.has(index):
            return None
        items = self._items(index)
        return Code(f"rt.numbers({self.emitter.variables[self.value(index)]})") if items is None else items

    def _items(self, index: int) -> tuple[Any, ...] | None:
        if self.value(index).sizes is not None:
            return self.emitter.items(self.value(index))
        if (array := self.constant(index)) is None:
            return None
        if array.size > 4096:
            self.refuse(f"has {array.size:,} numbers in its input number {index + 1}, where a few belong")
        return tuple(float(str(item)) if array.dtype == np.float32 else item.item() for item in array.reshape(-1))

    def sizes(self, index: int) -> Any:
        """An input's shape, as a tuple or as source for one."""
        value = self.value(index)
        return value.shape if value.size is not None else Code(f"{self.emitter.variables[value]}.shape")

    def setting(self, name: str, index: int) -> Any:
        """Numbers that were an attribute in early opsets, and are an input in later ones."""
        return self.numbers(index) if self.has(index) else self.attribute(name)

    def can_own(self, index: int, layout: str = AS_IS) -> bool:
        """Whether a layer can hold this input in this layout. One that is left out is no obstacle."""
        if not self.has(index):
            return True
        value = self.value(index)
        if value.read is None or not is_float(value.dtype) or not value.size:
            return False
        if value.fixed and layout != STATISTIC:
            return False
        if layout not in (AS_IS, TRANSPOSED, STATISTIC):
            return len(self.emitter.users[value]) == 1 or value.is_zeros_or_ones()
        return layout == STATISTIC or self.emitter.fields.parameters.get(value, ("", layout))[1] == layout

    def weight(self, index: int, layout: str = AS_IS, convert: Any = np.asarray) -> Weight | None:
        return Weight(self.value(index), layout, convert) if self.has(index) else None

    def build(self, constructor: str, weights: Mapping[str, Weight | None]) -> Code:
        present = {role: weight for role, weight in weights.items() if weight is not None}
        name = self.operation.name
        name_hints = [naming.owner_of(weight.value.name) for weight in present.values()]
        name_hints = [
            *map(naming.module_name, [*name_hints, self.operation.scope]),
            "" if naming.is_auto_name(name) else name,
        ]
        name_hints.append(constructor.partition("(")[0].rpartition(".")[2])
        self.name_hints = (next(hint for hint in name_hints if naming.identifier(hint)).rpartition(".")[2],)
        return Code(self.emitter.fields.layer(name_hints, constructor, present))


@functools.cache
def _defaults(function: str) -> dict[str, str]:
    """The parameters of a library function in order, each with the source of its default."""
    owner, _, name = function.partition(".")
    if owner not in ("nn", "rt", "F") or not hasattr(libraries()[owner], name):
        return {}
    parameters = inspect.signature(getattr(libraries()[owner], name)).parameters.values()
    simple = (type(None), bool, int, float, str, tuple)
    return {item.name: literal(item.default) if isinstance(item.default, simple) else "" for item in parameters}
