"""The generated file around the lines that the generators write."""

import ast
import functools
import importlib
import importlib.util
from types import ModuleType

from minigrad.onnx.importer.formatting import format_body

# What generated code may name without importing it: the module, and its line, in groups as isort wants them.
STANDARD = {"itertools": ("itertools", "import itertools"), "Any": ("typing", "from typing import Any")}
NUMPY = {"ml_dtypes": ("ml_dtypes", "import ml_dtypes"), "np": ("numpy", "import numpy as np")}
MINIGRAD = {
    "mg": ("minigrad", "import minigrad as mg"),
    "nn": ("minigrad.nn", "from minigrad import nn"),
    "F": ("minigrad.autodiff.functional", "from minigrad.autodiff import functional as F"),
    "rt": ("minigrad.onnx.runtime", "from minigrad.onnx import runtime as rt"),
}
# Linters disagree on whether minigrad is the project or a dependency. This keeps both kinds content.
SPLIT = "\n\n# isort: split\n"

TEMPLATE = '''"""A model imported from ONNX. Its weights are in model.h5:

model = Model()
mg.load("model.h5", model)
"""

{imports}


class Model(nn.Taped):
    convert_inputs = False

{methods}
'''


@functools.cache
def libraries() -> dict[str, ModuleType]:
    """The modules behind the short names."""
    homes = {name: home for name, (home, _) in (NUMPY | MINIGRAD).items()}
    return {name: importlib.import_module(home) for name, home in homes.items() if importlib.util.find_spec(home)}


def assemble(constructor: list[str], argument: str, body: list[str], imports: list[str]) -> str:
    """The text of model.py."""
    signature = ["    @rt.checked", f"    def call(self, {argument}: Any) -> Any:"]
    methods = ["\n".join([*signature, *format_body(body, depth=2)])]
    if constructor:
        methods.insert(0, "\n".join(["    def __init__(self) -> None:", *format_body(constructor, depth=2)]))
    tree = ast.parse("\n".join([*constructor, *body]))
    used = {"Any", "nn", "rt"} | {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    standard, numpy, own = (
        "\n".join(line for name, (_, line) in group.items() if name in used) for group in (STANDARD, NUMPY, MINIGRAD)
    )
    header = standard + "\n\n" + SPLIT.join(filter(None, [numpy, own, *imports]))
    return TEMPLATE.format(imports=header, methods="\n\n".join(methods))
