"""Modules around one module. A wrapper adds no path segment, so a file loads with it or without it."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

from minigrad.backend.arrays import Array, as_features
from minigrad.core import module as contract
from minigrad.core.arguments import real_number
from minigrad.core.checks import child_module, locate
from minigrad.core.module import Applyer, Module, hand_over
from minigrad.core.parameter import Owned
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError, ShapeError
from minigrad.ops.linear import add


class Wrapper(Module):
    """Delegates everything to `self.module`. A subclass overrides the one thing that it changes."""

    def __init__(self, module: Module) -> None:
        self.module = child_module(self, module)

    def forward(self, x: Any) -> Any:
        return self.module.forward(x)

    def traced_forward(self, x: Any) -> tuple[Any, Any]:
        return self.module.traced_forward(x)

    def backprop(self, trace: Any, dy: Any) -> tuple[Any, Grads]:
        return self.module.backprop(trace, dy)

    def backprop_params(self, trace: Any, dy: Any) -> Grads:
        return self.module.backprop_params(trace, dy)

    def update(self, applyer: Applyer, grads: Grads) -> None:
        own = {name.partition(".")[0] for name, _ in self._members()}
        self.module.update(applyer, {name: grad for name, grad in grads.items() if name not in own})
        hand_over(vars(self), applyer, {name: grad for name, grad in grads.items() if name in own})

    def __getattr__(self, name: str) -> Any:
        if name == "module" or name.startswith("_"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # A new attribute would hide the module's own from view, while that one went on running.
        is_new = "module" in vars(self) and name not in vars(self)
        if (
            is_new
            and (isinstance(value, Module) or hasattr(value, "shape"))
            and name in dict(contract.walk(self.module))
        ):
            raise ConfigError(
                f"{type(self).__name__}'s module has a `{name}` of its own. To replace it, assign to "
                f"`.module.{name}`. To keep both, put the module in an nn.Sequential first."
            )
        super().__setattr__(name, value)

    def __getitem__(self, key: Any) -> Any:
        return self.module[key]  # type: ignore[index]

    def _members(self) -> Iterator[tuple[str, Module | Owned]]:
        return (("" if name == "module" else name, member) for name, member in super()._members())


class LR(Wrapper):
    """Multiply the learning rate of everything inside, decoupled weight decay included. Nested ones multiply.

    It scales the rate and not the gradient, because Adam divides a gradient by its own size: scaling it
    would change nothing.
    """

    def __init__(self, module: Module, multiplier: float) -> None:
        super().__init__(module)
        self.multiplier = real_number(self, "multiplier", multiplier, least=0)

    def update(self, applyer: Applyer, grads: Grads) -> None:
        self.module.update(applyer.scaled(self.multiplier), grads)


class Frozen(Wrapper):
    """Pass `dx` through, but learn nothing.

    With `inference=True` the child also behaves as in inference: no dropout, and running statistics stand still.
    """

    def __init__(self, module: Module, inference: bool = True) -> None:
        super().__init__(module)
        self.inference = inference

    def traced_forward(self, x: Any) -> tuple[Any, Any]:
        with contract.inference(self.module) if self.inference else nullcontext():
            return self.module.traced_forward(x)

    def backprop(self, trace: Any, dy: Any) -> tuple[Any, Grads]:
        with contract.inference(self.module) if self.inference else nullcontext():
            return self.module.backprop(trace, dy)[0], {}

    def backprop_params(self, trace: Any, dy: Any) -> Grads:
        return {}

    def update(self, applyer: Applyer, grads: Grads) -> None:
        pass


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
            raise ShapeError(
                f"{locate(self)} needs its module to return the shape of the shortcut, {skipped.shape}, "
                f"but got shape {y.shape}. Pass `shortcut=` a layer that gives that shape too."
            )
        return add(y, skipped)
