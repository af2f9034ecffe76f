"""Running a module's own code where Tensors are involved: on the Tensors if it can, and else on their arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from minigrad import random
from minigrad.autodiff.graph import backpropagate, clock
from minigrad.autodiff.opaque import Box, OpaqueTrace, cause_of, on_arrays, unboxed
from minigrad.autodiff.recording import sources_of, variable
from minigrad.autodiff.tensor import Tensor
from minigrad.core.inspection import Snapshot
from minigrad.core.module import Module, first_paths
from minigrad.core.parameter import Owned, substituted
from minigrad.core.trees import leaves, with_leaves

Method = Callable[..., Any]


class Runner(Protocol):
    """The tape, as this file sees it."""

    def operand(self, owned: Owned) -> Any:
        """What stands for a Parameter or a Buffer."""

    def run(self, module: Module, method: Method, *args: Any) -> Any:
        """Run a module's code on Tensors."""


def infer(tape: Runner, module: Module, x: Any) -> Any:
    """`module.forward(x)`, where no gradient is wanted."""
    try:
        return tape.run(module, module.forward, x)
    except Exception as error:  # code that cannot take Tensors may fail in any way; a real mistake fails again below
        cause = cause_of(error)
    return _on_arrays(tape, module, cause, module.forward, x)


def trace_forward(tape: Runner, module: Module, method: Method, x: Any, before: Snapshot) -> tuple[Any, Any]:
    """`traced_forward`. A failed attempt leaves the random stream and the buffers as they were `before`."""
    try:
        return tape.run(module, method, x)
    except Exception as error:
        cause = cause_of(error)
    random.set_state(before.stream)
    for buffer, data in before.buffers.items():
        if isinstance(buffer.data, Tensor):
            buffer.data = data.copy()
        else:
            buffer.data[...] = data
    return trace_on_arrays(tape, module, method, x, cause)


def trace_on_arrays(tape: Runner, module: Module, method: Method, x: Any, cause: str) -> tuple[Any, OpaqueTrace]:
    """`traced_forward` as one opaque op."""

    def boxed(x: Any) -> tuple[Any, Box]:
        y, trace = method(x)
        return y, Box(trace)

    y, box = _on_arrays(tape, module, cause, boxed, x)
    return y, OpaqueTrace(box, x, cause)


def backprop(tape: Runner, module: Module, method: Method, trace: Any, dy: Any) -> Any:
    """`backprop` or `backprop_params`."""
    if isinstance(trace, OpaqueTrace):
        cause = trace.cause
    else:
        try:
            return tape.run(module, method, trace, dy)
        except Exception as error:
            if any(map(_may_hide_tensors, leaves(trace))):
                raise
            cause = cause_of(error)
    return _on_arrays(tape, module, cause, lambda trace, dy: method(unboxed(trace), dy), trace, dy)


def left_to_tape(x: Any) -> list[bool]:
    """For each leaf of an input, whether it is in a tuple such as `nn.Mask`, whose gradient no `backprop` computes."""
    if getattr(type(x), "left_to_tape", False) or not isinstance(x, (tuple, list, dict)):
        return [isinstance(x, tuple)] * len(leaves(x))
    return [flag for item in (x.values() if isinstance(x, dict) else x) for flag in left_to_tape(item)]


def through_forward(
    tape: Runner, module: Module, x: Any, wanted: list[bool], dys: list[Any], create_graph: bool
) -> list[Any]:
    """The gradients of the `wanted` leaves of the input, from running `traced_forward` again on Tensors."""
    since = next(clock)
    given = [variable(leaf) if want else leaf for leaf, want in zip(leaves(x), wanted, strict=True)]
    y = tape.run(module, module.traced_forward, with_leaves(x, given))[0]
    seeds = [(leaf, dy) for leaf, dy in zip(leaves(y), dys, strict=True) if isinstance(leaf, Tensor) and dy is not None]
    variables = {leaf for leaf, want in zip(given, wanted, strict=True) if want}
    found = backpropagate(seeds, variables, since, create_graph=create_graph, linear=bool(sources_of(dys)))
    return [found.get(leaf) if want else None for leaf, want in zip(given, wanted, strict=True)]


def _on_arrays(tape: Runner, module: Module, cause: str, method: Method, *args: Any) -> Any:
    owned = list(first_paths(module, Owned).values())
    given = {member: tape.operand(member) for member in owned}
    given = {member: data for member, data in given.items() if isinstance(data, Tensor) or data is not member.data}
    function = partial(_with_data, list(given), method)
    return on_arrays(type(module).__name__, cause, function, list(given.values()), *args)


def _with_data(owned: list[Owned], method: Method, data: list[Any], *args: Any) -> Any:
    with substituted(dict(zip(owned, data, strict=True)), thaw=True):
        return method(*args)


def _may_hide_tensors(leaf: Any) -> bool:
    """Whether a leaf of a trace is an object, such as a dataclass or a closure, that no tree walker sees into."""
    return not (leaf is None or hasattr(leaf, "dtype") or isinstance(leaf, (int, float, str, slice, Module)))
