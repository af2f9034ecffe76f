"""Reading the signatures of an op and of its backward: which arguments each takes, and so what has to be kept."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minigrad.errors import ConfigError, InputTypeError

Parameter = inspect.Parameter


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    if not callable(function):
        raise InputTypeError(f"An op is declared with functions, not with {function!r}.")
    function = getattr(function, "__wrapped__", function)
    if inspect.isfunction(function) or inspect.ismethod(function):
        return list(inspect.signature(function).parameters.values())
    return [Parameter("args", Parameter.VAR_POSITIONAL)]  # a ufunc or a compiled function


class Signature:
    """The names of an op's arguments and results. Inside the engine, all arguments are passed by position."""

    fills_zeros = True  # whether the backward gets zeros for an output that nothing used, or None

    def __init__(
        self,
        name: str,
        reference: Callable[..., Any],
        returns: tuple[str, ...],
        outputs: int | None,
        arguments: list[str] | None,
    ) -> None:
        self.name, self.returns, self.outputs = name, returns, outputs
        parameters = [parameter for parameter in _parameters(reference) if parameter.kind != Parameter.VAR_KEYWORD]
        self._signature = inspect.Signature(parameters)
        self._keywords = [parameter.name for parameter in parameters if parameter.kind == Parameter.KEYWORD_ONLY]
        self.arguments = arguments or [each.name for each in parameters if each.kind != Parameter.VAR_POSITIONAL]

    def complete(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All the arguments of a call in their order, defaults included."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InputTypeError(f"{self.name}{self._signature} cannot take these arguments: {error}.") from None
        bound.apply_defaults()
        return *bound.args, *bound.kwargs.values()

    def positional(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, which ends in the op's arguments, made to take the keyword-only ones by position too."""
        if not self._keywords:
            return function
        before = sum(parameter.kind < Parameter.VAR_POSITIONAL for parameter in _parameters(function))
        before = before or len(self.arguments) - len(self._keywords)
        return lambda *args: function(*args[:before], **dict(zip(self._keywords, args[before:], strict=False)))


class Backward:
    """One declared backward of an op. `keeps` names what it takes beside the gradients of the outputs.

    Each name is that of an argument, of a result (`y`, unless the op names them), `x_shape` for the shape of an
    argument `x`, or `need_dx` for whether anyone waits for its gradient. A function with other names is called as
    `function(dy, y, *args)`.
    """

    def __init__(self, signature: Signature, function: Callable[..., Any], of: str | int | None) -> None:
        self.signature, self.function, self.of = signature, function, of
        arguments = signature.arguments
        if isinstance(of, str) and (unknown := set(of.replace(",", " ").split()) - set(arguments)):
            raise ConfigError(f"{signature.name} has no argument {min(unknown)!r} to give the gradient of.")
        # For each gradient that the function returns, the arguments that it belongs to. None: the leading ones.
        self._positions = [[of]] if isinstance(of, int) else None
        if isinstance(of, str):
            self._positions = [list(map(arguments.index, names.split(","))) for names in of.split()]

        # Each source is a function of (y, args, needs).
        sources: dict[str, Callable[..., Any]] = {"y": lambda y, args, needs: y}
        for i, name in enumerate(signature.returns):
            sources[name] = lambda y, args, needs, i=i: y[i]
        for i, name in enumerate(arguments):
            sources[f"{name}_shape"] = lambda y, args, needs, i=i: args[i].shape
            sources[f"need_d{name}"] = lambda y, args, needs, i=i: needs[i]
        for i, name in enumerate(arguments):
            sources[name] = lambda y, args, needs, i=i: args[i]

        parameters = _parameters(function)
        self._gradients = (signature.outputs or len(signature.returns)) if signature.returns else 1
        if len(parameters) < 2 or parameters[1].name in sources:  # it takes the gradients of all outputs as one tuple
            self._gradients = 1
        names = [parameter.name for parameter in parameters[self._gradients :]]
        by_name = all(parameter.kind != Parameter.VAR_POSITIONAL for parameter in parameters)
        by_name = by_name and all(name in sources for name in names)
        self.keeps = tuple(names) if by_name else (*(signature.returns or ["y"]), *arguments)
        self._sources = [sources[name] for name in names] if by_name else None
        self._keywords = [parameter.name for parameter in parameters if parameter.kind == Parameter.KEYWORD_ONLY]
        # Most backwards give one gradient, out of dy and one or two arrays.
        is_single = self._positions is not None and len(self._positions) == len(self._positions[0]) == 1
        is_plain = by_name and self._gradients == 1 and not self._keywords
        self.position = self._positions[0][0] if self._positions and is_single and is_plain else None

    def single(self, dy: Any, y: Any, args: Sequence[Any], needs: Sequence[bool]) -> Any:
        """The gradient of the argument at `position`."""
        given = [dy]
        for source in self._sources or ():
            given.append(source(y, args, needs))
        grad = self.function(*given)
        return grad[0] if type(grad) is tuple else grad

    def is_needed(self, needs: Sequence[bool]) -> bool:
        """Whether anyone waits for one of the gradients that it gives."""
        for positions in self._positions or ():
            for i in positions:
                if i < len(needs) and needs[i]:
                    return True
        return self._positions is None

    def __call__(self, dy: Any, y: Any, args: Sequence[Any], needs: Sequence[bool]) -> Iterable[tuple[int, Any]]:
        """Pairs of an argument's position and its gradient. `dy` is a tuple where the op has several outputs."""
        if self._sources is None:
            given = [dy, y, *args]
        else:
            given = [*(dy if self._gradients > 1 else (dy,)), *[source(y, args, needs) for source in self._sources]]
        named = {name: given.pop() for name in reversed(self._keywords)} if self._keywords else {}
        grads = self.function(*given, **named)
        grads = grads if isinstance(grads, (tuple, list)) else (grads,)
        if self._positions is None:
            return zip(range(len(args)), grads, strict=False)
        return [(i, grad) for positions, grad in zip(self._positions, grads, strict=False) for i in positions]
