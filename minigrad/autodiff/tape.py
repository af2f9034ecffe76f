"""Modules and parameters on the tape. A call of a module is one node, whose backward is the module's `backprop`."""

from collections.abc import Callable, Collection, Container, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from minigrad.autodiff import escapes, modules
from minigrad.autodiff.graph import DIFFERENTIATED, FOLLOWED, LEAF, Node, accumulate, backpropagate, clock, value
from minigrad.autodiff.opaque import Box, OpaqueTrace, cause_of, strictly
from minigrad.autodiff.overrides import OVERRIDES
from minigrad.autodiff.recording import filled, sources_of, variable
from minigrad.autodiff.tensor import Tensor, made
from minigrad.autodiff.views import link_outputs, private
from minigrad.backend.arrays import is_float
from minigrad.backend.faults import explain_mixed_devices
from minigrad.core import staleness
from minigrad.core.inspection import Snapshot
from minigrad.core.module import Module, inference, walk
from minigrad.core.operand import Recorder, recorder
from minigrad.core.parameter import Buffer, Owned, Parameter, operand, substituted
from minigrad.core.trees import Grads, flatten, leaves, map_leaves, unflatten, with_leaves
from minigrad.errors import ShapeError, StateError, UnsupportedError


class Tape:
    """What one recording knows beside its Tensors: whether modules train, and which Tensor stands for a parameter.

    Only the `watched` parameters get gradients; None stands for all. A tape that starts while another records is
    `nested`: its backward pass is recorded too, so that the outer one can differentiate the gradients.
    """

    fuses = False

    def __init__(self, training: bool, watched: Container[Parameter] | None = None) -> None:
        self.training, self.watched = training, watched
        self.outer = recorder.get()
        self.nested = self.outer is not None
        self.transparent: Container[type] = (
            TRANSPARENT if self.outer is None else getattr(self.outer, "transparent", ())
        )
        self.start, self.depth = next(clock), escapes.depth.get()
        self.tensors: dict[Any, Tensor] = {}  # by parameter
        self.running: Module | None = None  # the module whose own code runs on this tape
        self.called = False  # whether any module has been called on it

    def variable(self, x: Any) -> Tensor:
        """A Tensor for `x` that belongs to this tape alone."""
        tensor = variable(x)
        self.nested |= tensor.node is not None
        tensor.sources |= escapes.bit_of(self.depth)
        return tensor

    def operand(self, owned: Owned) -> Any:
        if owned in self.tensors:
            return self.tensors[owned]
        given = owned.data if self.outer is None else self.outer.operand(owned)
        if isinstance(owned, Parameter) and not owned.frozen and (self.watched is None or owned in self.watched):
            given = self.tensors[owned] = self.variable(given)
        return given

    def gradients(self, y: Any, dy: Any, variables: Collection[Tensor], free: bool = False) -> dict[Tensor, Any]:
        """Walk back from `y`. The gradients are arrays, or Tensors if they may be differentiated in turn."""
        pairs = zip(leaves(y), spread(dy, y), strict=True)
        seeds = [(leaf, operand(grad)) for leaf, grad in pairs if isinstance(leaf, Tensor) and grad is not None]
        if not self.nested:
            escapes.refuse_escaped(sources_of([leaf for leaf, _ in seeds]), self.depth)
        create_graph, linear = self.is_differentiated(y), bool(sources_of([grad for _, grad in seeds]))
        if create_graph or linear:
            tape = recorder.get() or Tape(training=False, watched=())
            return run_on(tape, backpropagate, seeds, variables, self.start, create_graph=create_graph, linear=linear)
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
        if self.nested and self._is_transparent(module):
            x = map_leaves(operand, x)
            return (
                self.run(module, module.traced_forward, x)[0] if self.training else self.run(module, module.forward, x)
            )
        node = ModuleNode(self, module, x, self.training)
        if not node.sources & DIFFERENTIATED and not self.training:
            if node.sources or node.has_other_data:
                return modules.infer(self, module, node.x)
            return run_on(None, module.forward, map_leaves(value, node.x))
        on_tensors = self.nested or node.has_other_data or node.is_overheard or bool(node.sources & FOLLOWED)
        return node.forward(module.traced_forward, on_tensors)[0]

    def intercept(self, module: Module, method: Callable[..., Any], name: str, args: Any, kwargs: Any) -> Any:
        """One of a module's four methods, called while this tape records. None may go round the tape."""
        given = [*args, *kwargs.values()]
        if name == "forward" and len(given) == 1:
            return self.call(module, *given)
        if name == "traced_forward" and len(given) == 1 and not self._is_transparent(module):
            return ModuleNode(self, module, given[0], training=True).forward(method, on_tensors=True)
        if name.startswith("backprop") and len(args) == 2 and not kwargs:
            return modules.backprop(self, module, method, *args)
        run = partial(method, *map_leaves(private, map_leaves(operand, args)), **kwargs)
        if name != "traced_forward":
            return self.run(module, run)
        y, trace = self.run(module, run)
        return map_leaves(private, y), trace

    def run(self, module: Module, method: Callable[..., Any], *args: Any) -> Any:
        """Run a module's own code, with this tape's Tensors as the `data` of its parameters."""
        self.called = True
        given = {member: self.operand(member) for _, member in walk(module) if isinstance(member, Owned)}
        inner = run_on(self, Tape, training=False, watched=())
        inner.running = module
        others = {owned: data for owned, data in given.items() if data is not owned.data}
        with substituted(others, thaw=True), strictly():
            return run_on(inner, method, *args)

    def _is_transparent(self, module: Module) -> bool:
        """Whether a module is of one of those very classes, and has none of its methods replaced."""
        return type(module) in self.transparent and not vars(module).keys() & {"forward", "traced_forward", "backprop"}


