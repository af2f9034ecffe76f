"""The recordings of one function: which of them fits a call, and when to make another."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from operator import attrgetter, is_
from typing import Any

import numpy as np

from minigrad.backend import replay
from minigrad.backend.arrays import ArrayProxy, on_gpu
from minigrad.backend.choice import get_backend
from minigrad.backend.replay import Stale
from minigrad.compiler import branches, elementwise
from minigrad.compiler.plan import Plan
from minigrad.compiler.program import Program, Value, constant_key
from minigrad.compiler.recording import Recorder
from minigrad.compiler.simplify import simplified
from minigrad.compiler.watching import Watch
from minigrad.core.module import inferring
from minigrad.core.parameter import Owned
from minigrad.core.trees import leaves, with_leaves
from minigrad.errors import MinigradError, UnsupportedError
from minigrad.ops.op import Op

MOST_PLANS = 16  # of one function. The one that was used longest ago makes room.
WORTHWHILE = 4  # replays
_RESTLESS = (
    "Its shapes, or a Python value that it uses, keep changing. "
    "Pass a number that changes as an array, such as np.float32(rate)."
)
_MEMORY = (
    "It changes a Python value or draws from a generator, so it computes something else at each call. "
    "Keep state in a Buffer or pass it as an argument, and draw random numbers from mg.random."
)

_data, _SEQUENCES = attrgetter("data"), (tuple, list)


def settings() -> tuple[Any, ...]:
    """All that decides what a call computes, beside its arguments and what a `Watch` sees."""
    return get_backend(), inferring.get(), replay.settings()


def signature(x: Any, arrays: list[Any]) -> Any:
    """What two arguments have in common if one recording serves both. Their arrays are added to `arrays`."""
    kind = type(x)
    if isinstance(x, _SEQUENCES):
        found: list[Any] = [kind]
        for item in x:
            if type(item) is np.ndarray:  # as below, without the call
                arrays.append(item)
                found.append((item.shape, item.strides, item.dtype))
            else:
                found.append(signature(item, arrays))
        return tuple(found)
    if kind is np.ndarray or on_gpu(x):
        arrays.append(x)
        return kind, x.shape, x.strides, x.dtype
    if isinstance(x, dict):
        return kind, *x, *[signature(item, arrays) for item in x.values()]
    if isinstance(x, np.number | np.bool_):
        arrays.append(np.asarray(x))
        return kind
    if isinstance(x, ArrayProxy | np.ndarray) and not isinstance(x, Owned):
        raise Stale  # a Tensor, whose tape is to see the function's ops, or an array of a class with rules of its own
    return constant_key(x)


@dataclass(eq=False)
class Recording:
    """A function's program for one signature, or the reason why it has none."""

    watch: Watch | None
    reason: str = ""
    plan: Plan | None = None
    tree: Any = None
    owned: Sequence[Owned] = ()
    data: Sequence[Any] = ()  # their arrays at the last run
    runs: int = 0
    companion: Any = None  # whatever the caller keeps for as long as this fits

    def fits(self) -> bool:
        """Whether nothing has changed that the program depends on. If so, `data` is up to date."""
        if self.watch is not None and not self.watch.unchanged():
            return False
        if self.owned and not all(map(is_, map(_data, self.owned), self.data)):
            data = list(map(_data, self.owned))
            if any(isinstance(x, ArrayProxy) for x in data) or signature(data, []) != signature(list(self.data), []):
                return False
            self.data = data
        return True


def record(
    function: Callable[..., Any], args: Any, kwargs: Any, opens: Callable[[Op], bool]
) -> tuple[Program | None, Watch | None, str]:
    """A function's simplified program, and a watch on what that depends on. Or, in place of the first, a reason."""
    given, arrays, watch = leaves((args, kwargs)), list[Any](), None
    signature((args, kwargs), arrays)
    is_array = [type(x) is np.ndarray or on_gpu(x) or isinstance(x, np.number | np.bool_) for x in given]
    roots = [function, *(x for x, replaced in zip(given, is_array, strict=True) if not replaced)]

    def call(*tensors: Any) -> Any:
        remaining = iter(tensors)
        new = [next(remaining) if replaced else x for x, replaced in zip(given, is_array, strict=True)]
        positional, named = with_leaves((args, kwargs), new)
        return function(*positional, **named)

    try:
        watch = Watch(roots)
        with branches.tracing() if watch.tests_types else nullcontext(branches.Visited()) as visited:
            program = Recorder(opens).record(call, arrays, watch.owned)
        _check_outputs(program := simplified(program))
        if watch.has_memory():
            watch.undo()
            return None, None, _MEMORY
        if watch.volatile:
            watch.undo()
            if not _same_program(program, simplified(Recorder(opens).record(call, arrays, watch.owned))):
                raise UnsupportedError("It computes something else at each call.")
        if watch.tests_types or any(isinstance(y, str) for y in program.outputs):
            plain = branches.plain_call(
                call, [x for x, chosen in zip(given, is_array, strict=True) if chosen], watch.owned, visited
            )
            if any(isinstance(y, bool | str) and y != z for y, z in zip(program.outputs, leaves(plain), strict=True)):
                raise UnsupportedError("It returns a Tensor as text, or the answer to a test of its type.")
    except Exception as error:  # if the function itself is at fault, calling it will raise that again
        reason = str(error) if isinstance(error, MinigradError) else f"It does not run on Tensors: {error!r}."
        if watch is not None and (watch.has_memory() or not watch.unchanged()):
            watch.undo()
            watch = None
        return None, watch, reason
    return program, Watch(roots, frozenset(logs)) if (logs := watch.changes()) else watch, ""


