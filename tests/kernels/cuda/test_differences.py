"""Where CuPy differs from NumPy, the cuda backend gives what the host gives, or an error that says what to write."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.backend import cuda
from minigrad.errors import InputTypeError
from minigrad.onnx import runtime
from minigrad.ops.arithmetic import UFUNCS
from minigrad.ops.indexing import add_slices, getitem_backward, put, put_backward
from tests.kernels.cuda.user_code import ACCEPTED, REFUSED, Layer

pytestmark = pytest.mark.usefixtures("gpu")

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def assert_as_on_the_host(function, *args):
    with mg.use_backend("numpy"), np.errstate(all="ignore"):
        wanted = function(*args)
    got = function(*(mg.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in args))
    for one, other in zip(got, wanted, strict=True) if isinstance(wanted, tuple) else [(got, wanted)]:
        np.testing.assert_array_equal(mg.to_numpy(one), other, strict=True)


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_layer_uses_its_parameters_as_on_the_host(name):
    with mg.use_backend("numpy"):
        wanted = Layer(ACCEPTED[name])(X)
    np.testing.assert_allclose(mg.to_numpy(Layer(ACCEPTED[name])(mg.asarray(X))), wanted, 1e-6)


@pytest.mark.parametrize("name", REFUSED)
def test_or_the_error_says_what_to_write(name):
    with pytest.raises(InputTypeError, match=r"`x @ w` or np\.concatenate|like=x"):
        Layer(REFUSED[name])(mg.asarray(X))


def test_a_ufunc_of_cupys_does_not_take_a_tensor_off_the_tape():
    x = mg.asarray(X)
    np.testing.assert_allclose(mg.to_numpy(mg.grad(lambda t: mg.xp(x).exp(t).sum())(x)), np.exp(X), 1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("function", [UFUNCS[np.remainder], UFUNCS[np.floor_divide], runtime.remainder])
def test_remainder_and_quotient(function, dtype):
    values = np.array([0, 1, -1, 0.1, -0.1, 7.5, -3, 100, np.inf, -np.inf, np.nan], dtype)
    assert_as_on_the_host(function, values[:, None], values)
    for number in (0.1, -3, 0):
        assert_as_on_the_host(function, values, number)
        assert_as_on_the_host(function, number, values)


@pytest.mark.parametrize("reduce", [None, "add", "multiply", "max", "min"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int64])
def test_repeated_writes(reduce, dtype):
    x, values = (X + 0.1).astype(dtype), np.array([[9.1, -8.3, 2, 7.7], [1, 2, 3, 4]]).astype(dtype)
    index = slice(None), np.array([0, 2, 0, -1])
    assert_as_on_the_host(put, x, values, reduce, *index)
    assert_as_on_the_host(put, x, values[0], reduce, *index)
    if x.dtype.kind == "f":
        x[1, 0] = values[0, 1] = np.nan
        assert_as_on_the_host(put, x, values, reduce, *index)


def test_the_write_that_survives_gets_the_gradient():
    x, values, index = X[1], X[0] + 10, np.array([2, 0, 2])
    assert_as_on_the_host(lambda x, values, index: put_backward(x, x, x, values, None, index), x, values, index)


def test_complex_gradients_of_repeated_reads():
    assert_as_on_the_host(getitem_backward, X[1] * (1 + 2j), (4,), np.array([2, 0, 2]))
    assert_as_on_the_host(lambda dy, at: add_slices((4,), ((at,), (slice(3),)), dy, dy), X[1] * 1j, np.array([2, 0, 2]))


@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a)])
def test_a_singular_matrix_on_the_tape_is_an_error(function):
    with pytest.raises(np.linalg.LinAlgError):
        function(mg.Tensor(mg.asarray(np.ones((2, 2), np.float32)), True))


def test_a_large_upload_pins_no_host_memory(emulated, monkeypatch):
    monkeypatch.setattr(cuda, "MOST_PINNED_BYTES", 10)
    for x, dtype in [(X, None), (X.T, np.float64), (X.astype(">f4"), None)]:
        uploaded = mg.asarray(x, dtype)
        assert uploaded.dtype == (dtype or np.float32) and uploaded.tolist() == x.tolist()
    assert emulated.pinned == 0
