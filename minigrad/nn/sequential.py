"""Layers in a row: the chain rule as a loop."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeAlias

from minigrad.core.arguments import child_module
from minigrad.core.module import Module, members
from minigrad.core.parameter import Buffer
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError
from minigrad.nn.fusion import fuse
from minigrad.nn.parts import adopt
from minigrad.nn.wrappers import Frozen
from minigrad.ops.op import Op

Stage: TypeAlias = tuple[str, Any, Any]  # a name, the layer (or the fused layers) that ran, and its trace


class SequentialTrace(NamedTuple):
    steps: list[Stage]


class Sequential(Module):
    """Feed each layer's output to the next. `backprop` hands the gradient back through them in reverse.

    Layers are numbered, or named by keywords or a dict:

        Sequential(Linear(4, 8), ReLU())            # paths 0.weight, 0.bias
        Sequential(body=Linear(4, 8), act=ReLU())   # paths body.weight, body.bias
    """

    def __init__(self, *layers: Module | Mapping[str, Module], **named: Module) -> None:
        adopt(self, layers, named)

    def forward(self, x: Any) -> Any:
        for stage in stages(self._layers()).values():
            x = stage.forward(x)
        return x

    def traced_forward(self, x: Any) -> tuple[Any, SequentialTrace]:
        steps = []
        for name, stage in stages(self._layers()).items():
            x, trace = stage.traced_forward(x)
            steps.append((name, stage, trace))
        return x, SequentialTrace(steps)

    def backprop(self, trace: SequentialTrace, dy: Any) -> tuple[Any, Grads]:
        return _back_through(trace.steps, dy)

    def backprop_params(self, trace: SequentialTrace, dy: Any) -> Grads:
        # The gradient need go no further back than the first layer that learns, nor through it.
        for position, (name, stage, stage_trace) in enumerate(trace.steps):
            if _learns(stage):
                dy, grads = _back_through(trace.steps[position + 1 :], dy)
                first = {} if dy is None else stage.backprop_params(stage_trace, dy)
                return {name: first, **grads} if first else grads
        return {}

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

    def append(self, layer: Module) -> Self:
        """Add a layer at the end, under the next number."""
        adopt(self, [{max([len(self), *(int(name) + 1 for name in self._layers() if name.isdecimal())]): layer}], {})
        return self


def _back_through(steps: list[Stage], dy: Any) -> tuple[Any, Grads]:
    grads: Grads = {}
    for name, stage, trace in reversed(steps):
        if dy is None:  # the layer after this one took ids, which have no gradient
            break
        dy, found = stage.backprop(trace, dy)
        if found:
            grads[name] = found
    return dy, dict(reversed(grads.items()))


# What to run in turn, by name. Here that is the layers themselves; the tuned backends fuse some neighbours.
stages = Op(lambda layers: layers, "stages")
stages.kernels = {"cpu": fuse, "cuda": fuse}


def _learns(member: object) -> bool:
    """Whether a stage may have gradients of its own."""
    if isinstance(member, Module):
        return type(member) is not Frozen and any(_learns(inner) for inner in members(member).values())
    return not isinstance(member, Buffer) and not getattr(member, "frozen", False)