def _check_outputs(program: Program) -> None:
    for y in program.outputs:
        if not (isinstance(y, Value | np.ndarray | np.generic | int | float | complex | str | None) or on_gpu(y)):
            raise UnsupportedError(f"It returns a {type(y).__name__}, which is no array, number or tree of those.")


def _same_program(first: Program, second: Program) -> bool:
    ours, theirs = (
        leaves([[(each.op.name, each.args) for each in program.instructions], program.outputs])
        for program in (first, second)
    )
    return len(ours) == len(theirs) and all(map(_same_argument, ours, theirs))


def _same_argument(a: Any, b: Any) -> bool:
    if isinstance(a, Value) or isinstance(b, Value):
        return type(a) is type(b)
    if hasattr(a, "shape") and hasattr(b, "shape"):
        return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())
    return constant_key(a) == constant_key(b)


def is_among(op: Op, names: set[str]) -> bool:
    return op.in_library and op.name in names


class Replayer:
    """Finds or makes the recording for a call. Its plans share their memory, so only one may run at a time.

    An `exact` plan runs the very kernels that the function would, so it is made only for a call that comes again.
    Any other also joins element-by-element ops, which changes the rounding; with `always`, it is made however
    often that was in vain, so that no result depends on the calls before it. `resident` gives, for the nesting of a
    result, the positions of the leaves that need not be copied.
    """

    def __init__(
        self, function: Callable[..., Any], exact: bool = False, resident: Any = lambda tree: (), always: bool = False
    ) -> None:
        self.function, self.exact, self.resident, self.always = function, exact, resident, always
        self._recordings: dict[Any, list[Recording]] = {}  # by signature
        self._recent: dict[Recording, Any] = {}  # their signatures; the one that was used last comes last
        self._sightings: dict[Any, int] = {}  # of signatures that had no recording
        self._remembering: set[Any] = set()  # the signatures whose last recording changed a Python value
        self._wasted = 0  # recordings since one has proved its worth
        self._last_key: Any = None
        self._last = Recording(None)
        self._arena: Any = None
        self.made = 0  # recordings in all

    def find(self, args: tuple[Any, ...], kwargs: dict[str, Any], arrays: list[Any]) -> Recording:
        """The recording for a call, whose arrays are added to `arrays`."""
        key = signature(args, arrays), signature(kwargs, arrays) if kwargs else None, settings()
        if key == self._last_key and (recording := self._last).runs >= WORTHWHILE and recording.fits():
            return recording
        for recording in self._recordings.get(key, ()):
            if recording.fits():
                self._recent[recording] = self._recent.pop(recording)
                self._last_key, self._last = key, recording
                recording.runs += 1
                if recording.runs == WORTHWHILE:
                    self._wasted = 0
                return recording

        # Recording costs several calls. So the more of them were in vain, the more often a signature has to come.
        if len(self._sightings) > 64 * MOST_PLANS:
            self._sightings.clear()
        if len(self._remembering) > 64 * MOST_PLANS:
            self._remembering.clear()
        seen = self._sightings[key] = self._sightings.get(key, 0) + 1
        spare = 0 if self.exact else MOST_PLANS
        if not self.always and self._wasted >= spare and seen < 2 << min(self._wasted - spare, 8):
            return Recording(None, "" if self.exact else _RESTLESS)
        del self._sightings[key]
        self._wasted, self.made = self._wasted + 1, self.made + 1
        recording = self._prepare(args, kwargs)
        if recording.reason is _MEMORY and key not in self._remembering:  # this call may only fill a cache
            self._remembering.add(key)
            return Recording(None)
        self._remembering.discard(key)
        self._recordings.setdefault(key, []).insert(0, recording)
        self._recent[recording], self._last_key = key, None
        if len(self._recent) > MOST_PLANS:
            self.forget(next(iter(self._recent)))
        return recording

    def forget(self, recording: Recording) -> None:
        """Drop a recording: the oldest, or one that failed for its data and not for its signature."""
        if (key := self._recent.pop(recording, None)) is not None:
            self._last_key = None
            self._recordings[key].remove(recording)
            if not self._recordings[key]:
                del self._recordings[key]

    def _prepare(self, args: Any, kwargs: Any) -> Recording:
        on_cpu = get_backend() == "cpu" and not any(map(on_gpu, leaves((args, kwargs))))
        opened = {"matmul"} if self.exact else {"matmul", *elementwise.OPENED}
        program, watch, reason = record(self.function, args, kwargs, lambda op: on_cpu and is_among(op, opened))
        if program is None:
            return Recording(watch, reason)
        owned = list(program.owned)
        on_cpu = on_cpu and not any(on_gpu(each.data) for each in owned)
        if on_cpu:
            self._arena = self._arena or replay.new_arena()
            program = program if self.exact else elementwise.fused(program)
        plan = Plan(program, self._arena if on_cpu else None, self.resident(program.tree))
        plan.gives_way = watch is not None and watch.tests_types
        return Recording(watch, "", plan, program.tree, owned, list(map(_data, owned)))
