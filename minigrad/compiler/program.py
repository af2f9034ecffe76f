"""A straight-line program: ops in the order in which they ran, and the values that flow between them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minigrad.core.parameter import Owned
from minigrad.ops.op import Op

VIEWS = {"identity", "reshape", "transpose", "broadcast", "split", "getitem"}  # ops whose result may be no copy


def _assign(buffer: Any, new: Any) -> None:
    buffer[...] = new


# The only op that changes an array. It comes last, so a run that stops half way has changed nothing.
assign = Op(_assign, "assign", differentiable=False)


class Value:
    """An array that is only known when the program runs. All other arguments of an instruction are constants."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype


@dataclass(eq=False)
class Instruction:
    op: Op
    args: list[Any]
    results: list[Value | None]
    several: bool = False  # whether the op returns a tuple
    is_backward: bool = False  # whether it was recorded in a backward pass

    @property
    def inputs(self) -> list[Value]:
        return [arg for arg in self.args if isinstance(arg, Value)]


@dataclass(eq=False)
class Program:
    inputs: list[Value] = field(default_factory=list)  # the arrays among the arguments
    owned: dict[Owned, Value] = field(default_factory=dict)  # parameters and buffers, which are read at each run
    keys: dict[int, Value] = field(default_factory=dict)  # by which draw from the random stream gives them
    draws: int = 0
    instructions: list[Instruction] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)  # the leaves of the result: Values and constants
    tree: Any = None  # the nesting of the result
    on_gpu: bool = False  # whether any op met an array there
    in_double_precision: bool = True  # whether no op met a float of fewer bits


def constant_key(x: Any) -> Any:
    """What equal constants have in common, and no others: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if isinstance(x, tuple | list):
        return type(x), *map(constant_key, x)
    if isinstance(x, np.ndarray | np.generic) and x.size <= 64:
        return type(x), x.shape, x.dtype, x.tobytes()
    if isinstance(x, bool | int | float | complex | str | slice | np.dtype):
        return type(x), repr(x)
    return id(x)


def is_basic(index: list[Any]) -> bool:
    """Whether an index holds no arrays, and so picks a view."""
    return all(item is None or item is ... or type(item) in (int, slice) for item in index)
