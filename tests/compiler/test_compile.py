"""`mg.compile` gives what the function gives: with new data, after any change, and where it cannot replay."""

import collections
import copy
import itertools
import operator
import os
import random
import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import errors, losses, nn, optim, schedule
from minigrad.autodiff import functional as F
from minigrad.compiler import NotCompiledWarning, replayer
from minigrad.core.trees import leaves

pytestmark = pytest.mark.filterwarnings("error::minigrad.compiler.NotCompiledWarning")

X = np.array([1.0, -2.0, 3.0], np.float32)
SCALE = 2.0


def assert_close(got, expected, tolerance=1e-5):
    assert len(leaves(got)) == len(leaves(expected))
    for a, b in zip(leaves(got), leaves(expected), strict=True):
        if b is None or isinstance(b, str):
            assert a == b
        else:
            a, b = mg.to_numpy(a), mg.to_numpy(b)
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True)


def run_source(compiled, *args, **kwargs):
    namespace = {}
    exec(text := compiled.source(*args, **kwargs), namespace)
    return namespace[text.partition("def ")[2].partition("(")[0]](*args, **kwargs)


def test_it_records_once_for_each_signature(backend):
    seen = []

    def f(x):
        seen.append(x.shape)
        return np.tanh(x).sum()

    fast = mg.compile(f)
    for size in (2, 3, 2, 3, 2):
        assert float(fast(mg.asarray(np.full(size, size / 9, np.float32)))) == pytest.approx(size * np.tanh(size / 9))
    assert seen == [(2,), (3,)]


def test_trees_keywords_and_constants_come_back_in_their_places(backend, rng):
    def f(params, pair, *, power, name):
        return {"y": [params["w"] ** power * pair[0], None], "name": name}, pair[1] + 1, np.arange(2), 5

    fast = mg.compile(f)
    for power in (2, 3, 2):
        w, ids = mg.asarray(rng.standard_normal(4)), mg.asarray(rng.integers(5, size=2))
        args, kwargs = ({"w": w}, (np.float64(rng.random()), ids)), {"power": power, "name": "it's"}
        assert fast(*args, **kwargs)[0].keys() == {"y", "name"}
        assert_close(fast(*args, **kwargs), f(*args, **kwargs))
        assert_close(run_source(fast, *args, **kwargs), f(*args, **kwargs))


@pytest.mark.parametrize("f", [lambda x: x * 2, lambda x: x, lambda x: x.T, lambda x: np.ones(x.shape)])
def test_results_belong_to_the_caller(f, backend):
    fast, x = mg.compile(f), mg.asarray(np.ones((100, 100), np.float32))
    first, expected = fast(x), f(x).copy()
    second = fast(x)
    second += 7
    fast(x * 5)
    assert_close((first, fast(x)), (expected, expected))


def test_the_layout_of_an_argument_is_part_of_its_signature(backend, rng):
    weight = mg.asarray(rng.standard_normal((3, 4)), np.float32)
    fast = mg.compile(lambda x: F.linear(np.exp(x) + x, weight) + F.linear(x, weight))
    x = mg.asarray(rng.standard_normal((8, 8)), np.float32)
    for view in (x[:4, :4].copy(), x[:4, :4], x[:4, :4].T, x[::-2, ::2], x[4:, 4:], x[:4, :4].astype(np.float64)):
        assert_close(fast(view), fast.__wrapped__(view))


def test_one_array_for_two_arguments_is_not_taken_for_a_rule(backend):
    fast = mg.compile(lambda a, b: F.linear(a, b) - a @ b)
    a, b = mg.asarray(np.triu(np.ones((3, 3), np.float32))), mg.asarray(np.arange(9, dtype=np.float32).reshape(3, 3))
    for args in ((a, a), (a, b), (b, a)):
        assert_close(fast(*args), fast.__wrapped__(*args))