# Layers whose `backprop` is no more than the backwards of their ops. Where their code runs on Tensors anyway, those ops
# are all that is recorded, so that no derivative is computed that nobody asks for.
TRANSPARENT: set[type] = set()


class Composite(Node):
    """A node that computes nothing. Its outputs are the leaves of `y`, but their gradient is what it says."""

    __slots__ = ("y",)
    y: Any

    def results(self, sources: int, constants: Sequence[Any] = ()) -> Any:
        """`y`, with outputs of this node for its floats."""
        results = [
            made(value(leaf), sources, self, slot)
            if sources and is_float(leaf) and not any(leaf is constant for constant in constants)
            else leaf
            for slot, leaf in enumerate(leaves(self.y))
        ]
        self.outputs, self.time = len(results), next(clock)
        return with_leaves(self.y, results)


class ModuleNode(Composite):
    """One call of a module. Its arguments are the leaves of the input, and then the parameters."""

    __slots__ = (
        "has_other_data",
        "is_overheard",
        "on_tensors",
        "paths",
        "snapshot",
        "sources",
        "tape",
        "trace",
        "training",
        "x",
    )

    def __init__(self, tape: Tape, module: Module, x: Any, training: bool) -> None:
        members = list(walk(module))
        parameters = {path: member for path, member in members if isinstance(member, Parameter)}
        self.tape, self.training, self.paths, self.x = tape, training, list(parameters), map_leaves(operand, x)
        operands = [tape.operand(parameter) for parameter in parameters.values()]
        super().__init__(type(module).__name__, module, [*leaves(self.x), *operands], 0)
        self.sources = sources_of(self.args)
        pairs = zip(operands, parameters.values(), strict=True)
        self.has_other_data = any(value(given) is not parameter.data for given, parameter in pairs)
        self.is_overheard = any(vars(member).get("__overheard__") for _, member in members)  # as by nn.Hook
        self.snapshot = Snapshot(member for _, member in members if training and isinstance(member, Buffer))
        tape.called = True

    def forward(self, traced_forward: Callable[..., Any], on_tensors: bool) -> tuple[Any, Any]:
        """The output, whose gradient is whatever the module's `backprop` says, and the trace."""
        self.on_tensors = on_tensors
        with self._behaviour():
            if on_tensors:
                x = map_leaves(private, self.x)
                self.y, self.trace = modules.trace_forward(self.tape, self.maker, traced_forward, x, self.snapshot)
            else:
                depth = escapes.depth.set(self.tape.depth + 1)
                try:
                    self.y, self.trace = run_on(None, traced_forward, map_leaves(value, self.x))
                finally:
                    escapes.depth.reset(depth)
        # A mask or other constant that the module only hands on stays a constant.
        constants = [arg for arg in self.args if not isinstance(arg, Tensor)] if isinstance(self.x, tuple) else []
        y = self.results(self.sources, constants)
        link_outputs(leaves(y), leaves(self.x))
        return y, self.trace

    def replace(self, tensor: Any, old: Any) -> None:
        super().replace(tensor, old)
        self.x = map_leaves(lambda leaf: old if leaf is tensor else leaf, self.x)

    def backward(self, dys: list[Any], needs: list[bool], create_graph: bool) -> Sequence[Any]:
        module, inputs = self.maker, len(self.args) - len(self.paths)
        method = module.backprop if True in needs[:inputs] else module.backprop_params
        dy = with_leaves(self.y, filled(dys, leaves(self.y)))
        with self._behaviour():
            if self.on_tensors:
                result = self._backprop(self.tape, method, self.trace, dy)
            elif create_graph:
                result = self._backprop(self.tape, method, self._trace_on_tensors(), dy)
            elif sources_of(dys):
                result = self._backprop(run_on(None, Tape, training=False, watched=()), method, self.trace, dy)
            else:
                result = method(self.trace, dy)
        dx, grads = result if True in needs[:inputs] else (None, result)
        by_path = flatten(grads) if True in needs[inputs:] and grads else {}
        if unknown := by_path.keys() - self.paths:
            raise StateError(f"{self.name} gave a gradient for {min(unknown)!r}, but has no such parameter.")
        dxs = spread(dx, self.x)
        left = [
            need and dx is None and own for need, dx, own in zip(needs, dxs, modules.left_to_tape(self.x), strict=False)
        ]
        if True in left:
            with self._behaviour(), self.snapshot.replay():
                found = modules.through_forward(self.tape, module, self.x, left, dys, create_graph)
            dxs = list(map(accumulate, dxs, found))
        return [*dxs, *map(by_path.get, self.paths)]

    def free(self) -> None:
        self.args, self.trace, self.x, self.y = (), None, None, None

    def _backprop(self, tape: Tape, method: Callable[..., Any], trace: Any, dy: Any) -> Any:
        try:
            return modules.backprop(tape, self.maker, method, trace, dy)
        except Exception as error:
            if isinstance(trace, OpaqueTrace):
                raise
            cause = cause_of(error)
        trace = OpaqueTrace(Box(self.trace), self.x, cause)
        if self.on_tensors:  # its trace holds Tensors where they cannot be taken out
            with self.snapshot.replay():
                y, trace = modules.trace_on_arrays(tape, self.maker, self.maker.traced_forward, self.x, cause)
            if not self._is_repeated_by(y):
                raise UnsupportedError(f"{self.name}'s `backprop` needs a trace that is a tuple here. {cause}")
        return modules.backprop(tape, self.maker, method, trace, dy)

    def _trace_on_tensors(self) -> Any:
        """What the trace holds is no constant, so it is made again, with the same masks and from the same buffers."""
        try:
            with self.snapshot.replay():
                y, trace = self.tape.run(self.maker, self.maker.traced_forward, self.x)
            if self._is_repeated_by(y):
                return trace
            cause = "that a second pass gave another output. Draw random numbers with mg.random."
        except Exception as error:
            cause = cause_of(error)
        return OpaqueTrace(Box(self.trace), self.x, cause)

    def _is_repeated_by(self, y: Any) -> bool:
        pairs = [(value(a), value(b)) for a, b in zip(leaves(y), leaves(self.y), strict=True) if is_float(b) and b.size]
        return not any(abs(a - b).max() > 1e-3 * abs(b).max() + 1e-6 for a, b in pairs)

    def _behaviour(self) -> AbstractContextManager[None]:
        return nullcontext() if self.training else inference(self.maker)


def run_on(tape: Recorder | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` while `tape` records, or while none does."""
    token, outermost = recorder.set(tape), staleness.inside.set(False)  # a module on the tape checks its own arrays
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError) as error:
        explain_mixed_devices(error)
        raise
    finally:
        recorder.reset(token)
        staleness.inside.reset(outermost)


def evaluate(tape: Recorder, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`run_on` for a user's function. A Parameter that it returns counts as used."""
    with strictly(False):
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
