"""Comparing the student's results with the solutions'. A message says how a result is wrong, never what is right."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


class Wrong(Exception):
    """What is wrong with an answer."""


def require(condition: Any, message: str) -> None:
    if not condition:
        raise Wrong(message)


@contextmanager
def case(description: str) -> Iterator[None]:
    """Whatever goes wrong inside says on which input."""
    try:
        yield
    except Exception as error:
        inner = [note.removeprefix("Tried with ").removesuffix(".") for note in getattr(error, "__notes__", ())]
        error.__notes__ = [f"Tried with {'; '.join([description, *inner])}."]
        raise


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the student's function, which may not write to the arrays that it is given."""
    copies = [argument.copy() if isinstance(argument, np.ndarray) else argument for argument in arguments]
    result = function(*copies)
    for name, argument, copy in zip(inspect.signature(function).parameters, arguments, copies, strict=False):
        if isinstance(argument, np.ndarray) and not np.array_equal(argument, copy, equal_nan=True):
            raise Wrong(
                f"`{getattr(function, '__name__', 'backward')}` writes into `{name}`, which its caller may still need. "
                "Look for `*=`, `-=` and the like, or an assignment to a slice, and make a new array instead."
            )
    return result


def unpack(result: Any, function: str, *names: str) -> tuple[Any, ...]:
    """The parts of a result that should be a tuple."""
    fits = isinstance(result, tuple | list) and len(result) == len(names)
    require(fits, f"`{function}` should return ({', '.join(names)}), but returns {kind(result)}.")
    return tuple(result)


def kind(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} values"
    return "None" if value is None else "an array" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"


def same(name: str, got: Any, expected: Any, hint: str = "") -> None:
    """Compare numbers, arrays, or dicts of them. `hint` is for values that are wrong in no telling way."""
    if expected is None:
        require(got is None, f"`{name}` should be None, but is {kind(got)}.")
    elif isinstance(expected, dict):
        require(isinstance(got, dict), f"`{name}` should be a dict, but is {kind(got)}.")
        require(set(got) == set(expected), f"`{name}` has the keys {list(got)}, but should have {list(expected)}.")
        for key in expected:
            same(f"{name}[{key!r}]", got[key], expected[key], hint)
    else:
        wanted = "an array" if np.ndim(expected) else "a number"
        require(isinstance(got, np.ndarray | np.number | float | int), f"`{name}` should be {wanted}, not {kind(got)}.")
        _same_shape(name, np.shape(got), np.shape(expected))
        _same_values(name, np.asarray(got, float), np.asarray(expected, float), hint)


def _same_shape(name: str, got: tuple[int, ...], expected: tuple[int, ...]) -> None:
    advice = ""
    if sorted(got) == sorted(expected):
        advice = " Is it transposed?"
    elif len(got) >= len(expected) and np.prod(got) > np.prod(expected) and set(expected) <= {*got, 1}:
        advice = " Is a sum or a mean missing?"
    require(got == expected, f"`{name}` has the shape {got}, but should have {expected}.{advice}")


def _same_values(name: str, got: np.ndarray, expected: np.ndarray, hint: str) -> None:
    require(np.isfinite(got).all(), f"`{name}` holds nan or inf. Does an exp overflow, or a log or a division get 0?")
    if _close(got, expected).all():
        return
    require(got.any(), f"`{name}` is zero throughout.")
    require(not _close(-got, expected).all(), f"`{name}` has the wrong sign.")
    if got.ndim > 1 and got.shape[-1] == got.shape[-2]:
        require(not _close(got.mT, expected).all(), f"`{name}` is transposed.")
    factor = np.abs(got).sum() / np.abs(expected).sum()
    if (got.size > 1 or _close(max(factor, 1 / factor) % 1, 0)) and _close(got / factor, expected).all():
        size = f"{factor:.3g} times too large" if factor > 1 else f"{1 / factor:.3g} times too small"
        raise Wrong(f"`{name}` is {size}. Is there a mean for a sum, a sum for a mean, or a factor astray?")
    count = f" in {np.sum(~_close(got, expected))} of its {got.size} values" if got.ndim else ""
    raise Wrong(f"`{name}` is wrong{count}. {hint}".strip())


def _close(got: Any, expected: Any) -> Any:
    return np.isclose(got, expected, rtol=1e-5, atol=1e-6)


