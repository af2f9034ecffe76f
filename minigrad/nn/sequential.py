"""Layers in a row: the chain rule as a loop."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from minigrad.checks import child_module
from minigrad.errors import ConfigError
from minigrad.module import Module
from minigrad.trees import Grads

__all__ = ["Sequential"]


class SequentialTrace(NamedTuple):
    layers: dict[str, Any]  # each layer's own trace, by its name


class Sequential(Module):
    """Feed each layer's output to the next. `backprop` hands the gradient back through them in reverse.

    Layers are numbered, or named by keywords or a dict:

        Sequential(Linear(4, 8), ReLU())            # paths 0.weight, 0.bias
        Sequential(body=Linear(4, 8), act=ReLU())   # paths body.weight, body.bias
    """

    def __init__(self, *layers: Module | Mapping[str, Module], **named: Module) -> None:
        given = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else dict(enumerate(layers))
        for key, layer in [*given.items(), *named.items()]:
            name = str(key)
            if not name or "." in name or hasattr(self, name):
                raise ConfigError(f"Sequential cannot name a layer {name!r}: it is empty, has a dot, or is taken.")
            setattr(self, name, child_module(self, layer))

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer.forward(x)
        return x

    def traced_forward(self, x: Any) -> tuple[Any, SequentialTrace]:
        traces = {}
        for name, layer in self._layers().items():
            x, traces[name] = layer.traced_forward(x)
        return x, SequentialTrace(traces)

    def backprop(self, trace: SequentialTrace, dy: Any) -> tuple[Any, Grads]:
        grads = {}
        for name, layer in reversed(self._layers().items()):
            dy, grads[name] = layer.backprop(trace.layers[name], dy)
            if dy is None:
                break
        return dy, {name: found for name, found in reversed(grads.items()) if found}

    def _layers(self) -> dict[str, Module]:
        return {name: layer for name, layer in vars(self).items() if isinstance(layer, Module)}

    def __iter__(self) -> Iterator[Module]:
        return iter(self._layers().values())

    def __len__(self) -> int:
        return len(self._layers())

    def __getitem__(self, key: int | str | slice) -> Any:
        """A layer by position or name. A slice is a Sequential that shares the layers and keeps their names."""
        if isinstance(key, slice):
            return Sequential(dict(list(self._layers().items())[key]))
        return self._layers()[key] if isinstance(key, str) else list(self)[key]

    def __setitem__(self, key: int | str, layer: Module) -> None:
        """Replace a layer, as in `model[0] = nn.Frozen(model[0])`."""
        if isinstance(key, str) and key not in self._layers():
            raise ConfigError(f"Sequential has no layer {key!r} to replace. It has: {', '.join(self._layers())}.")
        setattr(self, key if isinstance(key, str) else list(self._layers())[key], child_module(self, layer))
