"""Recording one pass of a model as a tree of calls. The model is left unchanged."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from minigrad.autodiff.tensor import Tensor
from minigrad.core.inspection import Call, Snapshot, watch
from minigrad.core.module import Module
from minigrad.core.trees import Grads, leaves
from minigrad.errors import InputTypeError
from minigrad.nn.mistakes import Mistake, backprop_mistakes
from minigrad.nn.taped import TapedTrace
from minigrad.nn.wrappers import Wrapper


@dataclass(eq=False)
class Visit:
    """One call of one module. Wrappers that pass x and y through unchanged share the visit of the module inside."""

    path: str
    modules: list[Module]  # the wrappers, outermost first, and then the module that does the work
    x: Any
    y: Any
    trace: Any
    outer_trace: Any  # that of the outermost wrapper, which is what stays in memory
    forward_seconds: float
    children: list[Visit]
    ran_backward: bool = False
    dy: Any = None
    dx: Any = None
    grads: Grads = field(default_factory=dict)
    backward_seconds: float = 0.0
    mistakes: list[Mistake] = field(default_factory=list)  # of its own `backprop`

    @property
    def module(self) -> Module:
        return self.modules[-1]

    def descend(self) -> Iterator[Visit]:
        """This visit and all inside it, in the order in which they began."""
        yield self
        for child in self.children:
            yield from child.descend()


def kind(modules: list[Module]) -> str:
    """`LR(Linear)` for a Linear inside an LR."""
    return "(".join(type(module).__name__ for module in modules) + ")" * (len(modules) - 1)


def check_model(function: str, model: Any) -> None:
    """Refuse what is no module."""
    if not isinstance(model, Module):
        got = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
        raise InputTypeError(f"`{function}` takes a module first, but got {got}.")


def preserving_state(model: Module) -> AbstractContextManager[None]:
    """Whatever the block does to the model's buffers and to the random stream is undone."""
    return Snapshot(model.buffers().values()).replay()


def record(
    model: Module, x: Any, seed: Callable[[Any], Any] | None = None, traced: bool = True, diagnose: bool = False
) -> Visit:
    """Run the model layer by layer. If `seed`, a function from y to dy, is given, run `backprop` too.

    With `diagnose`, each visit gets the mistakes of its `backprop`, and an error that they cause is not raised.
    """
    calls: list[Call] = []
    with preserving_state(model), watch(model, calls.append):
        y, trace = model.traced_forward(x) if traced else (model.forward(x), None)
        root = _tree(calls)
        if seed is not None:
            dy = seed(y)
            try:
                model.backprop(trace, dy)
            except ValueError:
                if not diagnose or all(each.kind != "wrong gradient" for each in backprop_mistakes(model, calls)):
                    raise
                root.dy = dy
            mistakes = backprop_mistakes(model, calls) if diagnose else []
            _add_backward(root, [call for call in calls if call.method == "backprop"], mistakes)
    _merge_wrappers(root)
    return root


def _tree(calls: list[Call]) -> Visit:
    finished: dict[int, list[Visit]] = {}  # by depth: those whose parent is still running
    for call in calls:
        y, trace = call.result if call.method == "traced_forward" else (call.result, None)
        children = finished.pop(call.depth + 1, [])
        visit = Visit(call.path, [call.module], call.args[0], y, trace, trace, call.seconds, children)
        finished.setdefault(call.depth, []).append(visit)
    return finished[0][-1]


def _add_backward(root: Visit, calls: list[Call], mistakes: list[Mistake]) -> None:
    """Match each `backprop` call to the visit that made its trace. `Recompute` makes new traces: take the latest."""
    waiting: dict[int, list[Visit]] = {}
    for visit in root.descend():
        waiting.setdefault(id(visit.module), []).append(visit)
    for call in calls:
        if visits := waiting.get(id(call.module)):
            visit = next((visit for visit in reversed(visits) if visit.trace is call.args[0]), visits[-1])
            visits.remove(visit)
            visit.ran_backward, visit.dy, visit.backward_seconds = True, call.args[1], call.seconds
            visit.dx, visit.grads = call.result[0], call.result[1] or {}
            visit.mistakes = [mistake for mistake in mistakes if mistake.call is call]


def _merge_wrappers(visit: Visit) -> None:
    while isinstance(visit.module, Wrapper) and len(visit.children) == 1:
        inner = visit.children[0]
        if inner.x is not visit.x or inner.y is not visit.y:
            break
        visit.modules, visit.children, visit.trace = visit.modules + inner.modules, inner.children, inner.trace
        visit.mistakes += inner.mistakes
    for child in visit.children:
        _merge_wrappers(child)


def tape_tensors(results: Any) -> list[Tensor]:
    """The Tensors among `results`, and all that they were computed from: oldest first, and leaves before all."""
    found = dict.fromkeys(leaf for leaf in leaves(results) if isinstance(leaf, Tensor))
    waiting = list(found)
    while waiting:
        new = [parent for parent in dict.fromkeys(waiting.pop().parents) if parent not in found]
        found |= dict.fromkeys(new)
        waiting += new
    return sorted(found, key=lambda tensor: -1 if tensor.node is None else tensor.node.time)


def taped_results(visit: Visit) -> list[Tensor]:
    """What an `nn.Taped` computed itself, outside its children: one Tensor for each node."""
    if not isinstance(visit.trace, TapedTrace):
        return []
    nodes = {tensor.node: tensor for tensor in tape_tensors(visit.trace.y)}
    return [tensor for node, tensor in nodes.items() if node is not None and not isinstance(node.maker, Module)]
