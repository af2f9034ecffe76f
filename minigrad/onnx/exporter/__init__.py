"""ONNX export.

The model's own `forward` runs on Tensors (`following`). Each op that it records becomes ONNX nodes (`graph`,
`arithmetic`, `arrays`, `networks`). That is done at several batch sizes and lengths (`probing`), and the graphs are
merged into one that takes any (`free_sizes`).
"""

from minigrad.onnx.exporter import arithmetic, arrays, networks  # noqa: F401  (they register their lowerings)
from minigrad.onnx.exporter.following import register_exporter
from minigrad.onnx.exporter.writing import export

__all__ = ["export", "register_exporter"]
