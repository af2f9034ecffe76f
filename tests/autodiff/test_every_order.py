"""Every op, layer, loss and taped function: its second derivative, its `jvp` and its `vmap`.

Nothing is listed here. Layers, losses and functions come from the tables that other tests hold complete, and the
ops, with their arguments, from watching those run.
"""

import importlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.autodiff.graph import value
from minigrad.core.module import walk
from minigrad.core.trees import leaves, map_leaves, with_leaves
from minigrad.nn.fusion import fuse
from minigrad.ops import norm
from minigrad.ops.op import OPS, Op
from minigrad.ops.softmax import mean_cross_entropy
from tests.autodiff import expressions
from tests.autodiff.calls import CALLS, TAPED, build
from tests.autodiff.test_sweep import BY_FUNCTION, draw, scalar
from tests.losses.test_losses import CASES as LOSSES
from tests.nn.arrays import scramble
from tests.nn.test_contract import CASES as LAYERS
from tests.nn.test_contract import KINDS, in_float64

for file in Path(mg.ops.__file__).parent.glob("[a-z]*.py"):
    importlib.import_module(f"minigrad.ops.{file.stem}")

NAMES = sorted(name for name, op in OPS.items() if op.differentiable and op.__module__ != "minigrad.ops.optimizers")
STEP = 1e-6


@pytest.fixture(autouse=True, scope="module")
def on_numpy():
    with mg.use_backend("numpy"):
        yield


def is_inexact(x):
    return getattr(getattr(x, "dtype", None), "kind", "") in ("f", "c")


def dot(first, second):
    return sum(np.sum(np.conj(a) * b).real for a, b in zip(first, second, strict=True))


def direction(rng, x):
    """Whole numbers, which are often corners, stay where they are, and a symmetric matrix stays symmetric."""
    v = rng.standard_normal(x.shape) + (1j * rng.standard_normal(x.shape) if x.dtype.kind == "c" else 0)
    if x.ndim > 1 and x.shape[-1] == x.shape[-2] and np.allclose(x, x.swapaxes(-1, -2).conj()):
        v = v + v.swapaxes(-1, -2).conj()
    return np.asarray(v * ((x != np.round(x)) & np.isfinite(x)))


def check(function, args, rng, ways=2):
    """The three checks, for a function of trees."""
    given = leaves(args)
    xs = [np.asarray(leaf) for leaf in given if is_inexact(leaf)]
    vs = [direction(rng, x) for x in xs]

    def f(*xs):
        mg.seed(1)
        remaining = iter(xs)
        y = function(*with_leaves(args, [next(remaining) if is_inexact(leaf) else leaf for leaf in given]))
        return [np.where(np.isfinite(leaf), leaf, 0) for leaf in leaves(y) if is_inexact(leaf)]

    ys, pull_back = mg.vjp(f, *xs)
    us = [rng.standard_normal(y.shape) for y in ys]

    def objective(*xs):
        return sum(((y * u).real + (y * np.conj(y)).real / 4).sum() for y, u in zip(f(*xs), us, strict=True))

    def moved(step):
        return [x + step * v for x, v in zip(xs, vs, strict=True)]

    def assert_close(got, expected, what):
        scale = max([1, *(np.abs(b).max(initial=0) for b in expected)])
        for a, b in zip(got, expected, strict=True):
            np.testing.assert_allclose(a, b, rtol=0, atol=2e-6 * scale, equal_nan=False, err_msg=what)

    assert dot(mg.jvp(f, xs, vs)[1], us) == pytest.approx(dot(pull_back(us), vs), 1e-8, 1e-9), "jvp against vjp"

    everything = tuple(range(len(xs)))
    gradient = mg.grad(objective, everything)
    ahead, behind = gradient(*moved(STEP)), gradient(*moved(-STEP))
    second = mg.grad(lambda *xs: dot(vs, gradient(*xs)), everything)(*xs)
    assert_close(second, [(a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)], "second derivative")

    # Map over one argument, and over all: a rule has other work for each.
    for mapped in list(dict.fromkeys([everything, (int(rng.integers(len(xs))),)]))[:ways]:
        other = [new if i in mapped else old for i, (old, new) in enumerate(zip(xs, moved(0.01), strict=True))]
        stacked = [np.stack(pair) if i in mapped else pair[0] for i, pair in enumerate(zip(xs, other, strict=True))]
        axes = tuple(0 if i in mapped else None for i in everything)
        loop = [np.stack(pair) for pair in zip(gradient(*xs), gradient(*other), strict=True)]
        assert_close(mg.vmap(gradient, axes)(*stacked), loop, "vmap of grad")
        got = mg.grad(lambda *xs, axes=axes: mg.vmap(objective, axes)(*xs).sum(), everything)(*stacked)
        assert_close(got, [g if i in mapped else g.sum(0) for i, g in enumerate(loop)], "grad of vmap")


def layer_as_function(module, x):
    """A layer as a function of its parameters and its input. It trains, unless that would move its buffers."""

    def function(weights, x):
        return mg.vjp(lambda: mg.call_with(module, weights, x), training=not module.buffers())[0]

    return function, (
        {path: parameter.data for path, parameter in module.parameters().items() if not parameter.frozen},
        x,
    )


