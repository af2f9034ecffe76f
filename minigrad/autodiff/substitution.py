"""A model as a function of its weights."""

import difflib
from collections.abc import Mapping
from typing import Any

from minigrad.autodiff.graph import value
from minigrad.autodiff.recording import sources_of
from minigrad.autodiff.tape import Tape, run_on
from minigrad.backend.arrays import as_features, beside, is_float
from minigrad.core.module import Module, walk
from minigrad.core.operand import recorder
from minigrad.core.parameter import Owned, substituted
from minigrad.core.trees import flatten, leaves
from minigrad.errors import InputTypeError, ShapeError, StateError


def call_with(model: Module, values: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
    """`model(x)` with other arrays or Tensors for some parameters or buffers, by path. It changes nothing.

    `values` is flat, as a `state_dict` is, or nested like `grads`.
    """
    if not isinstance(model, Module) or not isinstance(values, Mapping):
        raise InputTypeError('call_with takes a module and a dict by path: call_with(model, {"0.weight": w}, x).')
    owned = {path: member for path, member in walk(model) if isinstance(member, Owned)}
    outer = recorder.get()
    tape = Substitution(training=outer is not None and outer.training, watched=())
    tape.values = {}
    for path, given in flatten(values).items():
        if path not in owned:
            close = difflib.get_close_matches(path, owned, 1, 0)
            raise StateError(
                f"The model has no parameter or buffer {path!r}." + "".join(f" Is it {p!r}?" for p in close)
            )
        like = value(owned[path])
        given = as_features(given, like) if is_float(like) else beside(given, like)
        if given.shape != like.shape:
            raise ShapeError(f"{path!r} has shape {like.shape}, but call_with got shape {given.shape}.")
        tape.values[owned[path]] = given
    if tape.training:  # running statistics advance on copies
        tape.values |= {buffer: value(tape.operand(buffer)).copy() for buffer in model.buffers().values()}
    with substituted(tape.values, thaw=True):
        if outer is None and not sources_of([*tape.values.values(), *leaves((args, kwargs))]):
            return model(*args, **kwargs)
        tape.nested = True  # so that the backward pass finds these values again
        return run_on(tape, model, *args, **kwargs)


class Substitution(Tape):
    """A tape on which other `values` stand for some parameters and buffers, in the backward pass too."""

    values: dict[Owned, Any]

    def operand(self, owned: Owned) -> Any:
        return self.values[owned] if owned in self.values else super().operand(owned)
