"""The rules of the contract that finite differences cannot see. Each failure gives the rule and the repair."""

from collections.abc import Container, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NoReturn

import numpy as np

from minigrad import random
from minigrad.autodiff.gradcheck.arrays import copied, first_difference, floats, map_arrays, on_host, random_gradient
from minigrad.autodiff.gradcheck.subjects import FunctionModule, LossModule, Subject
from minigrad.autodiff.graph import value
from minigrad.backend.arrays import Array, beside, is_float, xp
from minigrad.core.guards import is_users
from minigrad.core.inspection import Call, Snapshot, watch
from minigrad.core.module import inference, walk
from minigrad.core.parameter import substituted
from minigrad.core.printing import add_path, heading
from minigrad.core.trees import BRANCHES, flatten, map_leaves
from minigrad.errors import GradientError, InputTypeError

_NEW_ARRAY = "Make a new array: write `{0} = {0} * 2` and not `{0} *= 2`, or start with `{0} = {0}.copy()`."
_WRITES = {
    "input": "writes into {name}, which belongs to the caller and may be in another layer's trace. " + _NEW_ARRAY,
    "dy": "writes into {name}, which another layer may still need, as in a residual block. " + _NEW_ARRAY,
    "output": "writes into the output {name}, which the next layer may have kept. Make a new array.",
    "trace": "writes into the {name}, so it cannot be used again. Make a new array.",
    "parameter": "changes the parameter {name}. Only the optimizer does that: return the gradient in `grads`.",
    "buffer": "changes the buffer {name}. Buffers move only in `traced_forward`, under `if self.training:`.",
}


def check_contract(subject: Subject) -> None:
    """Raise a GradientError for the first rule that is broken: in the user's layers inside, and then in the whole."""
    for inner, training in _layers_inside(subject):
        with nullcontext() if training else inference(inner.module):
            try:
                _Contract(inner).check()
            except GradientError as error:
                add_path(error, walk(subject.module))
                raise
    _Contract(subject).check()


