"""Normalisation. With constant weights, each is one of the library's layers."""

from typing import Any

from minigrad.onnx.importer.fields import STATISTIC
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.node import Node, TupleResult
from minigrad.onnx.importer.registry import OWN, generates

FLOAT, DOUBLE = 1, 11  # the element types that `stash_type` may name


def _affine(node: Node) -> dict[str, Any]:
    return {"weight": node.weight(1), "bias": node.weight(2)}


def _owns_affine(node: Node) -> bool:
    alike = not node.has(2) or node.shape(1) == node.shape(2)
    return node.has(1) and node.can_own(1) and node.can_own(2) and alike


def _precise_input(node: Node) -> Code:
    """The input in the precision that `stash_type` asks for, if it has less."""
    wide = node.choice("stash_type", FLOAT, DOUBLE) == DOUBLE and node.dtype(0) != "float64"
    return node.refuse("has the unsupported attribute stash_type=11") if wide else node.input(0)


@generates("BatchNormalization", widens=True, note="`nn.BatchNorm*d`, with momentum 1 − m.")
def batch_norm(node: Node) -> str | TupleResult:
    """ONNX weights the old statistic by its momentum, and the layer the new one."""
    x, eps, momentum = node.input(0), node.attribute("epsilon"), node.attribute("momentum")
    training, rank = node.attribute("training_mode"), len(node.shape(0) or ())
    constant = _owns_affine(node) and node.can_own(3, STATISTIC) and node.can_own(4, STATISTIC)
    if constant and 2 <= rank <= 5 and node.rank(1) == 1 and not (node.wants(1) or node.wants(2)):
        settings = {"eps": eps, "momentum": round(1 - momentum, 7)}
        constructor = node.call(f"nn.BatchNorm{max(rank - 2, 1)}d", node.value(1).size, **settings)
        statistics = {"running_mean": node.weight(3, STATISTIC), "running_var": node.weight(4, STATISTIC)}
        return f"{node.build(constructor, _affine(node) | statistics)}({x})"
    affine, statistics_given = [node.input(1), node.input(2)], [node.array(index, fixed=True) for index in (3, 4)]
    if training:
        return TupleResult(node.call("rt.batch_norm_training", x, *affine, *statistics_given, eps, momentum), 3)
    return node.call("F.batch_norm", x, *statistics_given, *affine, eps=eps)


@generates("InstanceNormalization", widens=True, note="`nn.InstanceNorm*d`.")
def instance_norm(node: Node) -> str:
    x, eps, rank = node.input(0), node.attribute("epsilon"), len(node.shape(0) or ())
    if _owns_affine(node) and 3 <= rank <= 5:
        constructor = node.call(f"nn.InstanceNorm{rank - 2}d", node.value(1).size, eps=eps, affine=True)
        return f"{node.build(constructor, _affine(node))}({x})"
    return node.call("F.instance_norm", x, node.input(1), node.input(2), eps=eps)


@generates("GroupNormalization", widens=True, note="`nn.GroupNorm`.")
def group_norm(node: Node) -> str:
    """Before opset 21, the weights are one for each group."""
    x, eps, groups = _precise_input(node), node.attribute("epsilon"), node.attribute("num_groups")
    if node.opset >= 21 and _owns_affine(node):
        return f"{node.build(node.call('nn.GroupNorm', groups, node.value(1).size, eps=eps), _affine(node))}({x})"
    each = "{}" if node.opset >= 21 else f"np.repeat({{}}, {x}.shape[1] // {groups:d})"
    return node.call("F.group_norm", x, groups, *(Code(each.format(node.input(index))) for index in (1, 2)), eps=eps)


def _layer_shape(node: Node, axis: int) -> Any:
    """The `normalized_shape` of a layer that can do the node's work, if one can."""
    shape = node.shape(0)
    if not _owns_affine(node) or not (own := node.shape(1)) or (shape is None and axis >= 0):
        return None
    axes = (None,) * -axis if shape is None else shape[axis:]
    fits = len(own) == len(axes) and all(n == m or (m is None and n != 1) for n, m in zip(own, axes, strict=True))
    return None if not fits else own[0] if len(own) == 1 else own


def _scaled(node: Node, function: str, x: Code, **settings: Any) -> str:
    """A norm whose weights may be anything that broadcasts against its input."""
    y = node.call(function, x, **settings)
    return y + "".join(f" {sign} {node.input(index)}" for index, sign in ((1, "*"), (2, "+")) if node.has(index))


@generates("LayerNorm", domain=OWN, widens=True)
@generates("LayerNormalization", widens=True, note="`nn.LayerNorm`, also where it is spelled out in small operators.")
def layer_norm(node: Node) -> list[str]:
    x, eps, axis = _precise_input(node), node.attribute("epsilon"), node.attribute("axis", -1)
    if size := _layer_shape(node, axis):
        y = f"{node.build(node.call('nn.LayerNorm', size, eps=eps, bias=node.has(2)), _affine(node))}({x})"
    else:
        y = _scaled(node, "F.layer_norm", x, eps=eps, axis=axis)
    if not (node.wants(1) or node.wants(2)):
        return [y]
    axes = literal(tuple(range(axis, 0 if axis < 0 else node.rank(0))))
    narrow = ".astype(np.float32)" * (node.dtype(0) == "float64" and node.attribute("stash_type") == FLOAT)
    inverse_std = f"(({x}.var({axes}, keepdims=True) + {literal(eps)}) ** -0.5)"
    return [y, f"{x}.mean({axes}, keepdims=True){narrow}", inverse_std + narrow]


@generates("RMSNormalization", widens=True, note="`nn.RMSNorm`.")
def rms_norm(node: Node) -> str:
    x, eps, axis = _precise_input(node), node.attribute("epsilon"), node.attribute("axis")
    if size := _layer_shape(node, axis):
        return f"{node.build(node.call('nn.RMSNorm', size, eps=eps), _affine(node))}({x})"
    return _scaled(node, "F.rms_norm", x, eps=eps, axis=axis)
