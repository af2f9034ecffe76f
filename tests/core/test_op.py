"""`mg.op`: one declaration that the backend flag, the tape, the summary and the exporter all read."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import errors, nn
from minigrad.core.parameter import substituted
from minigrad.ops.op import OPS

X = np.array([-3.0, 1.0], np.float32)


def declare():
    @mg.op
    def softsign(x):
        """y = x / (1 + |x|)."""
        return x / (1 + abs(x))

    return softsign


def test_without_a_backward_the_reference_is_differentiated_to_any_order():
    softsign = declare()
    assert (softsign.__doc__, softsign(1.0)) == ("y = x / (1 + |x|).", 0.5)
    assert mg.grad(softsign)(1.0) == 0.25
    assert mg.grad(mg.grad(softsign))(1.0) == -0.25
    assert softsign(mg.Tensor(X, True)).op == "softsign"


@pytest.mark.parametrize(
    ("backward", "keeps"),
    [
        (lambda dy, y, x: dy * 7 * x, ("y", "x")),
        (lambda dy, x: dy * 7 * x, ("x",)),
        (lambda grad, out, given: grad * 7 * given, ("y", "x")),
        (lambda dy, y, *args: dy * 7 * args[0], ("y", "x")),
    ],
)
def test_a_declared_backward_is_the_authority_and_says_what_it_keeps(backward, keeps):
    softsign = declare()
    softsign.backward(backward)
    assert (mg.grad(softsign)(2.0), mg.grad(mg.grad(softsign))(2.0)) == (14, 7)
    assert softsign.backwards[0].keeps == keeps


def test_a_kernel_follows_the_backend_flag_and_may_decline():
    softsign = declare()
    softsign.kernel("cpu")(lambda x: x * 0 + 100 if x.dtype == np.float32 else NotImplemented)
    softsign.kernel("cuda")(lambda x: pytest.fail("the array is on the host"))
    with mg.use_backend("cpu"):
        assert softsign(X).tolist() == softsign(mg.Tensor(X, True)).tolist() == [100, 100]
        assert softsign(X.astype(np.float64)).tolist() == [-0.75, 0.5]
        assert mg.grad(lambda x: softsign(x).sum())(X).tolist() == [1 / 16, 1 / 4]
    with mg.use_backend("numpy"):
        assert softsign(X).tolist() == [-0.75, 0.5]


def test_an_array_on_the_gpu_gets_the_cuda_kernel(emulated):
    @mg.op
    def scaled(factor, x):
        return factor * x

    scaled.kernel("cuda")(lambda factor, x: x + 100)
    assert mg.to_numpy(scaled(2.0, mg.asarray(X))).tolist() == [97, 101]
    assert scaled(2.0, X).tolist() == [-6, 2]


def test_the_name_of_a_library_op_brings_none_of_its_kernels():
    @mg.op
    def relu(x):
        return -x

    with mg.use_backend("cpu"):
        assert relu(X).tolist() == [3, -1]
    assert OPS["relu"] is not relu


def test_defaults_and_keywords_reach_the_kernel_and_the_backward():
    @mg.op
    def scaled(x, shift=1.0, *, factor=2.0):
        return factor * x + shift

    scaled.backward(lambda dy, y, x, shift, *, factor: dy * factor)
    scaled.kernel("cpu")(lambda x, shift=1.0, *, factor=2.0: factor * x + shift)
    with mg.use_backend("cpu"):
        assert [scaled(1.0), scaled(1.0, factor=5), scaled(shift=0, x=1.0)] == [3, 6, 2]
        assert [mg.grad(scaled)(1.0), mg.grad(scaled)(1.0, factor=5.0)] == [2, 5]
        assert mg.grad(lambda shift: scaled(1.0, shift))(1.0) == 1  # which the backward leaves out


def test_a_saved_result_is_no_constant():
    @mg.op(returns="y cosine", outputs=1)
    def sine(x):
        return np.sin(x), np.cos(x)

    sine.backward(lambda dy, cosine: dy * cosine)
    assert mg.grad(mg.grad(lambda x: sine(x)[0]))(1.0) == pytest.approx(-np.sin(1))


def test_the_summary_and_the_exporter_read_the_declaration(tmp_path):
    softsign = declare()
    softsign.flops(lambda y, x: 3 * x.size)

    class Net(nn.Taped):
        def call(self, x):
            return softsign(x)

    assert mg.summary(Net(), X[None]).flops == 6
    pytest.importorskip("onnx")
    mg.onnx.export(Net(), X[None], tmp_path / "net.onnx")
    assert mg.onnx.load(tmp_path / "net.onnx")(X[None]).tolist() == [[-0.75, 0.5]]


def test_mistakes_in_a_declaration_are_named():
    softsign, weight = declare(), mg.Parameter(X)
    opaque = mg.op(lambda x: np.asarray(x) * 2)
    for attempt, message in [
        (lambda: softsign.kernel("tpu"), "'tpu'"),
        (lambda: softsign.backward(lambda dy: dy, of="z"), "no argument 'z'"),
        (lambda: softsign(X, z=1), "softsign.*'z'"),
        (lambda: mg.op(3), "functions"),
        (lambda: mg.grad(opaque)(1.0), "declares no backward"),
        (lambda: mg.grad(lambda w: mg.op(lambda x: x * w)(w).sum())(weight), "not among its arguments"),
    ]:
        with pytest.raises(mg.MinigradError, match=message):
            attempt()


def test_a_substitute_stays_in_its_thread_and_ends_with_an_error():
    weight = mg.Parameter(X)
    array = weight.data
    with pytest.raises(errors.ShapeError), substituted({weight: mg.Tensor(array, True)}):
        assert isinstance(weight.data, mg.Tensor)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(lambda: weight.data).result() is array
        raise errors.ShapeError
    assert weight.data is array
