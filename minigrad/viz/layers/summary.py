"""`mg.summary`: a model at a glance."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from minigrad.core.module import Module, inference, members, walk
from minigrad.core.parameter import Parameter
from minigrad.core.trees import join, unflatten
from minigrad.errors import UnsupportedError
from minigrad.nn.wrappers import Wrapper
from minigrad.optim.bookkeeping.index import ModelIndex
from minigrad.optim.updates import Collector, PendingUpdate
from minigrad.viz.layers.outline import label, missing_flops_note, outline
from minigrad.viz.layers.recording import Visit, check_model, kind, record
from minigrad.viz.text import NOTHING, TextTable, amount, scaled, shape_of, shape_text


class LayerSummary(NamedTuple):
    """One line of a summary. Its counts include the layer's children."""

    path: str
    kind: str  # the class, inside its wrappers: "LR(Linear)"
    depth: int
    calls: int
    input_shape: Any  # a tuple; a list of them for several arrays; None for a layer that did not run
    output_shape: Any
    parameters: int
    flops: int | None  # of the forward pass; None where they cannot be counted
    multipliers: tuple[float | None, ...]  # the different ones among its parameters; None is frozen
    shared: bool  # whether an earlier line has its parameters too


@dataclass(frozen=True, repr=False)
class Summary:
    """What `mg.summary` found. Print it, or leave it at the end of a Jupyter cell."""

    layers: list[LayerSummary]  # the model itself comes first
    parameters: int
    trainable: int
    flops: int | None
    _table: TextTable

    def __repr__(self) -> str:
        return self._table.text()

    def _repr_html_(self) -> str:
        return self._table.html()


def summary(model: Module, x: Any = None, *, depth: int | None = None) -> Summary:
    """Each layer's output shape, parameter count, forward FLOPs and learning-rate multiplier, for the batch `x`.

    FLOPs are two for each multiply-add of a matrix product, a convolution or attention. Without `x` nothing runs,
    and there are no shapes or FLOPs. `depth` limits how many levels of layers are listed. The model does not change.
    """
    check_model("summary", model)
    root = _uncalled(model, "") if x is None else _run(model, x)
    if x is not None:
        _add_uncalled(root, {id(module) for visit in root.descend() for module in visit.modules})
    rates = _multipliers(model)

    layers, seen = [], set[int]()
    lines = outline(root, depth)
    for line in lines:
        visit = line.visits[0]
        held = {id(member): member for _, member in walk(visit.modules[0]) if isinstance(member, Parameter)}
        shared = not line.opened and bool(held) and held.keys() <= seen
        seen |= set() if line.opened else held.keys()
        ran = visit.y is not None
        layers.append(
            LayerSummary(
                *(visit.path, kind(visit.modules), line.depth, len(line.visits) * ran),
                *(shape_of(visit.x), shape_of(visit.y)),
                sum(parameter.size for parameter in held.values()),
                line.flops() if ran else None,
                tuple(dict.fromkeys(map(rates.get, held))),
                shared,
            )
        )

    parameters = model.parameters().values()
    total, trainable = layers[0].parameters, sum(each.size for each in parameters if id(each) in rates)
    size = scaled(sum(each.size * each.dtype.itemsize for each in parameters), "B")
    notes = [f"{total:,} parameters ({size})" + f", of which {trainable:,} learn" * (trainable < total) + "."]
    if x is not None:
        if layers[0].flops is not None:
            notes[0] += f" {scaled(layers[0].flops, 'FLOPs')} forward for input {shape_text(layers[0].input_shape)}."
        notes += missing_flops_note(root)
    rows = list(map(_cells, layers))
    headings = ["Layer", "Kind", "Output", "Parameters", "FLOPs", "Rate"]
    shown = [0, 1, 3, 5] if x is None else range(6)
    headings, sides, *rows = ([row[i] for i in shown] for row in (headings, "<<<>>>", *rows))
    return Summary(layers, total, trainable, layers[0].flops, TextTable(headings, "".join(sides), rows, notes))


def _cells(layer: LayerSummary) -> list[str]:
    rates = ["frozen" if rate is None else f"×{rate:.3g}" for rate in layer.multipliers]
    return [
        label(layer.path, layer.depth, layer.calls),
        layer.kind,
        shape_text(layer.output_shape) if layer.calls else "not called",
        "shared " * layer.shared + (f"{layer.parameters:,}" if layer.parameters else NOTHING),
        amount(layer.flops) if layer.calls else NOTHING,
        "mixed" if len(rates) > 1 else "".join(rates) or NOTHING,
    ]


def _run(model: Module, x: Any) -> Visit:
    """Record a pass in inference mode, so that a batch of one works. It is traced, to see inside an `nn.Taped`."""
    with inference(model):
        try:
            return record(model, x)
        except UnsupportedError:  # a layer that has only its `forward` so far
            return record(model, x, traced=False)


def _uncalled(module: Module, path: str) -> Visit:
    """The visit of a module that did not run."""
    modules = [module]
    while isinstance(modules[-1], Wrapper) and len(_children(modules[-1])) == 1:
        modules.append(modules[-1].module)
    children = [_uncalled(child, join(path, name)) for name, child in _children(modules[-1])]
    return Visit(path, modules, None, None, None, None, 0.0, children)


def _add_uncalled(visit: Visit, listed: set[int]) -> None:
    """Give a line to each child with parameters that was never called: that is often a mistake."""
    for child in visit.children:
        _add_uncalled(child, listed)
    for name, module in _children(visit.module):
        inside = {id(member) for _, member in walk(module) if isinstance(member, Module)}
        if not inside & listed and module.parameters():
            listed |= inside
            visit.children.append(_uncalled(module, join(visit.path, name)))


def _children(module: Module) -> list[tuple[str, Module]]:
    return [(name, member) for name, member in members(module).items() if isinstance(member, Module)]


def _multipliers(model: Module) -> dict[int, float]:
    """The rate multiplier of each trainable parameter, by id. They come from `update`, so any wrapper's counts."""
    # An `update` of the user's may change things.
    probed = copy.deepcopy(model) if ModelIndex(model).custom_updaters else model
    originals = {id(copied): id(own) for (_, copied), (_, own) in zip(walk(probed), walk(model), strict=True)}
    grads = {path: member.data for path, member in walk(probed) if isinstance(member, Parameter)}
    updates: list[PendingUpdate] = []
    probed.update(Collector(updates.append), unflatten(grads))
    return {originals[id(parameter)]: multiplier for parameter, _, multiplier in updates if not parameter.frozen}
