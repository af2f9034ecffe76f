"""ONNX in, as source that can be read and trained, and ONNX out again. Both need the `onnx` extra.

This package itself imports nothing of it, so that a generated model, which uses `runtime`, runs without.
"""

import importlib
from typing import TYPE_CHECKING, Any

from minigrad.errors import import_extra
from minigrad.onnx.importer.registry import register
from minigrad.onnx.loading import convert, load

if TYPE_CHECKING:
    from minigrad.onnx import backend
    from minigrad.onnx.exporter import export, register_exporter

__all__ = ["backend", "convert", "export", "load", "register", "register_exporter"]


def __getattr__(name: str) -> Any:
    if name not in ("backend", "export", "register_exporter"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_extra("onnx", "onnx", f"minigrad.onnx.{name}")
    if name == "backend":
        return importlib.import_module(f"{__name__}.backend")
    return getattr(importlib.import_module(f"{__name__}.exporter"), name)
