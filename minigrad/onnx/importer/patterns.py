"""Finding layers in the small operators that exporters break them into.

Each rule looks back from one node, and may return an operator that gives the same output from earlier values. What
it passes over stays in the graph, and is dropped afterwards if nothing else reads it.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from minigrad.onnx.importer import registry, sizes, weights
from minigrad.onnx.importer.graph import Graph, Operation, Value, is_float, is_half

Users: TypeAlias = Mapping[Value, Sequence[Operation | None]]


def simplify(graph: Graph, model: str) -> None:
    weights.rearrange(graph, model)
    _rewrite(graph, graph.users())
    graph.drop_dead_nodes()


def _rewrite(graph: Graph, users: Users) -> None:
    nodes = []
    for node in graph.nodes:
        for subgraph in node.subgraphs():
            _rewrite(subgraph, users)
        output = node.outputs[0]
        if registry.is_built_in(node) and output is not None and is_float(output.dtype):
            found = (rule(node, users) for rule in RULES.get(node.op, ()))
            if (better := next(filter(None, found), None)) is not None:
                better.outputs, better.scope, output.producer = node.outputs, better.scope or node.scope, better
                node = better
        # A rule may have made up a node for one of its inputs.
        nodes += [value.producer for value in filter(None, node.inputs) if value.producer and value not in users]
        nodes.append(node)
    graph.nodes = nodes


def _own(op: str, name: str, inputs: list[Value | None], **attributes: Any) -> Operation:
    return Operation(op, name, inputs, [], attributes, domain=registry.OWN)


def _made_by(value: Value | None, *ops: str) -> Operation | None:
    node = value.producer if value is not None else None
    return node if node and node.op in ops and registry.is_built_in(node) and node.outputs[0] is value else None


def _operands(value: Value | None, op: str) -> list[tuple[Any, Any]]:
    """The two inputs of the node that made `value`, if it is this operator; both ways round if it commutes."""
    if (node := _made_by(value, op)) is None:
        return []
    a, b = node.inputs
    return [(a, b), (b, a)] if op in ("Add", "Mul") else [(a, b)]


def _argument(value: Value | None, op: str) -> Value | None:
    return node.inputs[0] if (node := _made_by(value, op)) else None


def _number(value: Value | None) -> float | None:
    if value is None or value.read is None or value.shape not in ((), (1,)) or value.learned:
        return None
    return float(str(value.array().reshape(())[()]))


def _is(value: Value | None, number: float) -> bool:
    return math.isclose(_number(value) or 0.0, number, rel_tol=2e-6)


def _product(value: Value, depth: int = 3) -> tuple[float, list[Value]]:
    """A product as its constant factor and its other factors, looking back `depth` operators."""
    if (number := _number(value)) is not None:
        return number, []
    for a, b in _operands(value, "Mul")[: bool(depth)]:
        (m, these), (n, those) = _product(a, depth - 1), _product(b, depth - 1)
        return m * n, these + those
    for a, b in _operands(value, "Div")[: bool(depth)]:
        if divisor := _number(b):
            m, these = _product(a, depth - 1)
            return m / divisor, these
    return 1.0, [value]


def _unscaled(value: Value) -> tuple[float, Value]:
    """`value` as a number times one other value."""
    scale, factors = _product(value, 1)
    return (scale, factors[0]) if len(factors) == 1 else (1.0, value)


def _is_weight(value: Value | None, rank: int) -> bool:
    return value is not None and value.read is not None and value.rank == rank and bool(value.size)


def linear(node: Operation, users: Users) -> Operation | None:
    """x · W, or a plain Gemm, for a constant matrix W."""
    x, weight, bias = [*node.inputs, None][:3]
    transposed = not node.attribute("transB", 0)
    if (flip := _made_by(weight, "Transpose")) and flip.attribute("perm", [1, 0]) == [1, 0]:
        weight, transposed = flip.inputs[0], not transposed
    plain = node.attribute("alpha", 1) == node.attribute("beta", 1) == 1 and not node.attribute("transA")
    if weight is None or weight.shape is None or not _is_weight(weight, 2) or not plain:
        return None
    if bias is not None and not (_is_weight(bias, 1) and bias.size == weight.shape[transposed]):
        return None
    return _own("Linear", node.name, [x, weight, bias], transposed=transposed)


def affine(node: Operation, users: Users) -> Operation | None:
    """The bias that follows a Linear, and the weight and bias that follow a LayerNorm."""
    slot = 1 if node.op == "Mul" else 2
    for y, vector in _operands(node.outputs[0], node.op):
        layer = _made_by(y, "Linear", "LayerNorm")
        if layer is None or any(layer.inputs[slot:]) or len(users[y]) > 1 or not _is_weight(vector, 1):
            continue
        weight = layer.inputs[1]
        if weight is not None and weight.shape is not None:
            size = weight.shape[layer.attribute("transposed", 0)]
        else:
            size = y.shape[-1] if y.shape and slot == 1 else None
        if vector.size == size or (size is None and slot == 1 and vector.size > 1):
            return dataclasses.replace(layer, inputs=[*layer.inputs[:slot], vector, *layer.inputs[slot + 1 :]])
    return None


def _reduction(value: Value | None, op: str) -> tuple[Value | None, int | None]:
    """What `value` is reduced from, over one axis that it keeps, and that axis, from the end if the rank is known."""
    node = _made_by(value, op)
    if node is None or not node.attribute("keepdims") or (x := node.inputs[0]) is None:
        return None, None
    given = node.inputs[1] if len(node.inputs) > 1 else None
    axes = given.array().reshape(-1).tolist() if given is not None and given.read else node.attribute("axes", [])
    return (x, axes[0] - (x.rank or 0) * (axes[0] >= 0)) if len(axes) == 1 else (None, None)


def _mean_of(value: Value | None) -> Value | None:
    x, axis = _reduction(value, "ReduceMean")
    return x if axis == -1 else None


def _is_power(value: Value | None, x: Value, exponent: int) -> bool:
    if value is not None and _product(value, exponent - 1) == (1.0, [x] * exponent):
        return True
    return any(base is x and _is(power, exponent) for base, power in _operands(value, "Pow"))


def layer_norm(node: Operation, users: Users) -> Operation | None:
    """(x − mean x) / √(mean (x − mean x)² + eps)."""
    centred, deviation = node.inputs
    for x, mean in _operands(centred, "Sub"):
        for variance, eps in _operands(_argument(deviation, "Sqrt"), "Add"):
            if (
                centred
                and _mean_of(mean) is x
                and _is_power(_mean_of(variance), centred, 2)
                and (_number(eps) or 0) > 0
            ):
                return _own("LayerNorm", node.name, [x, None, None], epsilon=_number(eps))
    return None


def log_softmax(node: Operation, users: Users) -> Operation | None:
    """s − log Σ exp s, for s = x − max x."""
    shifted, logarithm = node.inputs
    powers, axis = _reduction(_argument(logarithm, "Log"), "ReduceSum")
    for x, peak in _operands(shifted, "Sub") if _argument(powers, "Exp") is shifted else ():
        if _reduction(peak, "ReduceMax") == (x, axis):
            return Operation("LogSoftmax", node.name, [x], [], {"axis": axis}, opset=13)
    return None


def gelu(node: Operation, users: Users) -> Operation | None:
    """½ x (1 + erf(x / √2)), or ½ x (1 + tanh(√(2/π) (x + 0.044715 x³))), in any order."""
    scale, factors = _product(node.outputs[0] or Value(""), 2)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 and scale == 0.5 else ():
        for curve in (curve for curve, one in _operands(gate, "Add") if _is(one, 1)):
            if inner := _argument(curve, "Erf"):
                slope, argument = _unscaled(inner)
                if argument is x and math.isclose(slope, math.sqrt(0.5), rel_tol=2e-6):
                    return _own("Gelu", node.name, [x], approximate="none")
            if inner := _argument(curve, "Tanh"):
                slope, argument = _unscaled(inner)
                terms = [_unscaled(term) for same, term in _operands(argument, "Add") if same is x]
                cubic = any(math.isclose(c, 0.044715, rel_tol=2e-6) and _is_power(term, x, 3) for c, term in terms)
                if cubic and math.isclose(slope, math.sqrt(2 / math.pi), rel_tol=2e-6):
                    return _own("Gelu", node.name, [x], approximate="tanh")
    return None


def silu(node: Operation, users: Users) -> Operation | None:
    """x · sigmoid(x)."""
    found = (x for x, gate in _operands(node.outputs[0], "Mul") if _argument(gate, "Sigmoid") is x)
    return next((_own("SiLU", node.name, [x]) for x in found), None)


def attention(node: Operation, users: Users) -> Operation | None:
    """softmax(scale · q kᵀ + mask) v. PyTorch splits the scale between q and k, and zeroes rows of NaN."""
    chances, v = node.inputs
    if (guard := _made_by(chances, "Where")) and _number(guard.inputs[1]) == 0:
        chances = guard.inputs[2] if _argument(guard.inputs[0], "IsNaN") is guard.inputs[2] else None
    softmax = _made_by(chances, "Softmax")
    if softmax is None or v is None or v.rank not in (3, 4) or (logits := softmax.inputs[0]) is None:
        return None
    if is_half(v.dtype):  # the fused step would skip roundings that the model asks for
        return None
    if logits.rank != v.rank or softmax.attribute("axis") not in (-1, v.rank - 1):
        return None
    for scores, mask in [(logits, None), *_operands(logits, "Add")]:
        scale, scores = _unscaled(scores)
        for (q_scale, q), (k_scale, k) in (map(_unscaled, pair) for pair in _operands(scores, "MatMul")):
            if q.rank == k.rank == v.rank and 0 < (scale := scale * q_scale * k_scale) < math.inf:
                return _own("Attention", node.name, [q, _last_axes_swapped(k), v, mask], scale=float(f"{scale:.7g}"))
    return None


def _last_axes_swapped(x: Value) -> Value:
    if (source := _swapped_as_a_stack(x)) is not None:
        return source
    order = list(range(x.rank or 0))
    earlier = _made_by(x, "Transpose")
    source, perm = (earlier.inputs[0], earlier.attribute("perm", order[::-1])) if earlier else (x, order)
    perm = [*perm[:-2], perm[-1], perm[-2]]
    if perm == order and source is not None:
        return source
    swapped = Value(x.name, x.dtype, (None,) * len(order))
    swapped.producer = Operation("Transpose", "", [source], [swapped], {"perm": perm})
    return swapped


def _swapped_as_a_stack(x: Value) -> Value | None:
    """PyTorch's newer exporter turns keys in three axes: k.reshape(-1, S, D).swapaxes(1, 2).reshape(..., D, S)."""
    outer = _made_by(x, "Reshape")
    turn = _made_by(outer.inputs[0], "Transpose") if outer else None
    inner = _made_by(turn.inputs[0], "Reshape") if turn and turn.attribute("perm") == [0, 2, 1] else None
    if outer is None or inner is None or (source := inner.inputs[0]) is None or (source.rank or 0) < 3:
        return None
    *lead, rows, columns = sizes.sizes_of(source)
    fits = sizes.items_of(inner.inputs[1]) == (-1, rows, columns)
    return source if fits and sizes.items_of(outer.inputs[1]) == (*lead, columns, rows) else None


def unbiased(node: Operation, users: Users) -> Operation | None:
    """A convolution whose bias is zeros that the graph computes. The layer had none, and must not learn one."""
    bias = [*node.inputs, None][2]
    absent = bias is not None and bias.computed and not bias.learned and not bias.array().any()
    return dataclasses.replace(node, inputs=node.inputs[:2]) if absent else None


RULES = {
    "Conv": [unbiased],
    "ConvTranspose": [unbiased],
    "MatMul": [linear, attention],
    "Gemm": [linear],
    "Add": [affine],
    "Sub": [log_softmax],
    "Mul": [affine, gelu, silu],
    "Div": [layer_norm, gelu],
}
