"""Convolution and pooling, in every form of padding."""

from typing import Any, NamedTuple

from minigrad.onnx import runtime as rt
from minigrad.onnx.importer.graph import is_float
from minigrad.onnx.importer.literals import Code, literal
from minigrad.onnx.importer.node import Node
from minigrad.onnx.importer.registry import generates
from minigrad.onnx.runtime.windows import geometry


class WindowAttributes(NamedTuple):
    kernel: Any
    stride: Any
    padding: Any  # pairs, or source for them where they depend on a size that varies
    dilation: Any

    def keywords(self) -> dict[str, Any]:
        return {"stride": brief(self.stride), "padding": brief(self.padding), "dilation": brief(self.dilation)}


def brief(sizes: Any) -> Any:
    """One number in place of a tuple of equal ones, as a person would write it."""
    if not isinstance(sizes, tuple):
        return sizes
    items = tuple(map(brief, sizes))
    return items[0] if len(set(items)) == 1 and isinstance(items[0], int) else items


def _as_given(node: Node, weight: int | None) -> tuple[WindowAttributes, str]:
    """The window that the attributes describe, and its `auto_pad`."""
    shape = None if weight is None else node.shape(weight)
    filters = (shape or ())[2:]
    kernel = node.attribute("kernel_shape") or filters
    alike = len(filters) == len(kernel) and all(n in (None, m) for n, m in zip(filters, kernel, strict=True))
    if shape is not None and not alike:
        node.refuse(f"has kernel_shape={kernel}, but its weights have {filters}")
    auto_pad = node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"
    if not kernel or (None in kernel and (auto_pad.startswith("SAME") or node.attribute("output_shape"))):
        node.refuse("needs `kernel_shape`, or weights of a known shape")
    strides, pads, dilations = map(node.attribute, ("strides", "pads", "dilations"))
    if auto_pad != "NOTSET" and any(pads or ()):
        node.refuse("has both `pads` and `auto_pad`")
    for name, given, count, least in (("strides", strides, 1, 1), ("pads", pads, 2, 0), ("dilations", dilations, 1, 1)):
        if given and (len(given) != count * len(kernel) or min(given) < least):
            node.refuse(f"has the unsupported attribute {name}={given}")
    return WindowAttributes(kernel, *geometry(len(kernel), strides, pads, dilations)), auto_pad


def _spatial(node: Node) -> Any:
    spatial = (node.shape(0) or ())[2:]
    return spatial if spatial and None not in spatial else Code(f"{node.input(0)}.shape[2:]")


def window_of(node: Node, weight: int | None = None) -> WindowAttributes:
    window, auto_pad = _as_given(node, weight)
    if not auto_pad.startswith("SAME"):
        return window
    kernel, stride, _, dilation = window
    spatial = stride if set(stride) == {1} else _spatial(node)  # without a stride, every size gets the same padding
    args, lower = (spatial, kernel, stride, dilation), auto_pad == "SAME_LOWER"
    varies = isinstance(spatial, Code)
    return window._replace(
        padding=node.call("rt.same_padding", *args, lower=lower) if varies else rt.same_padding(*args, lower)
    )


def _is_layer(node: Node, window: WindowAttributes) -> bool:
    return node.can_own(1) and node.can_own(2) and len(window.kernel) <= 3


def _call_layer(node: Node, x: str, channels: tuple[Any, Any], window: WindowAttributes, **settings: Any) -> str:
    name = f"nn.{node.op}{len(window.kernel)}d"
    constructor = node.call(name, *channels, brief(window.kernel), **window.keywords(), **settings, bias=node.has(2))
    return f"{node.build(constructor, {'weight': node.weight(1), 'bias': node.weight(2)})}({x})"


@generates("Conv", widens=True, note="`nn.Conv*d`.")
def conv(node: Node) -> str:
    x, window, groups = node.input(0), window_of(node, weight=1), node.attribute("group")
    if not _is_layer(node, window):
        return node.call("F.conv", x, node.input(1), node.input(2), **window.keywords(), groups=groups)
    if isinstance(window.padding, Code):
        x, window = node.call("rt.pad_spatial", x, window.padding), window._replace(padding=0)
    filters, channels = (node.shape(1) or ())[:2]
    return _call_layer(node, x, (channels * groups, filters), window, groups=groups)


@generates("ConvTranspose", widens=True, note="`nn.ConvTranspose*d`.")
def conv_transpose(node: Node) -> str:
    (window, auto_pad), groups = _as_given(node, weight=1), node.attribute("group")
    kernel, stride, padding, dilation = window
    extra, target = node.attribute("output_padding") or (0,) * len(kernel), node.attribute("output_shape")
    if target or auto_pad.startswith("SAME"):
        # SAME asks for size · stride, which takes the same padding for every size: so work it out for a size of 1.
        spatial, target = (_spatial(node), target[-len(kernel) :]) if target else ((1,) * len(kernel), stride)
        args = (spatial, kernel, stride, dilation, extra, target, auto_pad != "SAME_UPPER")
        if isinstance(spatial, Code):
            both = node.line("paddings", node.call("rt.transposed_padding", *args))
            padding, extra = Code(f"{both}[0]"), Code(f"{both}[1]")
        else:
            padding, extra = rt.transposed_padding(*args)
    window, settings = window._replace(padding=padding), {"output_padding": brief(extra), "groups": groups}
    usual = not isinstance(extra, Code) and all(e < max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True))
    if not (usual and _is_layer(node, window)):
        return node.call("F.conv_transpose", *map(node.input, range(3)), **window.keywords(), **settings)
    channels, filters = (node.shape(1) or ())[:2]
    return _call_layer(node, node.input(0), (channels, filters * groups), window, **settings)


def _pool(node: Node, function: str, x: str, **settings: Any) -> Code:
    window = window_of(node)
    # With `auto_pad`, the size of the output is the same whichever way it is rounded.
    ceil_mode = bool(node.attribute("ceil_mode")) and node.attribute("auto_pad") in ("NOTSET", "")
    return node.call(function, Code(x), brief(window.kernel), **window.keywords(), ceil_mode=ceil_mode, **settings)


@generates("MaxPool", widens=True)
def max_pool(node: Node) -> list[str]:
    x = node.input(0) if is_float(node.dtype(0)) else f"{node.input(0)}.astype(np.float32)"
    column_major = bool(node.attribute("storage_order"))
    indices = [_pool(node, "rt.max_pool_indices", x, column_major=column_major)] if node.wants(1) else []
    return [_pool(node, "F.max_pool", x), *indices]


@generates("AveragePool", widens=True, note="Not with `dilations`, `ceil_mode` and `count_include_pad` together.")
def average_pool(node: Node) -> str:
    """What `ceil_mode` adds never counts, as in PyTorch and ONNX Runtime. ONNX's own test of dilation counts it."""
    counts_padding = bool(node.attribute("count_include_pad"))
    if counts_padding and node.attribute("ceil_mode") and max(node.attribute("dilations") or [1]) > 1:
        node.refuse("has dilations, ceil_mode and count_include_pad together, on whose meaning runtimes disagree")
    return _pool(node, "F.avg_pool", node.input(0), count_include_pad=counts_padding)


@generates("LpPool", widens=True)
def lp_pool(node: Node) -> str:
    p = literal(node.attribute("p"))
    return f"{_pool(node, 'F.sum_pool', f'np.abs({node.input(0)}) ** {p}')} ** (1 / {p})"
