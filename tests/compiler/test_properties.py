"""Compiled against eager, over the table of taped expressions, random chains, and every layer."""

import copy
import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler import NotCompiledWarning, elementwise
from minigrad.core.trees import leaves, map_leaves
from tests.autodiff.expressions import EXPORTABLE, UNEXPORTABLE, build
from tests.compiler.test_compile import assert_close, run_source
from tests.nn.arrays import is_float, map_arrays, scramble
from tests.nn.test_contract import CASES, KINDS

FLOATS = [np.float32, np.float64]


def total(y):
    return sum((np.sin(np.real(leaf) + 1) * 2).sum() for leaf in leaves(y) if leaf.dtype.kind in "fc")


@pytest.mark.parametrize("source", EXPORTABLE + UNEXPORTABLE)
def test_every_taped_expression_and_its_gradient(source, backend, rng):
    function, draw = build(source)
    both = mg.value_and_grad(lambda args: total(function(*args)))
    fast = mg.compile(both)
    with warnings.catch_warnings(record=True, action="always", category=NotCompiledWarning) as notes:
        for _ in range(2):
            args = map_arrays(mg.asarray, draw(rng, 2, np.float64))
            assert_close(fast(args), both(args), 1e-9)
    assert all("shape depends" in str(note.message) or "Python number" in str(note.message) for note in notes)
    if not notes and backend == "numpy":
        assert_close(run_source(fast, args), both(args), 1e-9)


UNARY = [np.tanh, np.sin, np.cos, np.abs, np.negative, np.square, lambda x: np.exp(-abs(x)), lambda x: np.log1p(x * x)]
BINARY = [
    np.add,
    np.subtract,
    np.multiply,
    np.maximum,
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.where(a > b, a, 2),
]


def random_program(seed):
    """Chains over arrays that broadcast against each other, with sums, extremes, slices and products among them."""
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 4)
    full = tuple(int(rng.choice([2, 5, 17, 600 if axis == seed % 3 else 40])) for axis in range(rank))
    shapes = [full, *(tuple(size if rng.integers(2) else 1 for size in full)[rng.integers(rank) :] for _ in range(2))]
    choices = rng.integers(1 << 30, size=(12, 4)).tolist()

    def program(*arrays):
        values = list(arrays)
        for kind, which, i, j in choices:
            a, b = values[-1 - i % min(3, len(values))], values[j % len(values)]
            if kind % 8 < 3:
                values.append(UNARY[which % len(UNARY)](a))
            elif kind % 8 < 6:
                values.append(BINARY[which % len(BINARY)](a, b))
            elif kind % 8 == 6:
                values.append([np.mean, np.max, np.min][which % 3](a, j % a.ndim, keepdims=True))
            else:
                values.append(a[::-1] * 0.5 + 1)
        return sum(np.mean(np.tanh(value)) for value in values[-4:]), values[-1]

    return program, shapes


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_with_new_data_at_each_call(seed, backend, rng):
    (program, shapes), dtype = random_program(seed), FLOATS[seed % 2]
    eager = mg.value_and_grad(program, (0, 1, 2), has_aux=True)
    fast, before, tolerance = mg.compile(eager), mg.get_num_threads(), 2e-4 if dtype == np.float32 else 1e-10
    try:
        for threads in (1, 1, 3, 3):
            mg.set_num_threads(threads)
            args = [mg.asarray(rng.standard_normal(shape), dtype) for shape in shapes]
            args[0] = args[0].T.copy().T if seed % 4 == 0 else args[0]
            assert_close(fast(*args), eager(*args), tolerance)
    finally:
        mg.set_num_threads(before)
    assert_close(run_source(fast, *args), eager(*args), tolerance)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", sorted(elementwise._STEPS | {"less", "less_equal", "equal", "not_equal"}))
def test_each_step_of_the_kernel_follows_its_reference_to_the_ends_of_the_range(name, dtype, rng):
    info = np.finfo(dtype)
    special = [0, np.inf, np.nan, 1, info.max, info.tiny, info.smallest_subnormal, np.pi, 88.7, 103, 709.7, 745, 1e5]
    spread = 10 ** rng.uniform(-12, 8, 4000), rng.uniform(0, 4, 4000), 2.0 ** np.arange(-1000, 1000, 7)
    with np.errstate(all="ignore"):
        x = np.concatenate([special, *spread]).astype(dtype)
        x = np.concatenate([x, -x])
        count = 3 if name == "where" else getattr(getattr(np, name, None), "nin", 1)
        arrays = [x, *(np.where(rng.random(len(x)) < 0.1, x, rng.permutation(x)) for _ in range(count - 1))]
        result = elementwise.Result(count, x.shape, np.dtype(dtype), None)
        chain = elementwise.Chain(x.shape, np.dtype(dtype), [], [(name, *range(count))], [result])
        with mg.use_backend("cpu"):
            (got,) = elementwise.fused_elementwise(chain, *arrays)
        with mg.use_backend("numpy"):
            (expected,) = elementwise.fused_elementwise(chain, *arrays)
    np.testing.assert_allclose(got, expected, rtol=6 * info.eps, atol=2 * info.smallest_subnormal, strict=True)


@pytest.mark.parametrize(
    "case", CASES, ids=[f"{kind.__name__} {case.label}".strip() for kind, case in zip(KINDS, CASES, strict=True)]
)
def test_every_layer_infers_and_trains_as_it_does_eagerly(case, backend, rng):
    module = scramble(case.build(), rng)

    def passes(module, x):
        y, trace = module.traced_forward(x)
        return y, module.backprop(trace, map_leaves(lambda y: np.cos(y) if y is not None and is_float(y) else None, y))

    train, infer, twin = mg.compile(passes), mg.compile(module), copy.deepcopy(module)
    with warnings.catch_warnings(action="error", category=NotCompiledWarning):
        for seed in range(3):
            x = map_arrays(mg.asarray, case.x(rng))
            mg.seed(seed)
            got = train(module, x), module.state_dict(), infer(x)
            mg.seed(seed)
            assert_close(got, (passes(twin, x), twin.state_dict(), twin(x)), 1e-4)
