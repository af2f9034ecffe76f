"""Imports point one way. This reads the source, so it also sees imports inside functions and by name."""

import ast
import functools
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Each part of minigrad may import only those before it.
ORDER = [
    "kernels", "errors", "backend", "ops", "records", "random", "init", "core", "trees",
    "autodiff", "nn", "compiler", "losses", "schedule", "optim", "checkpoint",
    "data", "metrics", "train", "onnx", "viz", "timing", "bench", "comparison", "course", "cli", "__main__",
]  # fmt: skip
ACCELERATORS = {"numba", "llvmlite", "cupy", "cupyx"}
PEERS = {"torch", "torchvision", "jax", "jaxlib", "optax", "onnxruntime", "onnxscript", "sklearn", "tensorflow"}
IMPORTERS = {"import_module", "import_extra", "__import__"}
NAMED_TUPLE_MEMBERS = {"_asdict", "_fields", "_make", "_replace"}
STANDARD_FUNCTIONS = {"_current_frames", "_exit", "_getframe"}  # documented in sys and os, despite their names


def imported(source, package):
    """The dotted name of all that `source`, a file in `package`, imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in ("minigrad", "mg"):
            yield f"minigrad.{node.attr}"  # the package imports its parts at their first use
        elif isinstance(node, ast.ImportFrom):
            base = package[: max(len(package) - node.level + 1, 0)] if node.level else ()
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func).rpartition(".")[2] in IMPORTERS:
            name = node.args[0].values[0] if isinstance(node.args[0], ast.JoinedStr) else node.args[0]
            if isinstance(name, ast.Constant):
                yield name.value


@functools.cache
def imports(folder):
    """Pairs of a file under `folder` and a name that it imports."""
    paths = [path.relative_to(ROOT) for path in sorted((ROOT / folder).rglob("*.py"))]
    assert paths
    return [(path, name) for path in paths for name in imported((ROOT / path).read_bytes(), path.parts[:-1])]


def top(name):
    return name.partition(".")[0]


def test_every_part_has_a_place():
    parts = {top(path.relative_to(ROOT / "minigrad").parts[0]) for path in (ROOT / "minigrad").rglob("*.py")}
    assert parts - {"__init__"} == set(ORDER)


@pytest.mark.parametrize("part", ORDER)
def test_a_part_imports_only_those_before_it(part):
    allowed = {"", "__version__", *ORDER[: ORDER.index(part) + 1]}
    assert not [
        f"{path} imports {name}"
        for path, name in imports("minigrad")
        if top(path.parts[1]) == part and top(name) == "minigrad" and top(name.partition(".")[2]) not in allowed
    ]


def test_only_the_backend_imports_the_kernels():
    users = {path.parts[1] for path, name in imports("minigrad") if name.startswith("minigrad.kernels")}
    assert users == {"backend"}


def test_the_kernels_import_nothing_from_minigrad_and_each_other_relatively():
    for path in (ROOT / "kernels").rglob("*.py"):
        package = ("minigrad", "HERE", *path.relative_to(ROOT / "kernels").parts[:-1])
        for name in imported(path.read_bytes(), package):
            assert name.startswith("minigrad.HERE.") or top(name) not in ("minigrad", "kernels"), path


def test_only_the_backend_and_the_kernels_import_numba_or_cupy():
    assert not [
        f"{path} imports {name}"
        for path, name in imports("minigrad")
        if top(name) in ACCELERATORS and path.parts[1] != "backend"
    ]


@pytest.mark.parametrize("folder", ["minigrad", "kernels"])
def test_no_peer_is_imported_nor_the_tests_or_benchmarks(folder):
    assert not [f"{path} imports {name}" for path, name in imports(folder) if top(name) in {*PEERS, "tests", "bench"}]


def test_every_way_to_import_is_seen():
    source = (
        "import a.b as c\nfrom . import d\nfrom ..e import f\n"
        "def g():\n    from h import i\n    importlib.import_module('j')\n    import_extra(f'k.{g}', 'extra', '')\n"
        "mg.nn\n"
    )
    assert set(imported(source, ("top", "sub"))) == {"a.b", "top.sub.d", "top.e.f", "h.i", "j", "k.", "minigrad.nn"}


def module_name(path):
    """`minigrad.nn` for minigrad/nn/__init__.py, and `minigrad.kernels.cuda.lstm` for kernels/cuda/lstm.py."""
    parts = [part for part in path.with_suffix("").parts if part != "__init__"]
    return ".".join(parts if parts[0] == "minigrad" else ["minigrad", *parts])


@functools.cache
def sources():
    """Each module's path, by its name."""
    paths = (path.relative_to(ROOT) for folder in ("minigrad", "kernels") for path in (ROOT / folder).rglob("*.py"))
    return {module_name(path): path for path in paths}


def names_imported_by(module):
    path = sources()[module]
    package = module.split(".") if path.name == "__init__.py" else module.split(".")[:-1]
    return set(imported((ROOT / path).read_bytes(), package))


def part_of(name):
    return top(name.partition(".")[2])


def find_circle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " <- ".join(error.args[1])


def defining_module(name):
    while name and name not in sources():
        name = name.rpartition(".")[0]
    return name


@pytest.mark.parametrize("part", ORDER)
def test_no_import_circle(part):
    """The order of the parts rules out circles between them, so each is searched by itself."""
    modules = [module for module in sources() if part_of(module) == part]
    graph = {module: set(map(defining_module, names_imported_by(module))) - {module} for module in modules}
    assert graph and find_circle(graph) is None


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def foreign_members(trees):
    """The underscored attributes that the code of one part uses, but defines nowhere."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and is_private(node.attr)}
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    defined |= {getattr(node, "attr", None) or getattr(node, "id", None) for node in stored}
    return used - defined - NAMED_TUPLE_MEMBERS - STANDARD_FUNCTIONS


@pytest.mark.parametrize("part", ORDER)
def test_a_part_uses_no_underscored_name_of_another(part):
    modules = [module for module in sources() if part_of(module) == part]
    assert not foreign_members(ast.parse((ROOT / sources()[module]).read_bytes()) for module in modules)
    assert not [
        f"{module} imports {name}"
        for module in modules
        for name in names_imported_by(module)
        if top(name) == "minigrad" and part_of(name) != part and any(map(is_private, name.split(".")))
    ]


def test_circles_and_foreign_members_are_seen():
    assert find_circle({"a": {"b"}, "b": {"c"}, "c": {"a"}}) and not find_circle({"a": {"b", "c"}, "b": {"c"}})
    source = "class A:\n    def _f(self, b):\n        self._x = self._f(b._y, b.__len__, b._replace(), self._x)"
    assert foreign_members([ast.parse(source)]) == {"_y"}
