"""`mg.explain`: one training step, layer by layer."""

import re
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import to_numpy
from minigrad.core.console import for_stdout
from minigrad.core.module import Module
from minigrad.core.printing import heading
from minigrad.core.trees import Grads, arrays_in, flatten
from minigrad.errors import InputTypeError
from minigrad.nn.sequential import Sequential
from minigrad.nn.taped import TapedTrace
from minigrad.train.step.functions import checked_loss
from minigrad.viz.layers import diagnostics
from minigrad.viz.layers.costs import trace_bytes
from minigrad.viz.layers.diagnostics import Flag, norm
from minigrad.viz.layers.equations import equations
from minigrad.viz.layers.outline import label, outline
from minigrad.viz.layers.recording import Visit, check_model, kind, record, taped_results
from minigrad.viz.text import NOTHING, TextTable, jupyter, listed, number, printable, scaled, shape_of, shape_text

MOST_VALUES = 8  # an array with more is described, not listed
MOST_STEPS = 24  # of a tape


class LayerStep(NamedTuple):
    """What happened in one call of one layer. The arrays are the step's own, on the model's device."""

    path: str
    module: Module  # the layer itself, without wrappers such as LR
    equations: str
    x: Any
    y: Any
    trace: Any
    dy: Any  # None where no gradient arrived
    dx: Any
    grads: Grads
    flags: list[Flag]


