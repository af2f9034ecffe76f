"""What runs on the null device. As a script, it writes each program's result or traceback to a JSON file."""

import json
import math
import re
import sys
import traceback
from functools import partial
from pathlib import Path

import numpy as np

import minigrad as mg
from bench.with_minigrad import NN
from bench.workloads import WORKLOADS
from minigrad import data, losses, metrics, optim, train
from minigrad.backend import faults
from minigrad.core.parameter import substituted
from minigrad.core.trees import leaves
from minigrad.errors import InputTypeError
from minigrad.metrics.batch_buffer import MOST_BATCHES
from minigrad.train.step import updater
from tests.autodiff import calls, test_sweep
from tests.kernels.cuda import null_device, user_code
from tests.losses import test_losses
from tests.nn import test_contract
from tests.nn.arrays import map_arrays

MODELS = ("tiny", "mlp", "cnn", "lstm", "gru", "rnn", "gpt")
# These need cuSOLVER's compiled bindings, or read back what a kernel or cuBLAS should have written.
OUT_OF_REACH = re.compile(
    r"np\.diag_indices_from|F\.(expm|solve_triangular)"
    r"|np\.linalg\.(cholesky|cond|det|eig|lstsq|matrix_rank|pinv|qr|slogdet|solve|svd|tensorsolve)"
    r"|np\.linalg\.(matrix_)?norm\(.*('nuc'|\b2\b)"
)


def _warm(device, work):
    """The counts of a call that is not among the first, which make state and record."""
    for _ in range(4):
        work()
    return device.count(work)


def _learner_and_batch(name):
    x, labels = WORKLOADS[name].batch()
    learner = mg.Learner(WORKLOADS[name].build(NN), losses.CrossEntropy(), optim.Adam(), [metrics.Accuracy()])
    return learner, mg.asarray(x), mg.asarray(labels[0])


def step(name, device):
    learner, x, labels = _learner_and_batch(name)
    return _warm(device, lambda: learner.step(x, labels))


def fit(name, device):
    """A step's counts, as the mean over one round of the metrics' buffer."""
    totals = []

    class Counting(train.Callback):
        def on_step(self, progress):
            totals.append(device.totals())

    learner, *batch = _learner_and_batch(name)
    rows = tuple(np.concatenate([mg.to_numpy(array)] * (MOST_BATCHES + 5)) for array in batch)
    learner.fit(data.Loader(rows, len(batch[0]), shuffle=True), callbacks=[Counting()], progress=False)
    return [round((new - old) / MOST_BATCHES) for new, old in zip(totals[-1], totals[-1 - MOST_BATCHES], strict=True)]


def second_derivative(device):
    """A gradient penalty."""
    model, x = WORKLOADS["tiny"].build(NN), mg.asarray(WORKLOADS["tiny"].batch()[0])
    gradient = mg.grad(lambda model: (mg.grad(lambda x: model(x).sum())(x) ** 2).sum())
    return _warm(device, lambda: gradient(model))


def _taped_gradient(device, prepare):
    """Its counts, and whether a later call still runs the function's Python."""
    model, x = WORKLOADS["taped-mlp"].build(NN), mg.asarray(WORKLOADS["taped-mlp"].batch()[0])

    def loss(model, x):
        return np.tanh(model(x) * 2).mean()

    function = prepare(mg.value_and_grad(loss))
    counts, entered = _warm(device, lambda: function(model, x)), set()
    sys.setprofile(lambda frame, *_: entered.add(frame.f_code))
    function(model, x)
    sys.setprofile(None)
    return counts, loss.__code__ in entered


def gradient(device):
    counts, runs_python = _taped_gradient(device, lambda function: function)
    assert runs_python
    return counts


def compiled_gradient(device):
    counts, runs_python = _taped_gradient(device, mg.compile)
    assert not runs_python, "the function is not replayed"
    return counts


def upload(device):
    """How many bytes a data set of 280 MB leaves pinned."""
    before = device.variable("pinned_bytes").value
    mg.asarray(np.zeros(70_000_000, np.float32))
    return device.variable("pinned_bytes").value - before


def _layer(case):
    """Its three methods on arrays, and then on Tensors for the gradient of its gradients."""
    module, x = case.build(), map_arrays(mg.asarray, case.x(np.random.default_rng(0)))
    dy = test_contract.gradient_for(module(x))

    def penalty(module, given):
        with substituted({buffer: buffer.data.copy() for buffer in module.buffers().values()}):
            trace = module.traced_forward(given[0])[1]
        return sum((grad**2).sum() for grad in leaves(module.backprop(trace, dy)) if grad is not None)

    penalty(module, (x,))
    mg.grad(penalty, (0, 1))(module, (x,))


def _loss(kind, settings, y, target):
    loss, y = kind(**settings), test_losses.each(lambda a: mg.asarray(a, np.float32), y)
    loss(y, target)
    mg.grad(lambda y: loss.forward(y, target))(y)


def _function(call):
    f, shapes = calls.build(call)
    for dtype in (np.float32, np.complex64):
        args = test_sweep.draw(shapes, dtype)
        is_refused = call.startswith("special.") and dtype is np.complex64
        with mg.use_backend("numpy"):
            if is_refused or test_sweep.numpy_result(f, args) is None:
                continue
        test_sweep.gradient(test_sweep.scalar(f), args)(*map(mg.asarray, args))


def _user_code(function):
    user_code.Layer(function)(mg.asarray(np.ones((2, 3), np.float32)))


def _refused_user_code(function):
    try:
        _user_code(function)
    except InputTypeError:
        return
    raise AssertionError("CuPy accepts what the stand-in refuses")


def _failures(works, device):
    """The tracebacks of those that raise. No kernel computes here, so checks of values go to the error flag."""
    with faults.deferred(1):
        return {name: found["error"] for name, work in works if "error" in (found := _attempt(work))}


def _attempt(work):
    try:
        return {"result": work()}
    except Exception:
        return {"error": traceback.format_exc()}


ACCEPTED = {
    "layers": [
        (f"{kind.__name__} {case.label}", partial(_layer, case))
        for kind, case in zip(test_contract.KINDS, test_contract.CASES, strict=True)
    ],
    "losses": [(name, partial(_loss, *case)) for name, case in test_losses.CASES.items()],
    "functions": [(call, partial(_function, call)) for call in calls.CALLS if not OUT_OF_REACH.match(call)],
    "a user's layer": [(name, partial(_user_code, function)) for name, function in user_code.ACCEPTED.items()],
    "its errors": [(name, partial(_refused_user_code, function)) for name, function in user_code.REFUSED.items()],
}
PROGRAMS = {
    **{f"{run.__name__} {name}": partial(run, name) for run in (step, fit) for name in MODELS},
    **{run.__name__: run for run in (second_derivative, gradient, compiled_gradient, upload)},
    **{name: partial(_failures, works) for name, works in ACCEPTED.items()},
}


def main(path):
    device = null_device.install()
    mg.set_backend("cuda")
    updater.READ_SECONDS = math.inf  # so that any wait inside `fit` is one too many
    results = {name: _attempt(partial(program, device)) for name, program in PROGRAMS.items()}
    Path(path).write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1])
