"""Running a model on Tensors, so that all that depends on its input is on the tape. Layers are opened up on the way."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from minigrad.autodiff.tape import Tape, run_on
from minigrad.autodiff.tensor import made, value
from minigrad.backend.arrays import to_numpy
from minigrad.core.checks import locate
from minigrad.core.module import Module
from minigrad.core.parameter import Buffer, Owned, operand
from minigrad.core.trees import leaves, map_leaves
from minigrad.errors import InputTypeError, UnsupportedError
from minigrad.nn.taped import Taped

Exporter = Callable[[Any, Any], Any]
E = TypeVar("E", bound=Exporter)

EXPORTERS: dict[type, Exporter] = {}


def register_exporter(*kinds: type) -> Callable[[E], E]:
    """Say how a layer with its own `forward` is exported: by its inference, written as in an `nn.Taped`'s `call`.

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
    """A tape on which a module is not one step, but the steps of its exporter."""

    def __init__(self) -> None:
        super().__init__(training=False)

    def operand(self, owned: Owned) -> Any:
        # A plain array could not be indexed by the input.
        return made(owned.data, 0) if isinstance(owned, Buffer) else super().operand(owned)

    def call(self, module: Module, x: Any) -> Any:
        exporter, x = _exporter_of(module), map_leaves(operand, x)
        y = _exported(module, exporter, x)
        # Someone else's class may change what its base computes in any way, and their exporter may be wrong.
        foreign = not type(module).__module__.startswith("minigrad.") and not isinstance(module, Taped)
        if foreign and not agree(y, run_on(None, module.forward, map_leaves(value, x))):
            raise UnsupportedError(f"{locate(module)} computes something other than its exporter does. {_REMEDY}")
        return y


_REMEDY = "Register one for its class with minigrad.onnx.register_exporter, or write it as an nn.Taped."


def _exported(self: Module, exporter: Exporter, x: Any) -> Any:
    """The name `self` is what `locate` looks for on the stack, to tell a layer's path."""
    return map_leaves(operand, exporter(self, x))


def _exporter_of(module: Module) -> Exporter:
    for kind in type(module).__mro__:
        if kind in EXPORTERS:
            return EXPORTERS[kind]
        if "forward" in vars(kind) or "traced_forward" in vars(kind):
            break
    raise UnsupportedError(f"{locate(module)} has its own forward pass, and no exporter. {_REMEDY}")


def agree(first: Any, second: Any) -> bool:
    """Whether two outputs are the same, up to rounding."""
    ours, theirs = ([to_numpy(value(leaf)) for leaf in leaves(y) if leaf is not None] for y in (first, second))
    if [a.shape for a in ours] != [b.shape for b in theirs]:
        return False
    return all(
        np.allclose(a, b, rtol=1e-3, atol=1e-6 + 1e-3 * np.abs(b[np.isfinite(b)]).max(initial=0), equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )
