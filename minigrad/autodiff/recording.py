"""How a call of an op gets on the tape, and how its declared backward is run."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy import ndarray

from minigrad.autodiff import kept
from minigrad.autodiff.graph import (
    DIFFERENTIATED,
    FOLLOWED,
    VARIABLE,
    Node,
    Slices,
    accumulate,
    as_array,
    backpropagate,
    clock,
    followed,
    value,
)
from minigrad.autodiff.opaque import Opaque, cause_of, on_arrays, strictly
from minigrad.autodiff.overrides import OVERRIDES
from minigrad.autodiff.tensor import Tensor, made
from minigrad.backend.arrays import ArrayProxy, is_float, together, xp
from minigrad.core.parameter import operand
from minigrad.errors import InputTypeError, UnsupportedError
from minigrad.ops import higher_order  # noqa: F401
from minigrad.ops.indexing import getitem
from minigrad.ops.op import Op
from minigrad.ops.shapes import identity

Function = Callable[..., Any]


def record(op: Op, given: Sequence[Any]) -> Any:
    """Run an op on the arrays inside its arguments, and return Tensors that remember the call."""
    if len(given) < len(op.signature.arguments):
        given = op.signature.complete(given, {})
    args, values, sources, needs_guard = [*given], [*given], 0, False
    for i, arg in enumerate(given):
        if type(arg) is Tensor:
            values[i], sources = arg.data, sources | arg.sources
            needs_guard = needs_guard or arg.node is None or arg.node.name in kept.VIEWS
        elif type(arg) is not float and type(arg) is not int:
            needs_guard = True
            if isinstance(arg, ArrayProxy):
                args[i] = values[i] = arg = operand(arg)
            if isinstance(arg, Tensor):
                values[i], sources = arg.data, sources | arg.sources
    if "cupy" in sys.modules:
        values = together(values)
    y = Op.__call__(op, *values)
    if not op.differentiable and not (sources := sources & FOLLOWED):
        return y
    if not sources:
        return _tensors(y, 0, None)
    y = y if type(y) is ndarray else as_array(y)
    node = OpNode(op, args, values, y, sources)
    if needs_guard and sources & DIFFERENTIATED and op.differentiable:
        node.fingerprints = kept.guard(op, given, args, values, y)
    return made(y, sources, node) if type(y) is ndarray and y.dtype.kind == "f" else _tensors(y, sources, node)


OVERRIDES[Op] = record


def _tensors(y: Any, sources: int, node: Node | None, slot: int = 0) -> Any:
    """Floats become Tensors. Whole numbers and truths have no gradient, and stay plain arrays."""
    if isinstance(y, tuple):
        return tuple([_tensors(item, sources, node, i) for i, item in enumerate(y)])
    y = as_array(y)
    if isinstance(y, ArrayProxy):
        raise UnsupportedError("An op used a Tensor or a Parameter that is not among its arguments. Pass it as one.")
    if is_float(y):
        return made(y, sources, node, slot)
    return made(y, FOLLOWED, node, slot) if sources & FOLLOWED and y is not None else y


class OpNode(Node):
    """One call of an op, with the arrays that went in and came out."""

    __slots__ = ("fingerprints", "values", "y")

    def __init__(self, op: Op, args: list[Any], values: list[Any], y: Any, sources: int = 0) -> None:
        Node.__init__(self, op.name, op, args, len(y) if isinstance(y, tuple) else 1)
        self.values, self.y = values, y
        self.fingerprints: Sequence[tuple[int, bytes]] = ()
        if sources & FOLLOWED and (nodes := followed.get()) is not None:
            nodes.append(self)

    def backward(self, dys: list[Any], needs: list[bool], create_graph: bool) -> Sequence[Any]:
        args, y = self.values, self.y
        if self.fingerprints:
            kept.check(self.maker, args, self.fingerprints, needs)
        if self.maker is getitem and not sources_of([*dys, *self.args]) & FOLLOWED:
            return [Slices(args[0].shape, tuple(args[1:]), dys[0]), *[None] * (len(args) - 1)]
        if create_graph:
            args = [arg if isinstance(arg, Tensor) else array for arg, array in zip(self.args, args, strict=True)]
            y = _tensors(y, sources_of(args), self)
        elif type(dys[0]) is ndarray and not isinstance(y, tuple):
            return self._declared(dys[0], y, args, needs, dys)
        elif Tensor not in map(type, dys):
            return self._gradients(dys, y, args, needs)
        try:
            if self.maker.in_library or not self.maker.backwards:
                return self._gradients(dys, y, args, needs)
            with strictly():
                return self._gradients(dys, y, args, needs)
        except Exception as error:  # code that cannot take Tensors may fail in any way; a real mistake fails again
            if isinstance(self.maker, Opaque):
                raise
            cause = cause_of(error)
        return on_arrays(self.name, cause, partial(self._gradients, needs=needs), dys, y, args)

    def _gradients(self, dys: list[Any], y: Any, args: list[Any], needs: list[bool]) -> Sequence[Any]:
        if not isinstance(y, tuple):
            return self._declared(dys[0], y, args, needs, dys)

        # Results past the op's `outputs`, such as a norm's mean, are saved for its backward, and get a gradient only
        # when that is differentiated in turn. The declared backward knows nothing of that, but the reference does.
        count = self.maker.signature.outputs or len(y)
        main, saved = dys[:count], [None] * count + dys[count:]
        grads: Sequence[Any] = [None] * len(args)
        if any(dy is not None for dy in main):
            given = filled(main, y[:count]) if self.maker.signature.fills_zeros else main
            dy = main[0] if self.maker.signature.outputs == 1 else tuple(given)
            grads = self._declared(dy, y, args, needs, main)
        if any(dy is not None for dy in saved):
            grads = list(map(accumulate, grads, _through_reference(self.maker, args, saved, needs)))
        return grads

    def _declared(self, dy: Any, y: Any, args: list[Any], needs: list[bool], dys: list[Any]) -> list[Any]:
        """What the op's backwards give. For an argument that they leave out, the reference is differentiated."""
        grads, left = [None] * len(args), needs.copy()
        for backward in self.maker.backwards:
            if (i := backward.position) is not None:
                if i < len(needs) and needs[i]:
                    grads[i], left[i] = backward.single(dy, y, args, needs), False
            elif backward.is_needed(needs):
                for i, grad in backward(dy, y, args, needs):
                    grads[i], left[i] = grad, False
        if True not in left:
            return grads
        if isinstance(self.maker, Pair):
            position = left.index(True) + 1
            raise UnsupportedError(f"{self.name} has no derivative with respect to its argument number {position}.")
        return list(map(accumulate, grads, _through_reference(self.maker, args, dys, left)))

    def free(self) -> None:
        self.args, self.values, self.y = (), (), None  # type: ignore[assignment]


