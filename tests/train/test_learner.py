import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, schedule, train
from tests.train.problems import At, MeanScore, assert_same_weights, blobs, learner, loader, mlp


def twins(**options):
    made = []
    for _ in range(2):
        mg.seed(3)
        made.append(learner(**{name: make() for name, make in options.items()}))
    return made


def test_step_is_the_step_by_hand(backend):
    (one, other), (x, y) = twins(), blobs()
    for _ in range(3):
        output, trace = other.model.traced_forward(x)
        value, dy = other.loss(output, y)
        other.optimizer.step(other.model, other.model.backprop(trace, dy)[1])
        assert float(one.step(x, y)) == pytest.approx(float(value), rel=1e-6)
    assert_same_weights(one.model, other.model, 1e-6)


def test_fit_learns_and_reports_each_epoch(backend):
    summary = learner().fit(loader(shuffle=True), loader(seed=2), epochs=6, progress=False)
    assert (summary.status, summary.steps, len(summary.history)) == ("finished", 42, 6)
    last = summary.history[-1]
    assert last["valid_accuracy"] > 0.75 and last["loss"] < summary.history[0]["loss"] / 2
    assert last["lr"] == 0.02 and last["samples_per_second"] > 0 and last["memory_mb"] > 10
    scores = [epoch["valid_accuracy"] for epoch in summary.history]
    assert summary.best["valid_accuracy"] == (scores.index(max(scores)) + 1, max(scores))


def test_a_list_of_batches_trains_as_a_loader_does():
    one, other = twins()
    one.fit(loader(), epochs=2, progress=False)
    other.fit([list(batch) for batch in loader()], epochs=2, progress=False)
    assert_same_weights(one.model, other.model)


def test_two_fits_shuffle_as_one_long_one():
    one, other = twins()
    one.fit(loader(shuffle=True), epochs=2, progress=False)
    mg.seed(3)
    mlp()
    batches = loader(shuffle=True)
    for _ in range(2):
        other.fit(batches, progress=False)
    assert_same_weights(one.model, other.model)


def test_a_short_last_batch_has_its_due_weight(backend):
    x, y = np.eye(2, dtype=np.float32)[[0] * 9], np.array([0] * 8 + [1])
    scores = learner(nn.Sequential()).evaluate(data.Loader((x, y), 4))
    assert scores == pytest.approx({"accuracy": 8 / 9, "loss": float(losses.CrossEntropy().forward(x, y))})


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_short_last_group_counts(backend, by_hand):
    model = nn.Linear(1, 1, bias=False)
    model.weight.data[...] = 0

    def mean_of_output(y, _):
        return y.mean(), mg.xp(y).ones_like(y) / y.size

    run = mg.Learner(model, mean_of_output, optim.SGD(lr=0.1), accumulate=2)
    x = np.arange(1, 6, dtype=np.float32)[:, None]
    if by_hand:
        assert [float(run.step(row[None], row)) for row in x][2] == pytest.approx(-0.45)
        assert (float(model.weight.data[0, 0]), run.optimizer.schedule.steps) == (pytest.approx(-0.5), 2)
    else:
        assert run.fit(data.Loader((x, x), 1), progress=False).steps == 3
        assert (float(model.weight.data[0, 0]), run.optimizer.schedule.steps) == (pytest.approx(-1.0), 3)


@pytest.mark.parametrize("options", [{}, {"weight": [1, 5, 0.2]}, {"reduction": "sum"}, {"reduction": "none"}])
def test_accumulation_equals_one_large_batch(backend, options):
    x, y = blobs(23)
    y[:7] = -100  # the first small batch counts for nothing, the second in part
    small, large = twins(loss=lambda: losses.CrossEntropy(**options), optimizer=lambda: optim.SGD(lr=0.1))
    small.accumulate = 5
    ours = small.fit(data.Loader((x, y), 5), progress=False).history[0]
    theirs = large.fit([(x, y)], progress=False).history[0]
    assert_same_weights(small.model, large.model, 1e-6)
    assert (ours["loss"], ours["accuracy"]) == pytest.approx((theirs["loss"], theirs["accuracy"]), rel=1e-6)


