"""Checking a module's `backprop` against the definition of a derivative.

For a random dy, the number L = Σ dy · y depends on the input and the parameters, and `backprop` claims to return
its gradient. Moving one of them a small step h along a direction v puts that claim to the test:

    Σ gradient · v  ≈  (L(at + h · v) − L(at − h · v)) / 2h
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigrad.autodiff.gradcheck.arrays import copied, floats, is_array, item_name, items, random_gradient
from minigrad.autodiff.gradcheck.subjects import Subject
from minigrad.backend.arrays import Array, beside, is_float, to_numpy
from minigrad.core.inspection import Snapshot
from minigrad.core.module import walk
from minigrad.core.parameter import Parameter, substituted
from minigrad.core.trees import BRANCHES, flatten, unflatten
from minigrad.errors import GradientError

# A step that crosses a kink, such as ReLU's, misleads. So smaller ones are tried before a gradient is blamed.
STEPS = (1e-5, 1e-6, 1e-7, 1e-8)
ROUNDING = 200 * np.finfo(np.float64).eps  # the relative error that a forward pass may gather

Claim = tuple[str, Array, Array | None]  # an array's name, the array, and the gradient that `backprop` gave it


def wrong_gradients(probe: "Probe", rtol: float, samples: int) -> list[str]:
    """A sentence for each gradient that disagrees with finite differences."""
    return [fault for claim in probe.claims if (fault := _judge(probe, *claim, probe.rng, rtol, samples))]


class Probe:
    """L as a function of the arrays in `x` and in the module, which the caller moves in place."""

    def __init__(self, subject: Subject, least_noise: float = 0.0) -> None:
        self.subject, self.module, self.rng = subject, subject.module, np.random.default_rng(0)
        self.start = Snapshot(self.module.buffers().values())
        self.y = self.outputs()
        with self.start.replay():
            y, trace = self.module.traced_forward(copied(subject.x))
            self.dy = random_gradient(y, self.rng)
            dx, grads = self.module.backprop(trace, copied(self.dy))
        self.claims = [*_input_claims(subject.x_name, subject.x, dx), *self._parameter_claims(flatten(grads))]
        self.weights = [to_numpy(array).copy() for array in floats(self.dy)]
        terms = (dy * np.where(np.isfinite(y), y, 0) for dy, y in zip(self.weights, self.y, strict=True))
        self.noise = max(least_noise, ROUNDING * sum(np.sum(term**2) for term in terms) ** 0.5 / STEPS[0])

    def arrays(self) -> dict[str, Array]:
        """The arrays whose gradients are checked, by name."""
        return {name: array for name, array, _ in self.claims}

    def outputs(self) -> list[Array]:
        """One training pass. Each starts from the same buffers and draws the same random numbers."""
        with self.start.replay():
            y = self.module.traced_forward(copied(self.subject.x))[0]
        return [to_numpy(array).copy() for array in floats(y)]

    def rise(self, array: Array, move: Array) -> float:
        """L(array + move) − L(array), subtracted output by output to keep the digits."""
        start = array.copy()
        array += beside(move, array)
        moved = self.outputs()
        array[...] = start
        rise = 0.0
        for dy, new, y in zip(self.weights, moved, self.y, strict=True):
            changed = new != y
            rise += float(np.sum(dy[changed] * (new[changed] - y[changed])))
        return rise

    def _parameter_claims(self, grads: dict[str, Any]) -> Iterator[Claim]:
        paths = {path: member for path, member in walk(self.module) if isinstance(member, Parameter)}
        for path, grad in grads.items():
            if path not in paths:
                raise GradientError(
                    f"There is a gradient for {path!r}, but the parameters are {list(paths)}. "
                    "Name the keys of `grads` after the attributes."
                )
            _check_shape(path, grad, paths[path].data)
        stepped = _Stepped()
        with substituted({parameter: parameter.data.copy() for parameter in paths.values()}):  # `update` may clip them
            self.module.update(stepped, unflatten({path: parameter.data * 0 for path, parameter in paths.items()}))
        for name, parameter in self.module.parameters().items():
            uses = [path for path, member in paths.items() if member is parameter]
            given = [to_numpy(grads[path]) for path in uses if path in grads]
            if not parameter.frozen and (len(given) == len(uses) or stepped.counts[id(parameter)] >= len(uses)):
                yield name, parameter.data, np.sum(given, 0) if given else None


class _Stepped:
    """An applyer that only counts. A parameter that `update` does not hand to it is frozen."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()

    def apply(self, parameter: Parameter, grad: Array) -> None:
        self.counts[id(parameter)] += 1

    def scaled(self, multiplier: float) -> "_Stepped":
        return self


def _input_claims(name: str, x: Any, dx: Any) -> Iterator[Claim]:
    if is_array(x) and is_float(x):
        if dx is not None:
            _check_shape(name, dx, x)
        yield name, x, None if dx is None else to_numpy(dx)
    elif isinstance(x, BRANCHES):
        if isinstance(x, dict) and not isinstance(dx, dict | None):
            raise GradientError(f"The gradient of {name} must be a dict, as {name} is.")
        if not isinstance(x, dict) and dx is not None and (not isinstance(dx, tuple | list) or len(dx) != len(x)):
            raise GradientError(f"The gradient of {name} must be a tuple of {len(x)}, as {name} is.")
        gradients = dict(items(dx or ()))
        for key, item in items(x):
            if gradients.get(key) is not None:
                yield from _input_claims(item_name(name, key), item, gradients[key])


def _check_shape(name: str, gradient: Any, array: Array) -> None:
    shape = getattr(gradient, "shape", () if isinstance(gradient, float) else None)
    if shape != array.shape:
        got = f"is a {type(gradient).__name__}" if shape is None else f"has shape {shape}"
        raise GradientError(
            f"The gradient of {name} {got}, but {name} has shape {array.shape}. A gradient has the shape of its array: "
            "sum over the axes that were broadcast, such as the batch, and check the transposes."
        )


def _judge(
    probe: Probe, name: str, array: Array, gradient: Array | None, rng: np.random.Generator, rtol: float, samples: int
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
            return fault + (_excuse(probe, up, down) or _likely_cause(name, gradient, claimed, (up + down) / 2))
    return None


def _excuse(probe: Probe, up: float, down: float) -> str:
    """A reason why the finite differences may be at fault, and not the gradient."""
    if any(y.dtype != np.float64 for y in probe.y):
        return (
            " The output is not float64, which is too coarse for this check: compute in the dtype of x. "
            "If a function uses a model, pass that among its arguments, as in `gradcheck(f, (model, x))`."
        )
    if abs(up - down) > 0.01 * (abs(up) + abs(down)) + probe.noise:
        return f" The slope jumps here, from {down:.4g} to {up:.4g}: if x sits on a kink or a tie, try a random x."
    return ""


def _likely_cause(name: str, gradient: Array | None, claimed: float, slope: float) -> str:
    if gradient is None:
        return f" The output depends on {name}, so return its gradient: dx first, and a parameter's in `grads`."
    if not claimed or not slope or not np.isfinite(claimed / slope):
        return ""
    if abs(claimed / slope + 1) < 1e-4:
        return " The sign is wrong."
    for ratio, how in (claimed / slope, "large"), (slope / claimed, "small"):
        if 1.5 < ratio < 1000 and abs(ratio - round(ratio)) < 1e-5 * ratio:
            return f" It is {round(ratio)} times too {how}: look for a lost factor, or a mean and a sum mixed up."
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
