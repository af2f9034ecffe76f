"""Python names for what a model calls `/layer1/layer1.0/conv1/Conv_output_0` or `onnx::MatMul_787`."""

import builtins
import keyword
import re
from collections.abc import Iterable, Mapping
from itertools import accumulate

from minigrad.nn.taped import Taped

LONGEST_FIELD, LONGEST_VARIABLE, LONGEST_PATH = 48, 24, 1000

KEYWORDS = {*keyword.kwlist, "l"}
RESERVED_FIELDS = KEYWORDS | {*dir(Taped), "module"}
RESERVED_VARIABLES = KEYWORDS | {*dir(builtins), "self", "np", "mg", "nn", "rt", "ml_dtypes", "itertools", "part"}

_ROLE = re.compile(r"[._/](weights?|kernel|w|bias|b|scale|s|gamma|beta|(weight|bias)_[ih]h_l\d+)(_0|:0)?$", re.I)
_AUTO_NAME = re.compile(r"onnx::|^(val|t|node|n|Constant|const_fold_opt_|arg)?_?\d*$|^/|^node_")
_AUTO_AXIS_NAME = re.compile(r"|[su]\d+|unk_\d+|.*dynamic_axes_\d+")


def identifier(text: str, longest: int = LONGEST_VARIABLE) -> str:
    """Any text as lower-case ASCII words joined by underscores; empty if it has no letter to start with."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", str(text)[-200:]).lower())
    while words and (words[0][0].isdigit() or (len(words) > 1 and len("_".join(words)) > longest)):
        del words[0]  # the end of a path says the most
    return "_".join(words)[:longest]


def owner_of(weight: str) -> str:
    """The layer that a weight is named after: `fc` for `fc.weight`. Empty where an exporter made the name up."""
    return "" if _AUTO_NAME.search(weight) or not _ROLE.search(weight) else _ROLE.sub("", weight)


def module_name(path: str) -> str:
    """The children of an outermost Sequential have only numbers, so `3.conv` is `layer.3.conv`."""
    return f"layer.{path}" if path.partition(".")[0].isdigit() else path


def is_auto_name(name: str) -> bool:
    return bool(_AUTO_NAME.search(name))


def axis_name(declared: str, number: int) -> str:
    """What to call a size of an input that varies."""
    name = identifier(declared)
    return name if not _AUTO_AXIS_NAME.fullmatch(name) else f"size_{number}" if number else "batch"


def scope_of(node: str, metadata: Mapping[str, str]) -> str:
    """The dotted path of the module that a node came from: `layer1.0.conv1` for `/layer1/layer1.0/conv1/Conv`.

    PyTorch's newer exporter lists the paths in the node's metadata instead, with the node's own name last.
    """
    if listed := re.findall(r"'([^']*)'", str(metadata.get("pkg.torch.onnx.name_scopes", ""))[-LONGEST_PATH:])[:-1]:
        return listed[-1]
    path: list[str] = []
    for part in node[-LONGEST_PATH:].split("/")[:-1]:
        if path and part.startswith(path[-1] + "."):
            path.pop()
        path.append(part)
    return ".".join(filter(None, path))


def sections(scopes: Iterable[str]) -> dict[str, str]:
    """For each scope, the numbered block that it lies in, such as `encoder.layer.0`, or else its outermost module."""
    paths = {scope: list(accumulate(scope.split("."), "{}.{}".format)) for scope in set(scopes)}
    parents = {outer for path in paths.values() for outer in path[:-1]}
    found = {}
    for scope, path in paths.items():
        blocks = [outer for outer in path if outer in parents]
        found[scope] = next((block for block in blocks if block.rpartition(".")[2].isdigit()), "".join(blocks[:1]))
    return found


class Names:
    """Hands out names that are distinct from all that are in use."""

    def __init__(self, reserved: Iterable[str], longest: int) -> None:
        self.reserved, self.longest = frozenset(reserved), longest
        self.taken: set[str] = set()
        self._next: dict[str, int] = {}  # where the search for a free number starts

    def take(self, *name_hints: str) -> str:
        """The first hint that makes an identifier, numbered if it is in use."""
        stem = next((name for hint in name_hints if (name := identifier(hint, self.longest))), "value")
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
