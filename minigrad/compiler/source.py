"""A program as NumPy source that a person can read, and that runs."""

import inspect
import keyword
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.backend.arrays import on_gpu, to_numpy
from minigrad.compiler.program import Instruction, Program, Value, assign
from minigrad.core.module import Module
from minigrad.core.parameter import Owned
from minigrad.core.trees import with_leaves
from minigrad.errors import UnsupportedError
from minigrad.ops import special
from minigrad.ops.op import OPS

# These are written as the NumPy that their references run. Larger ops, such as convolution, are imported.
SPELLED_OUT = {
    *("add", "linear", "linear_activation", "relu", "relu6", "leaky_relu", "elu", "selu", "silu", "softplus", "mish"),
    *("sigmoid", "softmax", "log_softmax", "prelu", "clip", "root", "glu", "hardsigmoid", "hardswish"),
}
SPELLED_OUT |= {f"{name}_backward" for name in (*SPELLED_OUT, "tanh")}
MOST_NUMBERS = 1_000_000  # in the constants
LONGEST_TERM = 48  # characters; a longer expression gets a line and a name of its own

# Each operator with how tightly it binds.
_OPERATORS = {
    **{"less": ("<", 1), "less_equal": ("<=", 1), "greater": (">", 1), "greater_equal": (">=", 1)},
    **{"equal": ("==", 1), "not_equal": ("!=", 1), "bitwise_or": ("|", 2), "bitwise_and": ("&", 3)},
    **{"add": ("+", 4), "subtract": ("-", 4), "multiply": ("*", 5), "divide": ("/", 5), "matmul": ("@", 5)},
    **{"stacked_matmul": ("@", 5), "power": ("**", 7)},
}
_UNARY, _ATOM = 6, 8
_REDUCTIONS = {"sum", "mean", "prod", "max", "min", "all", "any"}
_CALLS = {
    **{name: f"np.{name}" for name in ("where", "tanh", "cumsum", "cumprod")},
    **{"broadcast": "np.broadcast_to", "absolute": "np.abs"},
    **{"inverse": "np.linalg.inv", "determinant": "np.linalg.det", "cholesky": "np.linalg.cholesky"},
}