def test_it_composes_with_the_transforms(backend, rng):
    def f(x):
        return (np.sin(x) * x[::-1]).sum()

    x, rows = mg.asarray(rng.standard_normal(3)), mg.asarray(rng.standard_normal((4, 3)))
    for transform, given in [
        (mg.grad, x),
        (mg.hessian, x),
        (lambda f: mg.vmap(mg.grad(f)), rows),
        (lambda f: lambda x: mg.jvp(f, (x,), (x * 2,)), x),
    ]:
        outside, inside = mg.compile(transform(f)), transform(mg.compile(f))
        for scale in (1, 2):
            assert_close((outside(given * scale), inside(given * scale)), (transform(f)(given * scale),) * 2)
        assert_close(run_source(outside, given), transform(f)(given))


def test_a_model_is_read_at_each_call(backend, rng, tmp_path):
    def build():
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(0.5), nn.Linear(4, 2))

    def objective(model, x, labels):
        return losses.CrossEntropy().forward(model(x), labels) + (model[0].weight ** 2).sum()

    model, gradient = build(), mg.value_and_grad(objective, training=True)
    fast, infer = mg.compile(gradient), mg.compile(model)
    mg.save(tmp_path / "other.h5", build())
    changes = [
        lambda: None,
        lambda: model[0].weight.data.fill(0.5),
        lambda: setattr(model[4].bias, "data", model[4].bias.data + 1),
        lambda: setattr(model[3], "p", 0.25),
        lambda: model.__setitem__(2, nn.Tanh()),
        lambda: mg.load(tmp_path / "other.h5", model),
        lambda: setattr(model[4].weight, "frozen", True),
        lambda: model.astype(np.float64),
    ]
    for change in changes:
        change()
        for _ in range(2):
            x, labels = mg.asarray(rng.standard_normal((6, 3)), np.float32), mg.asarray(rng.integers(2, size=6))
            twin, stream = copy.deepcopy(model), mg.random.get_state()
            expected, after = gradient(twin, x, labels), mg.random.get_state()
            mg.random.set_state(stream)
            got = fast(model, x, labels)
            assert mg.random.get_state() == after
            assert mg.flatten(got[1]).keys() == mg.flatten(expected[1]).keys()
            assert_close((got, model.state_dict(), infer(x)), (expected, twin.state_dict(), twin(x)), 1e-4)


def test_what_a_function_closes_over_is_never_stale(backend, monkeypatch):
    rate, table, options, settings = 1.0, np.ones(3, np.float32), {"shift": 0.0}, types.SimpleNamespace(power=1)
    layer = nn.Bias(3).to("numpy")

    def helper(x):
        return x * SCALE

    def f(x):
        return helper(x) ** settings.power * rate + table * 2 + options["shift"] + layer.bias.data * 2

    fast = mg.compile(f)
    assert_close(fast(X), f(X))
    for change in [
        lambda: table.fill(3),
        lambda: options.update(shift=4.0),
        lambda: setattr(settings, "power", 2),
        lambda: monkeypatch.setitem(globals(), "SCALE", 5.0),
        lambda: layer.bias.data.fill(6),
    ]:
        change()
        assert_close(fast(X), f(X))
    rate = 7.0
    assert_close(fast(X), f(X))


def test_other_containers_the_environment_and_imports_are_never_stale(monkeypatch):
    recent, weights, config = collections.deque([1.0], 2), {2: None}, types.ModuleType("my_config")
    config.shift = 0.0
    monkeypatch.setitem(sys.modules, "my_config", config)
    monkeypatch.setenv("MY_SCALE", "1")

    def f(x):
        import my_config

        return x * sum(recent) * float(os.environ["MY_SCALE"]) + sum(weights) + my_config.shift

    fast = mg.compile(f)
    for change in [
        lambda: None,
        lambda: recent.append(2.0),
        lambda: weights.update({5: weights.pop(2)}),
        lambda: monkeypatch.setenv("MY_SCALE", "3"),
        lambda: setattr(config, "shift", 4.0),
    ]:
        change()
        assert_close(fast(X), f(X))


def test_an_error_in_a_replay_reaches_the_functions_except(backend):
    fast = mg.compile(inverting)
    for x in (X + 5, X + 6, X, X + 7):
        assert_close(fast(mg.asarray(x)), inverting(x))


