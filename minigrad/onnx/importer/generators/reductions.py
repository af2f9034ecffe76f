"""Sums and their kin."""

from minigrad.onnx.importer.literals import Code
from minigrad.onnx.importer.node import Node
from minigrad.onnx.importer.registry import generates

# What is reduced, by which method, and what is done with the result.
STEPS = {
    "ReduceSum": ("{}", "sum", "{}"),
    "ReduceMean": ("{}", "mean", "{}"),
    "ReduceProd": ("{}", "prod", "{}"),
    "ReduceMax": ("{}", "max", "{}"),
    "ReduceMin": ("{}", "min", "{}"),
    "ReduceL1": ("np.abs({})", "sum", "{}"),
    "ReduceL2": ("np.square({})", "sum", "np.sqrt({})"),
    "ReduceSumSquare": ("np.square({})", "sum", "{}"),
    "ReduceLogSum": ("{}", "sum", "np.log({})"),
}


def _arguments(node: Node) -> tuple[object, dict[str, bool]]:
    """The axes and `keepdims`, for NumPy. No axes means all of them, unless `noop_with_empty_axes` is set."""
    axes, noop = node.setting("axes", 1), node.attribute("noop_with_empty_axes")
    if isinstance(axes, Code):
        axes = axes if noop or node.value(1).size else Code(f"{axes} or None")
    else:
        axes = axes[0] if len(axes or ()) == 1 else axes or (() if noop else None)
    return axes, {"keepdims": True} if node.attribute("keepdims") else {}


@generates(*STEPS, foldable=True, widens=True)
def reduce(node: Node) -> str:
    (before, method, after), (axes, keepdims) = STEPS[node.op], _arguments(node)
    if method in ("max", "min") and not node.value(0).size:
        return node.call(f"rt.reduce_{method}", node.input(0), axes, **keepdims)
    given = [] if axes is None else [axes]
    return after.format(node.call(f"{before.format(node.input(0))}.{method}", *given, **keepdims))


@generates("ReduceLogSumExp", foldable=True, widens=True)
def log_sum_exp(node: Node) -> str:
    axes, keepdims = _arguments(node)
    return node.call("rt.log_sum_exp", node.input(0), axes, **keepdims)


@generates("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", widens=True)
def global_pool(node: Node) -> str:
    x, shape = node.input(0), node.shape(0)
    axes = Code(f"tuple(range(2, {x}.ndim))") if shape is None else tuple(range(2, len(shape)))
    if node.op != "GlobalLpPool":
        return node.call(f"{x}.{'max' if 'Max' in node.op else 'mean'}", axes, keepdims=True)
    p = node.attribute("p")
    return f"{node.call(f'(np.abs({x}) ** {p:d}).sum', axes, keepdims=True)} ** (1 / {p:d})"
