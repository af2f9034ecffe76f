"""The files that a student gets. The code is the solutions, with the body of each exercise's functions cut out."""

import ast
from pathlib import Path

from minigrad.course.assignments.exercises import EXERCISES, TASKS

HERE = Path(__file__).parent
SOLUTIONS = {"engine.py": HERE.parent / "engine.py", "cnn.py": HERE / "cnn.py", "attention.py": HERE / "attention.py"}
GAP = "Not written yet"


def assignments(solutions: bool) -> dict[str, str]:
    """The text of each task and of each file of code, by file name."""
    pages = {name: (HERE / name).read_text(encoding="utf-8") for name in ("README.md", *TASKS)}
    return pages | {file: solution(file) if solutions else with_gaps(file) for file in SOLUTIONS}


def solution(file: str) -> str:
    """A solved file, which imports the engine that lies beside it."""
    return SOLUTIONS[file].read_text(encoding="utf-8").replace("from minigrad.course.engine ", "from engine ")


def with_gaps(file: str) -> str:
    """A file as the student first sees it."""
    bodies = {
        function: f'raise NotImplementedError("{GAP}: exercise {exercise.number} of {exercise.task}")'
        for exercise in EXERCISES
        if exercise.file == file
        for function in exercise.functions
    }
    return replace_bodies(solution(file), bodies)


def replace_bodies(source: str, bodies: dict[str, str]) -> str:
    """Give functions, named as `function` or `Class.method`, new bodies. Their docstrings stay."""
    lines = source.splitlines()
    functions = dict(_functions(ast.parse(source).body))
    for name in sorted(bodies, key=lambda name: -functions[name].lineno):  # from the end, so that line numbers hold
        function = functions[name]
        first = function.body[0]
        start = first.end_lineno if ast.get_docstring(function) else first.lineno - 1
        lines[start : function.end_lineno] = [" " * first.col_offset + line for line in bodies[name].splitlines()]
    return "\n".join(lines) + "\n"


def _functions(statements: list[ast.stmt], prefix: str = "") -> list[tuple[str, ast.FunctionDef]]:
    found = []
    for node in statements:
        if isinstance(node, ast.FunctionDef):
            found.append((prefix + node.name, node))
        elif isinstance(node, ast.ClassDef):
            found += _functions(node.body, f"{node.name}.")
    return found