class _Contract:
    """The rules, tried on one module. Every pass starts from the same buffers and draws the same random numbers."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.module = subject, subject.module
        self.start = Snapshot(self.module.buffers().values())
        self.rng = np.random.default_rng(0)

    def check(self) -> None:
        with self.start.replay():
            x = copied(self.subject.x)
            with self.leaving_alone("traced_forward", input=x):
                y, trace = self.module.traced_forward(x)
            if not floats(y) or not (self.module.parameters() or floats(x)):
                lack = "has no parameters, and x holds no floats" if floats(y) else "returns no array of floats"
                raise InputTypeError(f"There is nothing to check: {self.subject.title} {lack}.")
            self.check_backprop(x, y, trace, random_gradient(y, self.rng))
        self.check_repeatable()
        self.check_inference()

    def check_backprop(self, x: Any, y: Any, trace: Any, dy: Any) -> None:
        kept = {"dy": dy, "input": x, "output": y, "trace": trace, "buffer": None}
        with self.leaving_alone("backprop", **kept):
            stream, result = random.get_state(), self.module.backprop(trace, dy)
        if not isinstance(result[1], BRANCHES):
            self.fail("backprop", "must return (dx, a dict of gradients). Without parameters, write `return dx, {}`.")
        if random.get_state() != stream:
            self.fail("backprop", "draws random numbers, which are not the forward pass's. Keep those in the trace.")
        first, outputs = _gradients(*result), on_host("y", y)

        if not self.gives_again(first, trace, dy):
            self.fail(
                "backprop",
                "gives other gradients when it is called again with the same trace. It must change nothing: "
                "return new gradients, and do not add them up on `self` or use up the trace.",
            )
        with self.leaving_alone("backprop_params", **kept):
            grads = self.module.backprop_params(trace, dy)
        frozen = {path for path, member in walk(self.module) if getattr(member, "frozen", False) is True}
        if name := first_difference(_gradients(None, result[1], frozen), _gradients(None, grads, frozen)):
            self.fail(
                "backprop_params",
                f"disagrees with `backprop` about {name}. It returns the same `grads`, and only skips dx. "
                "Mend it, or delete it: the default calls `backprop`.",
            )

        for other in _other_inputs(x, self.rng):
            before = dict(vars(self.module))
            self.run_on(other)
            if first_difference(outputs | first, on_host("y", y) | _gradients(*result), exact=True):
                self.fail(
                    "traced_forward or backprop",
                    "returns an array that a later call overwrites. Allocate a new one in every call.",
                )
            if not self.gives_again(first, trace, dy):
                moved = [f"`self.{name}`" for name, item in vars(self.module).items() if before.get(name) is not item]
                self.fail(
                    "backprop",
                    f"gives other gradients once the layer has run on another input, so it reads what the last pass "
                    f"left in {', '.join(moved) or '`self` or a global'}. A layer may run twice before the way back "
                    "begins: return what `backprop` needs in the trace, and never keep it on `self`.",
                )

    def check_repeatable(self) -> None:
        outputs = []
        for _ in range(2):
            with self.start.replay():
                outputs.append(on_host("y", self.module.traced_forward(copied(self.subject.x))[0]))
        if first_difference(outputs[0], outputs[1], exact=True):
            raise GradientError(
                f"{self.subject.title} gave two outputs for one input. "
                "Draw its noise from mg.random, and keep its state in an mg.Buffer."
            )

    def check_inference(self) -> None:
        x = copied(self.subject.x)
        with self.start.replay(), self.leaving_alone("forward", input=x, buffer=None):
            inferred = on_host("y", self.module.forward(x))
        with self.start.replay(), inference(self.module), self.leaving_alone("traced_forward", input=x, buffer=None):
            traced = on_host("y", self.module.traced_forward(x)[0])
        if inferred.keys() != traced.keys():
            self.fail("forward", f"returns {list(inferred)} and not {list(traced)}. Return the output, and no trace.")
        if name := first_difference(traced, inferred):
            if isinstance(self.module, FunctionModule):
                raise GradientError(f"{self.subject.title} gives one {name} on arrays and another on Tensors.")
            self.fail(
                "forward",
                f"disagrees with `traced_forward` about {name} in inference, so the layer would train one function and "
                "predict with another. Make them agree, with what only training does under `if self.training:`. "
                "Or delete `forward`: the default calls `traced_forward`.",
            )

    def gives_again(self, gradients: dict[str, Array], trace: Any, dy: Any) -> bool:
        try:
            return not first_difference(gradients, _gradients(*self.module.backprop(trace, dy)))
        except Exception:  # it worked the first time, so something that it needs is gone
            return False

    def run_on(self, x: Any) -> None:
        """Passes that must leave no mark. The module may well refuse this input, which it was not made for."""
        with suppress(Exception), np.errstate(all="ignore"):
            y, trace = self.module.traced_forward(x)
            self.module.backprop(trace, random_gradient(y, self.rng))
            self.module.traced_forward(x)
            self.module.forward(x)

    @contextmanager
    def leaving_alone(self, method: str, **trees: Any) -> Iterator[None]:
        """Fail if the block changes a parameter, or one of these trees. `buffer=None` stands for the buffers."""
        names = {"input": self.subject.x_name, "output": "y", "dy": "dy", "trace": "trace"}

        def now() -> dict[str, dict[str, Array]]:
            owned: dict[str, Any] = {"parameter": self.module.parameters(), "buffer": self.module.buffers()}
            arrays = {kind: {path: each.data for path, each in found.items()} for kind, found in owned.items()}
            return {kind: on_host(names.get(kind, ""), (trees | arrays)[kind]) for kind in ["parameter", *trees]}

        before = now()
        yield
        for kind, after in now().items():
            if name := first_difference(before[kind], after, exact=True):
                self.fail(method, _WRITES[kind].format(name, name=name))

    def fail(self, method: str, problem: str) -> NoReturn:
        if isinstance(self.module, FunctionModule | LossModule):
            part = "The backward pass of" if method.startswith("backprop") else "The function"
        else:
            part = f"The {method} of"
        raise GradientError(f"{part} {self.subject.title} {problem}")


def _gradients(dx: Any, grads: Any, ignored: Container[str] = ()) -> dict[str, Array]:
    named = {f"the gradient of {path}": g for path, g in flatten(grads or {}).items() if path not in ignored}
    return on_host("dx", dx) | on_host("", named)


def _other_inputs(x: Any, rng: np.random.Generator) -> Iterator[Any]:
    """The same values in another order, other values, and another batch size."""
    yield map_arrays(lambda a: a.ravel()[beside(rng.permutation(a.size), a)].reshape(a.shape), x)
    yield map_arrays(lambda a: xp(a).asarray(-0.7 * a) if is_float(a) else a.copy(), x)
    yield map_arrays(lambda a: xp(a).concatenate([a, a]) if a.ndim else a.copy(), x)


def _layers_inside(subject: Subject) -> list[tuple[Subject, bool]]:
    """Each hand-written layer inside, innermost first, with the input that it gets and whether it trains there.

    Alone, a layer shows mistakes that this one model hides, or that would be blamed on a neighbour.
    """
    found: dict[int, tuple[Subject, bool]] = {}

    def listen(call: Call) -> None:
        module, x = call.module, map_leaves(value, call.args[0])
        is_inner = call.method == "traced_forward" and module is not subject.module and is_users(type(module).backprop)
        if is_inner and floats(call.result[0]) and (floats(x) or module.parameters()):
            title = f"layer {call.path!r}, {heading(module)}," if call.path else heading(module)
            found.setdefault(id(module), (Subject(module, copied(x), title), module.training))

    weights = {parameter: parameter.data.copy() for parameter in subject.module.parameters().values()}
    with Snapshot(subject.module.buffers().values()).replay(), substituted(weights), watch(subject.module, listen):
        subject.module.traced_forward(copied(subject.x))
    return list(found.values())
