"""The contract that every layer, container and wrapper keeps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import FunctionType
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from minigrad.backend.arrays import Array, asarray, to_numpy
from minigrad.backend.choice import resolve
from minigrad.core.guards import explain_arguments, lacks, warn_of_forward_alone
from minigrad.core.operand import Operand, record, recordable, recorder
from minigrad.core.parameter import Buffer, Owned, Parameter
from minigrad.core.printing import describe
from minigrad.core.state_dict import LoadReport, assign, match
from minigrad.core.trees import BRANCHES, Grads, entries, join, leaves
from minigrad.errors import ConfigError, InputTypeError, StateError, UnsupportedError

T = TypeVar("T")

_inferring: ContextVar[frozenset[int]] = ContextVar("inferring", default=frozenset())


class Applyer(Protocol):
    """What an optimizer hands to `Module.update`."""

    def apply(self, parameter: Parameter, grad: Array) -> None:
        """Step one parameter."""

    def scaled(self, multiplier: float) -> Applyer:
        """The same applyer, with its learning rate multiplied."""


@lacks("train", "eval", "zero_grad", "requires_grad_", "named_parameters", "register_buffer")
class Module:
    """A function with parameters, and its derivative.

    A layer assigns its parameters, buffers and children to attributes (lists, tuples and dicts of them are
    walked too), and writes `forward`, `traced_forward` and `backprop`. It writes only to arrays that it
    allocated in that call: inputs, traces and gradients may be read-only, or views.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # An inherited shortcut knows nothing of a new `backprop`, and would silently go round it.
        nearest = next(base for base in cls.__mro__ if {"backprop", "backprop_params"} & vars(base).keys())
        if "backprop_params" not in vars(nearest):
            cls.backprop_params = Module.backprop_params  # type: ignore[method-assign]
        if isinstance(vars(cls).get("forward"), FunctionType):
            cls.forward = recordable(cls.forward)  # type: ignore[method-assign]
            if "traced_forward" not in vars(cls) and cls.traced_forward is not Module.traced_forward:
                warn_of_forward_alone(cls)
        explain_arguments(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Owned) and hasattr(value, "shape") and not isinstance(value, Owned):
            raise InputTypeError(f"An array cannot take the place of {name!r}. Write `{name}.data[...] = array`.")
        super().__setattr__(name, value)

    @recordable
    def forward(self, x: Any) -> Any:
        """Inference. Changes nothing and keeps nothing."""
        with inference(self):
            return self.traced_forward(x)[0]

    def traced_forward(self, x: Any) -> tuple[Any, Any]:
        """Training: the output, and a trace of what `backprop` needs.

        May advance running statistics and the random stream, nothing else.
        """
        raise UnsupportedError(f"{type(self).__name__} has no `traced_forward`. Write it, or subclass nn.Taped.")

    def backprop(self, trace: Any, dy: Any) -> tuple[Any, Grads]:
        """The gradient of the input, and those of the parameters by attribute name.

        Changes nothing, so a second call gives the same. A trace is valid until the parameters are updated.
        """
        raise UnsupportedError(f"{type(self).__name__} has no `backprop`. Write it, or subclass nn.Taped.")

    def backprop_params(self, trace: Any, dy: Any) -> Grads:
        """`backprop` where nobody needs `dx`. A layer may override this to save that work."""
        return self.backprop(trace, dy)[1]

    def update(self, applyer: Applyer, grads: Grads) -> None:
        """Hand each parameter and its gradient to the applyer."""
        hand_over(vars(self), applyer, grads)

    def __call__(self, x: Any, *_more: Any, **_named: Any) -> Any:
        """`forward`, unless a tape is recording or `x` holds a Tensor: then the call goes on the tape."""
        if _more or _named:
            raise InputTypeError(f"{type(self).__name__} takes one input. Several go in a tuple: `layer((a, b))`.")
        if (tape := recorder.get()) is not None:
            return record(tape, self, x)
        for item in leaves(x) if isinstance(x, tuple) else (x,):
            if isinstance(item, Operand):
                return item._enter(self, x)
        return self.forward(x)

    @property
    def training(self) -> bool:
        """Whether `traced_forward` should train: False under `nn.Frozen` and `mg.inference`."""
        return id(self) not in _inferring.get()

    def rand_params(self, rng: np.random.Generator, scale: float = 1.0) -> None:
        """Draw the parameters afresh. `scale` multiplies the random draws, never a constant start."""
        for _, member in self._members():
            if isinstance(member, Module):
                member.rand_params(rng, scale)
            elif isinstance(member, Parameter):
                member.redraw(rng, scale)

    def parameters(self) -> dict[str, Parameter]:
        """The parameters by dotted path. A tied one appears once, under its first path."""
        return _first_paths(walk(self), Parameter)

    def buffers(self) -> dict[str, Buffer]:
        """The buffers by dotted path."""
        return _first_paths(walk(self), Buffer)

    def state_dict(self) -> dict[str, Array]:
        """Host copies of the parameters and buffers by path."""
        return {path: to_numpy(owned.data).copy() for path, owned in _first_paths(walk(self), Owned).items()}

    def load_state_dict(self, values: Mapping[str, Any], strict: bool = True) -> LoadReport:
        """Set parameters and buffers by path. Checks everything first, so a failure changes nothing.

        With `strict=False`, paths that either side lacks are reported and not refused.
        """
        assignments, report = match(walk(self), values, strict)
        assign(assignments)
        return report

    def to(self, backend: str) -> Self:
        """Move the parameters and buffers to the device of a backend, in place."""
        backend = resolve(backend)
        moved = [(owned, asarray(owned.data, backend=backend)) for owned in _first_paths(walk(self), Owned).values()]
        for owned, data in moved:
            owned.data = data
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the floating-point parameters and buffers to float32 or float64, in place."""
        if dtype not in (np.float32, np.float64, float, "float32", "float64"):
            raise ConfigError(f"A model computes in float32 or float64, not {dtype!r}.")
        for owned in _first_paths(walk(self), Owned).values():
            if owned.dtype.kind == "f":
                owned.data = owned.data.astype(dtype, copy=False)
        return self

    def __repr__(self) -> str:
        return describe(self, [(name, member) for name, member in self._members() if isinstance(member, Module)])

    def _members(self) -> Iterator[tuple[str, Module | Owned]]:
        """The children, parameters and buffers that this module holds itself, by path."""
        return _members_of(vars(self))


def _members_of(branch: Any) -> Iterator[tuple[str, Module | Owned]]:
    for name, item in entries(branch):
        if isinstance(item, Module | Owned):
            yield name, item
        elif isinstance(item, BRANCHES):
            yield from ((join(name, path), member) for path, member in _members_of(item))


def members(module: Module) -> dict[str, Module | Owned]:
    """The modules, parameters and buffers that `module` itself holds. A wrapper's child has the name ""."""
    return dict(module._members())


