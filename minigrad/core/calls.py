"""A call with several arguments. The four methods take one input, so the arguments travel as one."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from minigrad.errors import InputTypeError


class Arguments(NamedTuple):
    """The arguments of a Taped module's `call`, as one input. Its gradient has the same nesting."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def pack(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The one input that `module(*args, **kwargs)` stands for: a tuple, unless its `call` takes several arguments."""
    while module.__nameless__:  # a wrapper hands its input on
        module = getattr(module, module.__nameless__)
    call = type(module).call if hasattr(type(module), "__taped__") else None
    names = ["x"] if call is None else list(_signature(call).parameters)[1:]
    if call is not None and (len(names) > 1 or inspect.getfullargspec(call).varargs):
        _check(module, args, kwargs)
        return Arguments(args, kwargs)
    if not args and list(kwargs) == names:
        return kwargs[names[0]]
    if kwargs or not args:
        got = f"the keyword {next(iter(kwargs))!r}" if kwargs else "none"
        raise InputTypeError(f"{type(module).__name__} takes one input, or several in order, but got {got}.")
    return args


def call_with_input(module: Any, x: Any) -> Any:
    """Run a Taped module's `call` on one input. A tuple is spread out if `call` cannot do with one argument."""
    if isinstance(x, Arguments):
        return module.call(*x.args, **x.kwargs)
    if _takes_one(type(module).call):
        return module.call(x)
    args = x if isinstance(x, tuple) else (x,)
    _check(module, args, {})
    return module.call(*args)


_signature = lru_cache(maxsize=256)(inspect.signature)


@lru_cache(maxsize=256)
def _takes_one(call: Callable[..., Any]) -> bool:
    needed = [each for each in _signature(call).parameters.values() if each.default is each.empty]
    return sum(each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in needed) <= 2  # with `self`


def _check(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    try:
        _signature(type(module).call).bind(module, *args, **kwargs)
    except TypeError as error:
        raise InputTypeError(f"The arguments do not fit {type(module).__name__}.call: {error}.") from None
