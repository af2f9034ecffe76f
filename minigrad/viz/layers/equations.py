"""A layer's equations, as its docstring gives them. There is no second copy to fall out of date."""

import inspect
import re
import textwrap

from minigrad.core.module import Module
from minigrad.losses.base import Loss
from minigrad.losses.regression import ErrorLoss
from minigrad.nn.parts import Deterministic
from minigrad.nn.taped import Taped
from minigrad.nn.wrappers import Wrapper

_GENERIC = (object, Module, Deterministic, Taped, Wrapper, Loss)
_COMPUTING = {"traced_forward", "call", "unreduced", "_of_error"}
_EQUATION = re.compile(r"(\s+\S.*|[\w\[\]]+(, [\w\[\]]+)*) = ")  # indented, or with nothing but names before it


def equations(layer: object) -> str:
    """The equations in the docstring of its class, or of the base class that it inherits its forward from.

    If there are none, the docstring's first sentence.
    """
    return "e = y − target\n" * isinstance(layer, ErrorLoss) + _documented(layer)


def _documented(layer: object) -> str:
    sentence = ""
    for base in type(layer).__mro__:
        if base in _GENERIC:
            break
        paragraphs = inspect.cleandoc(vars(base).get("__doc__") or "").split("\n\n")
        if found := [textwrap.dedent(text) for text in paragraphs if _EQUATION.match(text)]:
            # A docstring's first line has no indent of its own, and may define a letter that the equations use.
            defined = re.search(r"With (\w+ = [^:]+):$", paragraphs[0])
            return "\n".join([defined[1], *found] if defined else found)
        if paragraphs[0] and "`_" not in paragraphs[0]:  # skip text that is meant for subclass authors
            sentence = " ".join(paragraphs[0].split())
        if _COMPUTING & vars(base).keys():
            break
    return sentence