def test_accumulation_sums_tied_weights_once():
    def tied():
        layer = nn.Linear(5, 5)
        return nn.Sequential(layer, nn.Tanh(), layer)

    small, large = twins(model=tied, optimizer=lambda: optim.SGD(lr=0.1))
    small.accumulate = 7
    small.fit(loader(), progress=False)
    large.step(*blobs())
    assert_same_weights(small.model, large.model, 1e-6)


def test_fit_copes_with_one_row_under_batch_norm_and_says_how(backend, capsys):
    def model():
        return nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 3))

    (ragged, even), (x, y) = twins(model=model), blobs(17)
    assert ragged.fit(data.Loader((x, y), 16), progress=False).steps == 2
    even.step(x[:16], y[:16])
    ours, theirs = ragged.model.state_dict(), even.model.state_dict()
    np.testing.assert_array_equal(ours["0.running_var"], theirs["0.running_var"])
    assert not np.array_equal(ours["1.weight"], theirs["1.weight"])
    assert capsys.readouterr().err.count("running statistics") == 1


def test_validation_has_no_effect_on_training():
    def sampling(model, batch):
        mg.random.normal((3,))
        return 0.0, model(batch[0]), batch[1]

    weights = []
    for valid in (None, loader()):
        mg.seed(0)
        run = learner(nn.Sequential(nn.Dropout(0.5), mlp()), inference_step=sampling)
        run.fit(loader(), valid, epochs=2, progress=False)
        weights.append(run.model)
    assert_same_weights(*weights)


def test_evaluating_from_a_callback_leaves_the_running_metrics_alone():
    one, other = twins(metrics=lambda: [metrics.Accuracy(), MeanScore()])
    plain = one.fit(loader(), progress=False).history[0]
    peeking = At(3, lambda _: other.evaluate(loader(seed=5)))
    peeked = other.fit(loader(), callbacks=[peeking], progress=False).history[0]
    assert (plain["accuracy"], plain["mean_score"]) == (peeked["accuracy"], peeked["mean_score"])


def scripted(values):
    remaining = iter(values)
    return learner(metrics=[], inference_step=lambda model, batch: mg.TrainOutput(loss=next(remaining)))


@pytest.mark.parametrize(
    ("values", "warmup", "epochs"),
    [
        ([0.75, 0.4, 2.0, 1.5, 0.1, 0.1], 0, 4),
        ([0.5, 0.5, 0.5, 0.1, 0.1, 0.1], 0, 3),
        ([0.1, 0.5, 0.5, 0.5, 0.5, 0.5], 4, 5),
        ([float("nan"), 0.5, float("nan"), float("nan"), 0.1, 0.1], 0, 4),
    ],
)
def test_early_stopping(values, warmup, epochs):
    stopping = train.EarlyStopping(patience=2, warmup=warmup)
    summary = scripted(values).fit(loader(8), [blobs(1)], epochs=6, early_stopping=stopping, progress=False)
    assert (summary.status, len(summary.history)) == ("stopped early", epochs)


def test_another_thread_can_interrupt():
    interrupter = train.Interrupter()

    def from_another_thread(_):
        thread = threading.Thread(target=interrupter.stop)
        thread.start()
        thread.join()

    summary = learner().fit(loader(), epochs=9, interrupter=interrupter, callbacks=[At(9, from_another_thread)])
    assert (summary.status, summary.steps, interrupter.requested) == ("interrupted", 9, False)


def test_fit_runs_outside_the_main_thread():
    summaries = []
    thread = threading.Thread(target=lambda: summaries.append(learner().fit(loader(), progress=False)))
    thread.start()
    thread.join()
    assert summaries[0].status == "finished"