def stays_float32(name: str, got: Any) -> None:
    if isinstance(got, dict):
        for key, value in got.items():
            stays_float32(f"{name}[{key!r}]", value)
    elif isinstance(got, np.ndarray):
        require(
            got.dtype == np.float32,
            f"`{name}` is {got.dtype} for float32 inputs, which is slower. Its values are right. `np.zeros` and the "
            "like make float64 unless given a dtype. So do an array of integers, and `np.power` or `np.sqrt` of a "
            "plain number.",
        )


def same_function(student: Any, key: Any, name: str, arguments: tuple, results: tuple[str, ...], hint: str) -> None:
    """A function gives the solution's results, changes no argument, and keeps float32."""

    def outputs(namespace: Any, arguments: Any) -> dict[str, Any]:
        result = call(getattr(namespace, name), *arguments)
        return dict(zip(results, unpack(result, name, *results) if len(results) > 1 else [result], strict=True))

    names = inspect.signature(getattr(key, name)).parameters
    with case(f"{name}({', '.join(map(_shown, names, arguments))})"):
        got = outputs(student, arguments)
        for result, expected in outputs(key, arguments).items():
            same(result, got[result], expected, hint)
        for result, value in outputs(student, map(_as_float32, arguments)).items():
            stays_float32(result, value)


def _shown(name: str, argument: Any) -> str:
    return f"{name} of shape {argument.shape}" if isinstance(argument, np.ndarray) else f"{name}={argument}"


def _as_float32(value: Any) -> Any:
    return value.astype(np.float32) if getattr(value, "dtype", None) == np.float64 else value


def members(module: Any, path: str = "self") -> dict[str, Any]:
    """Every attribute of a module and of its children, by path."""
    found = {}
    for name, member in vars(module).items():
        found[f"{path}.{name}"] = member
        if hasattr(member, "traced_forward"):
            found |= members(member, f"{path}.{name}")
    return found


def parameters(module: Any) -> dict[str, Any]:
    return {path: member for path, member in members(module).items() if type(member).__name__ == "Parameter"}


def twins(student: Any, key: Any, build: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The student's model and the solution's, with the same random parameters in float64."""
    model, solved = build(student), build(key)
    own = parameters(model)
    for seed, (path, parameter) in enumerate(parameters(solved).items(), start=100):
        require(path in own, f"There is no parameter `{path}`. Leave `__init__` as it was given.")
        parameter.data = normal(*parameter.data.shape, seed=seed) / 2
        own[path].data = parameter.data.copy()
    return model, solved


def same_layer(
    student: Any, key: Any, build: Callable[[Any], Any], x: np.ndarray, forward: str = "", backward: str = ""
) -> None:
    """A module gives the solution's results and keeps the contract. `forward` and `backward` are hints."""
    layer, solved = twins(student, key, build)
    expected_y, solved_trace = solved.traced_forward(x)
    dy = normal(*expected_y.shape, seed=1)
    expected_dx, expected_grads = solved.backprop(solved_trace, dy)
    before = members(layer)

    with case(f"x of shape {x.shape}"):
        y, trace = unpack(call(layer.traced_forward, x), "traced_forward", "y", "trace")
        same("y", y, expected_y, forward)
        _unchanged(layer, before, solved, "traced_forward")
        layer.traced_forward(x[::-1].copy())  # another pass, which must not disturb the first

        dx, grads = unpack(call(layer.backprop, trace, dy), "backprop", "dx", "grads")
        _unchanged(layer, before, solved, "backprop")
        same("dx", dx, expected_dx, backward)
        same("grads", grads, expected_grads, backward)
        try:
            dx, grads = layer.backprop(trace, dy.copy())
            same("both", {"dx": dx, "grads": grads}, {"dx": expected_dx, "grads": expected_grads})
        except Exception:
            raise Wrong(
                "A second `backprop` with the same trace goes wrong. Does the first change the trace?"
            ) from None

        for parameter in parameters(layer).values():
            parameter.data = _as_float32(parameter.data)
        y, trace = layer.traced_forward(_as_float32(x))
        for name, value in zip(("y", "dx", "grads"), (y, *layer.backprop(trace, _as_float32(dy))), strict=True):
            stays_float32(name, value)


def _unchanged(layer: Any, before: dict[str, Any], solved: Any, method: str) -> None:
    now = members(layer)
    for path, member in now.items():
        require(
            path in before and before[path] is member,
            f"`{method}` stores `{path}`, which a second use of the layer would overwrite. "
            "What `backprop` needs belongs in the trace, and gradients are returned.",
        )
    for path, parameter in parameters(solved).items():
        require(np.array_equal(now[path].data, parameter.data), f"`{method}` changes `{path}`. Only the optimizer may.")
