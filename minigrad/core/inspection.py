"""Watching a model work, layer by layer: what summaries, profiles and the search for a NaN are built on."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from minigrad import random
from minigrad.backend.cuda import synchronize
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Buffer, substituted

_METHODS = ("forward", "traced_forward", "backprop")


class Call(NamedTuple):
    """One finished call of one module. Children finish before their parents."""

    path: str  # a wrapper and its child share one
    module: Module
    method: str  # "forward", "traced_forward" or "backprop"
    args: tuple[Any, ...]
    result: Any
    seconds: float  # children included
    depth: int  # how many watched calls enclose this one


@contextmanager
def watch(model: Module, listener: Callable[[Call], None]) -> Iterator[None]:
    """Tell `listener` of every call of every module in `model`. Each layer runs by itself and computes its `dx`."""
    running: list[Module] = []

    def watched(path: str, module: Module, method: str) -> Callable[..., Any]:
        original = getattr(module, method)

        def call(*args: Any) -> Any:
            if running and running[-1] is module:  # one of its methods calls another
                return original(*args)
            running.append(module)
            try:
                synchronize()
                start = time.perf_counter()
                result = original(*args)
                synchronize()
                seconds = time.perf_counter() - start
            finally:
                running.pop()
            listener(Call(path, module, method, args, result, seconds, len(running)))
            return result

        return call

    modules = {id(member): (path, member) for path, member in reversed(list(walk(model))) if isinstance(member, Module)}
    with ExitStack() as undo:
        for path, module in modules.values():
            shadows = {method: watched(path, module, method) for method in _METHODS}
            shadows["backprop_params"] = Module.backprop_params.__get__(module)
            undo.enter_context(_shadowed(vars(module), shadows))
        yield


@contextmanager
def _shadowed(attributes: dict[str, Any], shadows: dict[str, Any]) -> Iterator[None]:
    before = {name: attributes[name] for name in shadows if name in attributes}
    attributes.update(shadows)
    try:
        yield
    finally:
        for name in shadows:
            del attributes[name]
        attributes.update(before)


class Snapshot:
    """The random stream and some buffers as they are now, so that a pass can be run again just as it will be."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self.stream = random.get_state()
        self.buffers = {buffer: buffer.data.copy() for buffer in buffers}

    @contextmanager
    def replay(self) -> Iterator[None]:
        """Inside the block, this thread works on copies of them. The real ones do not move."""
        with substituted({buffer: data.copy() for buffer, data in self.buffers.items()}), random.replay(self.stream):
            yield
