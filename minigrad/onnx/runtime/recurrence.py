"""ONNX's recurrent operators.

Their x is (T, B, I), their outputs are (T, directions, B, H) and their states (directions, B, H). With `layout=1` the
batch comes first in all three. Gates are in the order i o f c for an LSTM, and z r h for a GRU.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff import functional as F
from minigrad.core.module import Module
from minigrad.onnx.runtime.common import library
from minigrad.onnx.runtime.indexing import reverse_sequence

LIBRARY_ORDER = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}  # where ONNX has each of the library's gates
USUAL = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
# Each activation, and the defaults of the α and β that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "Relu": (F.relu, ()),
    "Tanh": (F.tanh, ()),
    "Sigmoid": (F.sigmoid, ()),
    "Affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "LeakyRelu": (F.leaky_relu, (0.01,)),
    "ThresholdedRelu": (lambda x, alpha: np.where(x > alpha, x, 0), (1.0,)),
    "ScaledTanh": (lambda x, alpha, beta: alpha * F.tanh(beta * x), (1.0, 1.0)),
    "HardSigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "Elu": (F.elu, (1.0,)),
    "Softsign": (lambda x: x / (1 + abs(x)), ()),
    "Softplus": (F.softplus, ()),
}


def reorder_gates(array: Any, op: str) -> Any:
    """Weights or biases of one direction, with their gates in the library's order."""
    gates = np.split(array, len(LIBRARY_ORDER[op]))
    return np.concatenate([gates[position] for position in LIBRARY_ORDER[op]])


def run_recurrent(layer: Module, x: Any, lengths: Any, *starts: Any, layout: int = 0) -> tuple[Any, ...]:
    """Call one of the library's recurrent layers as ONNX would: gives the outputs, and each part of the last state."""
    starts = tuple(start.swapaxes(0, 1) if layout and start is not None else start for start in starts)
    outputs, end = layer((x if layout else x.swapaxes(0, 1), starts if len(starts) > 1 else starts[0], lengths))
    ends = end if isinstance(end, tuple) else (end,)
    return _laid_out(outputs.reshape(*outputs.shape[:2], *ends[0].shape[::2]), ends, layout)


def _laid_out(outputs: Any, ends: Sequence[Any], layout: int) -> tuple[Any, ...]:
    """From outputs (B, T, directions, H) and states (directions, B, H)."""
    return (outputs, *(end.swapaxes(0, 1) for end in ends)) if layout else (outputs.transpose(1, 2, 0, 3), *ends)


def recurrent(
    op: str,
    x: Any,
    weight: Any,
    recurrence: Any,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[tuple[Any, ...]] = (),
    clip: float | None = None,
    input_forget: bool = False,
    linear_before_reset: bool = False,
) -> tuple[Any, ...]:
    """An "RNN", "GRU" or "LSTM" on weights in ONNX's layout, in all its variants. An activation is (name, α, β)."""
    x = x if layout else x.swapaxes(0, 1)
    zeros = library(x).zeros((len(x), recurrence.shape[2]), x.dtype)
    usual = not activations and clip is None and peepholes is None and not input_forget
    sweeps = []
    for i, reverse in enumerate({"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]):
        states = [zeros if part is None else part[:, i] if layout else part[i] for part in (h, c)[: 1 + (op == "LSTM")]]
        weights = [weight[i], recurrence[i], *([None] * 2 if bias is None else np.split(bias[i], 2))]
        if usual and (op != "GRU" or linear_before_reset):
            weights = [None if part is None else reorder_gates(part, op) for part in weights]
            sweeps.append(getattr(F, op.lower())(x, *states, *weights, lengths, reverse=reverse))
            continue
        named = activations[i * len(USUAL[op]) :][: len(USUAL[op])] or [(name,) for name in USUAL[op]]
        gates = [partial(_activate, spec, clip if place < 2 else None) for place, spec in enumerate(named)]
        extras = {"LSTM": (None if peepholes is None else peepholes[i], input_forget), "GRU": (linear_before_reset,)}
        step = partial(_STEPS[op], weights[1], weights[3], *gates, *extras.get(op, ()))
        sweeps.append(_sweep(step, F.linear(x, weights[0], weights[2]), states, lengths, reverse))
    outputs, *ends = zip(*sweeps, strict=True)
    return _laid_out(np.stack(outputs, 2), [np.stack(end) for end in ends], layout)


def _activate(spec: tuple[Any, ...], clip: float | None, x: Any) -> Any:
    return ACTIVATIONS[spec[0]][0](x if clip is None else np.clip(x, -clip, clip), *spec[1:])


def _sweep(step: Callable[..., Any], drives: Any, states: list[Any], lengths: Any, reverse: bool) -> tuple[Any, ...]:
    """Run `step` along drives (B, T, gates · H). Past its length a row keeps its state and outputs zeros."""

    def turned(steps: Any) -> Any:
        if not reverse or lengths is None:
            return steps[:, ::-1] if reverse else steps
        return reverse_sequence(steps, lengths, batch_axis=0, time_axis=1)

    outputs = []
    for t, drive in enumerate(turned(drives).swapaxes(0, 1)):
        new = step(drive, *states)
        live = None if lengths is None else (t < lengths)[:, None]
        states = new if live is None else [np.where(live, a, b) for a, b in zip(new, states, strict=True)]
        outputs.append(new[0] if live is None else np.where(live, new[0], 0))
    return turned(np.stack(outputs, 1)), *states


def _rnn_step(recurrence: Any, bias: Any, f: Any, drive: Any, h: Any) -> list[Any]:
    return [f(drive + F.linear(h, recurrence, bias))]


def _gru_step(recurrence: Any, bias: Any, f: Any, g: Any, linear_before_reset: bool, drive: Any, h: Any) -> list[Any]:
    size = h.shape[1]
    echo = F.linear(h, recurrence, bias)
    update, reset = np.split(f(drive[:, : 2 * size] + echo[:, : 2 * size]), 2, 1)
    if linear_before_reset:
        recalled = reset * echo[:, 2 * size :]
    else:
        recalled = F.linear(reset * h, recurrence[2 * size :], None if bias is None else bias[2 * size :])
    return [(1 - update) * g(drive[:, 2 * size :] + recalled) + update * h]


def _lstm_step(
    recurrence: Any, bias: Any, f: Any, g: Any, squash: Any, peepholes: Any, coupled: bool, drive: Any, h: Any, c: Any
) -> list[Any]:
    admit, emit, keep, candidate = np.split(drive + F.linear(h, recurrence, bias), 4, 1)
    peep_admit, peep_emit, peep_keep = (0, 0, 0) if peepholes is None else np.split(peepholes, 3)
    admit = f(admit + peep_admit * c)
    c = (1 - admit if coupled else f(keep + peep_keep * c)) * c + admit * g(candidate)
    return [f(emit + peep_emit * c) * squash(c), c]


_STEPS: dict[str, Callable[..., list[Any]]] = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}
