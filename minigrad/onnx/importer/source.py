"""The generated file around the lines that the generators write."""

import ast
import functools
import importlib
import importlib.util
import subprocess
import textwrap
from types import ModuleType

from minigrad.errors import import_extra
from minigrad.onnx.importer.cleanup import clean_up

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
INDENT = "    "
RUFF_WIDTH = 88  # its default line length
MOST_COMMA_PASSES = 4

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
    modules = {name: module for name, (module, _) in (NUMPY | MINIGRAD).items()}
    return {
        name: importlib.import_module(module) for name, module in modules.items() if importlib.util.find_spec(module)
    }


def assemble(constructor: list[str], argument: str, body: list[str], imports: list[str]) -> str:
    """The whole file, ready to run but not yet formatted."""
    methods = [
        ("def __init__(self) -> None:", constructor),
        (f"@rt.checked\ndef call(self, {argument}: Any) -> Any:", body),
    ]
    texts = [f"{head}\n{textwrap.indent(clean_up(lines), INDENT)}" for head, lines in methods if lines]
    tree = ast.parse("\n".join([*constructor, *body]))
    used = {"Any", "nn", "rt"} | {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    standard, numpy, own = (
        "\n".join(line for name, (_, line) in group.items() if name in used) for group in (STANDARD, NUMPY, MINIGRAD)
    )
    header = standard + "\n\n" + SPLIT.join(filter(None, [numpy, own, *imports]))
    return TEMPLATE.format(imports=header, methods=textwrap.indent("\n\n".join(texts), INDENT))


def formatted(code: str) -> str:
    """The file as `ruff format` lays it out, with trailing commas so that it stays so under a longer line length."""
    text = _ruff(code, "format")
    # A comma puts one argument on each line, which may in turn leave an inner call broken without one.
    for _ in range(MOST_COMMA_PASSES if max(map(len, code.splitlines())) > RUFF_WIDTH else 0):
        with_commas = _ruff(text, "check", "--fix-only", "--select=COM812")
        if with_commas == text:
            break
        text = _ruff(with_commas, "format")
    return text


def _ruff(text: str, *arguments: str) -> str:
    program = import_extra("ruff", "onnx", "Writing the source of an ONNX model").find_ruff_bin()
    command = [program, *arguments, "--isolated", "--no-cache", "--quiet", "-"]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
