import signal
import sys
import time

import numpy as np
import pytest

import minigrad as mg
from minigrad import train
from minigrad.errors import FileError, StateError
from tests.train.problems import (
    At,
    assert_same_weights,
    blobs,
    finish,
    learner,
    loader,
    noisy_run,
    start_python,
    untimed,
)

KILLED = 1 if sys.platform == "win32" else -signal.SIGKILL

CHILD = """
import signal, sys, time
from minigrad import train
from tests.train.problems import noisy_run

class Announce(train.Callback):
    announced = False
    def on_step(self, progress):
        if not self.announced:
            self.announced = True
            print("training", flush=True)
        time.sleep(float(sys.argv[3]))

signal.signal(signal.SIGINT, signal.default_int_handler)  # a test runner in the background may have it ignored
every = train.Checkpoints(every_steps=2)
noisy_run(sys.argv[1], int(sys.argv[2]), 8, resume=True, checkpoints=every, callbacks=[Announce()])
print("the script went on")
"""


def assert_same_runs(actual, expected):
    actual, expected = train.read_run(actual), train.read_run(expected)
    assert actual.status == expected.status
    np.testing.assert_equal(untimed(actual.epochs), untimed(expected.epochs))
    np.testing.assert_equal([actual.steps, actual.layers], [expected.steps, expected.layers])


def last_weights(directory):
    model, _ = noisy_run(None, epochs=1)
    mg.load(train.read_run(directory).last_checkpoint, model)
    return model


