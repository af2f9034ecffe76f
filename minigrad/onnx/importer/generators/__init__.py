"""The built-in generators, one family a file. Importing them registers them."""

from minigrad.onnx.importer.generators import (  # noqa: F401
    activations,
    control,
    dense,
    elementwise,
    forwarded,
    norms,
    quantization,
    recurrent,
    reductions,
    shapes,
    windows,
)
