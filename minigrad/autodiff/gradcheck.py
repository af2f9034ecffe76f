"""Checking a module's `backprop` against the definition of a derivative.

For a random dy, the number L = Σ dy · y depends on the input and the parameters, and `backprop` claims to return
its gradient. Moving one of them a small step h along a direction v puts that claim to the test:

    Σ gradient · v  ≈  (L(at + h · v) − L(at − h · v)) / 2h
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad import random
from minigrad.backend.arrays import Array, beside, is_float, on_gpu, to_numpy, xp
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Owned, Parameter
from minigrad.core.printing import heading
from minigrad.core.trees import BRANCHES, flatten, unflatten
from minigrad.errors import ConfigError, GradientError, InputTypeError

# A step that crosses a kink, such as ReLU's, misleads. So smaller ones are tried before a gradient is blamed.
STEPS = (1e-5, 1e-6, 1e-7, 1e-8)
ROUNDING = 200 * np.finfo(np.float64).eps  # the relative error that a forward pass may gather


def gradcheck(module: Module, x: Any, *, rtol: float = 1e-4, samples: int = 128) -> bool:
    """Return True if `backprop` agrees with finite differences at `x`, or raise a GradientError that names the fault.

    Every floating-point input and every parameter that is not frozen is checked, in float64: entry by entry, or at
    `samples` entries where it has more, and then as a whole along a random direction. In a tuple, an input whose
    gradient is None is taken for a mask. The module, its buffers and the random stream are left as they were.
    """
    if not isinstance(module, Module):
        raise InputTypeError(f"gradcheck takes a module and an input for it, but got {module!r}.")
    if not 0 <= rtol < 1 or samples < 0:
        raise ConfigError(f"gradcheck needs 0 <= rtol < 1 and samples >= 0, not rtol={rtol} and samples={samples}.")
    rng = np.random.default_rng(0)
    with _in_float64(module):
        probe = _Probe(module, x if isinstance(x, tuple) or on_gpu(x) else np.asarray(x), rng)
        faults = [fault for claim in probe.claims() if (fault := _judge(probe, *claim, rng, rtol, samples))]
    if not module.parameters() and not _floats(probe.x):
        raise InputTypeError(f"There is nothing to check: {heading(module)} has no parameters, and x holds no floats.")
    if faults:
        raise GradientError(f"The backprop of {heading(module)} is wrong.\n" + "\n".join(faults))
    return True


class _Probe:
    """L as a function of the arrays in `x` and in the module, which the caller moves in place."""

    def __init__(self, module: Module, x: Any, rng: np.random.Generator) -> None:
        self.module, self.x = module, _map_floats(lambda array: array.astype(np.float64), x)
        self.stream = random.get_state()
        self.buffers = [(buffer, buffer.data) for buffer in module.buffers().values()]
        self.y = self.outputs()
        if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(self.y, self.outputs(), strict=True)):
            raise GradientError(f"{heading(module)} gave two outputs for one input. Draw its noise from mg.random.")
        y, trace = self._run()
        # An infinite output, such as a masked score, has no slope and so gets no weight in L.
        dy = _map_floats(lambda y: beside(rng.standard_normal(y.shape), y) * ~xp(y).isinf(y), y, keep_others=False)
        self.dy = [to_numpy(array).copy() for array in _floats(dy)]
        result = module.backprop(trace, dy)
        if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], BRANCHES):
            raise GradientError(f"The backprop of {heading(module)} must return (dx, a dict of gradients).")
        self.dx, self.grads = result
        size = (
            sum(np.sum((dy * np.where(np.isfinite(y), y, 0)) ** 2) for dy, y in zip(self.dy, self.y, strict=True))
            ** 0.5
        )
        self.noise = ROUNDING * size / STEPS[0]

    def _run(self) -> tuple[Any, Any]:
        """One training pass. Each starts from the same buffers and draws the same random numbers."""
        for buffer, data in self.buffers:
            buffer.data = data.copy()
        with random.replay(self.stream):
            return self.module.traced_forward(_map_floats(lambda array: array.copy(), self.x))

    def outputs(self) -> list[Array]:
        return [to_numpy(array).copy() for array in _floats(self._run()[0])]

    def rise(self, array: Array, move: Array) -> float:
        """L(array + move) − L(array), subtracted output by output to keep the digits."""
        start = array.copy()
        array += beside(move, array)
        moved = self.outputs()
        array[...] = start
        changed = [
            (dy[new != y], new[new != y], y[new != y]) for dy, new, y in zip(self.dy, moved, self.y, strict=True)
        ]
        return float(sum(np.sum(dy * (new - y)) for dy, new, y in changed))

    def claims(self) -> Iterator[tuple[str, Array, Array | None]]:
        """Each array to check: its name, itself, and the gradient that `backprop` gave it."""
        yield from _input_claims("x", self.x, self.dx)
        paths = {path: member for path, member in walk(self.module) if isinstance(member, Parameter)}
        grads = flatten(self.grads)
        for path, grad in grads.items():
            if path not in paths:
                raise GradientError(f"There is a gradient for {path!r}, but the parameters are {list(paths)}.")
            _check_shape(path, grad, paths[path].data)
        stepped = _Stepped()
        self.module.update(stepped, unflatten({path: parameter.data * 0 for path, parameter in paths.items()}))
        for name, parameter in self.module.parameters().items():
            uses = [path for path, member in paths.items() if member is parameter]
            given = [to_numpy(grads[path]) for path in uses if path in grads]
            if len(given) == len(uses) or stepped.counts[id(parameter)] >= len(uses):
                yield name, parameter.data, np.sum(given, 0) if given else None


class _Stepped:
    """An applyer that only counts. A parameter that `update` does not hand to it is frozen."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()

    def apply(self, parameter: Parameter, grad: Array) -> None:
        self.counts[id(parameter)] += 1

    def scaled(self, multiplier: float) -> "_Stepped":
        return self


