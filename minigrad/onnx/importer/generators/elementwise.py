"""Arithmetic, logic and casts, entry by entry."""

import functools

import numpy as np

from minigrad.onnx.importer.graph import is_float, is_native
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.node import Node
from minigrad.onnx.importer.registry import generates

UFUNCS = {
    **{op: op.lower() for op in "Abs Ceil Cos Cosh Exp Expm1 Floor IsNaN Log Log1p Sign Sin Sinh Sqrt Tan".split()},  # noqa: SIM905
    **{"Acos": "arccos", "Acosh": "arccosh", "Asin": "arcsin", "Asinh": "arcsinh", "Atan": "arctan"},
    **{"Atanh": "arctanh", "Reciprocal": "reciprocal", "Round": "rint"},
}
PREFIXES = {"Neg": "-", "Not": "~", "BitwiseNot": "~"}
OPERATORS = {
    **{"Add": "+", "Sum": "+", "Sub": "-", "Mul": "*", "And": "&", "Or": "|", "Xor": "^"},
    **{"BitwiseAnd": "&", "BitwiseOr": "|", "BitwiseXor": "^"},
}
COMPARISONS = {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
MIRRORED = str.maketrans("<>", "><")


def every_operand(node: Node) -> list[Code]:
    return node.operands(*range(node.input_count))


@generates(*UFUNCS, foldable=True)
def ufunc(node: Node) -> str:
    return f"np.{UFUNCS[node.op]}({node.input(0)})"


@generates(*PREFIXES, foldable=True)
def prefix(node: Node) -> str:
    return PREFIXES[node.op] + node.input(0)


@generates(*OPERATORS, foldable=True)
def operator(node: Node) -> str:
    return f" {OPERATORS[node.op]} ".join(every_operand(node))


@generates(*COMPARISONS, foldable=True)
def comparison(node: Node) -> str:
    (a, b), sign = node.operands(0, 1), COMPARISONS[node.op]
    if node.op == "Equal" and node.value(0).learned:  # `==` asks whether two Parameters are one
        return f"np.equal({a}, {b})"
    number_first = node.is_number(0) and not node.is_number(1) and node.value(0).read is not None
    return f"{b} {sign.translate(MIRRORED)} {a}" if number_first else f"{a} {sign} {b}"


@generates("Div", foldable=True)
def divide(node: Node) -> str:
    a, b = node.operands(0, 1)
    return f"{a} / {b}" if is_float(node.dtype(0)) else f"rt.divide({a}, {b})"


@generates("Mod", foldable=True)
def remainder(node: Node) -> str:
    a, b = node.operands(0, 1)
    if node.choice("fmod", 0, 1):
        return f"np.fmod({a}, {b})"
    return f"rt.remainder({a}, {b})" if is_float(node.dtype(0)) else f"{a} % {b}"


@generates("Pow", foldable=True)
def power(node: Node) -> str:
    alike = node.dtype(0) == node.dtype(1) or (node.is_number(1) and not node.is_number(0) and is_native(node.dtype(0)))
    if is_float(node.dtype(0)) and alike:
        return " ** ".join(node.operands(0, 1))
    return f"rt.power({node.input(0)}, {node.input(1)})"


@generates("Max", "Min", foldable=True)
def extreme(node: Node) -> str:
    return functools.reduce(lambda a, b: Code(f"np.{node.op.lower()}imum({a}, {b})"), every_operand(node))


@generates("Mean", foldable=True, widens=True)
def mean(node: Node) -> str:
    return f"({' + '.join(every_operand(node))}) / {node.input_count}"


@generates("Where", foldable=True)
def where(node: Node) -> str:
    return node.call("np.where", node.input(0), *node.operands(1, 2))


@generates("Clip", foldable=True)
def clip(node: Node) -> str:
    largest = float(np.finfo(np.float32).max) if node.opset < 11 and node.dtype(0) != np.float16 else None
    bounds = [node.attribute("min", largest and -largest), node.attribute("max", largest)]
    if node.dtype(0) == np.float16:  # the defaults of opset 6 are beyond its range
        bounds = [bound if abs(bound or 0) <= np.finfo(np.float16).max else None for bound in bounds]
    bounds = [node.operands(0, index)[1] if node.has(index) else bound for index, bound in enumerate(bounds, 1)]
    if bounds == [None, None]:
        return node.input(0)
    clipped = f"np.clip({node.input(0)}, {', '.join(map(literal, bounds))})"
    return clipped if is_native(node.dtype(0)) else f"{clipped}.astype({literal(node.dtype(0))})"


@generates("IsInf", foldable=True)
def is_inf(node: Node) -> str:
    x = node.input(0) if is_native(node.dtype(0)) else f"{node.input(0)}.astype(np.float32)"
    forms = {(1, 1): "np.isinf({})", (0, 1): "{} == np.inf", (1, 0): "{} == -np.inf", (0, 0): "np.zeros_like({}, bool)"}
    return forms[node.choice("detect_negative", 1, 0), node.choice("detect_positive", 1, 0)].format(x)


@generates("Cast", "CastLike", foldable=True, note="No text. Types that NumPy lacks come from ml_dtypes, on the host.")
def cast(node: Node) -> str:
    node.attribute("to")  # which inference has given to the output
    x, dtype = node.input(0), node.output().dtype
    saturate, round_mode = bool(node.attribute("saturate", 1)), node.choice("round_mode", "up", "down", "nearest")
    if not is_native(node.dtype(0)) and not is_native(dtype):  # ml_dtypes has few casts among its own
        x = Code(f"{x}.astype(np.float32)")
    if dtype.name.startswith("float8_e8m0"):
        return node.call("rt.power_of_two", x, dtype, saturate=saturate, round_mode=round_mode)
    if saturate and dtype.name.startswith("float8"):
        return node.call("rt.saturate", x, dtype, infinity_is_nan=node.opset < 24 and dtype.name.endswith("fnuz"))
    return f"{x}.astype({literal(dtype)})"
