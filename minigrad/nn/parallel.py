"""Branches side by side: where a value is used several times, its gradients add."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

from minigrad.backend.arrays import Array, as_features, xp
from minigrad.core.arguments import axis_number, child_module, one_of
from minigrad.core.checks import find_axis
from minigrad.core.module import Module
from minigrad.core.printing import layer_error
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError, ShapeError
from minigrad.nn.parts import adopt, as_gradient
from minigrad.nn.wrappers import Wrapper
from minigrad.ops.linear import add
from minigrad.ops.shapes import split
from minigrad.ops.windows import Sizes


class ResidualTrace(NamedTuple):
    branch: Any
    shortcut: Any  # None without a projection


class Residual(Wrapper):
    """Add a module's output to its input, or to a projection of the input where the shape changes.

        y = module(x) + shortcut(x)         dx = dmodule(dy) + dshortcut(dy)

    The projection's parameters are under `shortcut`.
    """

    def __init__(self, module: Module, shortcut: Module | None = None) -> None:
        super().__init__(module)
        self.shortcut = None if shortcut is None else child_module(self, shortcut)

    def forward(self, x: Array) -> Array:
        return self._join(self.module.forward(x), x if self.shortcut is None else self.shortcut.forward(x))

    def traced_forward(self, x: Array) -> tuple[Array, ResidualTrace]:
        y, branch = self.module.traced_forward(x)
        skipped, shortcut = (x, None) if self.shortcut is None else self.shortcut.traced_forward(x)
        return self._join(y, skipped), ResidualTrace(branch, shortcut)

    def backprop(self, trace: ResidualTrace, dy: Array) -> tuple[Array | None, Grads]:
        dx, grads = self.module.backprop(trace.branch, dy)
        if self.shortcut is not None:
            dy, shortcut_grads = self.shortcut.backprop(trace.shortcut, dy)
            grads = {**grads, "shortcut": shortcut_grads} if shortcut_grads else grads
        if dx is None or dy is None:
            return dy if dx is None else dx, grads
        return add(dx, as_features(dy, dx)), grads

    def _join(self, y: Array, skipped: Array) -> Array:
        y = as_features(y)
        skipped = as_features(skipped, y)
        if y.shape != skipped.shape:
            raise layer_error(
                ShapeError,
                self,
                f"needs its module to return the shape of the shortcut, {skipped.shape}, "
                f"but got shape {y.shape}. Pass `shortcut=` a layer that gives that shape too.",
            )
        return add(y, skipped)


class ParallelTrace(NamedTuple):
    branches: dict[str, Any]  # each branch's own trace, by its name
    shapes: list[Sizes]  # of the branches' outputs
    y_shape: Sizes
    like: Array  # empty: it only remembers the dtype and the device


class Parallel(Module):
    """Give x to every branch, and join their outputs by "sum" or by "concat" along `dim`.

    Each branch gets all of dy, or its own slice of it, and dx is the sum of the branches' dx. Branches are
    numbered or named, as in `Sequential`. `dim` defaults to the last axis, but images must say: 1 for channels.
    """

    def __init__(
        self, *branches: Module | Mapping[str, Module], join: str = "sum", dim: int | None = None, **named: Module
    ) -> None:
        self.join = one_of(self, "join", join, ("sum", "concat"))
        self.dim = None if dim is None else axis_number(self, "dim", dim)
        if join == "sum" and dim is not None:
            raise ConfigError('Parallel has no use for `dim` in a sum. To concatenate, pass join="concat" too.')
        adopt(self, branches, named)
        if not self._branches():
            raise ConfigError("Parallel needs at least one branch.")

    def forward(self, x: Any) -> Array:
        return self._joined([as_features(branch.forward(x)) for branch in self._branches().values()])

    def traced_forward(self, x: Any) -> tuple[Array, ParallelTrace]:
        outputs, traces = [], {}
        for name, branch in self._branches().items():
            output, traces[name] = branch.traced_forward(x)
            outputs.append(as_features(output))
        y = self._joined(outputs)
        return y, ParallelTrace(traces, [output.shape for output in outputs], y.shape, xp(y).empty(0, y.dtype))

    def backprop(self, trace: ParallelTrace, dy: Array) -> tuple[Any, Grads]:
        dx, grads = None, {}
        for (name, branch), share in self._shares(trace, dy):
            through_branch, grads[name] = branch.backprop(trace.branches[name], share)
            dx = _sum_of_gradients(dx, through_branch)
        return dx, {name: found for name, found in grads.items() if found}

    def backprop_params(self, trace: ParallelTrace, dy: Array) -> Grads:
        shares = self._shares(trace, dy)
        grads = {name: branch.backprop_params(trace.branches[name], share) for (name, branch), share in shares}
        return {name: found for name, found in grads.items() if found}

    def _branches(self) -> dict[str, Module]:
        return {name: branch for name, branch in vars(self).items() if isinstance(branch, Module)}

    def _axis(self, y: Array) -> int:
        if self.dim is None and y.ndim > 3:
            raise layer_error(
                ShapeError, self, f"needs `dim` to concatenate shape {y.shape}. For channels, pass dim=1."
            )
        return find_axis(self, -1 if self.dim is None else self.dim, y)

    def _joined(self, outputs: list[Array]) -> Array:
        # A branch without parameters returns the dtype and the device of x, which may not be the model's.
        like = outputs[0]
        if len({(type(y), y.dtype) for y in outputs}) > 1:
            like = next((parameter.data for parameter in self.parameters().values()), like)
        outputs = [as_features(y, like) for y in outputs]
        free = None if self.join == "sum" else self._axis(outputs[0])
        if len({tuple(None if axis == free else size for axis, size in enumerate(y.shape)) for y in outputs}) > 1:
            shapes = ", ".join(f"{y.shape} from {name!r}" for name, y in zip(self._branches(), outputs, strict=True))
            apart = "" if free is None else f" apart from axis {free}"
            raise layer_error(ShapeError, self, f"needs its branches to return one shape{apart}, but got {shapes}.")
        return reduce(add, outputs) if free is None else xp(outputs[0]).concatenate(outputs, free)

    def _shares(self, trace: ParallelTrace, dy: Array) -> list[tuple[tuple[str, Module], Array]]:
        """Each branch, with the gradient of its output."""
        dy = as_gradient(self, dy, trace.like, trace.y_shape)
        shares = (dy,) * len(trace.shapes)
        if self.join == "concat":
            axis = self._axis(dy)
            shares = split(dy, [shape[axis] for shape in trace.shapes], axis)
        return list(zip(self._branches().items(), shares, strict=True))


def _sum_of_gradients(a: Any, b: Any) -> Any:
    """a + b, where each is an array, None for no gradient, or a tuple of those."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, tuple):
        return tuple(map(_sum_of_gradients, a, b))
    return add(a, as_features(b, a))
