"""Every taped function gives NumPy's result in each form of its arguments, and two right derivatives."""

import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.graph import value
from minigrad.backend.arrays import beside
from tests.autodiff.calls import CALLS, POOLS, TAPED, build, edges, function_of, without_domain

BY_FUNCTION = {name: [call for call in CALLS if function_of(call) == name] for name in TAPED}
UNLIKE_NUMPY = {  # the manual's deliberate differences
    "np.argsort": POOLS,
    "np.interp": ["infinite"],
    "np.geomspace": ["infinite"],
    "np.linalg.cond": ["zeros", "some zeros", "ties", "huge"],
    "np.polymul": ["zeros", "some zeros", "infinite"],
}
each_function = pytest.mark.parametrize("name", TAPED)


def draw(shapes, dtype, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "i":
        return [np.array(rng.permutation(np.arange(1, 50))[: int(np.prod(shape))].reshape(shape)) for shape in shapes]
    parts = [rng.standard_normal((2, *shape)) for shape in shapes]
    arrays = [np.array(part[0] + 1j * part[1] if np.dtype(dtype).kind == "c" else part[0], dtype) for part in parts]
    for array in arrays:
        array.flags.writeable = False
    return arrays


def numpy_result(f, args):
    """None where the function is not made for this dtype."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*fix is deprecated", DeprecationWarning)  # since NumPy 2.5
        try:
            return f(*args)
        except (TypeError, ValueError, Warning):
            if args[0].dtype.kind == "f":
                raise
            return None


def cases(name, *dtypes):
    """The calls of a function in each dtype that NumPy takes, with its result. A failure names the call."""
    for call in BY_FUNCTION[name]:
        f, shapes = build(call)
        for dtype in dtypes:
            args = draw(shapes, dtype)
            is_refused = name.startswith("special.") and args[0].dtype.kind == "c"
            if not is_refused and (expected := numpy_result(f, args)) is not None:
                print(call, np.dtype(dtype))
                yield f, args, expected


def scalar(f):
    """A real number that depends on every float that `f` returns."""

    def loss(*args):
        total = 0.0
        for i, y in enumerate(f(*args)):
            if getattr(getattr(y, "dtype", None), "kind", "") in ("f", "c"):
                [weights] = draw([y.shape], y.dtype, seed=i + 1)
                total = total + (y * beside(weights, y)).sum().real
        return total

    return loss


def gradient(f, args):
    return mg.grad(f, tuple(range(len(args))))


def assert_matches_differences(f, args, h=1e-6):
    directions = draw([arg.shape for arg in args], args[0].dtype, seed=9)
    ahead, behind = (f(*[np.asarray(a + step * d) for a, d in zip(args, directions, strict=True)]) for step in (h, -h))
    slope = sum(np.vdot(grad, d).real for grad, d in zip(gradient(f, args)(*args), directions, strict=True))
    assert slope == pytest.approx((ahead - behind) / (2 * h), rel=2e-5, abs=1e-6)


def along_a_direction(f, args):
    return scalar(lambda *args: gradient(f, args)(*args))


def test_every_taped_function_has_a_call():
    assert not [name for name, calls in BY_FUNCTION.items() if not calls]


@each_function
def test_values_shapes_and_dtypes_are_numpys(name):
    for f, args, expected in cases(name, np.float64, np.float32, np.complex128, np.complex64, np.int64):
        tolerance = 1e-3 if args[0].dtype in (np.float32, np.complex64) or name.startswith("F.") else 1e-9
        is_narrowed = name.startswith("special.") and args[0].dtype == np.float32  # SciPy widens it at times
        found = f(*[mg.Tensor(arg, requires_grad=arg.dtype.kind != "i") for arg in args])
        for ours, theirs in zip(map(value, found), expected, strict=True):
            if isinstance(theirs, np.dtype | type):
                assert ours == theirs
            else:
                theirs = theirs.astype(np.float32) if is_narrowed and ours.dtype == np.float32 else theirs
                np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 10, strict=True)


@pytest.mark.filterwarnings("ignore")
@each_function
def test_values_at_zeros_ties_huge_numbers_and_infinities_are_numpys(name):
    for call in map(without_domain, BY_FUNCTION[name]):
        f = build(call)[0]
        for pool, args in edges(call):
            if pool in UNLIKE_NUMPY.get(name, ()):
                continue
            try:
                expected = f(*args)
            except (np.linalg.LinAlgError, ValueError, ZeroDivisionError):
                continue
            print(call, pool)
            for ours, theirs in zip(map(value, f(*[mg.Tensor(arg, True) for arg in args])), expected, strict=True):
                if not isinstance(theirs, np.dtype | type):
                    ours, theirs = np.asarray(ours), np.asarray(theirs)
                    finite = np.isfinite(theirs)
                    assert not np.isfinite(ours[np.isinf(theirs)]).any()
                    scale = 1 + abs(theirs[finite] * 1.0).max(initial=0)
                    np.testing.assert_allclose(ours[finite], theirs[finite], rtol=1e-6, atol=1e-6 * scale)


@each_function
def test_first_and_second_derivatives_match_finite_differences(name):
    for f, args, _ in cases(name, np.float64, np.complex128):
        assert_matches_differences(scalar(f), args)
        assert_matches_differences(along_a_direction(scalar(f), args), args)


@each_function
def test_single_precision_on_each_backend_follows_double(name, backend):
    for f, args, _ in cases(name, np.float32, np.complex64):
        with mg.use_backend("numpy"):
            wide = [arg.astype(np.result_type(arg, np.float64)) for arg in args]
            expected = gradient(scalar(f), args)(*wide)
        found = gradient(scalar(f), args)(*map(mg.asarray, args))
        for ours, theirs, arg in zip(found, expected, args, strict=True):
            assert ours.dtype == arg.dtype
            np.testing.assert_allclose(
                mg.to_numpy(ours), theirs, rtol=5e-3, atol=1e-3 * (1 + abs(theirs).max(initial=0))
            )