def _input_claims(name: str, x: Any, dx: Any) -> Iterator[tuple[str, Array, Array | None]]:
    if is_float(x):
        if dx is not None:
            _check_shape(name, dx, x)
        yield name, x, None if dx is None else to_numpy(dx)
    elif isinstance(x, tuple):
        if dx is None:
            dx = (None,) * len(x)
        if not isinstance(dx, tuple | list) or len(dx) != len(x):
            raise GradientError(f"The gradient of {name} must be a tuple of {len(x)}, as {name} is.")
        for index, (item, gradient) in enumerate(zip(x, dx, strict=True)):
            if gradient is not None:
                yield from _input_claims(f"{name}[{index}]", item, gradient)


def _check_shape(name: str, gradient: Any, array: Array) -> None:
    shape = getattr(gradient, "shape", () if isinstance(gradient, float) else None)
    if shape != array.shape:
        got = f"is a {type(gradient).__name__}" if shape is None else f"has shape {shape}"
        raise GradientError(f"The gradient of {name} {got}, but {name} has shape {array.shape}.")


def _judge(
    probe: _Probe, name: str, array: Array, gradient: Array | None, rng: np.random.Generator, rtol: float, samples: int
) -> str | None:
    """What is wrong with one gradient, if anything."""
    for where, direction in _directions(array.shape, rng, samples):
        claimed = 0.0 if gradient is None else float(np.sum(gradient[direction != 0] * direction[direction != 0]))
        slopes = []
        for step in STEPS:
            up, down = probe.rise(array, step * direction) / step, -probe.rise(array, -step * direction) / step
            slopes.append((up, down))
            if abs(claimed - (up + down) / 2) <= rtol * abs(up + down) / 2 + probe.noise:
                break
        else:
            up, down = slopes[0]
            said = "None" if gradient is None else f"{claimed:.8g}"
            fault = f"The gradient of {name} is {said} {where}, but finite differences give {(up + down) / 2:.8g}."
            return fault + _excuse(probe, up, down)
    return None


def _excuse(probe: _Probe, up: float, down: float) -> str:
    """A reason why the finite differences may be at fault, and not the gradient."""
    if any(y.dtype != np.float64 for y in probe.y):
        return " The output is not float64, which is too coarse for this check: compute in the dtype of x."
    if abs(up - down) > 0.01 * (abs(up) + abs(down)) + probe.noise:
        return f" The slope jumps here, from {down:.4g} to {up:.4g}: if x sits on a kink or a tie, try a random x."
    return ""


def _directions(shape: tuple[int, ...], rng: np.random.Generator, samples: int) -> Iterator[tuple[str, Array]]:
    size = int(np.prod(shape))
    for entry in np.sort(rng.permutation(size)[:samples]):
        direction = np.zeros(shape)
        direction.flat[entry] = 1
        yield f"at {list(map(int, np.unravel_index(entry, shape)))}", direction
    if size > samples:
        direction = rng.standard_normal(shape)
        yield "along a random direction", direction / np.linalg.norm(direction)


@contextmanager
def _in_float64(module: Module) -> Iterator[None]:
    """Lend the module float64 copies of its arrays, and then give it back the very arrays that it had."""
    originals = [(member, member.data) for _, member in walk(module) if isinstance(member, Owned)]
    try:
        for owned, data in originals:
            owned.data = data.astype(np.float64 if is_float(data) else data.dtype)
        yield
    finally:
        for owned, data in originals:
            owned.data = data


def _floats(tree: Any) -> list[Array]:
    return [leaf for leaf in flatten([tree]).values() if is_float(leaf)]


def _map_floats(change: Callable[[Array], Array], tree: Any, keep_others: bool = True) -> Any:
    """`tree` with each floating-point array changed. Other leaves stay, or become None."""
    if not isinstance(tree, tuple | list):
        return change(tree) if is_float(tree) else tree if keep_others else None
    items = [_map_floats(change, item, keep_others) for item in tree]
    if not keep_others and all(item is None for item in items):
        return None
    return getattr(tree, "_make", type(tree))(items)
