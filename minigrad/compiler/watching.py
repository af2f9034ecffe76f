"""Noticing that a Python value has changed which a recording may have depended on.

From a function, this follows its closure, its defaults and the globals that it names; from those, containers, modules,
and the attributes that any of the code names. It then holds everything that it found against what is there later.
"""

import dis
import functools
import io
import os
import random
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableSequence, MutableSet
from itertools import chain, pairwise, starmap
from operator import attrgetter, getitem, is_
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from minigrad.autodiff.recording import is_foreign
from minigrad.autodiff.tensor import Tensor
from minigrad.backend.arrays import on_gpu
from minigrad.compiler import undoing
from minigrad.core.module import Module
from minigrad.core.parameter import Owned
from minigrad.core.trees import leaves
from minigrad.errors import UnsupportedError
from minigrad.ops.op import Op

MOST_VALUES = 100_000
_SCALARS = (bool, int, float, complex, str, bytes, np.generic, type(None))
_LIBRARIES = {*sys.stdlib_module_names, "minigrad", "numpy", "scipy", "cupy", "numba", "llvmlite"}
_RANDOM = (np.random.Generator, np.random.RandomState, random.Random)
_OPEN = ("minigrad.", "scipy.sparse.")  # their methods are not read, so all attributes of their objects are watched
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__"}
_TYPE_TESTS = {"isinstance", "type", "hasattr", "getattr", "isscalar", "singledispatch", "__class__", "str", "repr"}
_BY_TEXT = {"globals", "eval", "exec"}
_END = object()


