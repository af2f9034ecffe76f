"""Modules and parameters on the tape. A call of a module is one node, whose backward is the module's `backprop`."""

from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from minigrad.autodiff.graph import LEAF, Node, backpropagate, clock, value
from minigrad.autodiff.overrides import OVERRIDES
from minigrad.autodiff.recording import filled, sources_of, variable
from minigrad.autodiff.tensor import Tensor, made
from minigrad.backend.arrays import is_float
from minigrad.backend.faults import explain_mixed_devices
from minigrad.core.inspection import Snapshot
from minigrad.core.module import Module, inference, walk
from minigrad.core.operand import Recorder, recorder
from minigrad.core.parameter import Buffer, Owned, Parameter, operand, substituted
from minigrad.core.trees import Grads, flatten, leaves, map_leaves, unflatten, with_leaves
from minigrad.errors import ShapeError, StateError


class Tape:
    """What one recording knows beside its Tensors: whether modules train, and which Tensor stands for a parameter.

    Only the `watched` parameters get gradients; None stands for all. A tape that starts while another records is
    `nested`: its backward pass is recorded too, so that the outer one can differentiate the gradients.
    """

    def __init__(self, training: bool, watched: Container[Parameter] | None = None) -> None:
        self.training, self.watched = training, watched
        self.outer = recorder.get()
        self.nested = self.outer is not None
        self.start = next(clock)
        self.tensors: dict[Any, Tensor] = {}  # by parameter
        self.running: Module | None = None  # the module whose own code runs on this tape
        self.called = False  # whether any module has been called on it

    def variable(self, x: Any) -> Tensor:
        """A Tensor for `x` that belongs to this tape alone."""
        tensor = variable(x)
        self.nested |= tensor.node is not None
        return tensor

    def operand(self, owned: Owned) -> Any:
        if owned in self.tensors:
            return self.tensors[owned]
        given = owned.data if self.outer is None else self.outer.operand(owned)
        if isinstance(owned, Parameter) and not owned.frozen and (self.watched is None or owned in self.watched):
            given = self.tensors[owned] = self.variable(given)
        return given

    def gradients(self, y: Any, dy: Any, variables: Container[Tensor], free: bool = False) -> dict[Tensor, Any]:
        """Walk back from `y`. The gradients are arrays, or Tensors if they may be differentiated in turn."""
        pairs = zip(leaves(y), spread(dy, y), strict=True)
        seeds = [(leaf, operand(grad)) for leaf, grad in pairs if isinstance(leaf, Tensor) and grad is not None]
        if self.is_differentiated(y) or sources_of([grad for _, grad in seeds]):
            tape = recorder.get() or Tape(training=False, watched=())
            return run_on(tape, backpropagate, seeds, variables, self.start, create_graph=True)
        return run_on(None, backpropagate, seeds, variables, self.start, free=free)

    def is_differentiated(self, y: Any) -> bool:
        """Whether something beside this tape may want the gradient of `y`, and of its gradients."""
        return self.nested or bool(sources_of(leaves(y)) & LEAF)

    def grads(self, model: Module, found: dict[Tensor, Any]) -> Grads:
        """The gradient tree of `model`, out of what a walk found. A tied parameter's sum is under its first path."""
        tensors = {path: self.tensors.get(parameter) for path, parameter in model.parameters().items()}
        return unflatten({path: found[tensor] for path, tensor in tensors.items() if tensor in found})

    def call(self, module: Module, x: Any) -> Any:
        """`module(x)` while this tape records."""
        node = ModuleNode(self, module, x, self.training)
        if not node.sources and not self.training:
            return run_on(None, module.forward, map_leaves(value, node.x))
        return node.forward(module.traced_forward, on_tensors=self.nested or node.holds_tensors)[0]

    def intercept(self, module: Module, method: Callable[..., Any], name: str, args: Any, kwargs: Any) -> Any:
        """One of a module's four methods, called while this tape records. None may go round the tape."""
        given = [*args, *kwargs.values()]
        if name == "forward" and len(given) == 1:
            return self.call(module, *given)
        if name == "traced_forward" and len(given) == 1:
            return ModuleNode(self, module, given[0], training=True).forward(method, on_tensors=True)
        return self.run(module, partial(method, *args, **kwargs))

    def run(self, module: Module, method: Callable[..., Any], *args: Any) -> Any:
        """Run a module's own code, with this tape's Tensors as the `data` of its parameters."""
        self.called = True
        arrays = {member: self.operand(member) for _, member in walk(module) if isinstance(member, Parameter)}
        inner = run_on(self, Tape, training=False, watched=())
        inner.running = module
        with substituted(arrays):
            return run_on(inner, method, *args)


