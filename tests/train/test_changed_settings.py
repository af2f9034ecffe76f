"""What a callback changes during a run must survive resuming."""

import pytest

import minigrad as mg
from minigrad import losses, nn, optim, schedule, train
from minigrad.errors import StateError
from tests.train.problems import At, assert_same_weights, learner, loader, mlp


class EachEpoch(train.Callback):
    def __init__(self, action):
        self.action = action

    def on_epoch(self, progress):
        self.action(progress)


def fit(run, action, epochs, *more, **options):
    callbacks = [EachEpoch(lambda progress: action(run, progress)), *more]
    return run.fit(loader(16), epochs=epochs, callbacks=callbacks, progress=False, **options)


def halve(run, progress):
    run.optimizer.lr /= 2


def test_a_halved_rate_goes_on_where_it_was(tmp_path):
    fit(learner(optimizer=optim.SGD(0.1), directory=tmp_path), halve, 3)
    for epochs, rate in (4, 0.0125), (5, 0.00625):
        resumed = learner(optimizer=optim.SGD(0.1), directory=tmp_path)
        assert fit(resumed, halve, epochs, resume=True).history[-1]["lr"] == rate


def build(directory):
    mg.seed(0)
    model = nn.Sequential(nn.LR(mlp(), 1.0), nn.Dropout(0.1))
    own = schedule.Exponential(0.02, 0.9)
    optimizer = optim.AdamW(lr=schedule.Cosine(0.05, num_iters=10), groups=[optim.Group("0.2", lr=own)])
    run = learner(model, losses.CrossEntropy(), optimizer, directory=directory)
    run.own = own
    return run


def at_2(action):
    return lambda run, progress: progress.epoch == 2 and action(run)


def scale(owner, name, factor=0.5):
    setattr(owner, name, getattr(owner, name) * factor)


ACTIONS = {
    "a number for a schedule": halve,
    "another schedule": at_2(lambda run: setattr(run.optimizer, "lr", schedule.Linear(0.03, 0.0, 6))),
    "the same schedule anew": at_2(lambda run: setattr(run.optimizer, "lr", schedule.Cosine(0.05, num_iters=10))),
    "inside the schedule": lambda run, _: scale(run.optimizer.schedule, "initial_lr"),
    "a group's schedule": lambda run, _: scale(run.own, "initial_lr"),
    "weight decay": lambda run, _: scale(run.optimizer.rule, "weight_decay", 3),
    "betas": at_2(lambda run: setattr(run.optimizer.rule, "betas", (0.5, 0.9))),
    "dropout": lambda run, _: scale(run.model[1], "p", 1.5),
    "multiplier": lambda run, _: scale(run.model[0], "multiplier"),
    "loss": at_2(lambda run: setattr(run.loss, "label_smoothing", 0.2)),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_the_resumed_run_is_the_unbroken_one(tmp_path, name, capsys):
    fit(unbroken := build(None), ACTIONS[name], 5)
    fit(build(tmp_path), ACTIONS[name], 3)
    fit(build(tmp_path), ACTIONS[name], 5, At(7, train.Progress.stop), resume=True)
    fit(resumed := build(tmp_path), ACTIONS[name], 5, resume=True)
    assert_same_weights(resumed.model, unbroken.model)
    assert not [line for line in capsys.readouterr().err.splitlines() if not line.startswith("minigrad: compiling")]


def test_the_same_objects_go_back_to_the_checkpoint_after_a_crash(tmp_path):
    def crash(progress):
        raise RuntimeError

    run = learner(optimizer=optim.SGD(0.1), directory=tmp_path)
    with pytest.raises(RuntimeError):
        fit(run, halve, 5, At(5, lambda progress: halve(run, progress)), At(5, crash))
    assert fit(run, halve, 3, resume=True).history[-1]["lr"] == 0.025


def test_a_rate_that_the_program_chooses_anew_wins(tmp_path, capsys):
    fit(learner(optimizer=optim.SGD(0.1), directory=tmp_path), halve, 2)
    run = learner(optimizer=optim.SGD(0.3), directory=tmp_path)
    assert fit(run, halve, 3, resume=True).history[-1]["lr"] == 0.3
    assert capsys.readouterr().err.count("optimizer.schedule") == 1
    run.optimizer.lr = 0.007
    assert fit(run, halve, 4, resume=True).history[-1]["lr"] == 0.007


def test_on_start_sees_the_rate_that_the_run_began_with(tmp_path):
    class Decay(train.Callback):
        def on_start(self, progress):
            self.first = run.optimizer.lr

        def on_epoch(self, progress):
            run.optimizer.lr = self.first / 2**progress.epoch

    for epochs in 2, 4:
        run = learner(optimizer=optim.SGD(0.1), directory=tmp_path)
        history = run.fit(loader(16), epochs=epochs, resume=True, callbacks=[Decay()], progress=False).history
    assert [epoch["lr"] for epoch in history] == [0.1, 0.05, 0.025, 0.0125]


def test_parameters_that_the_resuming_program_does_not_freeze_are_named(tmp_path, capsys):
    for epochs, frozen in (1, True), (2, True), (3, False):
        run = learner(directory=tmp_path)
        if frozen:
            nn.freeze(run.model, "0")
        run.fit(loader(16), epochs=epochs, resume=True, progress=False)
        assert ("with 0.weight, 0.bias frozen" in capsys.readouterr().err) != frozen


def test_what_cannot_be_built_again_is_named(tmp_path, capsys):
    class ByFunction(schedule.Schedule):
        def __init__(self, function):
            self.rate = function

    def freeze(run):
        run.model[0].module = nn.Frozen(run.model[0].module)

    fit(build(tmp_path / "a"), at_2(freeze), 2)
    fit(build(tmp_path / "a"), at_2(freeze), 3, resume=True)
    assert "from Sequential to Frozen" in capsys.readouterr().err
    fit(build(tmp_path / "b"), at_2(lambda run: setattr(run.optimizer, "lr", ByFunction(lambda i: 0.1))), 2)
    with pytest.raises(StateError, match="Give the optimizer that schedule"):
        fit(build(tmp_path / "b"), halve, 3, resume=True)
