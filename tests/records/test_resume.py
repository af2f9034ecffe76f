"""Stop anywhere, and go on as if nothing had happened."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim, schedule
from tests.optim.models import Harmonic, Sign, Weights, frozen, loss_and_grads, mlp, noisy, snapshot, train, value


def grouped(model, lr):
    groups = [optim.Group("4", rule=optim.SGDRule(momentum=0.9), lr=Harmonic()), optim.Group("0.bias", amsgrad=True)]
    average = optim.MovingAverage(model, 0.9, warmup=True)
    return optim.AdamW(lr, groups=groups, clip_global_norm=0.5, decay_bias_and_norm=False, average=average)


OPTIMIZERS = {
    "sgd": lambda model, lr: optim.SGD(lr),
    "momentum": lambda model, lr: optim.SGD(lr, momentum=0.9, dampening=0.2),
    "adam": lambda model, lr: optim.Adam(lr),
    "amsgrad": lambda model, lr: optim.Adam(lr, betas=(0.5, 0.5), amsgrad=True),
    "adamw": lambda model, lr: optim.AdamW(lr, cautious=True),
    "adagrad": lambda model, lr: optim.Adagrad(lr, lr_decay=0.1),
    "rmsprop": lambda model, lr: optim.RMSprop(lr, momentum=0.5, centered=True),
    "adan": lambda model, lr: optim.Adan(lr),
    "muon": lambda model, lr: optim.Muon(lr),
    "lbfgs": lambda model, lr: optim.LBFGS(lr, max_iter=2, history_size=3),
    "wolfe": lambda model, lr: optim.LBFGS(lr, max_iter=2, max_eval=6, line_search_fn="strong_wolfe"),
    "own": lambda model, lr: optim.Optimizer(Sign(), lr),
    "groups": grouped,
}
SCHEDULES = [
    schedule.Constant(0.01),
    schedule.Linear(0.02, 0.001, 5),
    schedule.Cosine(0.02, 5),
    schedule.Exponential(0.02, 0.8),
    schedule.Noam(0.1, 4, 16),
    schedule.Step(0.02, 2, 0.5),
    schedule.Composed([schedule.Linear(0.1, 1, 5), Harmonic()]),
    schedule.Sequential([0.01, schedule.Cosine(0.02, 5), Harmonic()], [2, 5]),
    Harmonic(),
]


def start(name, lr, seed):
    mg.seed(seed)
    model = noisy()
    return model, OPTIMIZERS[name](model, lr.copy())


def assert_resumes(name, lr, path, stop=3):
    unbroken = start(name, lr, 0)
    train(*unbroken, 7)
    first = start(name, lr, 0)
    train(*first, stop)
    mg.save(path, *first)
    second = start(name, lr, 1)
    mg.load(path, *second)
    train(*second, 7 - stop)
    assert snapshot(*second) == snapshot(*unbroken)


@pytest.mark.parametrize("lr", SCHEDULES, ids=lambda lr: lr.kind)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_and_schedule_resumes_bit_for_bit(name, lr, tmp_path):
    with mg.use_backend("numpy"):
        assert_resumes(name, lr, tmp_path / "run.h5")


@pytest.mark.parametrize("stop", [0, 4])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_backend_resumes_bit_for_bit(backend, name, stop, tmp_path):
    assert_resumes(name, schedule.Cosine(0.02, 5), tmp_path / "run.h5", stop)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_record_is_a_copy_and_loads_before_there_is_a_model(name):
    model, optimizer = start(name, Harmonic(), 0)
    train(model, optimizer, 3)
    record, twin, stream = optimizer.to_record(), copy.deepcopy(model), mg.random.get_state()
    kept = frozen(record)
    train(model, optimizer, 3)

    fresh = OPTIMIZERS[name](twin, Harmonic())
    fresh.load_record(record)
    assert frozen(fresh.to_record()) == kept
    fresh.load_bytes(fresh.to_bytes())
    mg.random.set_state(stream)
    train(twin, fresh, 3)
    assert snapshot(twin, fresh) == snapshot(model, optimizer)
    assert frozen(record) == kept


def test_loading_into_a_running_optimizer_takes_it_back(tmp_path):
    model, optimizer = mlp(), optim.Adam(Harmonic())
    optimizer.step(model, {"2": loss_and_grads(model)[1]["2"]})
    mg.save(tmp_path / "run.h5", model, optimizer)
    before = snapshot(model, optimizer)
    train(model, optimizer, 2)
    mg.load(tmp_path / "run.h5", model, optimizer)
    assert snapshot(model, optimizer) == before


def test_several_optimizers_share_a_file(tmp_path):
    def gan():
        return nn.Sequential(g=nn.LR(mlp(), 0.5), d=mlp()), {"g": optim.Adam(), "d": optim.RMSprop()}

    (model, optimizers), (fresh, others) = gan(), gan()
    for name, optimizer in optimizers.items():
        train(model[name], optimizer, 2)
    mg.save(tmp_path / "gan.h5", model, optimizers)
    mg.load(tmp_path / "gan.h5", fresh, others)
    for name in optimizers:
        train(model[name], optimizers[name])
        train(fresh[name], others[name])
        assert snapshot(fresh[name], others[name]) == snapshot(model[name], optimizers[name])


def step_after_reload(path, steps, grad, last_grad, precision):
    model, optimizer = Weights(w=np.zeros(1, np.float32)), optim.Adam(1e-3)
    for _ in range(steps):
        optimizer.step(model, {"w": np.float32([grad])})
    mg.save(path, model, optimizer, precision)
    model, optimizer = Weights(w=np.zeros(1, np.float32)), optim.Adam(1e-3)
    mg.load(path, model, optimizer)
    before = value(model.w).item()
    optimizer.step(model, {"w": np.float32([last_grad])})
    return before - value(model.w).item()


def test_the_step_count_is_not_lost(backend, tmp_path):
    assert step_after_reload(tmp_path / "run.h5", 10, 1, 1, None) == pytest.approx(0.001, rel=1e-4)


def test_half_precision_leaves_the_state_alone(backend, tmp_path):
    assert step_after_reload(tmp_path / "run.h5", 1000, 1e-4, 0, "half") == pytest.approx(9.0e-4, rel=1e-2)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: optim.SGD(), "'adam'.*'sgd'"),
        (lambda: optim.AdamW(), "'adam'.*'adamw'"),
        (lambda: optim.LBFGS(), "'optimizer'.*'lbfgs'"),
        (lambda: optim.Adam(amsgrad=True), "'0.weight' has no 'peak'"),
        (lambda: optim.Adam(schedule.Cosine(0.1, 5)), "'constant'.*'cosine'"),
        (lambda: optim.Adam(groups=[optim.Group("0", lr=0.1)]), "one a group"),
    ],
)
def test_another_optimizer_refuses_the_record_and_nothing_changes(other, message, tmp_path):
    model, optimizer = mlp(), optim.Adam()
    train(model, optimizer)
    mg.save(tmp_path / "run.h5", model, optimizer)
    fresh = mlp(), other()
    before = snapshot(*fresh), mg.random.get_state()
    with pytest.raises(mg.MinigradError, match=f"run.h5.*{message}"):
        mg.load(tmp_path / "run.h5", *fresh)
    with pytest.raises(mg.MinigradError, match=message):
        fresh[1].load_record(optimizer.to_record())
    assert (snapshot(*fresh), mg.random.get_state()) == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda record: record.update(version=2), "version 2"),
        (lambda record: record.update(kind="lion"), "'lion'"),
        (lambda record: record.update(shape=[3]), "shape"),
        (lambda record: record.update(shape=[10**6, 10**6]), "shape"),
        (lambda record: record["state"].update(mean=np.zeros(1, np.float32)), "'mean'"),
        (lambda record: record["state"].update(mean=np.zeros(2, int)), "'mean'"),
        (lambda record: record["state"].update(peak=np.zeros(2)), "'peak'"),
        (lambda record: record["state"].update(step=-1), "step"),
        (lambda record: record.pop("state"), "'state'"),
    ],
)
def test_a_spoiled_state_is_refused_by_its_path(spoil, message):
    model, optimizer = mlp(), optim.Adam()
    train(model, optimizer)
    record = optimizer.to_record()
    spoil(record["parameters"]["2.bias"])
    train(model, optimizer)
    before = snapshot(model, optimizer)
    with pytest.raises(mg.MinigradError, match=f"'2.bias'.*{message}"):
        optimizer.load_record(record)
    with pytest.raises(mg.MinigradError, match=f"'2.bias'.*{message}"):
        fresh = optim.Adam()
        fresh.load_record(record)
        train(model, fresh)
    assert snapshot(model, optimizer) == before


@pytest.mark.parametrize("make", [optim.Adam, optim.LBFGS])
def test_a_record_of_another_model_is_refused_at_the_first_step(make):
    optimizer, fresh, model = make(), make(), nn.Linear(3, 2)
    train(mlp(), optimizer)
    fresh.load_record(optimizer.to_record())
    with pytest.raises(mg.MinigradError, match=r"0\.weight"):
        train(model, fresh)


def test_a_new_version_of_a_state_reads_the_old_ones(tmp_path):
    class First(optim.Rule):
        kind = "tally"

        def init(self, weight):
            return {"total": np.zeros_like(weight), "steps": 0}

        def step(self, weight, grad, state, lr):
            state["total"] += grad
            state["steps"] += 1

    class Third(optim.Rule):
        kind, version = "tally", 3

        def init(self, weight):
            return {"mean": np.zeros_like(weight), "count": 0}

        def upgrade(self, state, version):
            if version == 1:
                return {"total": state["total"], "count": state["steps"]}
            return {"mean": state["total"] / state["count"], "count": state["count"]}

    with mg.use_backend("numpy"):
        model, old, new = Weights(w=[0.0]), optim.Optimizer(First()), optim.Optimizer(Third())
    for grad in (1.0, 5.0):
        old.step(model, {"w": np.array([grad])})
    mg.save(tmp_path / "run.h5", model, old)
    mg.load(tmp_path / "run.h5", model, new)
    record = new.to_record()["parameters"]["w"]
    assert (record["version"], record["state"]) == (3, {"mean": [3], "count": 2})
    with pytest.raises(mg.MinigradError, match="version 3 of 'tally'"):
        old.load_record(new.to_record())