class ModuleNode(Node):
    """One call of a module. Its arguments are the leaves of the input, and then the parameters."""

    __slots__ = ("holds_tensors", "paths", "snapshot", "sources", "tape", "trace", "training", "x", "y")

    def __init__(self, tape: Tape, module: Module, x: Any, training: bool) -> None:
        members = list(walk(module))
        parameters = {path: member for path, member in members if isinstance(member, Parameter)}
        self.tape, self.training, self.paths, self.x = tape, training, list(parameters), map_leaves(operand, x)
        super().__init__(type(module).__name__, module, [*leaves(self.x), *map(tape.operand, parameters.values())], 0)
        self.sources = sources_of(self.args)
        self.holds_tensors = any(isinstance(parameter.data, Tensor) for parameter in parameters.values())
        self.snapshot: Snapshot | None = Snapshot(m for _, m in members if training and isinstance(m, Buffer))
        tape.called = True

    def forward(self, traced_forward: Callable[..., Any], on_tensors: bool) -> tuple[Any, Any]:
        """The output, whose gradient is whatever the module's `backprop` says, and the trace."""
        with self._behaviour():
            if on_tensors:
                x, self.snapshot = self.x, None
                y, self.trace = self.tape.run(self.maker, traced_forward, x)
            else:
                x = map_leaves(value, self.x)
                y, self.trace = run_on(None, traced_forward, x)
        self.y, self.outputs, self.time = y, len(leaves(y)), next(clock)

        # A mask or other constant that the module only hands on stays a constant.
        constants = [arg for arg in self.args if not isinstance(arg, Tensor)] if isinstance(x, tuple) else []
        results = [
            made(value(leaf), self.sources, self, slot)
            if self.sources and is_float(leaf) and not any(leaf is constant for constant in constants)
            else leaf
            for slot, leaf in enumerate(leaves(y))
        ]
        return with_leaves(y, results), self.trace

    def backward(self, dys: list[Any], needs: list[bool], create_graph: bool) -> Sequence[Any]:
        module, inputs = self.maker, len(self.args) - len(self.paths)
        method = module.backprop if True in needs[:inputs] else lambda *args: (None, module.backprop_params(*args))
        dy = with_leaves(self.y, filled(dys, leaves(self.y)))
        with self._behaviour():
            if self.snapshot is None:
                dx, grads = self.tape.run(module, method, self.trace, dy)
            elif create_graph:  # what the trace holds is no constant, so it is made again on Tensors
                with self.snapshot.replay():
                    trace = self.tape.run(module, module.traced_forward, self.x)[1]
                dx, grads = self.tape.run(module, method, trace, dy)
            else:
                dx, grads = method(self.trace, dy)
        by_path = flatten(grads) if True in needs[inputs:] and grads else {}
        if unknown := by_path.keys() - self.paths:
            raise StateError(f"{self.name} gave a gradient for {min(unknown)!r}, but has no such parameter.")
        return [*spread(dx, self.x), *map(by_path.get, self.paths)]

    def free(self) -> None:
        self.args, self.trace, self.x, self.y = (), None, None, None

    def _behaviour(self) -> AbstractContextManager[None]:
        return nullcontext() if self.training else inference(self.maker)


def run_on(tape: Recorder | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` while `tape` records, or while none does."""
    token = recorder.set(tape)
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError) as error:
        explain_mixed_devices(error)
        raise
    finally:
        recorder.reset(token)


def evaluate(tape: Recorder, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`run_on` for a user's function. A Parameter that it returns counts as used."""
    return run_on(tape, lambda: map_leaves(operand, function(*args, **kwargs)))


def spread(grad: Any, tree: Any) -> list[Any]:
    """One gradient for each leaf of `tree`, out of a nesting that mirrors it and may have None for a whole branch."""
    if grad is None:
        return [None] * len(leaves(tree))
    if isinstance(tree, dict):
        return [leaf for key, item in tree.items() for leaf in spread(grad.get(key), item)]
    if not isinstance(tree, (tuple, list)):
        return [grad]
    if not isinstance(grad, (tuple, list)) or len(grad) != len(tree):
        raise ShapeError(
            f"The gradient of a tuple of {len(tree)} is a tuple of {len(tree)}, with None for no gradient."
        )
    return [leaf for part, item in zip(grad, tree, strict=True) for leaf in spread(part, item)]


OVERRIDES[Module] = lambda module, x: Tape(training=False, watched=()).call(module, x)
