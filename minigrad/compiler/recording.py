"""Running a function on Tensors, and writing down every op that depends on its arguments or on a parameter."""

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad import random
from minigrad.autodiff.batching import Inlined
from minigrad.autodiff.following import Follower, Input, is_followed, source
from minigrad.autodiff.graph import FOLLOWED, Node, value
from minigrad.autodiff.opaque import Opaque
from minigrad.autodiff.recording import OpNode, sources_of
from minigrad.autodiff.tensor import Tensor, made
from minigrad.backend.arrays import beside, is_float, on_gpu
from minigrad.compiler.program import VIEWS, Instruction, Program, Value, assign
from minigrad.core.module import Module, walk
from minigrad.core.parameter import Buffer, Owned, operand, substituted
from minigrad.core.trees import leaves, map_leaves, with_leaves
from minigrad.errors import UnsupportedError
from minigrad.ops.norm import move_towards
from minigrad.ops.op import Op

_SHAPE_FROM_VALUES = {"nonzero", "argwhere"}
_INDEX_FROM = {"getitem": 1, "put": 3}  # the position of the first index among the arguments
to_device = Op(lambda x, like: beside(x, like), "to_device")


class _Listener(list[Node]):
    """In place of a list of nodes: it hands each on as soon as it is made."""

    def __init__(self, listen: Callable[[Any], None]) -> None:
        self.append = listen  # type: ignore[method-assign]

    def __iadd__(self, nodes: Any) -> "_Listener":  # type: ignore[misc, override]
        for node in nodes:
            self.append(node)
        return self


