"""Public names and signatures stay as public_names.txt has them. To renew it: `python -m tests.test_public_names`."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("public_names.txt")
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in (ROOT / "minigrad").rglob("*.py")
    if re.search(r"^__all__\b(?!.*\[\]$)", path.read_text(encoding="utf-8"), re.MULTILINE)
)


def signature(item):
    """Names, kinds and defaults. Annotations are left out, as each Python and NumPy prints them in its own way."""
    try:
        parameters = inspect.signature(item).parameters.values()
    except (TypeError, ValueError):  # not callable, or a built-in's constructor
        return ""
    public = [parameter for parameter in parameters if not parameter.name.startswith("_")]
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in public])
    return re.sub(r" at 0x\w+", "", str(bare))


def members(kind):
    """The public methods and properties that minigrad gives a class, each with its signature."""
    names = {name for base in kind.__mro__ if base.__module__.startswith("minigrad") for name in vars(base)}
    public = [name for name in names if not name.startswith("_") or name == "__call__"]
    found = {name: getattr(kind, name) for name in public}
    return {name + signature(item) for name, item in found.items() if callable(item) or isinstance(item, property)}


def is_public(kind):
    package = ".".join(kind.__module__.split(".")[:2])
    homes = [importlib.import_module(home) for home in ("minigrad", package) if home in MODULES]
    return kind.__module__ == "builtins" or any(kind.__name__ in home.__all__ for home in homes)


def described(module_name):
    """A line for each name. Under a class stands what it adds to its public bases, so private ones may change."""
    module, lines = importlib.import_module(module_name), []
    for name in sorted(module.__all__):
        item = getattr(module, name)
        if inspect.isclass(item):
            bases = [base for base in item.__mro__[1:-1] if is_public(base)]
            nearest = [base.__name__ for base in bases if not any(base in other.__mro__[1:] for other in bases)]
            lines.append(name + signature(item) + (f" extends {', '.join(nearest)}" if nearest else ""))
            lines += [f"    .{member}" for member in sorted(members(item).difference(*map(members, bases)))]
        else:
            lines.append(name + signature(item))
    return lines


def pinned():
    sections = [section.splitlines() for section in PINNED.read_text(encoding="utf-8").split("\n\n")]
    return {heading.strip("[]"): lines for heading, *lines in sections}


def test_the_public_modules_are_the_pinned_ones():
    assert list(pinned()) == MODULES


@pytest.mark.parametrize("module", MODULES)
def test_names_and_signatures_are_the_pinned_ones(module):
    if module.startswith("minigrad.onnx"):
        pytest.importorskip("onnx")
    assert described(module) == pinned().get(module), "A public name stays. If you only added one, renew the file."


if __name__ == "__main__":
    text = "\n\n".join("\n".join([f"[{module}]", *described(module)]) for module in MODULES)
    PINNED.write_text(text + "\n", encoding="utf-8")
