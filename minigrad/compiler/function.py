"""The compiled function, which replays a recording if one fits, and else calls the function itself."""

import copy
import functools
import threading
import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from minigrad.autodiff.recording import is_foreign
from minigrad.backend.replay import Declined, Stale
from minigrad.compiler.replayer import Recording, Replayer, is_among, record
from minigrad.compiler.source import SPELLED_OUT, write_source
from minigrad.core.operand import recorder
from minigrad.core.past import is_caching
from minigrad.core.trees import leaves, map_leaves, with_leaves
from minigrad.errors import InputTypeError, UnsupportedError
from minigrad.ops.op import Op


class NotCompiledWarning(UserWarning):
    """A compiled function that has to run as it is written. The result is right, but it is no faster."""


class Compiled:
    """What `mg.compile` returns. Call it as you would the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InputTypeError(f"mg.compile takes a function or a module, not {type(function).__name__}.")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._replayer, self._lock, self._notes = Replayer(function), threading.Lock(), set[str]()
        self._for_any_floats = Replayer(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A tape is to see the function's own ops, and so is a thread that finds the plans' memory in use.
        if recorder.get() is not None or is_caching() or not self._lock.acquire(False):
            return self.__wrapped__(*args, **kwargs)
        try:
            arrays: list[Any] = []
            recording = self._generalized(args, kwargs, arrays) if self._replayer.made > 1 else None
            recording = recording or self._replayer.find(args, kwargs, arrays)
            if recording.plan is not None:
                results = recording.plan.run(*arrays, *recording.data)
                return results[0] if recording.tree == 0 else with_leaves(recording.tree, results)
        except (Stale, Declined):
            recording = Recording(None)
        finally:
            self._lock.release()
        return self._call_itself(recording, args, kwargs)

    def source(self, *args: Any, **kwargs: Any) -> str:
        """The program for such arguments as Python source: one function, which takes the same arguments."""
        try:
            program, _, reason = record(self.__wrapped__, args, kwargs, _is_spelled_out)
        except Stale:
            program, reason = None, "Its arguments are to be plain arrays."
        if program is None:
            raise UnsupportedError(f"The function has no straight-line program. {reason}")
        return write_source(program, self.__wrapped__, args, kwargs)

    def _generalized(self, args: Any, kwargs: Any, arrays: list[Any]) -> Recording | None:
        """A Python float is part of the signature. But where all else is float64 too, it can as well be an input."""
        if float not in map(type, leaves((args, kwargs))):
            return None
        args, kwargs = map_leaves(lambda x: np.float64(x) if type(x) is float else x, (args, kwargs))
        recording = self._for_any_floats.find(args, kwargs, arrays)
        if recording.plan is not None and recording.plan.in_double_precision:
            return recording
        arrays.clear()
        return None

    def _call_itself(self, recording: Recording, args: Any, kwargs: Any) -> Any:
        try:
            result = self.__wrapped__(*args, **kwargs)
        except BaseException:
            with self._lock:
                self._replayer.forget(recording)
            raise
        if recording.reason and recording.reason not in self._notes:
            self._notes.add(recording.reason)
            name = getattr(self.__wrapped__, "__name__", type(self.__wrapped__).__name__)
            warnings.warn(f"{name} runs without compiling. {recording.reason}", NotCompiledWarning, stacklevel=3)
        return result

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: Any) -> "Compiled":
        return Compiled(copy.deepcopy(self.__wrapped__, memo))


def _is_spelled_out(op: Op) -> bool:
    return is_foreign(op) or is_among(op, SPELLED_OUT)


def compile(f: Callable[..., Any]) -> Compiled:
    """A function that computes what `f` does, but records it once for each signature and then replays that.

    `f` is array code, as for `mg.grad`, or a module. It may take and return trees. Where it cannot be replayed, as
    when it branches on the values in an array, it is called as it is, with a `NotCompiledWarning` that says why.
    """
    return f if isinstance(f, Compiled) else Compiled(f)
