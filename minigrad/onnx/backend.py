"""The interface of `onnx.backend.base`: ONNX's own tests run as `BackendTest(minigrad.onnx.backend)`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from minigrad.backend import cuda
from minigrad.backend.arrays import to_numpy
from minigrad.backend.choice import get_backend, use_backend
from minigrad.core.trees import map_leaves
from minigrad.errors import ConfigError, InputTypeError, MinigradError
from minigrad.onnx.importer.translation import translate
from minigrad.onnx.loading import instantiate

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class Prepared(base.BackendRep):
    """An imported model, ready to run again and again. `module` is the model, and `source` its text."""

    def __init__(self, model: onnx.ModelProto, backend: str) -> None:
        self._translation = translation = translate(model)
        self.backend = backend
        self.inputs, self.outputs = translation.inputs, [output.name for output in model.graph.output]
        with use_backend(backend):
            self.module = instantiate(translation)

    @functools.cached_property
    def source(self) -> str:
        return self._translation.source

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for inputs in a list or in a dict by name."""
        if isinstance(inputs, Mapping) and set(inputs) == set(self.inputs):
            inputs = [inputs[name] for name in self.inputs]
        given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        if isinstance(inputs, Mapping) or len(given) != len(self.inputs):
            raise InputTypeError(f"The model takes {len(self.inputs)} inputs: {', '.join(map(repr, self.inputs))}.")
        with use_backend(self.backend), np.errstate(all="ignore"):  # infinities and NaN are results like any other
            result = self.module.forward(given[0] if len(given) == 1 else tuple(given))
        result = map_leaves(lambda leaf: None if leaf is None else to_numpy(leaf), result)
        return base.namedtupledict("Outputs", self.outputs)(*(result if len(self.outputs) > 1 else [result]))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and cuda.why_unavailable() is None)

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            translate(model)
        except MinigradError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        kind = device.partition(":")[0]
        if kind not in ("CPU", "CUDA"):
            raise ConfigError(f"The device is 'CPU' or 'CUDA', not {device!r}.")
        return Prepared(model, "cuda" if kind == "CUDA" else "numpy" if get_backend() == "numpy" else "cpu")

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on arrays, in the opset `opset_version` or else the newest."""
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        graph = helper.make_graph(
            [node], "node", declared, list(map(helper.make_empty_tensor_value_info, filter(None, node.output)))
        )
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
