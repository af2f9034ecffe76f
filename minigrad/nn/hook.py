"""Looking at what goes through a layer, on the way forward and on the way back."""

from collections.abc import Callable
from typing import Any, TypeAlias

from minigrad.core.module import Module
from minigrad.core.printing import layer_error
from minigrad.core.trees import Grads, leaves
from minigrad.errors import InputTypeError, ShapeError, UnsupportedError
from minigrad.nn.wrappers import Wrapper

Listener: TypeAlias = Callable[[Module, Any, Any], Any]


class Hook(Wrapper):
    """Call `forward(module, x, y)` after a module's forward pass, and `backward(module, dx, dy)` after `backprop`.

    A function that returns None changes nothing. What `backward` returns takes the place of dx. What `forward` returns
    takes the place of y, but only in inference, since nothing says what its gradient is.
    """

    def __init__(self, module: Module, forward: Listener | None = None, backward: Listener | None = None) -> None:
        super().__init__(module)
        for name, given in (("forward", forward), ("backward", backward)):
            if given is not None and (isinstance(given, Module) or not callable(given)):
                raise InputTypeError(f"Hook needs {name} to be a function of three arguments, not {given!r}.")
        self.on_forward, self.on_backward = forward, backward
        self.__overheard__ = forward is not None  # so a tape gives it Tensors, from which a loss may be computed

    def forward(self, x: Any) -> Any:
        return self._heard(self.on_forward, x, y := self.module.forward(x), y)

    def traced_forward(self, x: Any) -> tuple[Any, Any]:
        y, trace = self.module.traced_forward(x)
        if self._heard(self.on_forward, x, y, y) is not y:
            problem = "cannot train on what its forward function returned. Return None, or write the change as a layer."
            raise layer_error(UnsupportedError, self, problem)
        return y, trace

    def backprop(self, trace: Any, dy: Any) -> tuple[Any, Grads]:
        dx, grads = self.module.backprop(trace, dy)
        new = self._heard(self.on_backward, dx, dy, dx)
        if new is not dx and _shapes(new) != _shapes(dx):
            problem = f"needs its backward function to return None or the shapes of dx, {_shapes(dx)}: {_shapes(new)}."
            raise layer_error(ShapeError, self, problem)
        return new, grads

    def _heard(self, listener: Listener | None, first: Any, second: Any, default: Any) -> Any:
        answer = None if listener is None else listener(self.module, first, second)
        return default if answer is None else answer


def _shapes(tree: Any) -> list[Any]:
    return [getattr(leaf, "shape", None) for leaf in leaves(tree)]