def write_source(program: Program, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> str:
    """A module with one function, which takes arguments like these."""
    name = getattr(function, "__name__", "")
    writer = _Writer(program)
    heading = f"def {writer.fresh(name if _is_name(name) else 'program')}({writer.parameters(function, args, kwargs)}):"
    body = writer.body()
    imports = ["import numpy as np", *([""] if writer.imports else []), *sorted(writer.imports)]
    parts = ["\n".join(imports), "\n    ".join([heading, *body]), "\n".join(writer.constants)]
    return "\n\n\n".join(filter(None, parts)) + "\n"


def _is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


class _Writer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.imports: set[str] = set()
        self.constants: list[str] = []
        self.lines: list[str] = []
        self._taken, self._counts, self._numbers = {"np", "mg", "scipy", "next_key", *OPS}, Counter[str](), 0
        self._terms: dict[Any, tuple[str, int]] = {}  # by Value, or the id of a constant: text, and how it binds
        self._uses = Counter(arg for each in program.instructions for arg in each.inputs)
        self._uses.update(y for y in program.outputs if isinstance(y, Value))
        self._reduced: dict[Value, Instruction] = {}

    def fresh(self, stem: str, numbered: bool = False) -> str:
        name = stem
        while name in self._taken or (numbered and name == stem):
            self._counts[stem] += 1
            name = f"{stem}{self._counts[stem]}"
        self._taken.add(name)
        return name

    def parameters(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> str:
        """The list of parameters. Arrays inside a tree or a module get a line that names them."""
        try:
            given = inspect.signature(function).parameters.values()
            names = [each.name for each in given if each.kind < each.VAR_POSITIONAL]
        except (TypeError, ValueError):
            names = []
        if not all(_is_name(name) and name not in self._taken for name in kwargs):
            raise UnsupportedError(f"The source cannot have arguments of the names {', '.join(kwargs)}.")
        self._taken.update(kwargs)
        names = [*(self.fresh(names[i] if i < len(names) else "x") for i in range(len(args))), *kwargs]
        inputs = iter(self.program.inputs)
        for name, arg in zip(names, (*args, *kwargs.values()), strict=True):
            self._unpack(arg, name, name, inputs)
        return ", ".join(names)

    def _unpack(self, x: Any, text: str, stem: str, inputs: Any) -> None:
        if isinstance(x, tuple | list | dict):
            for key, item in x.items() if isinstance(x, dict) else enumerate(x):
                name = key if isinstance(key, str) and _is_name(key) else f"{stem}_{key if type(key) is int else ''}"
                self._unpack(item, f"{text}[{self._literal(key)}]", name, inputs)
        elif isinstance(x, Module):
            for kind, found in (("parameters", x.parameters()), ("buffers", x.buffers())):
                for path, owned in found.items():
                    last = path.rpartition(".")[2]
                    self._name(self.program.owned.get(owned), f"{text}.{kind}()[{path!r}].data", last)
        elif isinstance(x, Owned):
            self._name(self.program.owned.get(x), f"{text}.data", stem)
        elif isinstance(x, np.ndarray | np.number | np.bool_) or on_gpu(x):
            self._name(next(inputs), text, stem)

    def _name(self, value: Value | None, text: str, stem: str) -> None:
        if value is not None and self._uses[value] and value not in self._terms:
            name = text if _is_name(text) else self.fresh(stem if _is_name(stem) else "x")
            self.lines += [] if name == text else [f"{name} = {text}"]
            self._terms[value] = name, _ATOM

    def body(self) -> list[str]:
        for owned, value in self.program.owned.items():  # of a model that is no argument
            if self._uses[value] and value not in self._terms:
                self._terms[value] = self._named_constant(owned.data, type(owned).__name__.upper()), _ATOM
        for draw in range(1, self.program.draws + 1):
            self.imports.add("from minigrad.random import next_key")
            self.lines.append(f"{(name := self.fresh('key'))} = next_key()")
            self._terms[self.program.keys.get(draw)] = name, _ATOM
        new = [each.args[1] for each in self.program.instructions if each.op is assign]
        for y in [*new, *self.program.outputs] if new else ():
            if isinstance(y, Value):
                self._uses[y] += 1  # so it gets a line of its own, before any buffer changes
        for instruction in self.program.instructions:
            self._write(instruction)
        outputs = [_Verbatim(self._term(y)) for y in self.program.outputs]
        return [*self.lines, f"return {self._literal(with_leaves(self.program.tree, outputs))}"]

    def _write(self, instruction: Instruction) -> None:
        if instruction.op is assign:
            return self.lines.append("{}[...] = {}".format(*map(self._term, instruction.args)))
        term, (y, *others) = self._expression(instruction), instruction.results
        if not instruction.several and y is not None and self._uses[y] == 1 and len(term[0]) <= LONGEST_TERM:
            self._terms[y] = term
            return
        stem = "d" if instruction.is_backward else "v"
        names = [self.fresh(stem, numbered=True) if self._uses[each] else "_" for each in (y, *others)]  # type: ignore[index]
        self._terms.update({each: (name, _ATOM) for each, name in zip((y, *others), names, strict=True)})
        target = ", ".join(names) + "," * (instruction.several and not others)
        self.lines.append(term[0] if set(names) == {"_"} else f"{target} = {term[0]}")

    def _expression(self, instruction: Instruction) -> tuple[str, int]:
        op, args, y = instruction.op, instruction.args, instruction.results[0]
        name, x = op.name, args[0]
        # Beside an array of the result's dtype, a Python number does as well as one of NumPy's.
        typed = y if y is not None and any(arg.dtype == y.dtype for arg in instruction.inputs) else None
        if name in _OPERATORS:
            symbol, level = _OPERATORS[name]
            left, right = (self._term(arg, level + (i or level in (1, 7)), typed) for i, arg in enumerate(args))
            return f"{left} {symbol} {right}", level
        if name == "to_device":
            return self._uploaded(self._term(x)), _ATOM
        if name == "negative":
            return f"-{self._term(x, _UNARY + 1)}", _UNARY
        if name in _REDUCTIONS:
            self._reduced[y] = instruction  # type: ignore[index]
            return self._reduction(instruction, keepdims=True), _ATOM
        if (
            name == "reshape"
            and (reduced := self._reduced.get(x))
            and self._uses[x] == 1
            and len(self._terms[x][0]) > 4
        ):
            remaining = tuple(size for axis, size in enumerate(x.shape) if axis not in reduced.args[1])
            if y is not None and remaining == y.shape:
                return self._reduction(reduced, keepdims=False), _ATOM
        if name == "transpose" and args[1] == (1, 0):
            return f"{self._term(x, _ATOM)}.T", _ATOM
        if name in ("reshape", "transpose", "astype"):
            return f"{self._term(x, _ATOM)}.{name}({self._literal(args[1])})", _ATOM
        if name == "getitem":
            return f"{self._term(x, _ATOM)}[{', '.join(map(self._index, args[1:])) or '()'}]", _ATOM
        if name == "concatenate":
            return f"np.concatenate([{', '.join(map(self._term, args[1:]))}], axis={x})", _ATOM
        if name == "split":
            return f"np.split({self._term(x)}, {np.cumsum(args[1])[:-1].tolist()}, axis={args[2]})", _ATOM
        if name in ("argmax", "argmin"):
            return f"np.{name}({self._term(x)}, axis={args[1]}, keepdims=True)", _ATOM
        if name == "argsort":
            return f'np.argsort({self._term(x)}, axis={args[1]}, kind="stable")', _ATOM
        if name == "getitem_backward" and not any(hasattr(item, "shape") for item in args[2:]):
            zeros = self.fresh("d", numbered=True)
            made = f"np.zeros({args[1]}, {self._literal(y.dtype)})"  # type: ignore[union-attr]
            self.lines.append(f"{zeros} = {self._uploaded(made) if self.program.on_gpu else made}")
            self.lines.append(f"{zeros}[{', '.join(map(self._index, args[2:])) or '()'}] = {self._term(x)}")
            return zeros, _ATOM
        if name in _CALLS or getattr(np, name, None) is op.reference:
            return f"{_CALLS.get(name, f'np.{name}')}({', '.join(self._term(arg, 0, typed) for arg in args)})", _ATOM
        if isinstance(x, dict) and hasattr(np, name):  # a question such as `isclose`, after its keyword arguments
            given = [*map(self._term, args[1:]), *(f"{key}={self._term(item)}" for key, item in x.items())]
            return f"np.{name}({', '.join(given)})", _ATOM
        if vars(special.S).get(name) is op:
            self.imports.add("import scipy.special")
            return f"scipy.special.{name}({', '.join(map(self._term, args))})", _ATOM
        if not op.in_library:
            raise UnsupportedError(f"The op {name} cannot be written as source.")
        function = op.reference
        self._taken.add(function.__name__)
        self.imports.add(f"from {function.__module__} import {function.__name__}")
        return f"{function.__name__}({', '.join(map(self._term, args))})", _ATOM

    def _reduction(self, instruction: Instruction, keepdims: bool) -> str:
        x, axes = instruction.args
        settings = [] if len(axes) == len(x.shape) else [f"axis={axes[0] if len(axes) == 1 else axes}"]
        return f"np.{instruction.op.name}({', '.join([self._term(x), *settings, *['keepdims=True'] * keepdims])})"

    def _index(self, item: Any) -> str:
        if not isinstance(item, slice):
            return self._term(item)
        start, stop, step = ("" if bound is None else int(bound) for bound in (item.start, item.stop, item.step))
        return f"{start}:{stop}" + (f":{step}" if step != "" else "")

    def _term(self, x: Any, level: int = 0, result: Value | None = None) -> str:
        """The text of an argument, in brackets unless it binds at least so tightly."""
        if isinstance(x, Value):
            text, own = self._terms[x]
        elif isinstance(x, np.floating) and result is not None and result.dtype == x.dtype:
            text, own = self._literal(float(str(x))), _UNARY if np.signbit(x) else _ATOM
        else:
            text = self._literal(x)
            own = _UNARY if text.startswith("-") else _ATOM
        return text if own >= level else f"({text})"

    def _literal(self, x: Any) -> str:
        if isinstance(x, np.ndarray) or on_gpu(x):
            return self._array(x) if x.size <= 1 else self._named_constant(x, "CONSTANT")
        if isinstance(x, np.generic):
            return f"np.{x.dtype.name.removesuffix('_')}({self._literal(x.item())})"
        if isinstance(x, np.dtype):
            return f"np.{x.name}"
        if isinstance(x, float) and not np.isfinite(x):
            return repr(x).replace("inf", "np.inf").replace("nan", "np.nan")
        if isinstance(x, dict):
            return "{" + ", ".join(f"{self._literal(key)}: {self._literal(item)}" for key, item in x.items()) + "}"
        if isinstance(x, list):
            return f"[{', '.join(map(self._literal, x))}]"
        if isinstance(x, tuple):
            return f"({', '.join(map(self._literal, x))}{',' * (len(x) == 1)})"
        if isinstance(x, slice):
            return f"np.s_[{self._index(x)}]"
        if hasattr(x, "__dataclass_fields__") and type(x).__module__.startswith("minigrad.ops."):
            self.imports.add(f"from {type(x).__module__} import {type(x).__name__}")
            return (
                f"{type(x).__name__}({', '.join(self._literal(getattr(x, name)) for name in x.__dataclass_fields__)})"
            )
        if not isinstance(x, int | float | complex | str | None) and x is not ...:
            raise UnsupportedError(f"A constant of type {type(x).__name__} cannot be written as source.")
        return x if isinstance(x, _Verbatim) else "..." if x is ... else repr(x)

    def _named_constant(self, array: Any, stem: str) -> str:
        if id(array) not in self._terms:
            self._terms[id(array)] = self.fresh(stem, numbered=True), _ATOM
            self.constants.append(f"{self._terms[id(array)][0]} = {self._array(array)}")
        return self._terms[id(array)][0]

    def _uploaded(self, text: str) -> str:
        self.imports.add("import minigrad as mg")
        return f"mg.asarray({text})"

    def _array(self, array: Any) -> str:
        if on_gpu(array):
            return self._uploaded(self._array(to_numpy(array)))
        dtype = self._literal(array.dtype)
        if not array.size:
            return f"np.zeros({array.shape}, {dtype})"
        if array.tobytes() == array.flat[0].tobytes() * array.size:
            return f"np.full({array.shape}, {self._literal(array.flat[0].item())}, {dtype})"
        self._numbers += array.size
        if self._numbers > MOST_NUMBERS:
            raise UnsupportedError(f"Source holds at most {MOST_NUMBERS:,} numbers. Pass large arrays as arguments.")
        return f"np.array({self._literal(array.tolist())}, {dtype})"


class _Verbatim(str):
    """Source text, as opposed to a constant that is a string."""