def test_a_test_of_types_that_goes_the_same_way_is_replayed_and_moves_no_state(backend):
    class Either(nn.Taped):
        def __init__(self):
            self.norm, self.dropout = nn.BatchNorm1d(3), nn.Dropout(0.5)

        def call(self, x):
            return self.dropout(self.norm(x[0] if isinstance(x, tuple) else x))

    def run(wrap):
        mg.seed(0)
        model, x = Either(), mg.asarray(np.outer(X, X))
        gradient = wrap(mg.grad(lambda model, x: (model(x) ** 3).sum()))
        return [gradient(model, x + i) for i in range(3)], [each.data for each in model.buffers().values()]

    assert_close(run(mg.compile), run(lambda f: f), 1e-3)


def test_the_source_of_scipys_functions_runs():
    special = pytest.importorskip("scipy.special")
    gradient = mg.grad(lambda x: (special.erf(x) * special.gammaln(x * x)).sum())
    assert_close(run_source(mg.compile(gradient), X), gradient(X))


def test_data_stops_the_gradient_and_is_no_constant(backend):
    fast = mg.compile(mg.grad(lambda x: (x * x.data).sum()))
    for x in (X, 2 * X):
        assert_close(fast(mg.asarray(x)), x)


def test_random_numbers_are_drawn_at_each_call(backend):
    def f(x):
        return x + mg.random.normal(3, like=x), F.dropout(x, 0.5, training=True), mg.random.uniform(3)

    fast, x = mg.compile(f), mg.asarray(X)
    got = [fast(x) for _ in range(3)]
    mg.seed(0)
    assert_close(got, [f(x) for _ in range(3)])


def counting():
    calls = 0

    def f(x):
        nonlocal calls
        calls += 1
        return x * calls

    return f


def writing(x):
    x += 1
    return x


def swallowing(x):
    try:
        return x * float(x[0])
    except Exception:
        return x


def inverting(x):
    try:
        return np.linalg.inv(np.diag(x - 1))
    except np.linalg.LinAlgError:
        return np.diag(x) * 0


def matching(x):
    match x:
        case np.ndarray():
            return x * 2
    return x


def filling(x):
    y = np.zeros(3)
    y[:] = x
    return y


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: x * 2 if x.sum() > 0 else -x, "`if`"),
        (lambda x: x * x.max().item(), "Python number"),
        (lambda x: x[x > 0].sum(), "mask"),
        (lambda x: x[np.nonzero(x > 0)[0]].sum(), "nonzero"),
        (lambda x: np.asarray(x) * 2, "plain array"),
        (lambda x: mg.seed(1) or x * 2, "seeds"),
        (lambda x: types.SimpleNamespace(y=x), "returns a SimpleNamespace"),
        (writing, "writes|in place"),
        (swallowing, "catches an error"),
        (inverting, "catches an error"),
        (lambda x: np.minimum(x, 3) if isinstance(x, np.ndarray) else x, "tells a Tensor from an array"),
        (lambda x: x if np.isscalar(x.sum()) else -x, "tells a Tensor from an array"),
        (lambda x: x if hasattr(x, "flags") and not hasattr(x, "grad") else -x, "tells a Tensor from an array"),
        (matching, "tells a Tensor from an array"),
        (lambda x: f"{x}", "as text"),
        (lambda x: f"{x.sum():.2f}", "Python number"),
        (lambda x: x * globals()["SCALE"], "cannot be watched"),
        (filling, "zeros_like"),
    ],
)
def test_what_cannot_be_replayed_runs_as_written_with_one_note(f, reason):
    fast = mg.compile(f)
    with pytest.warns(NotCompiledWarning, match=reason) as notes:
        results = [(fast(x.copy()), f(x.copy())) for x in (X, -X, X + 1)]
    assert len(notes) == 1
    assert_close(*([getattr(y, "y", y) for y in each] for each in zip(*results, strict=True)))
    with pytest.raises(errors.UnsupportedError, match=reason):
        fast.source(X)