def walk(module: Module, path: str = "", parents: tuple[int, ...] = ()) -> Iterator[tuple[str, Module | Owned]]:
    """Every module, parameter and buffer from `module` down, parents first, once for each path that leads to it."""
    if id(module) in parents:
        raise ConfigError(f"The {type(module).__name__} at {path!r} contains itself. A child cannot hold its parent.")
    yield path, module
    for name, member in module._members():
        if isinstance(member, Module):
            yield from walk(member, join(path, name), (*parents, id(module)))
        else:
            yield join(path, name), member


def _first_paths(members: Iterable[tuple[str, object]], kind: type[T]) -> dict[str, T]:
    first: dict[int, tuple[str, T]] = {}
    for path, member in members:
        if isinstance(member, kind):
            first.setdefault(id(member), (path, member))
    return dict(first.values())


def hand_over(members: Mapping[str, Any], applyer: Applyer, grads: Any) -> None:
    """Walk a gradient tree beside the attributes that it mirrors."""
    for name, grad in grads.items() if type(grads) is dict else entries(grads):
        member = members.get(str(name))
        if grad is None:
            continue
        if isinstance(member, Parameter):
            applyer.apply(member, grad)
        elif isinstance(member, Module):
            member.update(applyer, grad)
        elif isinstance(member, BRANCHES):
            hand_over(dict(entries(member)), applyer, grad)
        elif not isinstance(grad, BRANCHES) or len(grad):
            raise StateError(f"There is a gradient for {name!r}, but no parameter or child of that name.")


@contextmanager
def inference(model: Module) -> Iterator[None]:
    """Give Dropout and BatchNorm their inference behaviour under `traced_forward`, for saliency maps and the like."""
    token = _inferring.set(_inferring.get() | {id(member) for _, member in walk(model)})
    try:
        yield
    finally:
        _inferring.reset(token)
