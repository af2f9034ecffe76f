"""An op, declared once: its reference, its backward, what that keeps, its kernels and its FLOPs."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, overload

from numpy import ndarray

from minigrad.backend import choice
from minigrad.backend.arrays import ArrayProxy
from minigrad.backend.kernels import backend_for, kernels
from minigrad.errors import ConfigError
from minigrad.ops.signatures import Backward, Signature

F = TypeVar("F", bound=Callable[..., Any])

OPS: dict[str, "Op"] = {}  # the library's own, by name


class Op:
    """A function of arrays. Given arrays it runs a kernel or the reference; given Tensors it records itself."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = self.signature.complete(args, kwargs)
        for arg in args:
            if isinstance(arg, ArrayProxy):
                return arg.__op__(self, args)
        backend = choice.override.get() or choice.default or choice.get_backend()
        if "cupy" in sys.modules and (backend != "numpy" or type(args[0]) not in (ndarray, dict)):
            backend = backend_for(args, backend)
        if backend != "numpy":
            kernel = self.kernels.get(backend) or (self.in_library and kernels(backend).get(self.name))
            if kernel and (y := kernel(*args)) is not NotImplemented:
                return y
        return self.reference(*args)

    def __init__(
        self,
        reference: Callable[..., Any],
        name: str | None = None,
        returns: tuple[str, ...] = (),
        outputs: int | None = None,
        differentiable: bool = True,
        arguments: list[str] | None = None,  # their names, where the reference has no signature
    ) -> None:
        self.name = name or getattr(reference, "__name__", "op")
        self.signature = Signature(self.name, reference, returns, outputs, arguments)
        self.reference = self.signature.positional(reference)
        self.differentiable = differentiable
        self.backwards: list[Backward] = []
        self.kernels: dict[str, Callable[..., Any]] = {}
        self.count_flops: Callable[..., int] | None = None
        self.in_library = False  # then `kernels/` may have a kernel of its name

    def backward(self, function: Any = None, *, of: str | int | None = None) -> Any:
        """Declare the gradients of the leading arguments, or of those that `of` names, as in `of="x weight"`.

        `function(dy, y, *args)` takes the output's gradient, the output and the arguments. It may instead name only
        what it needs, as in `(dy, x)`, and then no more than that is kept for it.
        """
        if function is None:
            return functools.partial(self.backward, of=of)
        self.backwards = [*(old for old in self.backwards if old.of != of), Backward(self.signature, function, of)]
        return function

    def kernel(self, backend: str) -> Callable[[F], F]:
        """Declare what runs in place of the reference on "cpu" or "cuda". It may decline by `NotImplemented`."""
        if backend not in ("cpu", "cuda"):
            raise ConfigError(f'A kernel is for "cpu" or "cuda", as in @{self.name}.kernel("cpu"), not {backend!r}.')

        def declare(function: F) -> F:
            self.kernels[backend] = self.signature.positional(function)
            return function

        return declare

    def flops(self, function: F) -> F:
        """Declare `function(y, *args)`: the floating-point operations of one call, two for each multiply-add."""
        self.count_flops = self.signature.positional(function)
        return function

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __deepcopy__(self, memo: Any) -> "Op":
        return self


@overload
def op(reference: Callable[..., Any], /) -> Op: ...
@overload
def op(
    *, name: str | None = ..., returns: str = ..., outputs: int | None = ..., differentiable: bool = ...
) -> Callable[[Any], Op]: ...
def op(
    reference: Any = None,
    /,
    *,
    name: str | None = None,
    returns: str = "",
    outputs: int | None = None,
    differentiable: bool = True,
) -> Any:
    """Declare a function of arrays as an op. Without a `backward`, the tape differentiates the function itself.

        @mg.op
        def softsign(x): return x / (1 + abs(x))

        @softsign.backward
        def _(dy, x): return dy / (1 + abs(x)) ** 2

        @softsign.kernel("cpu")
        def _(x): ...

    If it returns a tuple, `returns` names the items, as in "y mean". The first `outputs` of them get a gradient in
    `backward`, and the others are there for it to keep. The result of an op that is not `differentiable` is a constant.
    """
    if reference is None:
        return functools.partial(op, name=name, returns=returns, outputs=outputs, differentiable=differentiable)
    declared = Op(reference, name, tuple(returns.split()), outputs, differentiable)
    functools.update_wrapper(declared, reference, updated=())
    if str(getattr(reference, "__module__", "")).startswith("minigrad."):
        declared.in_library = True
        assert OPS.setdefault(declared.name, declared) is declared, f"two ops are named {declared.name}"
    return declared
