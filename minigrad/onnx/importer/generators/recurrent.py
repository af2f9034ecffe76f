"""RNN, GRU and LSTM. The usual forms become the library's layers, and the others keep ONNX's weights as they are."""

from functools import partial
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array
from minigrad.onnx.importer.node import Node, TupleResult
from minigrad.onnx.importer.registry import generates
from minigrad.onnx.runtime.recurrence import ACTIVATIONS, LIBRARY_ORDER, USUAL, reorder_gates

SPELLINGS = {name.lower(): name for name in ACTIVATIONS}
ROLES = {
    "weight_ih": (1, None),
    "weight_hh": (2, None),
    "bias_ih": (3, 0),
    "bias_hh": (3, 1),
}  # the input, and its half
OUTPUTS = ("steps", "hidden", "cell")
NOTE = "The library's layer, unless it runs in reverse alone or has peepholes, clipping or other activations"


@generates("RNN", "LSTM", widens=True, note=f"{NOTE}.")
@generates("GRU", widens=True, note=f"{NOTE}, or `linear_before_reset=0`.")
def recurrent(node: Node) -> TupleResult:
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    directions, layout = 1 + (direction == "bidirectional"), node.choice("layout", 0, 1)
    activations, count = _activations(node, directions), 3 if node.op == "LSTM" else 2
    size = (node.shape(2) or (None,))[-1]
    if node.attribute("hidden_size") not in (None, size) and size is not None:
        node.refuse(f"has hidden_size={node.attribute('hidden_size')}, but its weights are for {size}")
    flags = {name: bool(node.attribute(name)) for name in ("input_forget", "linear_before_reset")}
    relu = node.op == "RNN" and set(activations) == {("Relu",)}
    unusual = (activations and not relu) or node.attribute("clip") is not None or flags["input_forget"] or node.has(7)
    fits = flags["linear_before_reset"] == (node.op == "GRU") and direction != "reverse" and not unusual
    if not (fits and all(node.can_own(index, "gates") for index in (1, 2, 3))):
        node.name_hints = OUTPUTS
        settings = {
            "direction": direction,
            "layout": layout,
            "activations": activations,
            "clip": node.attribute("clip"),
        }
        return TupleResult(node.call("rt.recurrent", node.op, *map(node.input, range(8)), **settings, **flags), count)

    rows, inputs = len(LIBRARY_ORDER[node.op]) * (size or 0), (node.shape(1) or (0,))[-1]
    shapes = {1: (directions, rows, inputs), 2: (directions, rows, size), 3: (directions, 2 * rows)}
    if any(node.has(index) and node.shape(index) != shape for index, shape in shapes.items()):
        node.refuse(f"needs weights of the shapes {', '.join(map(str, shapes.values()))}")
    settings = {"bias": node.has(3), "bidirectional": directions == 2} | ({"nonlinearity": "relu"} if relu else {})
    weights = {
        f"{role}_l0{'_reverse' * sweep}": node.weight(index, "gates", partial(_for_layer, node.op, sweep, half))
        for sweep in range(directions)
        for role, (index, half) in ROLES.items()
    }
    layer = node.build(node.call(f"nn.{node.op}", inputs, size, **settings), weights)
    node.name_hints = OUTPUTS
    return TupleResult(
        node.call("rt.run_recurrent", layer, *map(node.input, (0, *range(4, 4 + count))), layout=layout), count
    )


def _for_layer(op: str, sweep: int, half: int | None, array: Array) -> Array:
    return reorder_gates(array[sweep] if half is None else np.split(array[sweep], 2)[half], op)


def _activations(node: Node, directions: int) -> tuple[tuple[Any, ...], ...]:
    """(name, α, β) for each activation of each direction; nothing for the usual ones."""
    usual = USUAL[node.op] * directions
    given = (node.attribute("activations") or usual)[: len(usual)]
    if len(given) < len(usual) or not all(name.lower() in SPELLINGS for name in given):
        node.refuse(f"has the unsupported attribute activations={given!r}")
    supplies = [iter(node.attribute(name) or ()) for name in ("activation_alpha", "activation_beta")]
    names = tuple(SPELLINGS[name.lower()] for name in given)
    return () if names == usual else tuple((name, *map(next, supplies, ACTIVATIONS[name][1])) for name in names)
