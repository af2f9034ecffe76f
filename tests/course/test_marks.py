"""Typical answers get the right mark and a useful message. These are marked in the tests' own process, for speed."""

import inspect
import operator
import sys

import numpy as np
import pytest

from minigrad.course import engine
from minigrad.course.assignments import attention, cnn
from minigrad.course.assignments.exercises import EXERCISES
from minigrad.course.assignments.handout import SOLUTIONS, replace_bodies, solution, with_gaps
from minigrad.course.grading.worker import mark
from tests.course.answers import ALSO_RIGHT, WRONG

BY_NAME = {exercise.name: exercise for exercise in EXERCISES}
MODULES = {"engine.py": engine, "cnn.py": cnn, "attention.py": attention}


@pytest.fixture
def submit(tmp_path):
    """Mark one exercise, in a folder in which the other files are untouched."""

    def submit(name, source):
        for file in SOLUTIONS:
            text = source if file == BY_NAME[name].file else with_gaps(file)
            (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
        return mark(tmp_path, BY_NAME[name])

    yield submit
    for file in SOLUTIONS:
        sys.modules.pop(file.removesuffix(".py"), None)


def edited(name, old, new):
    source = solution(BY_NAME[name].file)
    assert source.count(old) == 1
    return source.replace(old, new)


def rewritten(name, bodies):
    return replace_bodies(solution(BY_NAME[name].file), bodies)


@pytest.mark.parametrize("name", BY_NAME)
def test_typical_mistakes_are_named_without_the_answer(name, submit):
    assert len(WRONG[name]) >= 3
    for old, new, words in WRONG[name]:
        status, message = submit(name, edited(name, old, new))
        assert status in ("wrong", "crashed") and words in message, new
        assert len(old) < 20 or old not in message


@pytest.mark.parametrize("name", BY_NAME)
def test_a_call_to_the_library_is_wrong_in_every_function(name, submit):
    for function in BY_NAME[name].functions:
        source = rewritten(name, {function: "return nn.ReLU().traced_forward(np.ones(2))"})
        status, message = submit(
            name, source.replace("import numpy as np", "import numpy as np; from minigrad import nn")
        )
        assert status == "wrong" and "It calls minigrad" in message, function


def test_a_call_to_the_solution_is_wrong_too(submit):
    body = "from minigrad.course import engine\nreturn engine.cross_entropy(logits, labels)"
    assert "It calls minigrad" in submit("cross_entropy", rewritten("cross_entropy", {"cross_entropy": body})).message


SPOILER = """
import functools, inspect

@functools.wraps({function})
def spoiler(*arguments):
    given = inspect.signature(spoiler).bind(*arguments).arguments["{argument}"]
    result = spoiler.__wrapped__(*(argument.copy() if argument is given else argument for argument in arguments))
    given *= 0
    return result

{function} = spoiler
"""


def array_arguments():
    for exercise in EXERCISES:
        for function in exercise.functions:
            for argument in inspect.signature(
                operator.attrgetter(function)(MODULES[exercise.file])
            ).parameters.values():
                if argument.annotation is np.ndarray:
                    yield exercise.name, function, argument.name


@pytest.mark.parametrize(("name", "function", "argument"), list(array_arguments()))
def test_a_write_into_any_argument_is_wrong_even_if_the_result_is_right(name, function, argument, submit):
    source = solution(BY_NAME[name].file) + SPOILER.format(function=function, argument=argument)
    assert f"writes into `{argument}`" in submit(name, source).message


@pytest.mark.parametrize("name", ALSO_RIGHT)
def test_a_right_answer_in_other_words_passes(name, submit):
    assert submit(name, rewritten(name, ALSO_RIGHT[name])) == ("passed", "")


@pytest.mark.parametrize(
    "body", ["return (x +\n1", "return x +", "# nothing", "y = x\n  return y", "y = x\n\treturn y"]
)
def test_a_syntax_error_costs_its_own_exercise(body, submit):
    source = rewritten("relu", {"ReLU.backprop": body})
    status, message = submit("relu", source)
    assert status == "crashed" and "Error at engine.py, line" in message
    assert submit("linear", source).status == "passed"


@pytest.mark.parametrize("trial", ["print(1 / 0)", "y = Linear(3, 4)(np.ones(3))", "for _ in 'ab':\n    exit()"])
def test_a_trial_that_fails_between_the_definitions_costs_nothing(trial, submit):
    source = rewritten("linear", {"Linear.traced_forward": "return x +"})
    source = source.replace("class Applyer", f"{trial}\nclass Applyer")
    source = source.replace("from collections", "from __future__ import annotations\nfrom collections")
    assert submit("adam", source).status == "passed"


@pytest.mark.parametrize(
    ("line", "words", "below"),
    [
        ("return np.maximum(x, 0), x > 0", "'return' outside function", 0),
        ("print(x)", "unexpected indent", 2),
        ('        """to do', "unterminated triple-quoted string", 0),
    ],
)
def test_a_syntax_error_that_python_notices_in_a_later_function_costs_its_own_exercise(line, words, below, submit):
    source = rewritten("relu", {"ReLU.traced_forward": "y = x\nHERE", "sum_to": "def f(): pass\nreturn grad"})
    number = source.splitlines().index("        HERE") + 1
    source = source.replace("        HERE", line)
    assert f"line {number + below}: {words}" in submit("relu", source).message
    assert submit("linear", source).status == "passed"
    assert submit("sum_to", source).status == "wrong"  # its inner function is not taken for a method


def test_a_file_that_cannot_be_imported_says_so(submit):
    status, message = submit("relu", f"{solution('engine.py')}print(\n")
    assert status == "crashed" and "engine.py, line" in message and "ends the import of engine.py" in message


def test_a_missing_module_costs_only_the_exercise_that_uses_it(submit):
    source = "import not_installed\n" + rewritten("relu", {"ReLU.backprop": "return not_installed.relu(dy)"})
    assert "line 1: ModuleNotFoundError: No module named 'not_installed'" in submit("relu", source).message
    assert submit("linear", source).status == "passed"


@pytest.mark.parametrize(
    ("name", "old", "new", "missing"),
    [
        ("relu", "class ReLU", "class Relu", "ReLU.traced_forward"),
        ("sum_to", "def sum_to", "def sumto", "sum_to"),
        ("adam", "    def move", "   def move", "Adam.move"),
    ],
)
def test_a_missing_function_is_named_and_costs_its_own_exercise(name, old, new, missing, submit):
    assert f"engine.py has no `{missing}`" in submit(name, edited(name, old, new)).message
    assert submit("linear", edited(name, old, new)).status == "passed"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows_are_read(encoding, submit):
    def saved(source):
        return source.replace("\n", "\r\n").encode(encoding, "replace")

    assert submit("linear", saved(solution("engine.py"))).status == "passed"
    assert submit("linear", saved(with_gaps("engine.py"))) == submit("linear", with_gaps("engine.py"))