class _Entry(NamedTuple):
    title: str
    lines: list[str]
    flagged: bool = False


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `mg.explain` saw. Print it, or leave it at the end of a Jupyter cell."""

    loss: float
    grads: Grads
    layers: list[LayerStep]  # in the order in which they began; the model itself comes first
    flags: list[Flag]
    _blocks: list[_Entry]
    _overview: TextTable

    def __repr__(self) -> str:
        blocks = ("\n    ".join(map(printable, [block.title, *block.lines])) for block in self._blocks)
        return for_stdout("\n\n".join([*blocks, self._overview.text()]))

    def _repr_html_(self) -> str:
        html = self._overview.html()
        for title, lines, flagged in self._blocks:
            body = "".join(_html_table(list(rows)) for _, rows in groupby(lines, lambda line: line[:2] in ("| ", "! ")))
            state = " open" * (flagged or len(self._blocks) <= 8)
            html += jupyter(f"<details{state}><summary>{escape(printable(title))}</summary>{body}</details>")
        return html


def explain(
    model: Module, x: Any, target: Any, loss: Callable[[Any, Any], tuple[Any, Any]], *, depth: int | None = None
) -> Explanation:
    """Run one training step without its update, and tell what each layer did.

    That is its equations, what went in and came out, what its trace kept, and the gradients that came back.
    Dead ReLUs, saturation, the first NaN, and gradients that vanish, explode, are missing or do not fit are flagged.
    `depth` limits how many levels of layers are shown, but not where flags are looked for.
    The model and the random stream do not change.
    """
    check_model("explain", model)
    if isinstance(loss, type | Module) or not callable(loss):
        raise InputTypeError(f"`explain(model, x, target, loss)` needs a loss such as losses.MSE(), not {loss!r}.")
    values = []

    def seed(y: Any) -> Any:
        value, dy = checked_loss(loss, y, target)
        values.append(float(to_numpy(value).sum()))
        return dy

    with np.errstate(all="ignore"):  # an overflow is flagged where it happens
        root = record(model, x, seed, diagnose=True)
        flags, kept = diagnostics.diagnose(root), trace_bytes(root)
        lines = outline(root, depth)
        shown = {visit: line for line in lines for visit in line.visits}
        visits = [visit for visit in root.descend() if visit in shown]
        blocks = [_block(v, flags[v], kept, shown[v].opened) for v in visits if not _is_bare(v, shown[v].opened)]
        blocks.append(_loss_block(loss, target, values[0], root.dy))
        rows = [_overview_row(visit, shown[visit].depth, flags[visit]) for visit in visits]

    found = [flag for each in flags.values() for flag in each]
    headings = ["Layer", "Kind", "Output", "RMS of y", "‖dy‖", "‖grads‖", "Flags"]
    layers = [
        LayerStep(v.path, v.module, _equations(v), v.x, v.y, v.trace, v.dy, v.dx, v.grads, flags[v]) for v in visits
    ]
    overview = TextTable(headings, "<<<>>><", rows, [f"The loss is {values[0]:.4g}.", *_conclusions(found)])
    return Explanation(values[0], root.grads, layers, found, blocks, overview)


def _html_table(lines: list[str]) -> str:
    """Columns as cells. Spaces would not align them: a notebook wraps lines, and takes ᵀ and ‖ from other fonts."""
    rows = []
    for line in map(printable, lines):
        is_fact = line.startswith("| ")
        cells = (
            re.split(r" {2,}| (?=std |from )", line[2:], maxsplit=4)
            if is_fact
            else re.split(r"(?<!,) {3,}", line, maxsplit=1)
        )
        style = f"text-align:left;padding:1px 12px;white-space:{'nowrap' if len(line) < 120 else 'normal'}"
        spans = [1] * (len(cells) - 1) + [6 - len(cells)]
        row = (f'<td colspan="{n}" style="{style}">{escape(cell)}</td>' for cell, n in zip(cells, spans, strict=True))
        rows.append(f"<tr>{''.join(row)}</tr>")
    return f'<table style="margin:4px 0 8px 16px;font-family:monospace;table-layout:auto">{"".join(rows)}</table>'


def _is_bare(visit: Visit, opened: bool) -> bool:
    """A Sequential does nothing that its layers do not show."""
    return opened and type(visit.module) is Sequential and len(visit.modules) == 1


def _equations(visit: Visit) -> str:
    steps = [str(result.op) for result in taped_results(visit)]
    rest = f" and {len(steps) - MOST_STEPS} more" * (len(steps) > MOST_STEPS)
    taped = f"On the tape: {', '.join(steps[:MOST_STEPS])}{rest}." * bool(steps)
    return "\n".join(filter(None, [equations(visit.module), taped]))


def _block(visit: Visit, flags: list[Flag], kept: dict[Visit, int], opened: bool) -> _Entry:
    facts = [*_facts("x", visit.x), *_facts("y", visit.y), ("trace", _trace(visit, kept))]
    if visit.ran_backward:
        facts += [*_facts("dy", visit.dy), *_facts("dx", visit.dx)]
        listed_below = [child for child in visit.children if opened and child.ran_backward]
        inside = tuple(f"{child.path}.".removeprefix(f"{visit.path}.") for child in listed_below)
        for name, grad in flatten(visit.grads).items():
            facts += [] if name.startswith(inside) else _facts(f"d{name}", grad)
    else:
        facts.append(("dy", "none arrived, so its `backprop` did not run"))
    title = f"{visit.path or '(model)'}: {' around '.join(map(heading, visit.modules)).replace('()', '')}"
    warnings = [f"! {flag.kind}: {flag.message}" for flag in flags]
    return _Entry(title, [*_wrapped(_equations(visit)), *_aligned(facts), *warnings], bool(flags))


def _loss_block(loss: Any, target: Any, value: float, dy: Any) -> _Entry:
    facts = [*_facts("target", target), ("loss", f"{value:.4g}"), *_facts("dy", dy)]
    mean = ["Both are divided by the count, for the mean."] * (getattr(loss, "reduction", "") == "mean")
    known = hasattr(loss, "unreduced")
    lines = [*_wrapped(equations(loss)), *mean] if known else []
    return _Entry(f"loss: {loss if known else getattr(loss, '__name__', type(loss).__name__)}", lines + _aligned(facts))


def _wrapped(text: str) -> list[str]:
    return [part for line in text.splitlines() for part in textwrap.wrap(line, 112)]


def _aligned(facts: list[tuple[str, str]]) -> list[str]:
    width = max(7, *(len(name) for name, _ in facts))
    return [f"| {name:<{width}}  {text}" for name, text in facts]


def _facts(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, tuple) and arrays_in(value):
        for key, item in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from () if item is None else _facts(f"{name}[{key}]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _facts(f"{name}[{key}]", item)
    else:
        yield name, "none" if value is None else _described(value)


def _described(value: Any) -> str:
    try:
        array = to_numpy(value)
    except ValueError:  # a ragged list
        return type(value).__name__
    if array.dtype.kind not in "biuf":
        return type(value).__name__
    shape = f"{array.shape!s:<15} "
    if array.size <= MOST_VALUES:
        return f"{shape} {listed(array)}"
    if array.dtype.kind != "f":
        return f"{shape} {array.dtype} from {array.min()} to {array.max()}"
    finite = array[np.isfinite(array)].astype(np.float64)
    parts = []
    if finite.size:
        parts.append(f"mean {number(finite.mean()):<9} std {number(finite.std()):<9}")
        parts.append(f"from {number(finite.min())} to {number(finite.max())}")
    if (zeros := (array == 0).mean()) >= 0.01:
        parts[-1] += f", {zeros:.0%} zeros"
    if finite.size < array.size:
        parts.append(f"({array.size - finite.size:,} not finite)")
    return f"{shape} {' '.join(parts)}"


def _trace(visit: Visit, kept: dict[Visit, int]) -> str:
    trace, size = visit.trace, sum(kept[inner] for inner in visit.descend())
    if isinstance(trace, TapedTrace):
        return f"the tape: {scaled(size, 'B')}"
    parts = []
    named = trace._asdict().items() if hasattr(trace, "_asdict") else [("", trace)]
    for name, item in named:
        held = [array for array in arrays_in(item) if array.size]
        if held and not hasattr(item, "shape"):
            parts.append(f"{name} ({len(held)} array{'s' * (len(held) > 1)})".strip())
        elif held or (name.endswith("key") and item is not None):
            parts.append(f"{name} {item.shape if held else ''}".strip())
    return f"{', '.join(parts)}: {scaled(size, 'B') if size else 'no new memory'}" if parts else "no arrays"


def _overview_row(visit: Visit, depth: int, flags: list[Flag]) -> list[str]:
    outputs = diagnostics.floats(visit.y)[:1]
    size = norm(outputs)
    sizes = [size / outputs[0].size ** 0.5 if size else size, norm(visit.dy), norm(visit.grads)]
    return [
        *(label(visit.path, depth), kind(visit.modules), shape_text(shape_of(visit.y))),
        *(NOTHING if size is None else number(size) for size in sizes),
        ", ".join(dict.fromkeys(flag.kind for flag in flags)),
    ]


def _conclusions(flags: list[Flag]) -> Iterator[str]:
    if not flags:
        yield "Nothing is flagged: no dead or saturated layer, and no gradient that vanishes or explodes."
    for name in dict.fromkeys(flag.kind for flag in flags):
        alike = [flag for flag in flags if flag.kind == name]
        paths = [repr(path) if path else "the model" for path in dict.fromkeys(flag.path for flag in alike)]
        where = ", ".join(paths[:6]) + f" and {len(paths) - 6} more" * (len(paths) > 6)
        yield f"! {name} in {where}" + (f": {alike[0].message}" if len(alike) == 1 else ".")
        yield f"  {diagnostics.ADVICE[name]}"
