"""Operators that are one call of a runtime function. That function's signature says all that there is to generate."""

import inspect
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from minigrad.onnx import runtime as rt
from minigrad.onnx.importer.node import Node, TupleResult
from minigrad.onnx.importer.registry import generates
from minigrad.onnx.runtime.common import DType, Fixed, Number, Numbers


def forward(node: Node, function: Callable[..., Any]) -> str | TupleResult:
    """A call with the node's inputs in order, and with its attributes for the keywords of the same names."""
    signature = inspect.signature(function)
    readers = {Number: node.number, Numbers: node.numbers, Fixed: lambda index: node.array(index, fixed=True)}
    args, kwargs = [], {}
    for index, (name, parameter) in enumerate(signature.parameters.items()):
        kind = parameter.annotation
        if parameter.kind is not parameter.KEYWORD_ONLY:
            args.append(readers.get(kind, node.input)(index))
        elif (value := node.attribute(name)) is not None:
            if typing.get_origin(kind) is typing.Literal:
                node.choice(name, *typing.get_args(kind))
            kwargs[name] = bool(value) if kind is bool else element_type(node, value) if kind == DType else value
    code = node.call(f"rt.{function.__name__}", *args, **kwargs)
    several = typing.get_origin(signature.return_annotation) is tuple
    return TupleResult(code, len(typing.get_args(signature.return_annotation))) if several else code


def element_type(node: Node, number: Any) -> np.dtype[Any]:
    """The dtype that an attribute names."""
    if number not in helper.get_all_tensor_dtypes():
        node.refuse(f"has the unsupported element type {number!r}")
    return np.dtype(helper.tensor_dtype_to_np_dtype(number))


def _forwards(functions: dict[str, Callable[..., Any]], **traits: Any) -> None:
    for op, function in functions.items():
        generates(op, **traits)(lambda node, function=function: forward(node, function))


_forwards(
    {
        "ArgMax": rt.arg_max,
        "ArgMin": rt.arg_min,
        "BitCast": rt.bit_cast,
        "BitShift": rt.bit_shift,
        "Compress": rt.compress,
        "DepthToSpace": rt.depth_to_space,
        "GatherElements": rt.gather_elements,
        "GatherND": rt.gather_nd,
        "NonZero": rt.non_zero,
        "OneHot": rt.one_hot,
        "ReverseSequence": rt.reverse_sequence,
        "Scatter": rt.scatter_elements,
        "ScatterElements": rt.scatter_elements,
        "ScatterND": rt.scatter_nd,
        "SpaceToDepth": rt.space_to_depth,
        "TensorScatter": rt.tensor_scatter,
    },
    foldable=True,
)
_forwards(
    {"CumProd": rt.cum_prod, "CumSum": rt.cum_sum, "LpNormalization": rt.lp_normalization}, foldable=True, widens=True
)
_forwards(
    {
        "AffineGrid": rt.affine_grid,
        "Col2Im": rt.col2im,
        "DeformConv": rt.deform_conv,
        "GridSample": rt.grid_sample,
        "LRN": rt.lrn,
        "MaxRoiPool": rt.max_roi_pool,
        "MaxUnpool": rt.max_unpool,
        "RoiAlign": rt.roi_align,
        "STFT": rt.stft,
    },
    widens=True,
)
_forwards({"NonMaxSuppression": rt.non_max_suppression, "Unique": rt.unique}, note="Works on the host.")
_forwards({"Multinomial": rt.multinomial})
_forwards({"MelWeightMatrix": rt.mel_weight_matrix}, foldable=True, creates=True)
_forwards({"SequenceErase": rt.sequence_erase, "SequenceInsert": rt.sequence_insert})


@generates("DFT", widens=True, note="In training a matrix product, whose time grows with the square of the length.")
def dft(node: Node) -> str:
    axis = node.number(2) if node.has(2) else node.attribute("axis", -2)
    flags = {name: bool(node.attribute(name)) for name in ("inverse", "onesided")}
    return node.call("rt.dft", node.input(0), length=node.number(1), axis=axis, **flags)


@generates("Resize", "Upsample", widens=True)
def resize(node: Node) -> str | TupleResult:
    if node.op == "Resize" and node.opset >= 11:
        return forward(node, rt.resize)
    mode = node.choice("mode", "nearest", "linear", "bilinear").removeprefix("bi")
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"}
    return node.call("rt.resize", node.input(0), scales=node.setting("scales", 1), mode=mode, **old)


@generates("TopK", foldable=True)
def top_k(node: Node) -> TupleResult:
    node.attribute("sorted")  # 0 allows any order
    k = node.number(1) if node.has(1) else node.attribute("k")
    largest = bool(node.attribute("largest", True))
    return TupleResult(node.call("rt.top_k", node.input(0), k, axis=node.attribute("axis"), largest=largest), 2)


@generates("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", creates=True)
def random_numbers(node: Node) -> str:
    node.attribute("dtype")  # which inference has given to the output
    shape = node.sizes(0) if node.has(0) else node.attribute("shape")
    function, names = ("normal", ("mean", "scale")) if "Normal" in node.op else ("uniform", ("low", "high"))
    settings = {name: node.attribute(name) for name in (*names, "seed")}
    return node.call(f"rt.random_{function}", shape, node.output().dtype, **settings)


@generates("Bernoulli")
def bernoulli(node: Node) -> str:
    node.attribute("dtype")
    return node.call("rt.bernoulli", node.input(0), node.output().dtype, seed=node.attribute("seed"))