def built(case, rng):
    return scramble(case.build(), rng).astype(np.float64), in_float64(case.x(rng))


@pytest.mark.parametrize(
    "case", LAYERS, ids=[f"{kind.__name__} {case.label}".strip() for kind, case in zip(KINDS, LAYERS, strict=True)]
)
def test_layer(case, rng):
    module, x = built(case, rng)
    function, (weights, x) = layer_as_function(module, x)
    if any(isinstance(each, nn.Frozen) or vars(each).get("padding_idx") is not None for _, each in walk(module)):
        # Its `backprop` leaves some weights out on purpose, so finite differences must not move them.
        check(lambda x, scale: function(weights, x) * scale, (x, np.array(1.5)), rng)
    else:
        check(function, (weights, x), rng, ways=1)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("kind", "settings", "y", "target"), LOSSES.values(), ids=LOSSES)
def test_loss(kind, settings, y, target, reduction, rng):
    loss = kind(reduction=reduction, **settings)
    if is_inexact(target) and set(abs(target).flat) == {1}:  # signs are labels
        check(lambda y: loss(y, target), (y,), rng)
    else:
        check(loss, (y, target), rng)


@pytest.mark.parametrize("name", TAPED)
def test_function(name, rng):
    """Its first form. `test_sweep.py` takes all of them to second order."""
    f, shapes = build(BY_FUNCTION[name][0])
    args = draw(shapes, np.float64)
    if any(map(is_inexact, f(*args))):
        check(f, args, rng, ways=1)
    elif isinstance(f(*args)[0], np.ndarray):
        stacked = mg.vmap(f)(*[np.stack([arg, arg]) for arg in args])
        np.testing.assert_array_equal(stacked[0][1], f(*args)[0])


@pytest.fixture(scope="module")
def calls():
    """The arguments of a call of each op, on arrays, from running all the tables."""
    found, run, rng = {"identity": [np.array([0.5, -1.5])]}, Op.__call__, np.random.default_rng(0)

    def watched(op, *args, **kwargs):
        arrays = [leaf for leaf in map(value, args) if is_inexact(leaf)]
        if OPS.get(op.name) is op and not kwargs and arrays and all(a.size and a.itemsize >= 8 for a in arrays):
            found.setdefault(
                op.name, [value(arg).copy() if isinstance(value(arg), np.ndarray) else arg for arg in args]
            )
        return run(op, *args, **kwargs)

    def both_ways(f, *args):
        y, pull_back = mg.vjp(f, *args)
        pull_back(map_leaves(lambda y: rng.standard_normal(y.shape) if is_inexact(y) else None, y))

    fusible = [nn.BatchNorm1d(3), nn.ReLU(), nn.BatchNorm1d(3), nn.ReLU(), nn.MaxPool1d(2), nn.Linear(3, 2), nn.GELU()]
    stages = fuse({str(i): scramble(layer, rng).astype(np.float64) for i, layer in enumerate(fusible)})
    with mock.patch.object(Op, "__call__", watched):
        x = rng.standard_normal((4, 3, 6))
        for stage in stages.values():
            x, trace = stage.traced_forward(x)
            stage.backprop(trace, rng.standard_normal(x.shape))
        for case in LAYERS:
            module, x = built(case, rng)
            module(x)
            y, trace = module.traced_forward(x)
            module.backprop(trace, map_leaves(lambda y: rng.standard_normal(y.shape) if is_inexact(y) else None, y))
        for kind, settings, y, target in LOSSES.values():
            kind(**settings)(y, target)
        mean_cross_entropy.kernels["cuda"](*found["mean_cross_entropy"])  # plain array code, with an op of its own
        for call in CALLS:
            f, shapes = build(call)
            for dtype in [np.float64, np.complex128][: 1 + call.startswith(("np.conj", "np.real(", "np.imag("))]:
                args = draw(shapes, dtype)
                if any(map(is_inexact, f(*args))):
                    mg.grad(scalar(f), tuple(range(len(args))))(*args)
        for source in expressions.EXPORTABLE:
            f, draw_args = expressions.build(source)
            args = draw_args(rng, 2, np.float64)
            both_ways(mg.grad(lambda *args, f=f: (abs(f(*args)) ** 2).sum()), *args)
    return found


@pytest.mark.parametrize("name", NAMES)
def test_op(name, calls, rng):
    assert name in set(calls), "Give this op a use among the layers' cases, the losses' or the expressions."
    args = calls[name]
    places = [i for i, arg in enumerate(args) if is_inexact(arg) and isinstance(arg, np.ndarray)]

    def function(*arrays):
        given = dict(zip(places, arrays, strict=True))
        return OPS[name](*[given.get(i, arg) for i, arg in enumerate(args)])

    check(function, [args[i] for i in places], rng)


def test_a_constant_statistic_in_layer_norm_is_caught(monkeypatch, rng):
    function, args = layer_as_function(scramble(nn.LayerNorm(4), rng).astype(np.float64), rng.standard_normal((3, 4)))
    check(function, args, rng)

    def planted(dy, x, mean, inverse_std, weight):
        return norm.layer_norm_backward(dy, x, mean, value(inverse_std), weight)

    monkeypatch.setattr(norm.layer_norm.backwards[0], "function", planted)
    with pytest.raises(AssertionError, match="second derivative"):
        check(function, args, rng)
