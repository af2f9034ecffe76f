"""The student's files and the solutions, each as a namespace.

The student's namespace keeps the student's functions of one exercise. Those of all other exercises are the
solutions', so that one mistake costs one mark.
"""

import ast
import codecs
import re
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace

from minigrad.course.assignments.exercises import EXERCISES, Exercise
from minigrad.course.assignments.handout import solution
from minigrad.course.grading.compare import Wrong

DEFINITION = re.compile(r"( {4}|)(?:def (\w+)|class |@|if __name__)")


def load_key(file: str) -> SimpleNamespace:
    """All that a solved file and the solved engine define."""
    names: dict[str, object] = {}
    for name in dict.fromkeys(["engine.py", file]):
        names |= vars(_run(compile(solution(name), f"<solved {name}>", "exec"), name))
    return SimpleNamespace(**names)


def load_student(folder: Path, exercise: Exercise, key: SimpleNamespace) -> SimpleNamespace:
    """All that the exercise's file and the engine define, with every other exercise solved."""
    names: dict[str, object] = {}
    for name in dict.fromkeys(["engine.py", exercise.file]):
        if not (folder / name).is_file():
            raise Wrong(f"There is no {name}. `minigrad course` writes the files that are missing.")
        try:
            module = _run(_compile(folder / name), name)
        except (Exception, SystemExit) as error:
            error.add_note(f"That ends the import of {name}.")
            raise
        for other in EXERCISES:
            for function in other.functions if other.file == name else ():
                if other != exercise:
                    _solve(module, function, key)
                elif not _defines(module, function):
                    raise Wrong(f"{name} has no `{function}`. Is its name changed, or its indentation?")
        names |= vars(module)
    return SimpleNamespace(**names)


def _run(code: CodeType, file: str) -> ModuleType:
    module = sys.modules[file.removesuffix(".py")] = ModuleType(file.removesuffix(".py"))
    module.__file__ = code.co_filename
    exec(code, vars(module))
    return module


def _defines(module: ModuleType, function: str) -> bool:
    class_name, _, name = function.rpartition(".")
    return name in getattr(getattr(module, class_name, None) if class_name else module, "__dict__", ())


def _solve(module: ModuleType, function: str, key: SimpleNamespace) -> None:
    """Put a solution in the student's module, where it sees the student's classes and functions."""
    class_name, _, name = function.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    if owner is module or getattr(owner, "__module__", None) == module.__name__:  # never a class that was imported
        solved = getattr(getattr(key, class_name) if class_name else key, name)
        setattr(owner, name, FunctionType(solved.__code__, vars(module), name, solved.__defaults__))


def _compile(path: Path) -> CodeType:
    """A function with a syntax error raises that error when it is called, and the rest of the file still works."""
    lines = re.split(r"\r\n?|\n", _decode(path.read_bytes()))
    replaced = set()
    while True:
        try:
            tree = ast.parse("\n".join(lines), str(path))
            tree.body = list(map(_may_fail, tree.body))
            return compile(ast.fix_missing_locations(tree), str(path), "exec")
        except SyntaxError as error:
            definitions = {i: match for i, line in enumerate(lines) if (match := DEFINITION.match(line))}
            start = max((i for i in definitions if i < _line_at_fault(error)), default=None)
            if start is None or start in replaced or not definitions[start][2]:
                raise
            indent, name = definitions[start].groups()
            ends = (i for i, match in definitions.items() if i > start and len(match[1]) <= len(indent))
            end = next(ends, len(lines))
            again = f"{type(error).__name__}({error.msg!r}, ({str(path)!r}, {error.lineno}, 0, ''))"
            lines[start:end] = [f"{indent}def {name}(*_, **__): raise {again}", *[""] * (end - start - 1)]
            replaced.add(start)


def _decode(source: bytes) -> str:
    """Editors on Windows may save in UTF-16, or in a code page, which spoils only comments and docstrings."""
    wide = source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return source.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _may_fail(statement: ast.stmt) -> ast.stmt:
    """A trial that a student left between the definitions costs no marks if it raises an exception."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef | ast.Import | ast.ImportFrom):
        return statement
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return statement  # a docstring, which alone may stand before `from __future__`
    return ast.copy_location(ast.Try([statement], [ast.ExceptHandler(None, None, [ast.Pass()])], [], []), statement)


def _line_at_fault(error: SyntaxError) -> int:
    """Python reports a missing body, or a bracket that was left open, further down, and names the cause's line."""
    earlier = re.search(r"on line (\d+)$", error.msg)
    return int(earlier[1]) if earlier else error.lineno or 0
