"""If, Loop and Scan, as Python's own `if` and `for`. The tape follows whichever steps run."""

from collections.abc import Sequence

import numpy as np

from minigrad.onnx.importer.graph import Graph, Value
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.node import Node
from minigrad.onnx.importer.registry import generates


def _assign(node: Node, names: Sequence[str], values: Sequence[Value]) -> None:
    """All at once, since a loop may swap two of its variables."""
    changes = {
        name: code for name, value in zip(names, values, strict=True) if (code := node.emitter.array(value)) != name
    }
    if changes:
        node.emitter.add(f"{', '.join(changes)} = {', '.join(changes.values())}")


def _release(node: Node, graph: Graph) -> None:
    """Free the variables of a block's results, which its end has copied."""
    for value in {value for inner in graph.nodes for value in inner.outputs if value} & set(graph.outputs):
        node.emitter.names.release(node.emitter.variables[value])


def _test(node: Node, value: Value) -> str:
    return node.emitter.variables.get(value) or node.emitter.array(value, on_host=True)


@generates("If")
def branch(node: Node) -> list[str]:
    names = [node.emitter.temporary("result") for _ in range(node.output_count)]
    for header, name in ((f"if {_test(node, node.value(0))}:", "then_branch"), ("else:", "else_branch")):
        graph = node.attribute(name)
        with node.emitter.indented(header):
            node.write_subgraph(graph)
            _assign(node, names, graph.outputs)
        _release(node, graph)
    return names


def _carry(node: Node, inputs: Sequence[Value], first: int) -> list[str]:
    """Variables for the values that a loop carries, set to the node's inputs from `first` on."""
    for index, value in enumerate(inputs, first):
        node.emitter.variables[value] = node.line(
            value.name if str(value.name).isidentifier() else "state", node.input(index)
        )
    return [node.emitter.variables[value] for value in inputs]


def _step(node: Node, body: Graph, carried: Sequence[str], ends: Sequence[Value], lists: Sequence[str]) -> None:
    """The rest of a loop's body: its nodes, then what it collects, then what it carries on."""
    node.write_subgraph(body)
    for name, value in zip(lists, ends[len(carried) :], strict=True):
        node.emitter.add(f"{name}.append({node.emitter.array(value)})")
    _assign(node, carried, ends[: len(carried)])
    _release(node, body)


def _stacked(node: Node, items: str, output: Value, axis: int = 0) -> str:
    empty = node.call("np.zeros", tuple(size or 0 for size in output.shape or (0,)), output.dtype or np.dtype("f4"))
    return node.call("rt.stack", Code(items), Code(f"rt.place(self, {empty})"), axis=axis)


def _is_true(value: Value) -> bool:
    return value.read is not None and bool(value.array().all())


@generates("Loop")
def loop(node: Node) -> list[str]:
    emitter, body = node.emitter, node.attribute("body")
    (counter, condition, *states), (next_condition, *ends) = body.inputs, body.outputs
    carried = _carry(node, states, first=2)
    lists = [node.line("steps", "[]") for _ in ends[len(states) :]]
    step = emitter.temporary("step")
    # As in ONNX Runtime, a body's condition ends the loop even where no first condition is given.
    endless = (not node.has(1) or _is_true(node.value(1))) and (next_condition is condition or _is_true(next_condition))
    if endless and not node.has(0):
        node.refuse("would never end")
    if endless:
        condition.hold(np.array(True))
    else:
        emitter.variables[condition] = node.line("going", node.input(1) if node.has(1) else "rt.place(self, True)")
    with emitter.indented(
        f"for {step} in {f'range({literal(node.number(0))})' if node.has(0) else 'itertools.count()'}:"
    ):
        if not endless:
            with emitter.indented(f"if not {emitter.variables[condition]}:"):
                emitter.add("break")
        if counter in emitter.needed:
            emitter.variables[counter] = node.line("index", f"np.array({step}, np.int64)")
            emitter.on_host.add(counter)
        changing = carried if endless else [emitter.variables[condition], *carried]
        _step(node, body, changing, ends if endless else body.outputs, lists)
    return [*carried, *(_stacked(node, items, node.output(i)) for i, items in enumerate(lists, len(states)))]


@generates("Scan", note="From opset 9.")
def scan(node: Node) -> list[str]:
    emitter, body, scanned = node.emitter, node.attribute("body"), node.attribute("num_scan_inputs")
    count = node.input_count - scanned
    carried = _carry(node, body.inputs[:count], first=0)
    lists = [node.line("steps", "[]") for _ in body.outputs[count:]]
    sources = []
    for index, (axis, backward) in enumerate(_directions(node, "input", scanned), count):
        x = f"np.moveaxis({node.input(index)}, {axis:d}, 0)" if axis else node.input(index)
        sources.append(node.line("items", x + "[::-1]" * backward) if axis or backward or not x.isidentifier() else x)
    items = [emitter.variables.setdefault(value, emitter.temporary("item")) for value in body.inputs[count:]]
    steps = node.line("columns", f"zip({', '.join(sources)}, strict=True)") if scanned > 1 else sources[0]
    with emitter.indented(f"for {', '.join(items)} in {steps}:"):
        _step(node, body, carried, body.outputs, lists)
    collected = enumerate(zip(lists, _directions(node, "output", len(lists)), strict=True), count)
    return [
        *carried,
        *(_stacked(node, name + "[::-1]" * back, node.output(i), axis) for i, (name, (axis, back)) in collected),
    ]


def _directions(node: Node, side: str, count: int) -> list[tuple[int, bool]]:
    """The axis of each scanned input or output, and whether it runs backwards."""
    axes, directions = (node.attribute(f"scan_{side}_{name}") or (0,) * count for name in ("axes", "directions"))
    if len(directions) != count or not set(directions) <= {0, 1}:
        node.refuse(f"has the unsupported attribute scan_{side}_directions={directions}")
    return list(zip(axes, map(bool, directions), strict=True))
