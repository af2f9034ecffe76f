"""Every call that bound at commit bd5d5b1 still binds, to the same parameters and with the same defaults."""

import ast
import builtins
import importlib
import inspect
import re
from pathlib import Path
from typing import NamedTuple

import pytest

PROGRAMS = Path(__file__).with_name("programs")
SOURCES = sorted([*PROGRAMS.rglob("*.py"), *Path(__file__).with_name("files").rglob("*.py")])
ENTRY = re.compile(r"^(\w+)(\(.*\))?(?: extends (.+))?((?:\n    \..+)*)", re.MULTILINE)


class Released(NamedTuple):
    signature: str
    bases: list
    members: dict  # signatures by name; a property's is empty


def read_names():
    modules = {}
    for section in (PROGRAMS / "public_names.txt").read_text(encoding="utf-8").split("\n\n"):
        modules[section.split()[0].strip("[]")] = {
            name: Released(signature, re.findall(r"\w+", bases), dict(re.findall(r"    \.(\w+)(.*)", members)))
            for name, signature, bases, members in ENTRY.findall(section)
        }
    return modules


RELEASED = read_names()


def imported(module):
    if module.startswith("minigrad.onnx") and not module.endswith("runtime"):
        pytest.importorskip("onnx")
    return importlib.import_module(module)


def printed(text):
    """The source of a default. One that has no source, such as `<function stack>`, is quoted."""
    return re.sub(r"<([^<>]+?)(?: at 0x\w+)?>", r"'<\1>'", text)


def incompatibilities(released, function):
    """How `function` would refuse or misread a call that the signature `released` took."""
    source = f"def _{printed(released)}: ..."
    old, new = ast.parse(source).body[0].args, inspect.signature(function)
    new = new.replace(parameters=[parameter for name, parameter in new.parameters.items() if name[0] != "_"])
    positional = [argument.arg for argument in old.posonlyargs + old.args]
    keywords = [argument.arg for argument in old.kwonlyargs]
    given = [
        *zip(reversed(positional), reversed(old.defaults), strict=False),
        *zip(keywords, old.kw_defaults, strict=True),
    ]
    defaults = {name: ast.get_source_segment(source, default) for name, default in given if default}
    unnamed = positional[: max(len(old.posonlyargs), positional[:1] == ["self"])]

    # Each argument's value is its released name. Every split into positional and keyword arguments is tried.
    for count in range(len(unnamed), len(positional) + 1):
        args, rest = positional[:count], positional[count:] + keywords
        calls = [(args, rest), (args, [name for name in rest if name not in defaults])]
        if count == len(positional):
            calls.append((args + ["*"] * 9 * bool(old.vararg), rest + ["any_keyword"] * bool(old.kwarg)))
        for args, names in calls:
            try:
                bound = new.bind(*args, **{name: name for name in names})
            except TypeError as error:
                yield str(error)
                continue
            for name, value in bound.arguments.items():
                if isinstance(value, str) and value not in (name, "*", *unnamed):
                    yield f"the argument {value} goes to {name}"
    for name in defaults.keys() & new.parameters.keys():
        if printed(repr(new.parameters[name].default)) != defaults[name]:
            yield f"the default of {name} was {defaults[name]}"


def home_of(base, module):
    """The module that has a released class's base."""
    package = ".".join(module.split(".")[:2])
    return next((home for home in (module, package, *RELEASED) if base in RELEASED.get(home, ())), None)


def members_of(name, module):
    members = {}
    for base in reversed(RELEASED[module][name].bases):
        if home := home_of(base, module):
            members |= members_of(base, home)
    return members | RELEASED[module][name].members


def breaks(name, module):
    released, item = RELEASED[module][name], getattr(imported(module), name)
    if name not in imported(module).__all__:
        yield f"{name} is not in __all__"
    if released.signature:
        yield from (f"{name}: {reason}" for reason in incompatibilities(released.signature, item))
    for base in released.bases:
        home = home_of(base, module)
        if not issubclass(item, getattr(imported(home) if home else builtins, base)):
            yield f"{name} does not extend {base}"
    for member, signature in members_of(name, module).items():
        if not any(member in vars(base) for base in item.__mro__):
            yield f"{name}.{member} is gone"
        elif signature:
            yield from (f"{name}.{member}: {reason}" for reason in incompatibilities(signature, getattr(item, member)))


@pytest.mark.parametrize("module", RELEASED)
def test_every_released_call_still_binds(module):
    assert RELEASED[module]
    assert sorted({reason for name in RELEASED[module] for reason in breaks(name, module)}) == []


def test_all_that_released_programs_import_is_there():
    statements = {
        ast.unparse(node)
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
    }
    ours = sorted(statement for statement in statements if statement.split()[1].startswith("minigrad"))
    assert "from minigrad.backend.arrays import Array" in ours
    pytest.importorskip("onnx")
    for statement in ours:
        exec(statement, {})


@pytest.mark.parametrize(
    ("function", "compatible"),
    [
        (lambda a, b=1, *, c=2: 0, True),
        (lambda a, b=1, c=2, d=3: 0, True),
        (lambda a, *args, **kwargs: 0, True),
        (lambda x, b=1, *, c=2: 0, False),
        (lambda a, /, b=1, *, c=2: 0, False),
        (lambda a, d=0, b=1, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, b=0, *, c=2: 0, False),
        (lambda a, b, *, c=2: 0, False),
        (lambda a, b=1: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
        (lambda *args: 0, False),
    ],
)
def test_the_check_tells_a_wider_signature_from_a_broken_one(function, compatible):
    assert (not list(incompatibilities("(a, b=1, *, c=2)", function))) == compatible
