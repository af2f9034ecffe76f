"""What the sweeps cannot see at random numbers: singular points, limits, and what is refused."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats

import minigrad as mg
from minigrad import errors
from minigrad.autodiff import functional as F
from tests.autodiff.test_sweep import along_a_direction, assert_matches_differences, scalar


def gradients(f, *args):
    return [grad.tolist() for grad in mg.grad(lambda *args: f(*args).sum(), tuple(range(len(args))))(*args)]


@pytest.mark.parametrize("f", [np.logaddexp, np.logaddexp2, lambda a, b: F.logsumexp(np.stack([a, b]))])
@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [(-1e9, -1e9, [0.5, 0.5]), (1, np.inf, [0, 1]), (np.inf, np.inf, [0.5, 0.5]), (-np.inf, 1e30, [0, 1])],
)
def test_a_log_of_exponentials_at_huge_numbers(f, a, b, expected, backend):
    assert gradients(f, mg.asarray(a, np.float32), mg.asarray(b, np.float32)) == expected


@pytest.mark.parametrize("floor", [lambda x: np.maximum(x, 0), lambda x: x.clip(0), lambda x: np.fmax(0, x)])
def test_an_infinite_gradient_does_not_reach_the_operand_that_lost(floor):
    with np.errstate(divide="ignore"):
        assert gradients(lambda x: np.sqrt(floor(x)), np.array([-1.0, 4.0])) == [[0, 0.25]]


def test_a_ufunc_leaves_out_what_where_excludes():
    y, pull_back = mg.vjp(lambda x: np.log(x, where=x > 0, out=None), np.array([-1.0, 0.0, 2.0]))
    assert (y.tolist(), pull_back(np.ones(3))[0].tolist()) == ([0, 0, np.log(2)], [0, 0, 0.5])


@pytest.mark.parametrize("make", [np.ones_like, lambda a: 3 * a])
def test_what_where_excludes_stays_in_out(make):
    def f(a, b):
        return [np.divide(a, b, out=make(a), where=[True, False, True])]

    args = [np.array([1.0, 2, 3]), np.array([2.0, 0, 4])]
    np.testing.assert_array_equal(mg.vjp(f, *args)[0], f(*args))
    assert_matches_differences(scalar(f), args)


SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [3, 6, 9]])


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.prod, [0, 0, 2, 3]),
        (np.prod, [0, 0, 0, 3]),
        (np.cumprod, [2, 0, 3, 0, 0, 5]),
        (lambda x: F.put(x[:2], [0, 0, 1, 0], x[2:], "multiply"), [0, 2, 0, 3, 0, 0]),
        (np.sinc, [0, 1e-9, 0.159]),
        (lambda x: x[0] ** x[1], [2, 0]),
        (lambda x: np.logaddexp(x[0], x[1]), [1, 1]),
        (lambda x: np.linalg.norm(x * (1 + 2j)), [0, 1]),
        (np.i0, [0, 1e-9, 9]),
        (scipy.special.exprel, [0, 1e-9]),
        (scipy.special.log_ndtr, [0, -50, 50]),
        (np.linalg.det, np.eye(3)),
        (np.linalg.det, SINGULAR),
        (F.expm, np.zeros((2, 2))),
    ],
)
def test_three_derivatives_where_a_shorter_rule_would_fail(f, x):
    args, loss = [np.array(x, np.float64)], scalar(lambda x: [f(x)])
    for _ in range(3):
        assert_matches_differences(loss, args)
        loss = along_a_direction(loss, args)


@pytest.mark.parametrize(
    "values",
    [np.linalg.eigvalsh, np.linalg.svdvals, lambda a: np.linalg.eigh(a)[0], lambda a: np.linalg.svd(a).S],
)
def test_repeated_values_have_a_first_derivative_and_no_second(values):
    a = np.diag([2.0, 2.0, 4.0])
    np.testing.assert_allclose(mg.grad(lambda a: np.log(values(a)).sum())(a), np.linalg.inv(a))
    with pytest.raises(errors.UnsupportedError, match="values are equal"):
        mg.hessian(lambda a: np.square(values(a) - 2).sum())(a)


@pytest.mark.parametrize("upper", [False, True])
def test_only_the_triangle_that_is_read_gets_a_gradient(upper, rng):
    a = rng.standard_normal((2, 3, 3)) + 1j * rng.standard_normal((2, 3, 3)) + 9 * np.eye(3)
    assert_matches_differences(scalar(lambda a: [np.linalg.eigvalsh(a, "U" if upper else "L")]), [a])
    assert_matches_differences(scalar(lambda a: [np.linalg.cholesky(a, upper=upper)]), [a])


def matrix_log(a):
    w, v = np.linalg.eigh(a)
    return (v * np.log(w)) @ v.T


@pytest.mark.parametrize(
    ("f", "a", "message"),
    [
        (matrix_log, np.eye(2), "eigenvalues are equal"),
        (lambda a: matrix_log(a + np.eye(3)), SINGULAR, "eigenvalues are equal"),
        (lambda a: np.linalg.eigvals(a).real, [[1.0, 1], [0, 1]], "eigenvalues are equal"),
        (lambda a: np.linalg.svd(a).U, np.eye(2), "singular values are equal"),
        (lambda a: np.linalg.svd(a, False).U, [[1.0, 0], [0, 0], [0, 0]], "full rank"),
        (lambda a: np.linalg.svd(a).U, [[1.0], [2], [4]], "basis"),
        (lambda a: np.linalg.eigh(a)[1].real, np.array([[1, 2 - 1j], [2 + 1j, 3]]), "phase"),
        (lambda a: np.linalg.qr(a).Q, SINGULAR, "full rank"),
        (lambda a: np.linalg.pinv(a, 0.5), np.diag([1.0, 0.1]), "rcond"),
        (np.linalg.inv, np.zeros((2, 2)), "Singular"),
        (lambda a: np.linalg.slogdet(a)[1], np.zeros((2, 2)), "inverse"),
        (lambda a: scipy.special.gammainc(a, 1), [1.0], "last argument"),
        (lambda a: scipy.special.erf(a * 1j).real, [1.0], "real numbers"),
        (lambda a: F.relu(a * 1j), [1.0], "real numbers"),
        (scipy.special.spence, [1.0], "scipy.special.spence"),
        (scipy.special.logsumexp, [1.0], "functional.logsumexp"),
        (lambda a: scipy.special.polygamma(1, a), [1.0], "zeta"),
        (scipy.linalg.expm, np.eye(2), "functional.expm"),
        (lambda a: scipy.linalg.solve_triangular(a, np.ones(2)), np.eye(2), "functional.solve_triangular"),
        (scipy.linalg.cholesky, np.eye(2), "np.linalg.cholesky"),
        (scipy.stats.norm.logpdf, [1.0], "scipy.special"),
        (lambda a: np.quantile(a, 2), [1.0], "from 0 to 1"),
    ],
)
def test_where_there_is_no_derivative_the_error_says_why(f, a, message):
    with pytest.raises(mg.MinigradError, match=message):
        mg.grad(lambda a: f(a).sum())(a)


def test_the_leading_vector_of_a_matrix_of_low_rank(rng):
    assert_matches_differences(
        scalar(lambda x: [np.linalg.eigh(x @ x.T)[1][:, -1] ** 2]), [rng.standard_normal((5, 2))]
    )
    assert_matches_differences(scalar(lambda x: [np.linalg.pinv(x @ x.T, 1e-10)]), [rng.standard_normal((5, 2))])


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("trans", ["N", "T", "C"])
def test_triangular_solves_are_scipys(lower, trans, rng):
    a, b = rng.standard_normal((150, 150)) * (1 + 1j) + 20 * np.eye(150), rng.standard_normal((150, 2))
    np.testing.assert_allclose(
        F.solve_triangular(a, b, trans, lower), scipy.linalg.solve_triangular(a, b, trans, lower)
    )
    factor = scipy.linalg.cho_factor(a @ a.conj().T, lower)
    np.testing.assert_allclose(F.cho_solve(factor, b), scipy.linalg.cho_solve(factor, b))


def test_expm_is_scipys_at_every_scale(rng):
    a = rng.standard_normal((4, 5, 5)) * np.array([0, 1e-3, 1, 30])[:, None, None]
    np.testing.assert_allclose(F.expm(a), scipy.linalg.expm(a), rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(F.expm(a[2].astype(np.float32)), scipy.linalg.expm(a[2]), rtol=1e-4, atol=1e-5)


def test_a_complex_tensor_keeps_its_precision_and_goes_downhill():
    z = mg.Tensor([3 + 4j], requires_grad=True)
    (z * z.conj()).real.sum().backward()
    assert (z.grad.dtype, z.grad.tolist()) == (np.complex64, [6 + 8j])


def test_the_tape_does_not_import_scipy():
    program = "import sys, minigrad as mg, numpy as np; mg.grad(np.i0)(1.0); assert 'scipy.special' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