def test_a_function_with_a_memory_or_noise_of_its_own_is_not_replayed(rng):
    for f in (counting(), lambda x: x + rng.random(3), lambda x: x + np.random.rand(3)):
        fast = mg.compile(f)
        with pytest.warns(NotCompiledWarning, match="something else at each call"):
            assert len({tuple(fast(X)) for _ in range(3)}) == 3


def warming_up():
    state = types.SimpleNamespace(calls=0)

    def f(x):
        state.calls += 1
        return x * (2 if state.calls > 3 else 1)

    return f


def averaging():
    mean = 0.0

    def f(x):
        nonlocal mean
        mean = 0.9 * mean + x
        return x - mean

    return f


def stepping():
    model, optimizer = nn.Linear(3, 2), optim.Adam(0.1)

    def f(x):
        loss, grads = mg.value_and_grad(lambda model: (model(x) ** 2).sum())(model)
        optimizer.step(model, grads)
        return loss

    return f


def over(state, f):
    return lambda: lambda x, state=state(): f(x, state)  # noqa: B008


@pytest.mark.parametrize(
    "make",
    [
        warming_up,
        averaging,
        stepping,
        over(list, lambda x, seen: seen.append(1) or x * (len(seen) // 4)),
        over(dict, lambda x, last: (x - last.get("x", 0), last.update(x=x))[0]),
        over(lambda: np.zeros(3), lambda x, total: x * np.add(total, 1, out=total)),
        over(itertools.count, lambda x, count: x * (next(count) // 3)),
        over(lambda: schedule.Exponential(0.5, 0.5), lambda x, rate: x * rate.step()),
        over(lambda: np.random.default_rng(0), lambda x, rng: -x if rng.random() > 0.7 else x),
        over(lambda: random.Random(1).random, lambda x, draw: -x if draw() > 0.5 else x),
        over(lambda: np.random.seed(1), lambda x, _: -x if np.random.rand() < 0.2 else x),
        over(lambda: nn.Linear(3, 2), lambda x, model: copy.deepcopy(model)(x)),
    ],
)
def test_a_function_with_state_gives_the_same_sequence_as_without_compiling(make):
    def run(wrap):
        mg.seed(0)
        f = wrap(make())
        return [f(X + i) for i in range(6)]

    with pytest.warns(NotCompiledWarning) as notes:
        got = run(mg.compile)
    assert len(notes) == 1
    assert_close(got, run(lambda f: f))


def test_a_function_that_fills_a_cache_is_replayed_afterwards():
    tables, calls = {}, []

    def f(x):
        calls.append(1)
        return x * tables.setdefault(len(x), np.arange(len(x), dtype=np.float32))

    fast = mg.compile(f)
    assert_close([fast(X + i) for i in range(5)], [(X + i) * np.float32([0, 1, 2]) for i in range(5)])
    assert len(calls) == 2


def test_new_attributes_and_those_of_functions_and_tensors_are_never_stale():
    class Config:
        scale = 1.0

    config, options, tensor = Config(), types.SimpleNamespace(power=1), mg.Tensor(np.ones(3, np.float32))
    power = operator.attrgetter("power")

    def f(x):
        return (x * config.scale + f.shift) ** power(options) * tensor.data

    f.shift, fast = 0.0, mg.compile(f)
    changes = [(f, "shift", 0.0), (config, "scale", 2), (f, "shift", 1.0), (options, "power", 2), (tensor, "data", X)]
    for change in changes:
        setattr(*change)
        assert_close(fast(X), f(X))


def test_bad_input_raises_the_functions_own_error_and_is_not_held_against_it(backend):
    fast, scores = mg.compile(losses.CrossEntropy().forward), mg.asarray(np.zeros((2, 3), np.float32))
    for _ in range(2):
        with pytest.raises(errors.LabelError, match="Label 3"):
            fast(scores, mg.asarray([0, 3]))
        assert float(fast(scores, mg.asarray([0, 2]))) == pytest.approx(np.log(3))
    with pytest.raises(errors.InputTypeError, match="function or a module"):
        mg.compile(3)


def test_an_op_whose_shape_changes_is_noticed():
    positive = mg.op(differentiable=False)(lambda x: x[x > 0])
    fast = mg.compile(lambda x: positive(x).sum() / len(positive(x)))
    assert [fast(x) for x in (X, abs(X), X * 2)] == [2, 2, 4]


def test_the_number_of_plans_is_bounded():
    fast = mg.compile(lambda x: x.sum())
    with pytest.warns(NotCompiledWarning, match="keep changing"):
        assert [fast(np.ones(size)) for size in range(100)] == list(range(100))
    assert len(fast._replayer._recent) <= replayer.MOST_PLANS


def test_a_python_number_that_changes_gives_what_the_function_gives():
    fast = mg.compile(lambda x, rate: x * rate)
    with warnings.catch_warnings(action="ignore"):
        for rate in (0.0, -0.0, 1, 1.0, True, *np.linspace(1, 2, 40).tolist()):
            assert fast(X, rate).tobytes() == (X * rate).tobytes()
    slope = mg.compile(mg.grad(np.sin))
    assert [slope(x) for x in np.linspace(0, 1, 40).tolist()] == pytest.approx(np.cos(np.linspace(0, 1, 40)))


def test_threads_may_share_a_compiled_function(backend):
    fast, together = mg.compile(lambda x: np.exp(x).sum(0) * 2), threading.Barrier(4)

    def work(number):
        together.wait()
        with mg.use_backend(backend):
            return all(np.allclose(fast(np.full((200, 100), number / 4)), 400 * np.exp(number / 4)) for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_dead_and_common_work_is_not_in_the_source():
    def f(x):
        np.cos(x)
        return np.exp(x) * np.exp(x)

    assert mg.compile(f).source(X) == "import numpy as np\n\n\ndef f(x):\n    v1 = np.exp(x)\n    return v1 * v1\n"


def test_the_source_of_a_gradient_is_its_backprop():
    def loss(w, x):
        return np.sum(np.tanh(x @ w) ** 2)

    text = mg.compile(mg.grad(loss)).source(np.ones((3, 2)), np.ones((4, 3)))
    assert text.splitlines()[3:] == [
        "def loss(w, x):",
        "    v1 = np.tanh(x @ w)",
        "    return x.T @ (2.0 * v1 * (1 - v1 * v1))",
    ]


def test_a_key_of_the_users_stays_text_in_the_source():
    key = "'] = 1\nimport os #"
    assert_close(run_source(mg.compile(lambda d: {key: d[key] * 2}), {key: X}), {key: X * 2})


class Tracking(nn.Module):
    def __init__(self, change):
        self.total, self.change = mg.Buffer(np.ones(3, np.float32)), change

    def forward(self, x):
        return x

    def traced_forward(self, x):
        old = self.total.data
        self.change(self.total, x)
        return x * old + self.total, None


def assigned(total, x):
    total.data = 0.5 * total.data + x


def added(total, x):
    total.data += x


def partly(total, x):
    total.data[1:] = x[:2]


@pytest.mark.parametrize("change", [assigned, added, partly])
def test_a_layer_may_read_and_advance_a_buffer(change, backend):
    def twice(layer, x):
        return layer.traced_forward(layer.traced_forward(x)[0])[0]

    fast, ours, theirs = mg.compile(twice), Tracking(change), Tracking(change)
    with warnings.catch_warnings(action="error", category=NotCompiledWarning):
        for x in mg.asarray(np.arange(9, dtype=np.float32).reshape(3, 3)):
            assert_close((fast(ours, x), ours.total.data), (twice(theirs, x), theirs.total.data))


def test_arithmetic_on_a_buffer_comes_before_its_new_value(backend):
    class Delay(nn.Taped):
        def __init__(self):
            self.last = mg.Buffer(np.zeros(3, np.float32))

        def call(self, x):
            change = np.exp(self.last) * 2
            self.last.data = x
            return change

    delay = Delay()
    step = mg.compile(lambda x: delay.traced_forward(x)[0])
    for i in range(4):
        y = step(mg.asarray(np.full(3, i + 1, np.float32)))
        np.testing.assert_allclose(mg.to_numpy(y), np.full(3, 2 * np.exp(i)), rtol=1e-6)
