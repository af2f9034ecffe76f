"""Matrix products and attention."""

import re

import numpy as np

from minigrad.onnx.importer.fields import AS_IS, TRANSPOSED
from minigrad.onnx.importer.graph import Operation, is_float
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.node import Node
from minigrad.onnx.importer.registry import OWN, generates

SUBSCRIPTS = re.compile(r"[A-Za-z.,]*(->[A-Za-z.]*)?")


@generates("Linear", domain=OWN, widens=True)
def linear(node: Node) -> str:
    """ONNX mostly keeps the weight as (in, out), and the layer as (out, in)."""
    transposed = node.attribute("transposed")
    layout, convert = (TRANSPOSED, np.transpose) if transposed else (AS_IS, np.asarray)
    if not (node.can_own(1, layout) and node.can_own(2)):
        weight = node.input(1)
        weight = Code(weight.removesuffix(".T") if weight.endswith(".T") else f"{weight}.T") if transposed else weight
        return node.call("F.linear", node.input(0), weight, node.input(2))
    sizes = (node.shape(1) or ())[:: 1 if transposed else -1]
    weights = {"weight": node.weight(1, layout, convert), "bias": node.weight(2)}
    return f"{node.build(node.call('nn.Linear', *sizes, bias=node.has(2)), weights)}({node.input(0)})"


def _product(node: Node, a: str, b: str) -> str:
    return f"F.matmul({a}, {b})" if is_float(node.dtype(0)) else f"{a} @ {b}"


@generates("MatMul", widens=True, note="`nn.Linear` for a constant matrix, with the bias that follows it.")
def matmul(node: Node) -> str:
    return _product(node, node.input(0), node.input(1))


@generates("Gemm", widens=True, note="`nn.Linear` for a constant matrix, if nothing is scaled.")
def gemm(node: Node) -> str:
    a = node.input(0) + ".swapaxes(-1, -2)" * bool(node.attribute("transA") and node.value(0).rank != 1)
    b = node.input(1) + ".T" * bool(node.attribute("transB"))
    alpha, beta = node.attribute("alpha"), node.attribute("beta")
    terms = [(alpha, f"({_product(node, a, b)})"), *([(beta, node.input(2))] if node.has(2) and beta else [])]
    return " + ".join(term if factor == 1 else f"{literal(factor)} * {term}" for factor, term in terms)


@generates("Einsum", widens=True)
def einsum(node: Node) -> str:
    equation = node.attribute("equation").replace(" ", "")
    if not SUBSCRIPTS.fullmatch(equation):
        node.refuse(f"has the unsupported attribute equation={equation!r}")
    return node.call("F.einsum", equation, *map(node.input, range(node.input_count)))


@generates("Det", widens=True)
def determinant(node: Node) -> str:
    return f"np.linalg.det({node.input(0)})"


def _is_usual(node: Operation) -> bool:
    """Heads on an axis of their own, no cache, and a mask that covers every key."""
    q, k, _, mask, *others = [*node.inputs, None]
    unusual = {name for name, value in node.attributes.items() if value != node.defaults.get(name)}
    if any(others) or any(node.outputs[1:]) or unusual - {"scale", "is_causal"} or not (q and k and k.shape):
        return False
    covers = mask is None or (mask.shape is not None and mask.shape[-1:] == k.shape[2:3] and mask.shape[-1] != 1)
    return q.rank == 4 and covers and (mask is None or mask.dtype.kind not in "iu")


@generates("Attention", domain=OWN, widens=True)
@generates(
    "Attention", widens=True, when=_is_usual, note="One fused step; other forms are inlined from the definition."
)
def attention(node: Node) -> str:
    node.name_hints = ("context",)
    settings = {"scale": node.attribute("scale"), "causal": bool(node.attribute("is_causal"))}
    return node.call("rt.attention", *map(node.input, range(4)), **settings)
