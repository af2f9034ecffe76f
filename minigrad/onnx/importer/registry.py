"""Which function writes the source for which operator."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from minigrad.errors import InputTypeError
from minigrad.onnx.importer.graph import Operation

G = TypeVar("G", bound=Callable[..., Any])

OWN = "minigrad"  # the domain of the operators that `patterns` makes


class Generator(NamedTuple):
    write: Callable[..., Any]  # from a `Node` to the source of its outputs
    foldable: bool = False  # cheap and deterministic, so it also runs on the host if its inputs are there
    creates: bool = False  # its result is a host array, wherever its inputs are
    widens: bool = False  # computes half precision in float32, and gives the result its declared dtype
    when: Callable[[Operation], bool] | None = None  # where this is false, ONNX's own definition is inlined
    note: str = ""  # for the table of operators


BUILT_IN: dict[tuple[str, str], Generator] = {}
REGISTERED: dict[tuple[str, str], Generator] = {}


def register(op: str, domain: str = "") -> Callable[[G], G]:
    """Make the decorated function the generator of an operator, also in place of a built-in one.

        @register("Scale", domain="com.example")
        def scale(node):
            return node.call("np.multiply", node.input(0), node.attribute("factor", 1.0))

    It gets a `Node` and returns the source of its output, or a list with one for each output. Where neither ONNX nor
    the file declares an output's type, it is taken to have the dtype of the first input.
    """
    if not isinstance(op, str) or not isinstance(domain, str):
        raise InputTypeError('`register` takes the name of an operator: write @register("Name", domain="...").')

    def add(write: G) -> G:
        REGISTERED[standard(domain), op] = Generator(write)
        return write

    return add


def generates(*ops: str, domain: str = "", **traits: Any) -> Callable[[G], G]:
    """`register` for the generators that come with the package. `traits` are the fields of `Generator`."""

    def add(write: G) -> G:
        BUILT_IN.update({(domain, op): Generator(write, **traits) for op in ops})
        return write

    return add


def find(node: Operation) -> Generator | None:
    found = REGISTERED.get((node.domain, node.op)) or BUILT_IN.get((node.domain, node.op))
    return found if found is not None and (found.when is None or found.when(node)) else None


def is_built_in(node: Operation) -> bool:
    """Whether the node is one of ONNX's own, with the meaning that the simplifier knows."""
    return node.domain in ("", OWN) and (node.domain, node.op) not in REGISTERED and not node.problem


def standard(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain
