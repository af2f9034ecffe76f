"""Guarding the arrays that a node keeps but does not own: constants, and the arrays inside variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.tensor import Tensor
from minigrad.backend.arrays import ArrayProxy, on_gpu
from minigrad.core.staleness import WHOLE, fingerprint
from minigrad.errors import StateError
from minigrad.ops.op import Op
from minigrad.ops.signatures import Backward

VIEWS = {"identity", "reshape", "transpose", "broadcast", "getitem", "split", "astype"}


def guard(op: Op, given: Sequence[Any], args: list[Any], values: list[Any], y: Any) -> list[tuple[int, bytes]]:
    """Copy the small constants among `values`. Returns the position and the fingerprint of each other foreign array."""
    fingerprints = []
    for i, array in enumerate(values):
        arg, on_host = args[i], type(array) is np.ndarray
        if isinstance(arg, Tensor):
            if not on_host or not (arg.node is None or _may_be_view(arg.node.name, array)):
                continue
        elif not (on_host or on_gpu(array)):
            continue
        if not _is_read(op, i):
            continue
        is_constant = not isinstance(given[i], ArrayProxy)
        if is_constant and (not on_host or array.nbytes <= max(WHOLE, getattr(y, "nbytes", 0) // 4)):
            values[i] = array.copy()
        elif on_host:
            fingerprints.append((i, fingerprint(array)))
    return fingerprints


def check(op: Op, values: list[Any], fingerprints: Sequence[tuple[int, bytes]], needs: list[bool]) -> None:
    """Refuse to go back through an op if an array that this takes has changed."""
    for i, before in fingerprints:
        if fingerprint(values[i]) != before and _is_read(op, i, needs):
            raise StateError(
                f"An array of shape {values[i].shape} was changed in place after it went into {op.name}, whose "
                "gradient needs it. Pass a `.copy()`, or change it only after the backward pass."
            )


def _may_be_view(made_by: str, array: np.ndarray) -> bool:
    return made_by in VIEWS and (made_by != "getitem" or array.base is not None)


def _is_read(op: Op, i: int, needs: list[bool] | None = None) -> bool:
    """Whether the backward pass reads the values of argument `i`."""
    if op.in_library and op.name in ("concatenate", "stack", "getitem"):  # they take their arguments for the shapes
        return op.name == "getitem" and i > 0
    for backward in op.backwards:
        if _keeps(backward, i) and (needs is None or backward.is_needed(needs)):
            return True
    return not op.backwards


def _keeps(backward: Backward, i: int) -> bool:
    names = backward.signature.arguments
    return i >= len(names) or names[i] in backward.keeps
