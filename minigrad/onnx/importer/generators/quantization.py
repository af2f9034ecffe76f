"""Quantised operators. A quantised weight is folded into floats, which a layer can then hold and train."""

from minigrad.onnx.importer.generators.forwarded import element_type
from minigrad.onnx.importer.generators.windows import window_of
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.node import Node
from minigrad.onnx.importer.registry import generates


def _fixed(node: Node, *indices: int) -> list[Code]:
    return [node.array(index, fixed=True) for index in indices]


def _granularity(node: Node) -> dict[str, int]:
    node.attribute("output_dtype")  # which inference has given to the output
    return {"axis": node.attribute("axis", 1), "block_size": node.attribute("block_size", 0)}


@generates("QuantizeLinear", foldable=True, note="No gradient passes through it.")
def quantize(node: Node) -> str:
    x, scale, zero = _fixed(node, 0, 1, 2)
    if precision := node.attribute("precision"):
        x, scale = (Code(f"{part}.astype({literal(element_type(node, precision))})") for part in (x, scale))
    saturate = bool(node.attribute("saturate", 1))
    return node.call("rt.quantize", x, scale, zero, node.output().dtype, **_granularity(node), saturate=saturate)


@generates("DequantizeLinear", foldable=True, note="Constant weights are folded into floats.")
def dequantize(node: Node) -> str:
    floats, dtype = node.call("rt.dequantize", *_fixed(node, 0, 1, 2), **_granularity(node)), node.output().dtype
    return floats if dtype == "float32" else f"{floats}.astype({literal(dtype)})"


def _sums(node: Node, a: tuple[int, int], b: tuple[int, int], bias: str = "None") -> Code:
    """The exact product or convolution of two inputs, each given as its place and that of its zero point."""
    axes = (1, 0) if "Conv" in node.op else (-2, -1)
    x, weight = (node.call("rt.centre", *_fixed(node, *pair), axis) for pair, axis in zip((a, b), axes, strict=True))
    if "Conv" not in node.op:
        return node.call("F.matmul", x, weight)
    settings = window_of(node, weight=b[0]).keywords()
    return node.call("F.conv", x, weight, Code(bias), **settings, groups=node.attribute("group"))


@generates("MatMulInteger", "ConvInteger")
def integer_product(node: Node) -> str:
    return f"{node.line('sums', _sums(node, (0, 2), (1, 3)))}.astype(np.int32)"


@generates("QLinearMatMul", "QLinearConv")
def quantized_product(node: Node) -> str:
    sums = node.line("sums", _sums(node, (0, 2), (3, 5), *_fixed(node, 8)))
    return node.call("rt.requantize", sums, *_fixed(node, 1, 4, 6, 7), 1 if "Conv" in node.op else -1)