def _through_reference(op: Op, args: list[Any], dys: list[Any], needs: list[bool]) -> list[Any]:
    """The gradients of an op's arguments, by running its reference on Tensors."""
    create_graph, since = bool(sources_of([*args, *dys])), next(clock)
    args = [variable(arg) if need else arg for arg, need in zip(args, needs, strict=True)]
    try:
        with strictly():
            y = op.reference(*args)
    except Exception as error:  # code that cannot take Tensors may fail in any way
        raise UnsupportedError(
            f"{op.name} cannot be differentiated here: it declares no backward for this, and its code does not run "
            f"on Tensors. {cause_of(error)}"
        ) from error
    pairs = zip(y if isinstance(y, tuple) else (y,), dys, strict=False)
    seeds = [(y, dy) for y, dy in pairs if isinstance(y, Tensor) and dy is not None]
    variables = {arg for arg, need in zip(args, needs, strict=True) if need}
    found = backpropagate(seeds, variables, since, create_graph=create_graph)
    return [found.get(arg) if need else None for arg, need in zip(args, needs, strict=True)]


def variable(x: Any) -> Tensor:
    """A new Tensor for `x` to differentiate by. If `x` is being differentiated already, it stays connected."""
    if not (isinstance(x, Tensor) and x.sources):
        return made(value(x), VARIABLE)
    return made(x.data, x.sources | VARIABLE, OpNode(identity, [x], [x.data], x.data, x.sources))


def sources_of(args: Sequence[Any]) -> int:
    """What any of the Tensors among `args` was computed from."""
    sources = 0
    for arg in args:
        if isinstance(arg, Tensor):
            sources |= arg.sources
    return sources


def has_gradient(x: Any) -> bool:
    """Whether a walk might ask for the gradient of `x`."""
    return isinstance(x, Tensor) and bool(x.sources & DIFFERENTIATED)


def filled(dys: Sequence[Any], ys: Sequence[Any]) -> list[Any]:
    """The gradients of several outputs, with zeros for those that nothing used."""
    pairs = zip(dys, map(value, ys), strict=True)
    return [xp(y).zeros_like(y) if dy is None and is_float(y) else dy for dy, y in pairs]


class Pair(Op):
    """What `pair` makes: an op whose caller does not see the results that are saved for its backward."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        y, count = super().__call__(*args, **kwargs), self.signature.outputs
        return y if count is None or not isinstance(y, tuple) else y[0] if count == 1 else y[:count]


def is_foreign(op: Op) -> bool:
    """Whether an op is a user's. Then its name says nothing about what it computes."""
    home = getattr(op.reference, "__module__", None) or "numpy"
    return isinstance(op, Pair) or not home.startswith(("minigrad.", "numpy"))


def pair(
    forward: Function,
    *backward: Function,
    name: str | None = None,
    outputs: int | None = None,
    overrides: Function | None = None,
) -> Function:
    """`mg.op` in one call: join a function of arrays and its derivative.

        cube = pair(lambda x: x**3, lambda dy, y, x: dy * 3 * x**2)

    `backward(dy, y, *args)` gets the output's gradient, the output and `forward`'s arguments. It returns the first
    argument's gradient, or a tuple of those of the leading arguments (None for zero). Or give one `backward` for
    each argument, and only those that are needed will run. Broadcasting is undone for you.

    If `forward` returns a tuple, `y` is all of it, and the caller gets the first `outputs` items (by default all);
    `dy` mirrors what the caller got. `overrides` names a NumPy function that should run this pair on Tensors.
    """
    if not backward or not all(map(callable, (forward, *backward))):
        raise InputTypeError("`pair` takes a forward function and at least one backward function.")
    joined = Pair(_by_position(forward), name or getattr(forward, "__name__", "pair"), outputs=outputs)
    for i, function in enumerate(backward):
        joined.backward(_by_position(function), of=i if len(backward) > 1 else None)
    if overrides is not None:
        OVERRIDES[overrides] = joined
    return joined


def _by_position(function: Function) -> Function:
    """Hides the names of the parameters, which mean nothing to a pair."""
    return lambda *args: function(*args)
