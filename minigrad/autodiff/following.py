"""Following a program: running it on FOLLOWED Tensors, so that all that depends on them is on the tape.

On such Tensors comparisons and whole numbers are recorded too, and a branch on their values is an error. So the nodes
are a straight-line program, which holds for any other input of the same shapes. Gradients that the program takes are
part of it. There are two kinds of node:

- An `OpNode` is `node.maker(*node.args)`. If that is an `Opaque` op, it runs a user's code, which may have effects.
- A `Composite`, such as the call of a module, computes nothing: its outputs are `leaves(node.y)`, which other nodes
  made. It is there to say what their gradient is. `source` sees through it.
"""

from collections.abc import Callable, Container, Iterable
from typing import Any

from minigrad.autodiff.graph import FOLLOWED, Node, followed, value
from minigrad.autodiff.recording import sources_of
from minigrad.autodiff.tape import Composite, Tape, evaluate
from minigrad.autodiff.tensor import Tensor, made
from minigrad.core.trees import leaves


class Follower(Tape):
    """A tape that differentiates nothing itself. Modules that are called on it run their own code on Tensors."""

    def __init__(self, training: bool = False) -> None:
        super().__init__(training, watched=())
        self.nested = True
        self.nodes: list[Node] = []  # every followed call of an op, in order, even if nothing uses its result

    def input(self, x: Any, like: Any = None) -> Tensor:
        """A Tensor to follow, with the array of `x`. It counts as differentiated if `like` is."""
        return made(value(x), FOLLOWED | sources_of([like]), Input())

    def follow(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `function`, and add its ops to `nodes`."""
        token = followed.set(self.nodes)
        try:
            return evaluate(self, function, *args, **kwargs)
        finally:
            followed.reset(token)


class Input(Node):
    """Where a followed Tensor comes from."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__("input", None, (None,), 1)


def is_followed(x: Any) -> bool:
    """Whether `x` depends on the input of a program that is being followed."""
    return isinstance(x, Tensor) and bool(x.sources & FOLLOWED)


def source(x: Any) -> Any:
    """What `x` is another name for: an input, the result of an op, or a constant."""
    while isinstance(x, Tensor) and isinstance(x.node, Composite):
        x = leaves(x.node.y)[x.slot]
    return x


def ancestors(nodes: Iterable[Node | None], since: int, known: Container[Node] = ()) -> list[Node]:
    """These nodes and the followed ones that went into them, oldest first. The walk stops at `known` and at `since`."""
    found, stack = set(), list(nodes)
    while stack:
        node = stack.pop()
        if node is not None and node.time >= since and node not in found and node not in known:
            found.add(node)
            stack += [arg.node for arg in node.args if is_followed(arg)]
    return sorted(found, key=lambda node: node.time)