class Recorder(Follower):
    """Follows a function, with modules running as they are written, and puts its ops into `program`.

    An op for which `opens` is true is written down as the ops that its reference runs.
    """

    fuses = True

    def __init__(self, opens: Callable[[Op], bool]) -> None:
        super().__init__()
        self.program, self.opens, self.nodes = Program(), opens, _Listener(self._listen)
        self._refusal: UnsupportedError | None = None  # kept, since the function may catch it
        self._values: dict[int, list[Any]] = {}  # by the time of a node, what its outputs are
        self._given: list[tuple[Tensor, Node | None, Any]] = []
        self._stream = random.get_state()
        self._buffers: dict[Any, Any] = {}  # what each holds by now; unlike those in `tensors`, they may be written to
        self._lent: set[Owned] = set()
        self._keys: dict[int, Tensor] = {}

    def record(self, function: Callable[..., Any], arrays: list[Any], owned: Iterable[Owned]) -> Program:
        """Call `function` with a Tensor for each array. The buffers and the random stream stay as they are."""
        tensors = [self._input(array) for array in arrays]
        self.program.inputs = list(map(self.value_of, tensors))
        with self._lending(owned), random.followed(self._key) as stream, _guarding_data():
            result = self.follow(function, *tensors)
            self.program.outputs = self.follow(lambda: list(map(self.value_of, leaves(result))))
        self.follow(self._note_writes)
        if self._refusal is not None:
            raise self._refusal
        if stream.was_set:
            raise UnsupportedError("It seeds the random stream.")
        self.program.draws = stream.state.draws - self._stream.draws
        self.program.tree = with_leaves(result, [0] * len(self.program.outputs))
        return self.program

    def _note_writes(self) -> None:
        if any(tensor.node is not node or tensor.data is not data for tensor, node, data in self._given):
            raise UnsupportedError("It writes into an argument or a parameter.")
        for buffer, tensor in self._buffers.items():
            old, new = self.program.owned[buffer], self.value_of(tensor)
            if (np.shape(new), getattr(new, "dtype", None)) != (old.shape, old.dtype):
                raise UnsupportedError("It changes the shape or the dtype of a buffer.")
            if new is not old:
                self.program.instructions.append(Instruction(assign, [old, new], [None]))

    def operand(self, owned: Owned) -> Any:
        if owned in self._lent and isinstance(owned, Buffer):
            return owned.data  # it may have been assigned, and a second pass, as in nn.Recompute, works on a copy
        known = self._buffers if isinstance(owned, Buffer) else self.tensors
        if owned not in known:
            if isinstance(owned.data, Tensor):
                raise UnsupportedError("The `data` of a parameter is a Tensor.")
            known[owned] = self._input(owned.data.copy() if isinstance(owned, Buffer) else owned.data)
            self.program.owned[owned] = self.value_of(known[owned])
            if isinstance(owned, Buffer):
                self._given.pop()
        return known[owned]

    def assign_buffer(self, buffer: Buffer, new: Tensor) -> Tensor:
        """What `buffer.data = new` keeps."""
        if buffer not in self._lent:
            raise UnsupportedError("It assigns to a buffer that it did not get from a module.")
        return new

    def call(self, module: Module, x: Any) -> Any:
        return self.run(module, module.forward, map_leaves(operand, x))

    def intercept(self, module: Module, method: Callable[..., Any], name: str, args: Any, kwargs: Any) -> Any:
        return self.run(module, lambda: method(*args, **kwargs))

    def run(self, module: Module, method: Callable[..., Any], *args: Any) -> Any:
        outer, self.running = self.running, module
        try:
            with self._lending(m for _, m in walk(module) if isinstance(m, Owned) and not isinstance(m.data, Tensor)):
                return method(*args)
        finally:
            self.running = outer

    @contextmanager
    def _lending(self, owned: Iterable[Owned]) -> Iterator[None]:
        """With Tensors for `data`, nothing that is computed from a parameter or a buffer is taken for a constant."""
        tensors = {each: self.operand(each) for each in owned if each not in self._lent}
        self._lent.update(tensors)
        try:
            with substituted(tensors):
                yield
                for each, tensor in tensors.items():
                    if isinstance(each, Buffer):
                        self._buffers[each] = each.data
                    elif each.data is not tensor:
                        raise UnsupportedError("It assigns to the `data` of a parameter.")
        finally:
            self._lent.difference_update(tensors)

    def _input(self, array: Any) -> Tensor:
        tensor = made(array, FOLLOWED, node := Input())
        self._values[node.time] = [Value(tensor.shape, tensor.dtype)]
        self._given.append((tensor, node, tensor.data))
        return tensor

    def _key(self, state: random.State, key: int) -> Any:
        """Stands for a draw from the stream, which is another at each run. Ops get it as a Python integer."""
        draw = state.draws - self._stream.draws
        if state.seed != self._stream.seed or draw <= 0:
            return key
        if draw not in self._keys:
            tensor = self._keys[draw] = self._input(np.uint64(key))
            self.program.keys[draw] = self.value_of(tensor)
            self._given.pop()
            tensor.data = key  # type: ignore[assignment]
        return self._keys[draw]

    def value_of(self, x: Any) -> Any:
        """The Value that a Tensor stands for, or the constant."""
        if not is_followed(x := source(x)):
            return value(x)
        node: Any = x.node
        if node is None or node.time < self.start:
            raise UnsupportedError("It uses a Tensor that an earlier call left behind.")
        if node.time not in self._values:
            self._note(node)
        return self._values[node.time][x.slot]

    def _listen(self, node: OpNode) -> None:
        if node.time in self._values:
            return
        try:
            self._note(node)
        except UnsupportedError as error:
            self._refusal = self._refusal or error
            raise
        if sources_of(node.args) == FOLLOWED and node.name not in VIEWS:
            node.free()  # no gradient will pass, so the arrays can go as soon as the function is done with them

    def _note(self, node: OpNode) -> None:
        op = node.maker
        if isinstance(op, Opaque):
            raise UnsupportedError(f"The code of {op.name} does not run on Tensors.")
        if any(is_float(x) and x.dtype not in (np.float64, np.complex128) for x in (*node.values, *leaves(node.y))):
            self.program.in_double_precision = False
        self.program.on_gpu |= any(map(on_gpu, node.values))
        index = node.args[_INDEX_FROM.get(op.name, len(node.args)) :]
        if op.name in _SHAPE_FROM_VALUES or any(is_followed(item) and item.dtype == bool for item in index):
            raise UnsupportedError("It picks entries by a mask or by `nonzero`, so a shape depends on the values.")
        if op is move_towards:
            self._values[node.time] = [op.reference(*node.args)]  # in place, on the Tensor itself
            return
        if isinstance(op, Inlined) or self.opens(op):
            args = [self._without_gradient(arg) for arg in node.args]
            y = op.reference(*args)
            self._values[node.time] = list(map(self.value_of, y if isinstance(y, tuple) else (y,)))
            return
        args = [self._argument(arg, array) for arg, array in zip(node.args, node.values, strict=True)]
        ys = node.y if isinstance(node.y, tuple) else (node.y,)
        results = [None if y is None else Value(np.shape(y), getattr(y, "dtype", np.dtype(type(y)))) for y in ys]
        self._values[node.time] = results
        self.program.instructions.append(Instruction(op, args, results, isinstance(node.y, tuple), _is_in_backward()))

    def _argument(self, arg: Any, array: Any) -> Any:
        found = self.value_of(arg)
        if not isinstance(found, Value):
            if any(isinstance(leaf, Tensor) for leaf in leaves(array)):
                raise UnsupportedError("It passes an op a list of Tensors.")
            return array
        if on_gpu(array) and not on_gpu(value(arg)):  # the tape has moved it
            moved = Value(found.shape, found.dtype)
            self.program.instructions.append(Instruction(to_device, [found, array.reshape(-1)[:0].copy()], [moved]))
            return moved
        return found

    def _without_gradient(self, x: Any) -> Any:
        if not is_followed(x):
            return value(x)
        node = Input()
        self._values[node.time] = [self.value_of(x)]
        tensor = made(None, FOLLOWED, node)
        tensor.data = x.data
        return tensor


def _is_in_backward() -> bool:
    frame: Any = inspect.currentframe()
    while frame is not None and frame.f_code is not Recorder.record.__code__:
        if frame.f_code.co_name in ("backpropagate", "backprop", "backprop_params"):
            return True
        frame = frame.f_back
    return False


_lock = threading.RLock()


@contextmanager
def _guarding_data() -> Iterator[None]:
    """A user's `x.data` leaves the tape, and would be taken for a constant. Here it only stops the gradient."""
    with _lock:
        slot = vars(Tensor)["data"]

        def read(tensor: Tensor) -> Any:
            frame: Any = inspect.currentframe()
            is_own = frame.f_back.f_globals.get("__name__", "").startswith("minigrad.")
            return slot.__get__(tensor) if is_own or not tensor.sources & FOLLOWED else tensor.detach()

        def write(tensor: Tensor, data: Any) -> None:
            if isinstance(data, Tensor):
                raise UnsupportedError("It assigns to the `data` of a Tensor.")
            slot.__set__(tensor, data)

        guarded = slot if isinstance(slot, property) else property(read, write, slot.__delete__)
        Tensor.data = guarded  # type: ignore[misc, assignment]
        try:
            yield
        finally:
            Tensor.data = slot  # type: ignore[misc]
