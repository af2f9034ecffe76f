"""Activations, softmax and dropout."""

from minigrad.onnx import runtime as rt
from minigrad.onnx.importer.generators.forwarded import forward
from minigrad.onnx.importer.graph import is_float
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.node import Node, TupleResult
from minigrad.onnx.importer.registry import OWN, generates

# Each operator's source, with its attributes in braces.
FORMULAS = {
    "Celu": "{alpha} * F.elu({x} / {alpha})",
    "Elu": "F.elu({x}, {alpha})",
    "Erf": "F.erf({x})",
    "HardSigmoid": "np.clip({alpha} * {x} + {beta}, 0, 1)",
    "HardSwish": "F.hardswish({x})",
    "LeakyRelu": "F.leaky_relu({x}, {alpha})",
    "Mish": "F.mish({x})",
    "Selu": "{gamma} * F.elu({x}, {alpha})",
    "Shrink": "np.where({x} < -({lambd}), {x} + {bias}, np.where({x} > {lambd}, {x} - {bias}, 0))",
    "Sigmoid": "F.sigmoid({x})",
    "Softplus": "F.softplus({x}, threshold=40.0)",
    "Softsign": "{x} / (1 + np.abs({x}))",
    "Swish": "{x} * F.sigmoid({alpha} * {x})",
    "Tanh": "F.tanh({x})",
    "ThresholdedRelu": "np.where({x} > {alpha}, {x}, 0)",
}
SOFTMAXES = {"Softmax": "F.softmax", "LogSoftmax": "rt.log_softmax", "Hardmax": "rt.hardmax"}


@generates(*FORMULAS, foldable=True, widens=True)
def formula(node: Node) -> str:
    settings = {name: literal(node.attribute(name)) for name in node.operation.defaults}
    return FORMULAS[node.op].format(x=node.input(0), **settings)


@generates("Relu", foldable=True, widens=True)
def relu(node: Node) -> str:
    return f"F.relu({node.input(0)})" if is_float(node.dtype(0)) else f"np.maximum({node.input(0)}, 0)"


@generates("SiLU", domain=OWN, widens=True)
def silu(node: Node) -> str:
    return f"F.silu({node.input(0)})"


@generates("Gelu", domain=OWN, widens=True)
@generates("Gelu", foldable=True, widens=True)
def gelu(node: Node) -> str:
    return node.call("F.gelu", node.input(0), approximate=node.choice("approximate", "none", "tanh"))


@generates("PRelu", widens=True, note="`nn.PReLU` for one slope, or one for each channel.")
def prelu(node: Node) -> str:
    x, slope, shape = node.input(0), node.value(1), node.shape(0) or ()
    per_channel = slope.rank in (len(shape) - 1, len(shape)) and slope.size == (slope.shape or (0,))[1 - len(shape)]
    if len(shape) > 1 and node.can_own(1, "flat") and (per_channel or (slope.size == 1 and slope.rank in (0, 1))):
        weight = node.weight(1, "flat", lambda array: array.reshape(-1))
        return f"{node.build(f'nn.PReLU({slope.size})', {'weight': weight})}({x})"
    return (
        f"F.prelu({x}, {node.input(1)})" if is_float(slope.dtype) else f"np.where({x} < 0, {x} * {node.input(1)}, {x})"
    )


@generates(*SOFTMAXES, foldable=True, widens=True)
def softmax(node: Node) -> str:
    """Before opset 13, all axes from `axis` onwards count as one."""
    x, axis, function = node.input(0), node.attribute("axis"), SOFTMAXES[node.op]
    if node.op == "Softmax" and node.dtype(0) == "float16":  # rounded at each step, as ONNX defines it
        x = Code(x.removesuffix(".astype(np.float32)"))
    axis = -1 if axis == len(node.shape(0) or ()) - 1 else axis
    if node.opset >= 13 or axis == -1:
        return node.call(function, x, axis=axis)
    return f"{function}({node.call('rt.flatten', x, axis=axis)}).reshape({x}.shape)"


@generates("Dropout", widens=True, note="`nn.Dropout`, unless `training_mode` is false or is computed.")
def dropout(node: Node) -> str | TupleResult:
    ratio = node.number(1) if node.has(1) else node.attribute("ratio", 0.5)
    training, seed = node.number(2), node.attribute("seed")
    if node.wants(1) and node.opset < 10:
        node.refuse("has the unsupported output number 2")
    if node.wants(1) or isinstance(training, Code) or (training and (seed is not None or isinstance(ratio, Code))):
        return forward(node, rt.dropout)
    if training is False or isinstance(ratio, Code) or not ratio:
        return node.input(0)
    if not 0 < ratio < 1:
        node.refuse(f"has the ratio {ratio}, outside [0, 1)")
    return f"{node.build(node.call('nn.Dropout', ratio), {})}({node.input(0)})"
