"""The student's files and the solutions, each as a namespace.

The student's namespace keeps the student's functions of one exercise. Those of all other exercises are the
solutions', so that one mistake costs one mark.
"""

import ast
import codecs
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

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


def load_student(folder: Path, exercise: Exercise, key: SimpleNamespace, skipped: list[Any]) -> SimpleNamespace:
    """All that the exercise's file and the engine define, with every other exercise solved.

    The exceptions of statements outside the definitions are appended to `skipped`.
    """
    names: dict[str, object] = {}
    for name in dict.fromkeys(["engine.py", exercise.file]):
        if not (folder / name).is_file():
            raise Wrong(f"There is no {name}. `minigrad course` writes the files that are missing.")
        try:
            module = _run(_compile(folder / name), name, __skipped__=skipped)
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


def _run(code: CodeType, file: str, **names: Any) -> ModuleType:
    module = sys.modules[file.removesuffix(".py")] = ModuleType(file.removesuffix(".py"))
    vars(module).update(names, __file__=code.co_filename)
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
    try:
        compile("\n".join(lines), str(path), "exec")
    except SyntaxError:  # Python may notice it far below the cause, so each function is compiled by itself
        for start, end, indent, name in _functions(lines):
            if error := _syntax_error(lines, start, end):
                again = f"{type(error).__name__}({error.msg!r}, ({str(path)!r}, {error.lineno}, 0, ''))"
                lines[start:end] = [f"{indent}def {name}(*_, **__): raise {again}", *[""] * (end - start - 1)]
    tree = ast.parse("\n".join(lines), str(path))
    tree.body = list(map(_may_fail, tree.body))
    return compile(ast.fix_missing_locations(tree), str(path), "exec")


def _functions(lines: list[str]) -> Iterator[tuple[int, int, str, str]]:
    """The first line, the end, the indentation and the name of each function and method, found without parsing."""
    definitions = {i: match for i, line in enumerate(lines) if (match := DEFINITION.match(line))}
    in_class = False
    for start, definition in definitions.items():
        indent, name = definition.groups()
        if not indent:
            in_class = definition[0] == "class "
        if name and (in_class or not indent):
            ends = (i for i, match in definitions.items() if i > start and len(match[1]) <= len(indent))
            yield start, next(ends, len(lines)), indent, name


def _syntax_error(lines: list[str], start: int, end: int) -> SyntaxError | None:
    """The error in one function, if any. A method must also leave its class open for the next."""
    head = ["class _:"] if lines[start].startswith(" ") else []
    source = "\n".join([*[""] * (start - len(head)), *head, *lines[start:end]])
    try:
        compile(source, "", "exec")
        if end < len(lines) and lines[end].startswith(" "):
            compile(f"{source}\n    pass", "", "exec")
    except SyntaxError as error:
        return error
    return None


def _decode(source: bytes) -> str:
    """Editors on Windows may save in UTF-16, or in a code page, which spoils only comments and docstrings."""
    wide = source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return source.decode("utf-16" if wide else "utf-8-sig", errors="replace")


def _may_fail(statement: ast.stmt) -> ast.stmt:
    """A trial or an import between the definitions is skipped if it raises an exception, and that is noted."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef) or getattr(statement, "module", None) == "__future__":
        return statement
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return statement  # a docstring, which alone may stand before `from __future__`
    handler = ast.ExceptHandler(None, "__error__", ast.parse("__skipped__.append(__error__)").body)
    return ast.copy_location(ast.Try([statement], [handler], [], []), statement)