def test_callbacks_see_the_run_in_order_and_can_stop_it():
    seen = []

    class Spy(train.Callback):
        def on_start(self, progress):
            seen.append(("start", progress.step, progress.batches))

        def on_step(self, progress):
            seen.append(("step", progress.epoch, progress.batch, progress.lr))

        def on_epoch(self, progress):
            seen.append(("epoch", progress.history[-1]["step"]))
            progress.stop()

        def on_end(self, progress):
            seen.append(("end", progress.status))

    run = learner(optimizer=optim.SGD(lr=schedule.Exponential(0.5, gamma=0.5)))
    run.fit(loader(16), epochs=3, callbacks=[Spy()], progress=False)
    assert seen == [("start", 0, 2), ("step", 1, 1, 0.5), ("step", 1, 2, 0.25), ("epoch", 2), ("end", "stopped early")]


def test_a_loaders_error_is_never_a_finished_run(tmp_path):
    def batches():
        yield blobs(8)
        raise OSError("the disk went away")

    with pytest.raises(OSError, match="went away"):
        learner(directory=tmp_path).fit(batches(), progress=False)
    run = train.read_run(tmp_path)
    assert (run.status, run.message, run.epochs) == ("failed", "the disk went away", [])


def test_a_bad_label_stops_the_run_and_changes_nothing(backend):
    run, (x, y) = learner(nn.Sequential(nn.BatchNorm1d(5), mlp())), blobs(8)
    before, y[3] = run.model.state_dict(), 3
    with pytest.raises(IndexError, match="3"):
        run.fit([(x, y)], progress=False)
    assert_same_weights(run.model, before)


def test_own_steps_with_an_optimizer_for_each_child(tmp_path):
    model = nn.Sequential(a=nn.Linear(5, 3), b=nn.Linear(5, 3))

    def only_a(model, batch):
        y, trace = model.a.traced_forward(batch["x"])
        value, dy = losses.CrossEntropy()(y, batch["y"])
        return mg.TrainOutput({"a": model.a.backprop_params(trace, dy)}, value, extras={"twice": 2 * value})

    optimizers, before = {"a": optim.Adam(), "b": optim.Adam()}, model.b.state_dict()
    run = mg.Learner(model, optimizer=optimizers, train_step=only_a, directory=tmp_path)
    batches = data.Loader(dict(zip("xy", blobs(), strict=True)), 8)
    run.fit(batches, progress=False)
    summary = run.fit(batches, epochs=2, resume=True, early_stopping=train.EarlyStopping(1, "twice"), progress=False)
    assert (optimizers["a"].schedule.steps, optimizers["b"].schedule.steps) == (14, 0)
    assert summary.best["twice"].value == pytest.approx(2 * summary.best["loss"].value)
    assert_same_weights(model.b, before)


def test_a_new_optimizer_takes_effect():
    run = learner()
    run.step(*blobs())
    before, run.optimizer = run.model.state_dict(), optim.SGD(lr=0.0)
    run.step(*blobs())
    assert_same_weights(run.model, before)


def test_predict_takes_arrays_and_loaders(backend):
    run, (x, _) = learner(nn.Sequential(nn.Dropout(0.5), mlp())), blobs()
    expected = mg.to_numpy(run.model(x))
    for given in (x, x.tolist(), loader(), data.Loader(x, 7), iter([x[:9], x[9:]])):
        np.testing.assert_allclose(run.predict(given, batch_size=16), expected, atol=1e-6)
    np.testing.assert_allclose(run.predict(x[0], batch_size=2), expected[0], atol=1e-6)
    assert run.predict(x[:0]).shape == (0, 3)


