"""The contract that every layer, container and wrapper keeps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, Self, TypeVar
from weakref import ref

import numpy as np
from numpy.typing import DTypeLike

from minigrad.backend.arrays import Array, to_numpy
from minigrad.core import guards, staleness
from minigrad.core.calls import pack
from minigrad.core.operand import Operand, recorder
from minigrad.core.parameter import Buffer, Owned, Parameter
from minigrad.core.printing import describe
from minigrad.core.staleness import MOST_TRACES, WHOLE
from minigrad.core.state_dict import LoadReport, assign, convert, match, move
from minigrad.core.trees import BRANCHES, Grads, entries, find, join, leaves, lookup
from minigrad.errors import ConfigError, InputTypeError, MinigradError, StateError, UnsupportedError

T = TypeVar("T")


@guards.lacks("train", "eval", "zero_grad", "requires_grad_", "named_parameters", "register_buffer")
class Module:
    """A function with parameters, and its derivative.

    A layer assigns its parameters, buffers and children to attributes (lists, tuples and dicts of them are
    walked too), and writes `forward`, `traced_forward` and `backprop`. It writes only to arrays that it
    allocated in that call: inputs, traces and gradients may be read-only, or views.
    """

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

    def update(self, applyer: Applyer, grads: Grads) -> None:
        """Hand each parameter and its gradient to the applyer."""
        hand_over(vars(self), applyer, grads)

    def backprop_params(self, trace: Any, dy: Any) -> Grads:
        """`backprop` where nobody needs `dx`. A layer may override this to save that work."""
        return self.backprop(trace, dy)[1]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """`forward`, unless a tape is recording or the input holds a Tensor: then the call goes on the tape."""
        x = args[0] if len(args) == 1 and not kwargs else pack(self, args, kwargs)
        if (tape := recorder.get()) is not None:
            return tape.call(self, x)
        for item in leaves(x) if isinstance(x, tuple) else (x,):
            if isinstance(item, Operand):
                return item.__module_call__(self, x)
        return self.forward(x)

    @property
    def training(self) -> bool:
        """Whether `traced_forward` should train: False under `nn.Frozen` and `mg.inference`."""
        return id(self) not in inferring.get()

    def parameters(self) -> dict[str, Parameter]:
        """The parameters by dotted path. A tied one appears once, under its first path."""
        return first_paths(self, Parameter)

    def buffers(self) -> dict[str, Buffer]:
        """The buffers by dotted path."""
        return first_paths(self, Buffer)

    def modules(self) -> dict[str, Module]:
        """The modules by dotted path, this one under "". A wrapper stands for the layer inside it."""
        return first_paths(self, Module)

    def rand_params(self, rng: np.random.Generator, scale: float = 1.0) -> None:
        """Draw the parameters afresh. `scale` multiplies the random draws, never a constant start."""
        for member in members(self).values():
            if isinstance(member, Module):
                member.rand_params(rng, scale)
            elif isinstance(member, Parameter):
                member.redraw(rng, scale)

    def state_dict(self) -> dict[str, Array]:
        """Host copies of the parameters and buffers by path."""
        return {path: to_numpy(owned.data).copy() for path, owned in first_paths(self, Owned).items()}

    def load_state_dict(self, values: Mapping[str, Any], strict: bool = True) -> LoadReport:
        """Set parameters and buffers by path. Checks everything first, so a failure changes nothing.

        With `strict=False`, paths that either side lacks are reported and not refused.
        """
        assignments, report = match(walk(self), values, strict)
        assign(assignments)
        return report

    def to(self, backend: str) -> Self:
        """Move the parameters and buffers to the device of a backend, in place."""
        move(first_paths(self, Owned).values(), backend)
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """Convert the floating-point parameters and buffers to float32 or float64, in place."""
        convert(first_paths(self, Owned).values(), dtype)
        return self

    def __repr__(self) -> str:
        return describe(self, [(name, member) for name, member in members(self).items() if isinstance(member, Module)])

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Owned) and hasattr(value, "shape") and not isinstance(value, Owned):
            raise InputTypeError(f"An array cannot take the place of {name!r}. Write `{name}.data[...] = array`.")
        super().__setattr__(name, value)

    __nameless__: str | None = None  # the attribute of a wrapper's child, which adds nothing to a path

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        guards.check_subclass(cls, Module)
        for name in ("forward", "traced_forward", "backprop", "backprop_params"):
            if guards.is_new_method(cls, name, Module):
                setattr(cls, name, _recordable(guards.checking_result(getattr(cls, name), name), name))


class Applyer(Protocol):
    """What an optimizer hands to `Module.update`."""

    def apply(self, parameter: Parameter, grad: Array) -> None:
        """Step one parameter."""

    def scaled(self, multiplier: float) -> Applyer:
        """The same applyer, with its learning rate multiplied."""


def hand_over(attributes: Mapping[str, Any], applyer: Applyer, grads: Any) -> None:
    """Walk a gradient tree beside the attributes that it mirrors."""
    for name, grad in grads.items() if type(grads) is dict else entries(grads):
        member = attributes[name] if name in attributes else lookup(attributes, name)
        if grad is None or (isinstance(member, Parameter) and member.frozen):
            continue
        if isinstance(member, Parameter):
            applyer.apply(member, grad)
        elif isinstance(member, Module):
            member.update(applyer, grad)
        elif isinstance(member, BRANCHES):
            hand_over(dict(entries(member)), applyer, grad)
        elif not isinstance(grad, BRANCHES) or len(grad):
            raise StateError(f"There is a gradient for {name!r}, but no parameter or child of that name.")


def members(module: Module) -> dict[str, Module | Owned]:
    """The children, parameters and buffers that a module holds itself, by path."""
    return {"" if path == module.__nameless__ else path: item for path, item in find(vars(module), (Module, Owned))}


def walk(module: Module, path: str = "", parents: tuple[int, ...] = ()) -> Iterator[tuple[str, Module | Owned]]:
    """Every module, parameter and buffer from `module` down, parents first, once for each path that leads to it."""
    if id(module) in parents:
        raise ConfigError(f"The {type(module).__name__} at {path!r} contains itself. A child cannot hold its parent.")
    yield path, module
    for name, member in members(module).items():
        if isinstance(member, Module):
            yield from walk(member, join(path, name), (*parents, id(module)))
        else:
            yield join(path, name), member


def first_paths(module: Module, kind: type[T]) -> dict[str, T]:
    """All of one kind that `walk` finds, each under the first path that leads to it."""
    first: dict[int, tuple[str, T]] = {}
    for path, member in walk(module):
        if isinstance(member, kind):
            first.setdefault(id(member), (path, member))
    return dict(first.values()) | dict(reversed(first.values()))  # of two at one path, the wrapper


inferring: ContextVar[frozenset[int]] = ContextVar("inferring", default=frozenset())


@contextmanager
def inference(model: Module) -> Iterator[None]:
    """Give Dropout and BatchNorm their inference behaviour under `traced_forward`, for saliency maps and the like."""
    token = inferring.set(inferring.get() | {id(member) for _, member in walk(model)})
    try:
        yield
    finally:
        inferring.reset(token)


def _recordable(method: Callable[..., Any], name: str) -> Any:
    """The same method, except that it goes on the tape while one records, and that its errors get the layer's path."""

    @functools.wraps(method)
    def recordable(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        tape = recorder.get()
        try:
            if tape is None and name != "forward" and args and not staleness.inside.get():
                return _outermost(method, name, self, args, kwargs)
            if tape is None or tape.running is self:
                return method(self, *args, **kwargs)
            return tape.intercept(self, functools.partial(method, self), name, args, kwargs)
        except (MinigradError, ValueError, TypeError) as error:
            guards.explain_error(error, walk(self))
            raise

    return recordable


def _outermost(method: Callable[..., Any], name: str, module: Module, args: Any, kwargs: Any) -> Any:
    """The user's own call. `backprop` refuses a trace whose x or y was rewritten since `traced_forward`."""
    for array, before in () if name == "traced_forward" else staleness.watched.get(id(args[0]), ()):
        if (kept := array()) is None or kept.nbytes > WHOLE or kept.tobytes() != before:
            staleness.check(module, args[0], array(), before)
    token = staleness.inside.set(True)
    try:
        result = method(module, *args, **kwargs)
    finally:
        staleness.inside.reset(token)
    if name != "traced_forward":
        return result
    x, (y, trace) = args[0], result
    if type(x) is type(y) is np.ndarray and x.nbytes <= WHOLE >= y.nbytes and len(staleness.watched) <= MOST_TRACES:
        staleness.watched[id(trace)] = (ref(x), x.tobytes()), (ref(y), y.tobytes())
        return result
    return y, staleness.watch(x, y, trace)


Module.forward = _recordable(Module.forward, "forward")  # type: ignore[method-assign]
