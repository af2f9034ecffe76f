"""ONNX export.

The model runs on the tape, with each layer opened up into the tape's own steps (`following`, `layers`). Each step
becomes ONNX nodes (`graph`, `arithmetic`, `arrays`, `networks`). That is done at several batch sizes (`probing`), and
the graphs are merged into one that takes any (`batch`).
"""

from minigrad.onnx.exporter import arithmetic, arrays, layers, networks, sequence_layers  # noqa: F401  (they register)
from minigrad.onnx.exporter.following import register_exporter
from minigrad.onnx.exporter.writing import export

__all__ = ["export", "register_exporter"]
