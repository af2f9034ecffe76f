"""The solutions, which the grader takes for the truth, give the library's numbers. The tasks' own programs run."""

import runpy
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.course import engine
from minigrad.course.assignments import attention, cnn
from minigrad.course.assignments.exercises import EXERCISES, TASKS
from minigrad.course.assignments.handout import HERE
from minigrad.course.grading.compare import parameters
from tests.docs.pages import read, runnable


@pytest.mark.parametrize(
    ("ours", "library"),
    [
        (lambda: cnn.Conv2d(2, 3, 3, stride=2), lambda: nn.Conv2d(2, 3, 3, stride=2)),
        (lambda: cnn.MaxPool2d(3), lambda: nn.MaxPool2d(3)),
        (cnn.Flatten, nn.Flatten),
        (lambda: attention.LayerNorm(8), lambda: nn.LayerNorm(8)),
    ],
)
def test_a_layer_gives_the_numbers_of_the_library(ours, library, rng):
    ours, library, x = ours(), library(), rng.standard_normal((3, 2, 7, 8), np.float32)
    for name, parameter in library.parameters().items():
        getattr(ours, name).data = parameter.data[...] = rng.standard_normal(parameter.data.shape, np.float32)
    with mg.use_backend("numpy"):
        (y, trace), (expected_y, library_trace) = ours.traced_forward(x), library.traced_forward(x)
        (dx, grads), (expected_dx, expected) = ours.backprop(trace, y), library.backprop(library_trace, y)
    assert grads.keys() == expected.keys()
    for got, wanted in [(y, expected_y), (dx, expected_dx), *((grads[name], expected[name]) for name in grads)]:
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)


def test_attention_gives_the_numbers_of_the_library(rng):
    ours, library = attention.SelfAttention(6, 2), nn.MultiheadAttention(6, 2, causal=True)
    library.in_proj_weight.data[...] = np.vstack([layer.weight.data for layer in (ours.query, ours.key, ours.value)])
    library.out_proj.weight.data[...] = ours.output.weight.data
    x = rng.standard_normal((3, 5, 6), np.float32)
    with mg.use_backend("numpy"):
        np.testing.assert_allclose(ours(x), library(x), atol=1e-5)


def test_the_gradients_of_the_transformer_are_its_slopes(rng):
    model = engine.Sequential(attention.Embedding(5, 6, 4), attention.Block(4, 2), attention.LastSteps(3))
    x, dy = rng.integers(5, size=(2, 5)), rng.standard_normal((6, 4))
    for parameter in parameters(model).values():
        parameter.data = rng.standard_normal(parameter.data.shape)
    applyer = engine.Applyer({})
    model.update(applyer, model.backprop(model.traced_forward(x)[1], dy)[1])
    for path, parameter in parameters(model).items():
        start, nudge, sides = parameter.data, 1e-6 * rng.standard_normal(parameter.data.shape), []
        for data in (start + nudge, start - nudge, start):
            parameter.data = data
            sides.append(np.vdot(model(x), dy))
        assert (sides[0] - sides[1]) / 2 == pytest.approx(np.vdot(applyer.updates[parameter][0], nudge), 1e-5), path


def test_the_transformer_learns_to_reverse():
    assert runpy.run_path(attention.__file__)["train_to_reverse"]() > 0.95


@pytest.mark.parametrize("task", TASKS)
def test_a_task_sets_each_of_its_exercises_and_its_programs_run(task, monkeypatch):
    headings = [line.split()[1] for line in read(HERE / task).splitlines() if line.startswith("## ")]
    assert headings == [*(exercise.number for exercise in EXERCISES if exercise.task == task), "Try"]
    monkeypatch.setitem(sys.modules, "engine", engine)
    for block in runnable(HERE / task):
        block.run({})