class Watch:
    """What can be reached from some objects, as it is now. Places in `ignored` are left out."""

    def __init__(self, roots: Iterable[Any], ignored: frozenset[Any] = frozenset()) -> None:
        self.owned: list[Owned] = []  # their arrays are no constants, but inputs
        self.volatile = False  # whether it found state that it cannot see into, such as a clock
        self.tests_types = False  # whether the code may tell a Tensor from an array, or catch an error
        self._ignored = ignored
        self._containers: dict[Any, Any] = {}  # by place: what gives its items
        self._attributes: list[tuple[Any, str]] = []
        self._globals: list[tuple[dict[str, Any], str]] = []
        self._arrays: list[tuple[Any, Any]] = []
        self._holders: dict[Any, tuple[Any, Any]] = {}  # by place: a container, and its contents for `undo`
        self._generators: list[tuple[Any, Any]] = []
        self._codes: list[CodeType] = []
        self._explore(list(roots))
        self._views = [*self._containers.values(), (_END,)]
        self._contents = list(chain.from_iterable(self._views))
        self._named = self._read_names()
        self._copies = {place: list(items) for place, items in self._containers.items()}

    def unchanged(self) -> bool:
        """Whether all is as it was. An equal number counts as the same."""
        if not all(map(is_, chain.from_iterable(self._views), self._contents)):
            return not self.changes()
        if self._named and not all(map(is_, self._read_names(), self._named)):
            return not self.changes()
        return not self._arrays or all(starmap(_same_contents, self._arrays))

    def changes(self) -> dict[Any, bool]:
        """The places that differ, each with whether it is a list that has only grown."""
        found = {}
        for place, items in self._containers.items():
            old, new = self._copies[place], list(items)
            if not all(map(_same, old, new)) or len(old) != len(new):
                found[place] = isinstance(items, list) and len(new) > len(old) and all(map(is_, old, new))
        names = zip((*self._attributes, *self._globals), self._named, self._read_names(), strict=True)
        found |= {(id(owner), name): False for (owner, name), old, new in names if not _same(old, new)}
        return found | {id(array): False for array, copy in self._arrays if not _same_contents(array, copy)}

    def has_memory(self) -> bool:
        """Whether a call has changed something that the next one may read. A log of constants does not count."""
        changes = self.changes()
        if not all(changes.values()) or any(starmap(undoing.has_drawn, self._generators)):
            return True
        appended = leaves([self._containers[place][len(self._copies[place]) :] for place in changes])
        return any(isinstance(x, Tensor) for x in appended) or bool(changes and _reads_what_it_appends_to(self._codes))

    def undo(self) -> None:
        """Put back all that has changed."""
        changes = self.changes()
        for place in changes.keys() & self._holders.keys():
            undoing.refill(*self._holders[place])
        for (owner, name), old in zip((*self._attributes, *self._globals), self._named, strict=True):
            if (id(owner), name) in changes:
                owner.update({name: old}) if type(owner) is dict else setattr(owner, name, old)
        for generator, state in self._generators:
            undoing.rewind(generator, state)

    def _read_names(self) -> list[Any]:
        try:
            return [*starmap(getattr, self._attributes), *starmap(getitem, self._globals)]
        except (AttributeError, KeyError, ValueError):  # deleted
            return [_END] * (len(self._attributes) + len(self._globals))

    def _explore(self, waiting: list[Any]) -> None:
        seen: dict[int, Any] = {}
        names: set[str] = set()
        objects: list[tuple[Any, set[str]]] = []  # each with the attributes that are not yet watched
        while waiting:
            while waiting:
                x = waiting.pop()
                if not isinstance(x, _SCALARS) and id(x) not in seen:
                    seen[id(x)] = x
                    waiting += self._inside(x, names, objects)
                if len(waiting) + len(seen) > MOST_VALUES:
                    raise UnsupportedError(f"It can reach over {MOST_VALUES:,} Python values, too many to watch.")
            for owner, unwatched in objects:
                for name in unwatched.copy() if names & _ANY_ATTRIBUTE else unwatched & names:
                    unwatched.remove(name)
                    waiting += self._attribute(owner, name)
        self.volatile |= bool(names & {"random", "time", "datetime", "perf_counter", "randn", "rand", "urandom"})
        self.tests_types |= bool(names & _TYPE_TESTS)
        if "random" in names:
            self._inside(np.random.random.__self__, names, objects)  # type: ignore[attr-defined]
        if "next" in names and any(isinstance(x, Iterator) and not isinstance(x, io.IOBase) for x in seen.values()):
            raise UnsupportedError("It takes items from an iterator, so it computes something else at each call.")
        if names & {"environ", "getenv"}:
            self._collection(os.environ)

    def _inside(self, x: Any, names: set[str], objects: list[tuple[Any, set[str]]]) -> Iterable[Any]:
        """Start to watch one object, and return what it leads to."""
        if isinstance(x, Owned):
            self.owned.append(x)
            return self._attribute(x, "frozen")
        if isinstance(x, Tensor):
            if x.sources:
                raise UnsupportedError("It uses a Tensor that requires a gradient.")
            return self._attribute(x, "data")
        elif isinstance(x, np.ndarray) or on_gpu(x):
            if id(x) not in self._ignored:
                self._arrays.append((x, x.copy() if on_gpu(x) else x.tobytes()))
                self._holders[id(x)] = self._arrays[-1]
        elif isinstance(x, Iterator | random.SystemRandom):
            self.volatile = True
        elif isinstance(x, _RANDOM):
            self._generators.append((x, undoing.generator_state(x)))
        elif x is random:
            return [random.random]
        elif isinstance(x, BuiltinMethodType):
            return [x.__self__]
        elif isinstance(x, attrgetter):
            names.add("vars")
        elif isinstance(x, tuple | frozenset):
            return x
        elif isinstance(x, MutableSequence | MutableSet | Mapping) and not isinstance(x, Module):
            objects.append((x, {*getattr(x, "__dict__", ())}))
            return [type(x), *self._collection(x)]
        elif isinstance(x, CellType):
            return self._attribute(x, "cell_contents")
        elif isinstance(x, MethodType):
            return x.__self__, x.__func__
        elif isinstance(x, functools.partial):
            return x.func, x.args, x.keywords
        elif isinstance(x, property | staticmethod | classmethod):
            return [x.fget if isinstance(x, property) else x.__func__]
        elif isinstance(x, FunctionType):
            objects.append((x, set(vars(x))))
            return self._inside_function(x, names)
        elif isinstance(x, Op):
            return [x.reference, *(backward.function for backward in x.backwards)] if is_foreign(x) else ()
        elif isinstance(x, ModuleType | type):
            if not is_library(x.__name__ if isinstance(x, ModuleType) else x.__module__):
                objects.append((x, set(vars(x))))
                # The engine, and not the user's code, names a layer's methods.
                methods = [item for item in vars(x).values() if isinstance(item, FunctionType)]
                return [*x.__bases__, *(m for m in methods if m.__name__ != "__init__")] if isinstance(x, type) else ()
        elif hasattr(x, "__wrapped__") and callable(x):
            return [x.__wrapped__]
        elif isinstance(x, Module) or (type(x).__module__.startswith(_OPEN) and hasattr(x, "__dict__")):
            return [type(x), *self._container(id(x), vars(x).values(), vars(x))]
        else:
            objects.append((x, {*getattr(x, "__dict__", ()), *getattr(type(x), "__slots__", ())}))
            if hasattr(x, "__dict__"):  # a new attribute may hide one of its class, or a default
                self._container((id(x), "keys"), vars(x).keys(), vars(x))
            return [type(x)]
        return ()

    def _inside_function(self, function: FunctionType, names: set[str]) -> list[Any]:
        found: list[Any] = [function.__defaults__, function.__kwdefaults__]
        if is_library(function.__globals__.get("__name__", "")):
            found += [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
        else:
            found += function.__closure__ or ()
            codes = list(_nested(function.__code__))
            self._codes += codes
            own = {name for code in codes for name in code.co_names}
            names |= own
            self.tests_types |= any(code.co_exceptiontable for code in codes) or _uses(codes, "MATCH_CLASS")
            if any(_uses(codes, "LOAD_GLOBAL", name) for name in own & _BY_TEXT):
                raise UnsupportedError("It calls `globals`, `eval` or `exec`, so what it reads cannot be watched.")
            if _uses(codes, "IMPORT_NAME"):
                package = function.__globals__.get("__package__") or ""
                found += [sys.modules.get(path) for name in own for path in (name, package, f"{package}.{name}")]
            for name in own & function.__globals__.keys():
                if (id(function.__globals__), name) not in self._ignored:
                    self._globals.append((function.__globals__, name))
                    found.append(function.__globals__[name])
        return found

    def _collection(self, x: Any) -> list[Any]:
        if isinstance(x, Mapping):
            return self._container((id(x), "keys"), x.keys(), x) + self._container(id(x), x.values(), x)
        return self._container(id(x), x, x)

    def _container(self, place: Any, items: Any, holder: Any) -> list[Any]:
        if place in self._ignored:
            return []
        self._containers[place] = items
        self._holders[place] = holder, dict(holder) if isinstance(holder, Mapping) else list(holder)
        return list(items)

    def _attribute(self, owner: Any, name: str) -> list[Any]:
        try:
            found = getattr(owner, name)
        except (AttributeError, ValueError):  # an empty slot or cell
            return []
        if isinstance(owner, type) and found is not getattr(owner, name):  # a class method is bound anew each time
            return [found]
        if (id(owner), name) in self._ignored:
            return []
        self._attributes.append((owner, name))
        return [found]


def _is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _nested(inner)


def _uses(codes: list[CodeType], operation: str, name: str | None = None) -> bool:
    """Whether the bytecode has such an instruction."""
    having = [code for code in codes if dis.opmap[operation] in code.co_code[::2]]
    found = chain.from_iterable(map(dis.get_instructions, having))
    return any(each.opname == operation and name in (None, each.argval) for each in found)


def _reads_what_it_appends_to(codes: list[CodeType]) -> bool:
    """Whether a name that stands before `.append` is also used in another way."""
    appended, read = set[str](), set[str]()
    for load, following in pairwise(chain.from_iterable(map(dis.get_instructions, codes))):
        if load.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_FAST"):
            (appended if following.argval == "append" else read).add(load.argval)
    return not appended.isdisjoint(read)


def _same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and isinstance(old, _SCALARS) and repr(old) == repr(new))


def _same_contents(array: Any, copy: Any) -> bool:
    if type(copy) is bytes:
        return array.tobytes() == copy
    return bool(((array == copy) | ((array != array) & (copy != copy))).all())
