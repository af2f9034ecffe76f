"""Modules and parameters on the tape. A module is one step, whose backward is its own `backprop`."""

from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from minigrad.autodiff.overrides import OVERRIDES
from minigrad.autodiff.pairs import filled
from minigrad.autodiff.tensor import PARAMETER, Step, Tensor, made, value
from minigrad.backend.arrays import Array, is_float
from minigrad.backend.faults import explain_mixed_devices
from minigrad.core.module import Module, inference, walk
from minigrad.core.operand import Recorder, recorder
from minigrad.core.parameter import Owned, Parameter, operand
from minigrad.core.trees import Grads, flatten, leaves, map_leaves, unflatten, with_leaves
from minigrad.errors import ShapeError, StateError


class Tape:
    """What one recording knows beside its Tensors: whether modules train, and which Tensor stands for a parameter.

    Only the `watched` parameters get gradients; None stands for all.
    """

    def __init__(self, training: bool, watched: Container[Parameter] | None = None) -> None:
        self.training = training
        self.watched = watched
        self.tensors: dict[Parameter, Tensor] = {}
        self.calling: Module | None = None
        self.called = False  # whether any module has run on it

    def operand(self, owned: Owned) -> Any:
        if not (isinstance(owned, Parameter) and self._watches(owned)):
            return owned.data
        if owned not in self.tensors:
            self.tensors[owned] = made(owned.data, PARAMETER)
        return self.tensors[owned]

    def call(self, module: Module, x: Any) -> Any:
        self.called = True
        args = [operand(leaf) for leaf in leaves(x)]
        x = with_leaves(x, map(value, args))
        sources = 0
        for arg in args:
            sources |= arg.sources if isinstance(arg, Tensor) else 0
        if not sources & PARAMETER and any(self._watches(member) for _, member in walk(module)):
            sources |= PARAMETER
        if not sources and not self.training:
            return run_on(None, module.forward, x)

        with self._behaviour(module):
            y, trace = run_on(None, module.traced_forward, x)
        # A mask or other constant that the module only hands on stays a constant.
        constants = [arg for arg in args if not isinstance(arg, Tensor)] if isinstance(x, tuple) else []
        ys = [None if any(leaf is constant for constant in constants) else leaf for leaf in leaves(y)]

        def backward(dys: list[Any], wanted: int) -> Iterator[tuple[Tensor, Any]]:
            dy = with_leaves(y, filled(dys, ys))
            needed = [isinstance(arg, Tensor) and arg.sources & wanted for arg in args]
            with self._behaviour(module):
                dx, grads = module.backprop(trace, dy) if any(needed) else (None, module.backprop_params(trace, dy))
            yield from ((arg, grad) for arg, need, grad in zip(args, needed, spread(dx, x), strict=True) if need)
            if grads and wanted & PARAMETER:
                yield from self._by_parameter(module, grads)

        step = Step(type(module).__name__, module, args, backward, len(ys))
        results = zip(leaves(y), ys, strict=True)
        return with_leaves(
            y,
            [
                made(leaf, sources, step, i) if sources and is_float(own) else leaf
                for i, (leaf, own) in enumerate(results)
            ],
        )

    def grads(self, model: Module, found: dict[Tensor, Array]) -> Grads:
        """The gradient tree of `model`, out of what a walk found. A tied parameter's sum is under its first path."""
        tensors = {path: self.tensors.get(parameter) for path, parameter in model.parameters().items()}
        return unflatten({path: found[tensor] for path, tensor in tensors.items() if tensor in found})

    def _watches(self, member: object) -> bool:
        return isinstance(member, Parameter) and (self.watched is None or member in self.watched)

    def _behaviour(self, module: Module) -> AbstractContextManager[None]:
        return nullcontext() if self.training else inference(module)

    def _by_parameter(self, module: Module, grads: Grads) -> Iterator[tuple[Tensor, Any]]:
        parameters = {path: member for path, member in walk(module) if isinstance(member, Parameter)}
        for path, grad in flatten(grads).items():
            if path not in parameters:
                raise StateError(f"{type(module).__name__} gave a gradient for {path!r}, but has no such parameter.")
            if self._watches(parameters[path]):
                yield self.operand(parameters[path]), grad


def run_on(tape: Recorder | None, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function` while `tape` records, or while none does. A Parameter that it returns counts as used."""
    token = recorder.set(tape)
    try:
        result = function(*args, **kwargs)
        return result if tape is None else map_leaves(operand, result)
    except (TypeError, ValueError) as error:
        explain_mixed_devices(error)
        raise
    finally:
        recorder.reset(token)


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


def seeds(y: Any, dy: Any) -> list[tuple[Tensor, Any]]:
    """Each Tensor in `y` beside its gradient: where a walk starts."""
    pairs = zip(leaves(y), spread(dy, y), strict=True)
    return [(leaf, grad) for leaf, grad in pairs if isinstance(leaf, Tensor) and grad is not None]


OVERRIDES["module"] = Tape(training=False, watched=()).call