def test_find_lr_suggests_a_rate_that_works_and_changes_nothing():
    x = blobs(64)[0] * 10
    batches = data.Loader((x, x[:, :1] - x[:, 1:2]), 16, shuffle=True)
    run = mg.Learner(nn.Linear(5, 1), losses.MSE(), optim.SGD(lr=1.0))
    before, stream = run.model.state_dict(), mg.random.get_state()
    found = run.find_lr(batches)
    assert len(found.rates) == len(found.losses) < 100 and 1e-4 < found.suggestion < 5e-3
    assert (run.optimizer.lr, run.optimizer.schedule.steps, mg.random.get_state()) == (1.0, 0, stream)
    assert_same_weights(run.model, before)
    run.optimizer.lr = found.suggestion
    history = run.fit(batches, epochs=10, progress=False).history
    assert history[-1]["loss"] < history[0]["loss"] / 20


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: learner().fit(blobs()), "data.Loader"),
        (lambda: learner().fit(loader(), 3), "`valid` must give batches"),
        (lambda: learner().fit(loader(), epochs=0), "epochs"),
        (lambda: learner().fit([]), "no samples"),
        (lambda: learner().evaluate([]), "no samples"),
        (lambda: learner().fit(iter(loader()), epochs=2), "one epoch uses up"),
        (lambda: learner().fit(data.Loader(blobs()[0])), r"tuple \(x, target\)"),
        (lambda: learner().fit(loader(), resume=True), "directory"),
        (lambda: learner().fit(loader(), early_stopping=3), "EarlyStopping"),
        (lambda: learner().fit(loader(), early_stopping=train.EarlyStopping(1, "valid_loss")), "has: loss, accuracy"),
        (lambda: learner().fit(loader(), callbacks=[print]), "Callback"),
        (lambda: learner().fit(loader(), callbacks=[train.Snapshots()]), "nowhere to write"),
        (lambda: learner().fit(loader(), about={"model": mlp()}), "JSON"),
        (lambda: learner().predict(loader(shuffle=True)), "line up"),
        (lambda: learner(loss=losses.MSE), r"MSE\(\)"),
        (lambda: learner(metrics=[metrics.Accuracy]), r"Accuracy\(\)"),
        (lambda: learner(metrics=["accuracy"]), "not a metric"),
        (lambda: learner(metrics=[metrics.Accuracy(), metrics.Accuracy()]), "taken"),
        (lambda: learner(optimizer={"head": optim.SGD(lr=0.1)}), "children"),
        (lambda: learner(optimizer=optim.LBFGS()), "closure"),
        (lambda: learner(train_step=lambda model, batch: 1.0).step(*blobs()), "TrainOutput"),
        (lambda: mg.Learner(mlp(), losses.MSE()).step(*blobs()), "needs an optimizer"),
        (lambda: mg.Learner(mlp()).evaluate(loader()), "inference_step"),
        (lambda: train.Checkpoints(last=0, best=False), "last"),
    ],
)
def test_misuse_is_named(misuse, words):
    with pytest.raises(mg.MinigradError, match=words):
        misuse()


def test_metrics_see_each_batch_of_a_generator_that_reuses_its_arrays():
    x, y = blobs(400)

    def batches():
        same_x, same_y = np.empty_like(x[:4]), np.empty_like(y[:4])
        for start in range(0, 400, 4):
            same_x[:], same_y[:] = x[start : start + 4], y[start : start + 4]
            yield same_x, same_y

    assert learner(nn.Identity()).evaluate(batches())["accuracy"] == np.mean(x.argmax(1) == y)


def test_predict_takes_the_list_of_batches_that_evaluate_takes():
    run = learner()
    np.testing.assert_array_equal(run.predict(list(loader())), run.predict(loader()))
    with pytest.raises(mg.MinigradError, match="differ in length"):
        run.predict([[1.0] * 5, [1.0]])


def test_a_loss_without_a_gradient_is_told_how_to_get_one():
    def value_alone(y, target):
        return ((y - target) ** 2).mean()

    x = blobs()[0]
    run = learner(loss=value_alone, metrics=[])
    for use in (lambda: run.step(x, x[:, :3]), lambda: run.evaluate([(x, x[:, :3])])):
        with pytest.raises(mg.MinigradError, match="value_and_grad"):
            use()
    run.loss = mg.value_and_grad(value_alone)
    assert run.step(x, x[:, :3]) > run.step(x, x[:, :3])


def test_a_validation_loss_that_is_not_finite_gets_a_note(capsys):
    x, y = blobs()
    learner().fit([(x, y)], [(x * np.nan, y)], progress=False)
    assert "validation loss of epoch 1 is nan" in capsys.readouterr().err