@pytest.mark.parametrize("name", ["numpy", "cpu"])
def test_sigkill_at_random_moments_changes_no_bit(tmp_path, rng, name):
    with mg.use_backend(name):
        unbroken, _ = noisy_run(tmp_path / "unbroken", epochs=8)
    kills = 0
    for _ in range(5):
        # Until there is a checkpoint, only the same seed can give the same run.
        seed = kills if (tmp_path / "run").exists() and train.read_run(tmp_path / "run").checkpoints else 0
        child = start_python("-c", CHILD, tmp_path / "run", seed, 0.02, backend=name)
        child.stdout.readline()
        time.sleep(rng.uniform(0, 0.3))
        child.kill()
        status, _, errors = finish(child)
        assert status in (0, KILLED) and "Traceback" not in errors, errors
        kills += status != 0
    seed = 99 if train.read_run(tmp_path / "run").checkpoints else 0
    status, _, errors = finish(start_python("-c", CHILD, tmp_path / "run", seed, 0, backend=name))
    assert status == 0 and kills, errors
    assert_same_weights(last_weights(tmp_path / "run"), unbroken)
    assert_same_runs(tmp_path / "run", tmp_path / "unbroken")
    assert not list((tmp_path / "run" / "checkpoints").glob(".*"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_says_how_to_go_on_and_ends_the_program(tmp_path, number):
    child = start_python("-c", CHILD, tmp_path, 0, 1.0)
    child.stdout.readline()
    child.send_signal(number)
    status, out, errors = finish(child)
    assert status == 128 + number and "--resume" in errors and "Traceback" not in errors and "went on" not in out
    assert train.read_run(tmp_path).status == "interrupted"
    with mg.use_backend("numpy"):
        assert_same_weights(noisy_run(tmp_path, 5, 8, resume=True)[0], noisy_run(None, epochs=8)[0])


@pytest.mark.parametrize("step", [1, 5, 6, 7, 18])
def test_a_stop_inside_or_at_the_end_of_an_epoch_resumes_exactly(tmp_path, step):
    unbroken, expected = noisy_run(tmp_path / "unbroken")
    assert noisy_run(tmp_path / "run", callbacks=[At(step, train.Progress.stop)])[1].steps == step
    resumed, summary = noisy_run(tmp_path / "run", seed=7, resume=True)
    assert_same_weights(resumed, unbroken)
    assert (untimed(summary.history), summary.best) == (untimed(expected.history), expected.best)
    assert_same_runs(tmp_path / "run", tmp_path / "unbroken")


def test_an_interruption_during_validation_keeps_the_training_metrics(tmp_path):
    interrupter = train.Interrupter()

    def interrupting(model, batch):
        interrupter.stop()
        return 1.0, model(batch[0]), batch[1]

    expected = learner().fit(loader(), loader(seed=2), progress=False).history
    mg.seed(0)
    first = learner(directory=tmp_path, inference_step=interrupting)
    assert first.fit(loader(), loader(seed=2), interrupter=interrupter, progress=False).history == []
    history = learner(directory=tmp_path).fit(loader(), loader(seed=2), resume=True, progress=False).history
    assert untimed(history) == untimed(expected)


def test_a_plain_iterable_that_draws_from_the_stream_resumes_exactly(tmp_path):
    class Noisy:
        def __iter__(self):
            x, y = blobs(40)
            for rows in mg.random.generator().permutation(40).reshape(5, 8):
                yield x[rows] + mg.to_numpy(mg.random.normal((8, 5))), y[rows]

    unbroken = learner()
    unbroken.fit(Noisy(), epochs=3, progress=False)
    mg.seed(0)
    learner(directory=tmp_path).fit(Noisy(), epochs=3, callbacks=[At(7, train.Progress.stop)], progress=False)
    resumed = learner(directory=tmp_path)
    resumed.fit(Noisy(), epochs=3, resume=True, progress=False)
    assert_same_weights(resumed.model, unbroken.model)


def test_early_stopping_remembers_its_best_epoch(tmp_path):
    def fit(values, **options):
        remaining = iter(values)
        run = learner(metrics=[], directory=tmp_path, inference_step=lambda *_: mg.TrainOutput(loss=next(remaining)))
        return run.fit(loader(8), [blobs(1)], early_stopping=train.EarlyStopping(2), progress=False, **options)

    fit([0.75, 0.4, 2.0], epochs=3)
    assert len(fit([1.5, 0.1], epochs=9, resume=True).history) == 4
    assert fit([], epochs=9, resume=True).status == "stopped early"


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, capsys):
    unbroken, _ = noisy_run(tmp_path)
    newest = train.read_run(tmp_path).last_checkpoint
    newest.write_bytes(newest.read_bytes()[:5000])
    assert_same_weights(noisy_run(tmp_path, seed=4, resume=True)[0], unbroken)
    assert newest.name in capsys.readouterr().err
    assert [epoch["epoch"] for epoch in train.read_run(tmp_path).epochs] == [1, 2, 3]


def test_a_resume_that_does_not_fit_changes_nothing(tmp_path):
    learner(directory=tmp_path).fit(loader(), callbacks=[At(2, train.Progress.stop)], progress=False)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    run = learner(directory=tmp_path)
    before = run.model.state_dict()
    with pytest.raises(StateError, match="batch_size was 8 and is 4"):
        run.fit(loader(batch_size=4), resume=True)
    with pytest.raises(StateError, match="do not fit"):
        learner(mg.nn.Linear(5, 3), directory=tmp_path).fit(loader(), resume=True)
    assert_same_weights(run.model, before)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_a_run_is_never_overwritten_unasked(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    learner(directory=tmp_path).fit(loader(), epochs=3, progress=False)
    with pytest.raises(FileError, match="resume=True"):
        learner(directory=tmp_path).fit(loader())
    for path in train.read_run(tmp_path).checkpoints.values():
        path.unlink()
    with pytest.raises(FileError, match="no checkpoint left"):
        learner(directory=tmp_path).fit(loader(), resume=True)
    assert len(train.read_run(tmp_path).epochs) == 3
    learner(directory=tmp_path).fit(loader(), overwrite=True, progress=False)
    run = train.read_run(tmp_path)
    assert (len(run.epochs), list(run.checkpoints), (tmp_path / "notes.txt").read_text()) == (1, [7], "mine")


@pytest.mark.parametrize("name", ["log.jsonl", "run.json"])
@pytest.mark.parametrize("resume", [False, True])
def test_another_programs_files_are_not_overwritten(tmp_path, name, resume):
    (tmp_path / name).write_text('{"theirs": 1}')
    with pytest.raises(FileError):
        learner(directory=tmp_path).fit(loader(), resume=resume)
    assert (tmp_path / name).read_text() == '{"theirs": 1}'


def test_two_runs_cannot_write_one_directory_at_once(tmp_path):
    def intrude(_):
        with pytest.raises(FileError, match="right now"):
            learner(directory=tmp_path).fit(loader(), overwrite=True)

    assert learner(directory=tmp_path).fit(loader(), callbacks=[At(2, intrude)], progress=False).steps == 7


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, [4, 8, 10]),
        ({"last": 1, "best": False}, [10]),
        ({"last": 0}, [4]),
        ({"last": 0, "best": "valid_score"}, [6]),
        ({"last": None, "every_steps": 3}, [2, 3, 4, 6, 8, 9, 10]),
        ({"last": 3, "every_seconds": 0}, [4, 8, 9, 10]),
    ],
)
def test_which_checkpoints_are_kept(tmp_path, options, steps):
    values = iter([0.75, 0.4, 2.0, 1.5, 0.4])

    def scripted(model, batch):
        value = next(values)
        return mg.TrainOutput(loss=value, extras={"score": -value})

    run = learner(metrics=[], directory=tmp_path, inference_step=scripted)
    run.fit(loader(16), [blobs(1)], epochs=5, checkpoints=train.Checkpoints(**options), progress=False)
    assert list(train.read_run(tmp_path).checkpoints) == steps


def test_restore_loads_the_best_or_the_last_weights(tmp_path):
    weights, values = [], iter([0.75, 0.4, 2.0, 1.5])

    def scripted(model, batch):
        weights.append(model.state_dict())
        return mg.TrainOutput(loss=next(values))

    run = learner(metrics=[], directory=tmp_path, inference_step=scripted)
    run.fit(loader(16), [blobs(1)], epochs=4, progress=False)
    run.restore()
    assert_same_weights(run.model, weights[1])
    run.restore("last")
    assert_same_weights(run.model, weights[3])
