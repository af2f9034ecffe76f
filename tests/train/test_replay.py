"""The Learner's replayed step gives the very bits of the eager one, whatever changes between two steps."""

import copy
import sys

import numpy as np
import pytest

import minigrad as mg
from bench.with_minigrad import NN
from bench.workloads import STEPS, SWEEP
from minigrad import data, errors, losses, metrics, nn, optim, schedule
from minigrad.train import Callback, DivergenceError


def network():
    return nn.Sequential(
        nn.LR(nn.Linear(5, 8), 0.5), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3), nn.Tanh()
    )


def batch(seed, rows=6):
    rng = np.random.default_rng(seed)
    return mg.asarray(rng.standard_normal((rows, 5)), np.float32), mg.asarray(rng.integers(3, size=rows))


def is_replayed(learner):
    return learner._updater.replay.last.plan is not None


def outcome(learner, values):
    record = learner.optimizer.to_record()
    return mg.flatten([list(map(float, values)), learner.model.state_dict(), record, list(mg.random.get_state())])


def both(run):
    results = []
    for mode in (False, "auto"):
        mg.seed(0)
        results.append(run(mode))
    np.testing.assert_equal(*results)


OPTIMIZERS = {
    "adam": lambda: optim.Adam(lr=schedule.Cosine(0.1, 20)),
    "nesterov": lambda: optim.SGD(0.1, momentum=0.9, nesterov=True),
    "groups": lambda: optim.AdamW(0.01, groups=[optim.Group("4", lr=0.1)], decay_bias_and_norm=False),
    "rmsprop": lambda: optim.RMSprop(0.01, centered=True, momentum=0.5),
    "clipped": lambda: optim.Adam(0.01, clip_global_norm=0.1),
    "penalized": lambda: optim.SGD(0.1, l2=0.1, maximize=True),
    "amsgrad": lambda: optim.Adam(0.01, amsgrad=True),
}


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_between_changes(name, accumulate, backend, tmp_path):
    def run(mode):
        model, threads = network(), mg.get_num_threads()
        learner = mg.Learner(model, losses.CrossEntropy(), OPTIMIZERS[name](), accumulate=accumulate, compile=mode)
        changes = [
            lambda: None,
            lambda: setattr(learner.optimizer, "lr", 0.03),
            lambda: mg.save(tmp_path / "model.h5", model, learner.optimizer),
            lambda: setattr(model[0], "multiplier", 2.0),
            lambda: setattr(learner.optimizer.rule, "weight_decay", 0.25),
            lambda: setattr(model[3], "p", 0.5),
            lambda: mg.load(tmp_path / "model.h5", model, learner.optimizer),
            lambda: model.__setitem__(5, nn.Identity()),
            lambda: setattr(learner.loss, "label_smoothing", 0.1),
            lambda: setattr(model[4].bias, "frozen", True),
            lambda: setattr(model[4].weight, "data", model[4].weight.data * 2),
            lambda: mg.set_num_threads(threads + 1),
            lambda: model.astype(np.float64),
        ]
        values = []
        try:
            for change in changes:
                change()
                values += [learner.step(*batch(len(values) + i, 3 if i == 4 else 6)) for i in range(10)]
                assert is_replayed(learner) == (mode == "auto"), learner._updater.replay.last.reason
        finally:
            mg.set_num_threads(threads)
        return outcome(learner, values)

    both(run)


@pytest.mark.too_large_to_emulate
@pytest.mark.parametrize(
    "name", [name for name in STEPS | SWEEP if not any(map(name.count, ("taped", "00", "wide", "512")))]
)
def test_the_benchmarks_models(name):
    workload = (STEPS | SWEEP)[name]
    workload = workload._replace(shape=(min(workload.shape[0], 4), *workload.shape[1:]))

    def run(mode):
        x, labels = workload.batch()
        learner = mg.Learner(workload.build(NN), losses.CrossEntropy(), optim.Adam(), compile=mode)
        values = [learner.step(np.roll(x, i), labels[i]) for i in range(4)]
        assert is_replayed(learner) == (mode == "auto"), learner._updater.replay.last.reason
        return outcome(learner, values)

    with mg.use_backend("cpu"):
        both(run)


def test_fit_with_a_metric_and_a_short_last_batch(backend):
    def run(mode):
        learner = mg.Learner(network(), losses.CrossEntropy(), optim.Adam(), [metrics.Accuracy()], compile=mode)
        history = learner.fit(data.Loader(batch(0, 45), 8, shuffle=True), epochs=4, progress=False).history
        return outcome(learner, [epoch[name] for epoch in history for name in ("loss", "accuracy")])

    both(run)


def test_a_weight_that_is_a_function_of_another(backend):
    def run(mode):
        model = nn.Sequential(nn.SpectralNorm(nn.Linear(5, 40)), nn.ReLU(), nn.WeightNorm(nn.Linear(40, 3)))
        learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(0.1), compile=mode)
        values = [learner.step(*batch(i)) for i in range(6)]
        assert is_replayed(learner) == (mode == "auto")
        return outcome(learner, values)

    both(run)


@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_copy_of_a_learner_trains_by_itself(accumulate, backend):
    def run(mode):
        learner = mg.Learner(network(), losses.CrossEntropy(), optim.Adam(0.1), accumulate=accumulate, compile=mode)
        values = [learner.step(*batch(i)) for i in range(7)]
        twin = copy.deepcopy(learner)
        values += [each.step(*batch(i)) for i in range(5) for each in (learner, twin)]
        return outcome(learner, values), outcome(twin, values)

    both(run)


