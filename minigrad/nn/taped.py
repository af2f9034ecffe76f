"""A module whose `backprop` is worked out by the tape."""

from dataclasses import dataclass
from typing import Any

from minigrad.autodiff.elementwise import floats
from minigrad.autodiff.graph import value
from minigrad.autodiff.recording import sources_of
from minigrad.autodiff.tape import Tape, evaluate
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.views import copied
from minigrad.backend.arrays import beside, is_float, on_gpu
from minigrad.core.calls import call_with_input
from minigrad.core.module import Module, walk
from minigrad.core.operand import Operand, recorder
from minigrad.core.parameter import Parameter, data_of, operand
from minigrad.core.trees import BRANCHES, Grads, find, leaves, map_leaves
from minigrad.errors import UnsupportedError


@dataclass(frozen=True, eq=False)
class TapedTrace:
    x: Any  # the input, with a Tensor for each float array
    y: Any  # the output as Tensors, from which the whole graph hangs
    tape: Tape


class Taped(Module):
    """Write `call` with NumPy functions, parameters and other modules; the tape supplies the rest of the contract.

        class Net(nn.Taped):
            def __init__(self):
                self.a, self.scale = nn.Linear(4, 4), mg.Parameter(np.ones(4, np.float32))

            def call(self, x):
                return np.tanh(self.a(x)) * self.scale + x

    `forward` runs `call` on plain arrays and records nothing. `traced_forward` runs it on Tensors.
    Use parameters as they are: their `.data` goes round the tape.

    `call` may take several arguments and keywords, as in `net(a, b, scale=2)`. The four methods take them as a tuple.

    Inputs move to the parameters' device. Floats take their dtype too, unless a subclass sets `convert_inputs = False`.
    """

    convert_inputs = True
    __taped__ = True  # the arguments of a call go to `call`

    def call(self, x: Any) -> Any:
        """The computation. `x` and the result are arrays, or tuples of them."""
        raise UnsupportedError(f"{type(self).__name__} is an nn.Taped, so it needs a method `call(self, x)`.")

    @property
    def training(self) -> bool:
        """Whether `call` should train: False in `forward`, and under `nn.Frozen` and `mg.inference`."""
        tape = recorder.get()
        return tape is not None and tape.training and super().training

    def forward(self, x: Any) -> Any:
        x = self._input(x)
        try:
            return map_leaves(operand, call_with_input(self, map_leaves(copied, x)))
        except (TypeError, ValueError):
            if recorder.get() is not None or not any(map(on_gpu, leaves(x))):
                raise
        return super().forward(x)  # CuPy refuses a host array such as np.zeros(3), but the tape moves it

    def traced_forward(self, x: Any) -> tuple[Any, TapedTrace]:
        tape = Tape(training=super().training)
        x = map_leaves(lambda leaf: tape.variable(leaf) if is_float(leaf) else leaf, map_leaves(copied, self._input(x)))
        y = evaluate(tape, call_with_input, self, x)
        return map_leaves(copied, y if tape.nested else map_leaves(value, y)), TapedTrace(x, y, tape)

    def backprop(self, trace: TapedTrace, dy: Any) -> tuple[Any, Grads]:
        inputs = [leaf for leaf in leaves(trace.x) if isinstance(leaf, Tensor)]
        found = self._gradients(trace, dy, inputs)
        dx = map_leaves(lambda leaf: found.get(leaf) if isinstance(leaf, Tensor) else None, trace.x)
        return dx, trace.tape.grads(self, found)

    def backprop_params(self, trace: TapedTrace, dy: Any) -> Grads:
        return trace.tape.grads(self, self._gradients(trace, dy, []))

    def _gradients(self, trace: TapedTrace, dy: Any, inputs: list[Tensor]) -> dict[Tensor, Any]:
        found = trace.tape.gradients(trace.y, dy, {*inputs, *trace.tape.tensors.values()})
        recorded = trace.tape.nested or sources_of(leaves(dy))
        return found if recorded else {tensor: value(grad) for tensor, grad in found.items()}

    def _input(self, x: Any) -> Any:
        like = data_of(_first_parameter(self))

        def convert(leaf: Any) -> Any:
            if like is None or not hasattr(leaf, "dtype"):
                return leaf
            if self.convert_inputs and is_float(leaf) and leaf.dtype.kind != "c":
                return floats(leaf, like)
            return leaf if isinstance(leaf, Operand) else beside(leaf, like)

        return map_leaves(convert, x)


def _first_parameter(module: Module) -> Parameter | None:
    """Mostly the first member's first member, and so on: that saves a walk at every call of every block."""
    member: Any = module
    for _ in range(8):
        for item in vars(member).values():
            if isinstance(item, Parameter):
                return item
            if isinstance(item, Module) or (isinstance(item, BRANCHES) and find(item, (Module, Parameter))):
                member = item
                break
        if not isinstance(member, Module):
            break
    return next((member for _, member in walk(module) if isinstance(member, Parameter)), None)
