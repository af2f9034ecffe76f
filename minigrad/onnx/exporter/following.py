"""Running a model's own `forward` on Tensors, so that every op that depends on its input is on the tape."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from minigrad.autodiff.graph import VARIABLE, value
from minigrad.autodiff.tape import Tape, run_on
from minigrad.autodiff.tensor import made
from minigrad.backend.arrays import to_numpy
from minigrad.core.guards import overrides_forward_alone
from minigrad.core.module import Module, members
from minigrad.core.parameter import Buffer, Owned, operand, substituted
from minigrad.core.printing import layer_error
from minigrad.core.trees import leaves, map_leaves
from minigrad.errors import InputTypeError, MinigradError, UnsupportedError
from minigrad.nn.taped import Taped

Exporter = Callable[[Any, Any], Any]
E = TypeVar("E", bound=Exporter)

EXPORTERS: dict[type, Exporter] = {}


def register_exporter(*kinds: type) -> Callable[[E], E]:
    """Say how a layer is exported whose `forward` cannot run on Tensors: write it as an `nn.Taped`'s `call`.

    @register_exporter(Mine)
    def export_mine(layer, x):
        return np.tanh(x) * layer.weight
    """
    if not kinds or not all(isinstance(kind, type) and issubclass(kind, Module) for kind in kinds):
        raise InputTypeError("register_exporter takes the layer's class: `@register_exporter(Mine)`.")

    def register(exporter: E) -> E:
        EXPORTERS.update(dict.fromkeys(kinds, exporter))
        return exporter

    return register


class Follower(Tape):
    """A tape on which a module is not one node, but the ops that its `forward` or its exporter runs."""

    def __init__(self) -> None:
        super().__init__(training=False, watched=())

    def operand(self, owned: Owned) -> Any:
        if owned not in self.tensors:  # a Buffer too, since a plain array could not be indexed by the input
            self.tensors[owned] = made(value(owned), 0 if isinstance(owned, Buffer) else VARIABLE)
        return self.tensors[owned]

    def intercept(self, module: Module, method: Callable[..., Any], name: str, args: Any, kwargs: Any) -> Any:
        if name == "forward" and len(args) + len(kwargs) == 1:
            return self.call(module, *args, *kwargs.values())
        return self.run(module, partial(method, *args, **kwargs))

    def call(self, module: Module, x: Any) -> Any:
        exporter, x = _exporter_of(module), map_leaves(operand, x)
        if exporter is None:
            return map_leaves(operand, self.run(module, module.forward, x))
        y = map_leaves(operand, self._as_written(module, exporter, module, x))
        if not agree(y, run_on(None, module.forward, map_leaves(value, x))):
            raise layer_error(UnsupportedError, module, f"computes something other than its exporter does. {REMEDY}")
        return y

    def run(self, module: Module, method: Callable[..., Any], *args: Any) -> Any:
        # In a `call`, as in an exporter, `.data` is the plain array.
        own = () if isinstance(module, Taped) else members(module).values()
        with substituted({owned: self.operand(owned) for owned in own if isinstance(owned, Owned)}):
            return self._as_written(module, method, *args)

    def _as_written(self, module: Module, function: Callable[..., Any], *args: Any) -> Any:
        outer, self.running = self.running, module
        try:
            return run_on(self, function, *args)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            if isinstance(error, MinigradError):
                raise
            problem = f"runs on arrays, but not on Tensors: {error}. {REMEDY}"
            raise layer_error(UnsupportedError, module, problem) from error
        finally:
            self.running = outer


REMEDY = "Register one for its class with minigrad.onnx.register_exporter, or write it as an nn.Taped."


def _exporter_of(module: Module) -> Exporter | None:
    """The exporter that was registered for the module's forward pass, or None to follow that itself."""
    for kind in type(module).__mro__:
        if kind in EXPORTERS:
            return EXPORTERS[kind]
        if overrides_forward_alone(kind, Module):
            problem = "infers by other code than it trains by, and has no exporter to say which is meant."
            raise layer_error(UnsupportedError, module, f"{problem} {REMEDY}")
        if "forward" in vars(kind) or "traced_forward" in vars(kind):
            break
    return None


def agree(first: Any, second: Any) -> bool:
    """Whether two outputs are the same, up to rounding."""
    ours, theirs = ([to_numpy(value(leaf)) for leaf in leaves(y) if leaf is not None] for y in (first, second))
    if [a.shape for a in ours] != [b.shape for b in theirs]:
        return False
    return all(
        np.allclose(a, b, rtol=1e-3, atol=1e-6 + 1e-3 * np.abs(b[np.isfinite(b)]).max(initial=0), equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )
