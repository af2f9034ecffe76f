"""L-BFGS: Newton's method, with the Hessian estimated from the last few moves."""

import math
from collections.abc import Callable, Mapping
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from minigrad.backend.arrays import Array, as_features, xp
from minigrad.core.arguments import one_of, real_number, whole_number
from minigrad.core.module import Module
from minigrad.core.parameter import Parameter
from minigrad.core.trees import Grads
from minigrad.errors import InputTypeError, StateError, UnsupportedError
from minigrad.optim.base import BaseOptimizer
from minigrad.optim.bookkeeping.index import ModelIndex
from minigrad.optim.lbfgs.curvature import Memory, direction, dot
from minigrad.optim.lbfgs.line_search import Point, strong_wolfe
from minigrad.optim.rules.base import recorded_shape
from minigrad.optim.updates import collect_updates
from minigrad.records.tags import Record, check_tag, field
from minigrad.schedule import Schedule

Closure: TypeAlias = Callable[[], tuple[Any, Grads]]

VERSION = 1


class Objective:
    """The loss as a function of one vector, which holds all the parameters that are not frozen."""

    def __init__(self, index: ModelIndex, closure: Closure) -> None:
        self.index, self.closure = index, closure
        self.parameters = list(index.trainable().values())
        self.evaluations = 0

    def position(self) -> Array:
        return xp(self.parameters[0].data).concatenate([parameter.data.ravel() for parameter in self.parameters])

    def move_to(self, position: Array) -> None:
        end = 0
        for parameter in self.parameters:
            start, end = end, end + parameter.data.size
            parameter.data[...] = position[start:end].reshape(parameter.shape)

    def evaluate(self) -> tuple[float, Array]:
        """The loss and its gradient, where the parameters stand."""
        self.evaluations += 1
        result = self.closure()
        if not isinstance(result, tuple) or len(result) != 2:
            raise InputTypeError(f"The closure of LBFGS returns (loss, grads), not a {type(result).__name__}.")
        grads = {}
        for parameter, grad, multiplier in collect_updates(self.index, result[1]):
            if multiplier != 1:
                raise UnsupportedError(
                    f"{self.index.name(parameter)!r} is under nn.LR with a multiplier of {multiplier:g}, but LBFGS "
                    "moves all parameters as one vector and has no rate for each. Remove nn.LR, or use nn.Frozen."
                )
            grads[id(parameter)] = grad
        library = xp(self.parameters[0].data)
        pieces = [grads[id(p)] if id(p) in grads else library.zeros_like(p.data) for p in self.parameters]
        return float(result[0]), library.concatenate([piece.ravel() for piece in pieces])

    def along(self, position: Array, heading: Array) -> Callable[[float], Point]:
        def probe(t: float) -> Point:
            self.move_to(position + t * heading)
            loss, gradient = self.evaluate()
            return Point(t, loss, dot(gradient, heading), gradient)

        return probe


class LBFGS(BaseOptimizer):
    """Limited-memory BFGS, for smooth losses on a whole data set. Its arguments are PyTorch's.

    It moves all parameters as one vector, so it has no groups and no clipping, and it refuses `nn.LR` and any
    `update` of a model's own. Frozen parameters stay. It reads each loss, so on a GPU it waits for the device.
    """

    def __init__(
        self,
        lr: float | Schedule = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        super().__init__(lr)
        self.max_iter = whole_number(self, "max_iter", max_iter)
        self.max_eval = max_iter * 5 // 4 if max_eval is None else whole_number(self, "max_eval", max_eval)
        self.tolerance_grad = real_number(self, "tolerance_grad", tolerance_grad)
        self.tolerance_change = real_number(self, "tolerance_change", tolerance_change)
        self.history_size = whole_number(self, "history_size", history_size)
        self.line_search_fn = one_of(self, "line_search_fn", line_search_fn, (None, "strong_wolfe"))
        self._memory: Memory | None = None
        self._shapes: dict[str, tuple[int, ...]] = {}  # of the parameters in the memory's vectors, in order
        self._parameters: list[Parameter] = []  # those themselves, once there is a model

    def step(self, model: Module, closure: Closure) -> float:
        """Run up to `max_iter` iterations, and return the loss before them. If one fails, the weights go back.

        `closure()` returns `(loss, grads)` at the model's present weights.
        """
        if not callable(closure):
            raise InputTypeError("LBFGS evaluates the model many times: pass a function that returns (loss, grads).")
        index = self.check_model(model)
        index.check_frozen()
        if index.custom_updaters:
            raise UnsupportedError(
                f"LBFGS moves all parameters as one vector, so it cannot go through the `update` of "
                f"{type(index.custom_updaters[0]).__name__}. Use an optimizer with a rule for each parameter."
            )
        if self._model is None:
            _check_shapes(self._shapes, index)
        objective = Objective(index, closure)
        if not objective.parameters:
            raise StateError("LBFGS has nothing to move: the model has no parameters that are not frozen.")
        start, memory = objective.position(), self._memory_for(index)
        if memory is not None:
            memory = memory.converted(lambda vector: as_features(vector, start))
        try:
            loss, gradient = objective.evaluate()
            memory = self._iterate(objective, memory, loss, gradient)
        except BaseException:
            objective.move_to(start)
            raise
        self._keep(memory, index)
        self.schedule.steps += 1
        return loss

    def _iterate(self, objective: Objective, memory: Memory | None, loss: float, gradient: Array) -> Memory | None:
        for iteration in range(1, self.max_iter + 1):
            if _largest(gradient) <= self.tolerance_grad:
                break
            pairs = () if memory is None else memory.pairs_with(gradient, self.history_size)
            heading = direction(pairs, gradient)
            # Nothing is known yet of the scale of the loss, so the very first move is kept short.
            t = self.lr / max(1.0, float(abs(gradient).sum())) if memory is None else self.lr
            here = Point(0.0, loss, dot(gradient, heading), gradient)
            if here.slope > -self.tolerance_change:
                return Memory(pairs, t * heading, gradient)

            position = objective.position()
            if self.line_search_fn:
                budget = self.max_eval - objective.evaluations
                t, loss, _, gradient = strong_wolfe(
                    objective.along(position, heading), here, t, _largest(heading), budget
                )
            memory = Memory(pairs, t * heading, here.gradient)
            objective.move_to(position + memory.move)
            if not self.line_search_fn and iteration < self.max_iter:
                loss, gradient = objective.evaluate()

            settled = _largest(memory.move) <= self.tolerance_change or abs(loss - here.loss) < self.tolerance_change
            if settled or objective.evaluations >= self.max_eval:
                break
        return memory

    def _memory_for(self, index: ModelIndex) -> Memory | None:
        """The memory, unless parameters have been frozen or replaced since: then it is of another vector."""
        known = [(id(p), shape) for p, shape in zip(self._parameters, self._shapes.values(), strict=False)]
        same = known == [(id(parameter), parameter.shape) for parameter in index.trainable().values()]
        return self._memory if same or self._model is None else None

    def _keep(self, memory: Memory | None, index: ModelIndex) -> None:
        learning = index.trainable()
        self._model, self._memory, self._parameters = index.model, memory, list(learning.values())
        self._shapes = {path: parameter.shape for path, parameter in learning.items()}

    def to_record(self) -> Record:
        """The schedule's progress, the remembered moves, and the parameters that those are made of."""
        memory, shapes = self._memory, self._shapes
        if self._model is not None:
            index = ModelIndex(self._model)
            memory, shapes = self._memory_for(index), {path: p.shape for path, p in index.trainable().items()}
        return {
            "kind": "lbfgs",
            "version": VERSION,
            "schedule": self.schedule.to_record(),
            "parameters": {path: {"shape": np.array(shape, np.int64)} for path, shape in shapes.items()},
            "memory": None if memory is None else memory.to_record(),
        }

    def prepare_load(self, record: Record, model: Module | None) -> Callable[[], None]:
        check_tag(record, "lbfgs", VERSION, "the optimizer")
        self.schedule.copy().load_record(field(record, "schedule", Mapping, "LBFGS"))
        parameters = field(record, "parameters", Mapping, "LBFGS")
        shapes = {path: recorded_shape(item, repr(path)) for path, item in parameters.items()}
        kept = field(record, "memory", Mapping | None, "LBFGS")
        memory = None if kept is None else Memory.from_record(kept, sum(map(math.prod, shapes.values())))
        index = None if model is None else self.check_model(model)
        if index is not None:
            _check_shapes(shapes, index)

        def load() -> None:
            self.schedule.load_record(record["schedule"])
            self._memory, self._shapes = memory, shapes
            if index is not None:
                self._keep(memory, index)

        return load


def _check_shapes(recorded: dict[str, tuple[int, ...]], index: ModelIndex) -> None:
    own = [(path, parameter.shape) for path, parameter in index.trainable().items()]
    if recorded and list(recorded.items()) != own:
        theirs, ours = next(pair for pair in zip_longest(recorded.items(), own) if pair[0] != pair[1])
        raise StateError(f"The record of LBFGS is for other parameters: it has {theirs} where the model has {ours}.")


def _largest(vector: Array) -> float:
    return float(abs(vector).max())
