"""The engine in one file gives the library's numbers."""

import ast
import runpy
import sys
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import losses, nn, optim
from minigrad.course import engine


def test_it_imports_only_numpy():
    nodes = list(ast.walk(ast.parse(Path(engine.__file__).read_bytes())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"numpy"}


def test_run_as_a_script_it_learns_the_digits(capsys):
    runpy.run_path(engine.__file__, run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1].rstrip("%")) > 95


def network(parts, linears):
    """Nested rates, a layer used twice, and a tape that broadcasts and calls a child twice."""
    first, twice, gate, body, last = linears

    class Gated(parts.Taped):
        def __init__(self):
            self.gate, self.body = gate, body

        def call(self, x):
            return x + self.gate(x) * self.body(self.body(x))

    start = parts.LR(parts.Sequential(parts.LR(first, 0.5), parts.ReLU()), 3.0)
    return parts.Sequential(start, twice, parts.ReLU(), twice, Gated(), last)


def test_twenty_steps_give_the_losses_and_weights_of_the_library():
    sizes = [(6, 8), (8, 8), (8, 1), (8, 8), (8, 3)]
    small, large = [engine.Linear(*size) for size in sizes], [nn.Linear(*size) for size in sizes]
    for ours, theirs in zip(small, large, strict=True):
        ours.weight.data, ours.bias.data = theirs.weight.data.copy(), theirs.bias.data.copy()
    model, library = network(engine, small), network(nn, large)
    adam, library_adam = engine.Adam(0.01), optim.Adam(lr=0.01)
    rng = np.random.default_rng(0)

    with mg.use_backend("numpy"):
        for _ in range(20):
            x, labels = rng.standard_normal((16, 6), np.float32), rng.integers(3, size=16)
            y, trace = library.traced_forward(x)
            loss, dy = losses.CrossEntropy()(y, labels)
            library_adam.step(library, library.backprop(trace, dy)[1])
            np.testing.assert_allclose(engine.train_step(model, adam, x, labels), loss, rtol=1e-5)

    for ours, theirs in zip(small, large, strict=True):
        np.testing.assert_allclose(ours.weight.data, theirs.weight.data, atol=1e-5, strict=True)
        np.testing.assert_allclose(ours.bias.data, theirs.bias.data, atol=1e-5, strict=True)
