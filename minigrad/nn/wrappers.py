"""Modules around one module. A wrapper adds no path segment, so a file loads with it or without it."""

from contextlib import nullcontext
from typing import Any

from minigrad.core import module as contract
from minigrad.core.arguments import child_module, real_number
from minigrad.core.module import Applyer, Module, hand_over, members
from minigrad.core.trees import Grads
from minigrad.errors import ConfigError


class Wrapper(Module):
    """Delegates everything to `self.module`. A subclass overrides the one thing that it changes."""

    __nameless__ = "module"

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
        own = {name.partition(".")[0] for name in members(self)}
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