def test_a_setting_that_would_be_ignored_says_so(capsys):
    learner = mg.Learner(network(), losses.CrossEntropy(), optim.AdamW())
    with pytest.raises(errors.ConfigError, match=r"optimizer\.rule\.weight_decay"):
        learner.optimizer.weight_decay = 0.5
    with pytest.raises(errors.ConfigError, match="constructor"):
        learner.optimizer.clip_global_norm = 1.0

    class Switch(Callback):
        def on_epoch(self, progress):
            learner.optimizer = optim.SGD()

    learner.fit([batch(0)], callbacks=[Switch()], progress=False)
    assert "new `optimizer` does not reach" in capsys.readouterr().err


def test_a_bad_batch_changes_nothing_and_the_next_one_trains(backend):
    def run(mode):
        learner = mg.Learner(network(), losses.CrossEntropy(), optim.Adam(), compile=mode)
        values = [learner.step(*batch(i)) for i in range(4)]
        (x, labels), before = batch(4), learner.model.state_dict()
        with pytest.raises(errors.LabelError):
            learner.step(x, labels + 3)
        with pytest.raises(DivergenceError, match="batch itself holds NaN"), np.errstate(all="ignore"):
            learner.step(x * np.nan, labels)
        np.testing.assert_equal(learner.model.state_dict(), before)
        values.append(learner.step(x, labels))
        assert is_replayed(learner) == (mode == "auto")
        return outcome(learner, values)

    both(run)


class Root(nn.Taped):
    def call(self, x):
        return np.sqrt(x * x)


@pytest.mark.parametrize("mode", [False, "auto", True])
def test_a_finite_loss_with_a_nan_gradient_is_an_error_that_blames_the_layer(mode, backend):
    learner = mg.Learner(nn.Sequential(nn.Linear(5, 3, bias=False), Root()), losses.MSE(), optim.SGD(0.1), compile=mode)
    x, target = batch(0)[0], mg.asarray(np.ones((6, 3), np.float32))
    for _ in range(3):
        learner.step(x, target)
    before = learner.model.state_dict()
    x[2] = 0
    for train in (lambda: learner.step(x, target), lambda: learner.fit([(x, target)], progress=False)):
        with pytest.raises(DivergenceError, match="layer '1'") as caught, np.errstate(all="ignore"):
            train()
        assert "learning rate" not in str(caught.value)
        np.testing.assert_equal(learner.model.state_dict(), before)


def test_a_hook_that_keeps_what_it_sees_hears_every_step():
    def run(mode):
        mg.seed(0)
        seen = []
        model = nn.Hook(network(), lambda module, x, y: seen.append(y.std()))
        learner = mg.Learner(model, losses.CrossEntropy(), optim.Adam(), compile=mode)
        for i in range(5):
            learner.step(*batch(i))
        return list(map(float, seen))

    assert run(True) == run(False)


def test_a_model_that_cannot_learn_is_named(capsys):
    with mg.undrawn():
        model = network()
    with pytest.raises(errors.ConfigError, match=r"0\.weight is all zeros"):
        mg.Learner(model, losses.CrossEntropy(), optim.Adam()).step(*batch(0))
    nn.freeze(model := network())
    mg.Learner(model, losses.CrossEntropy(), optim.Adam()).step(*batch(0))
    assert "Every parameter is frozen" in capsys.readouterr().err


class Scaled(nn.Taped):
    def __init__(self):
        self.layer, self.factor = nn.Linear(5, 3), 1.0

    def call(self, x):
        return np.tanh(self.layer(x)) * self.factor


def test_a_users_code_is_replayed_only_when_asked(backend):
    results = {}
    for mode in (False, "auto", True):
        mg.seed(0)
        learner = mg.Learner(Scaled(), losses.CrossEntropy(), optim.Adam(0.1), compile=mode)
        results[mode] = []
        for i in range(8):
            learner.model.factor = 1.0 + i // 4
            results[mode].append(float(learner.step(*batch(i))))
        assert is_replayed(learner) == (mode is True)
    assert results["auto"] == results[False]
    assert results[True] == pytest.approx(results[False], rel=1e-5)
    with pytest.raises(errors.ConfigError, match="compile"):
        mg.Learner(Scaled(), compile="yes")


def test_profile_says_whether_a_step_is_replayed():
    class Branching(Scaled):
        def call(self, x):
            return self.layer(x) if x.sum() > 0 else -self.layer(x)

    texts = [
        " ".join(str(mg.profile(model, batch(0)[0], repeat=1)).split()) for model in (network(), Scaled(), Branching())
    ]
    assert "A Learner replays this model's step." in texts[0]
    assert "only with compile=True" in texts[1]
    assert "cannot replay" in texts[2]
    assert "`if`" in texts[2]


@pytest.mark.parametrize(
    ("name", "launches", "calls"),
    [("tiny", 9, 31), ("mlp", 12, 34), ("cnn", 74, 45), ("lstm", 23, 46), ("gpt", 133, 53)],
)
def test_the_launches_and_python_calls_of_a_benchmark_step(name, launches, calls):
    threads, count = mg.get_num_threads(), 0

    def note(frame, event, _):
        nonlocal count
        count += event == "call"

    with mg.use_backend("cpu"):
        mg.set_num_threads(2)
        try:
            learner, (x, labels) = (
                mg.Learner(STEPS[name].build(NN), losses.CrossEntropy(), optim.Adam()),
                STEPS[name].batch(),
            )
            for i in range(3):
                learner.step(x, labels[i])
            sys.setprofile(note)
            learner.step(x, labels[3])
        finally:
            sys.setprofile(None)
            mg.set_num_threads(threads)
    assert learner._updater.replay.last.plan.launches <= launches
    assert count <= calls
