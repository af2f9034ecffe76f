"""Python names for what a model calls `/layer1/layer1.0/conv1/Conv_output_0` or `onnx::MatMul_787`."""

import builtins
import keyword
import re
from collections.abc import Iterable

from minigrad.nn.taped import Taped

LONGEST_FIELD, LONGEST_VARIABLE = 48, 24

KEYWORDS = {*keyword.kwlist, "l"}
RESERVED_FIELDS = KEYWORDS | {*dir(Taped), "module"}
RESERVED_VARIABLES = KEYWORDS | {*dir(builtins), "self", "np", "mg", "nn", "rt", "ml_dtypes", "itertools", "part"}

_ROLE = re.compile(r"[._/](weights?|kernel|w|bias|b|scale|s|gamma|beta|(weight|bias)_[ih]h_l\d+)(_0|:0)?$", re.I)
_MADE_UP = re.compile(r"onnx::|^(val|t|node|n|Constant|const_fold_opt_|arg)?_?\d*$|^/|^node_")


def identifier(text: str, longest: int = LONGEST_VARIABLE) -> str:
    """Any text as lower-case ASCII words joined by underscores; empty if it has no letter to start with."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", str(text)[-200:]).lower())
    while words and (words[0][0].isdigit() or (len(words) > 1 and len("_".join(words)) > longest)):
        del words[0]  # the end of a path says the most
    return "_".join(words)[:longest]


def owner_of(weight: str) -> str:
    """The layer that a weight is named after: `fc` for `fc.weight`. Empty where an exporter made the name up."""
    return "" if _MADE_UP.search(weight) or not _ROLE.search(weight) else _ROLE.sub("", weight)


def is_made_up(name: str) -> bool:
    return bool(_MADE_UP.search(name))


def scope_of(node: str) -> str:
    """The dotted path of the module that a node came from: `layer1.0.conv1` for `/layer1/layer1.0/conv1/Conv`."""
    path: list[str] = []
    for part in node.split("/")[:-1]:
        if path and part.startswith(path[-1] + "."):
            path.pop()
        path.append(part)
    return ".".join(filter(None, path))


def section_of(node: str) -> str:
    """The numbered block that a node belongs to, such as `encoder.layer.0`, or else its outermost module."""
    scope = scope_of(node)
    block = re.match(r".*?\.\d+", scope)
    return block.group() if block else scope.partition(".")[0] if "." in scope else ""


class Names:
    """Hands out names that are distinct from all that are in use."""

    def __init__(self, reserved: Iterable[str], longest: int) -> None:
        self.reserved, self.longest = frozenset(reserved), longest
        self.taken: set[str] = set()
        self._next: dict[str, int] = {}  # where the search for a free number starts

    def take(self, *wishes: str) -> str:
        """The first wish that makes an identifier, numbered if it is in use."""
        stem = next((name for wish in wishes if (name := identifier(wish, self.longest))), "value")
        stem += "_" * (stem in self.reserved)
        name, number = stem, self._next.get(stem, 2)
        while name in self.taken:
            name, number = f"{stem.rstrip('_')}_{number}", number + 1
        self._next[stem] = max(2, number - 8)
        self.taken.add(name)
        return name

    def release(self, name: str) -> None:
        """Let a variable that is no longer read be used again, which also frees its array."""
        self.taken.discard(name)
