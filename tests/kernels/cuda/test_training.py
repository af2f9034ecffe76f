"""Whole runs on the cuda backend: the same results as on the host, few launches, and no wait inside a step."""

import math
from itertools import pairwise

import numpy as np
import pytest

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, train
from minigrad.backend import faults
from minigrad.errors import BackendError, LabelError
from minigrad.train.step import updater
from tests.kernels.cuda.comparing import floats

ROWS, BATCH, CLASSES = 14, 4, 5
METRICS_LAUNCHES = 14


def tiny():
    return nn.Sequential(nn.Linear(6, 7), nn.Sigmoid(), nn.Linear(7, CLASSES))


def mlp():
    return nn.Sequential(nn.Linear(6, 33), nn.ReLU(), nn.LR(nn.Linear(33, 9), 0.1), nn.ReLU(), nn.Linear(9, CLASSES))


def cnn():
    # BatchNorm cancels a bias before it. Its gradient would be rounding noise, which Adam blows up to full steps.
    blocks = []
    for inputs, outputs in [(1, 3), (3, 4)]:
        blocks += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)]
        blocks += [nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(16, 9), nn.ReLU(), nn.Linear(9, CLASSES))


def lstm():
    return nn.Sequential(nn.LSTM(3, 9), nn.LastStep(), nn.Linear(9, CLASSES))


def gpt():
    block = nn.TransformerEncoderLayer(8, 2, 12, dropout=0.1, activation="gelu", norm_first=True, causal=True)
    start = nn.Embedding(CLASSES, 8), nn.LearnedPositions(5, 8)
    return nn.Sequential(*start, block, nn.LayerNorm(8), nn.Linear(8, CLASSES))


# The shape of a sample, some kernels that a step must use, and the most launches that it may take.
MODELS = {
    tiny: ((6,), {"activate", "activate_backward"}, 30),
    mlp: ((6,), {"activate", "activate_backward"}, 36),
    cnn: ((1, 8, 8), {"image_to_columns", "columns_to_image", "batch_norm", "max_pool", "pool_backward"}, 82),
    lstm: ((7, 3), {"lstm", "lstm_backward"}, 50),
    gpt: ((5,), {"attention", "row_norm", "embedding_gather", "drop"}, 80),
}
each_model = pytest.mark.parametrize("build", MODELS, ids=lambda build: build.__name__)


def samples(build=tiny):
    rng, shape = np.random.default_rng(1), (ROWS, *MODELS[build][0])
    if build is gpt:
        return rng.integers(CLASSES, size=shape), rng.integers(CLASSES, size=shape)
    return floats(rng, *shape), rng.integers(CLASSES, size=ROWS)


def learner(build=tiny, optimizer=None, **options):
    mg.seed(3)
    optimizer = optimizer or optim.Adam(lr=0.01, eps=1e-5)
    return mg.Learner(build(), losses.CrossEntropy(), optimizer, [metrics.Accuracy()], **options)


def assert_same_weights(got, wanted, tolerance=0.0):
    got, wanted = got.state_dict(), wanted.state_dict()
    assert got.keys() == wanted.keys()
    for path in wanted:
        np.testing.assert_allclose(got[path], wanted[path], rtol=0, atol=tolerance, err_msg=path)


class Counting(train.Callback):
    """The stand-in's counts at the end of each step."""

    def __init__(self, device):
        self.device, self.counts = device, []

    def on_step(self, progress):
        self.counts.append((self.device.launches, self.device.uploads, list(self.device.waits)))

    def steps(self):
        return [(b[0] - a[0], b[1] - a[1], b[2][len(a[2]) :]) for a, b in pairwise(self.counts)]


@pytest.fixture
def patient(monkeypatch):
    """A Learner reads back a few times a second. Without that, any wait that is left is one too many."""
    monkeypatch.setattr(updater, "READ_SECONDS", math.inf)


@each_model
def test_training_follows_the_host(build, gpu):
    def fit(backend):
        with mg.use_backend(backend):
            own, loader = learner(build), data.Loader(samples(build), BATCH, shuffle=True)
            history = own.fit(loader, loader, epochs=2, progress=False).history
            return own.model, [[epoch[name] for name in ("loss", "valid_loss", "accuracy")] for epoch in history]

    (model, history), (host_model, host_history) = fit("cuda"), fit("numpy")
    np.testing.assert_allclose(history, host_history, rtol=1e-4)
    assert history[1][1] < history[0][1]
    assert_same_weights(model, host_model, 2e-4)


@each_model
def test_a_step_takes_few_launches_and_never_waits(build, emulated, patient):
    counting, (_, kernels, most_launches) = Counting(emulated), MODELS[build]
    own = learner(build, compile=False)  # a step that is recorded runs twice; the null device counts the replays
    own.fit(data.Loader(samples(build), BATCH, shuffle=True), callbacks=[counting], progress=False)
    assert emulated.kernels.keys() >= kernels | {"cross_entropy"}
    assert emulated.kernels["adam"] == len(counting.counts) == 4
    launches, uploads, waits = zip(*counting.steps(), strict=True)
    assert not any(waits)
    assert max(uploads) <= 2  # the tables of the gradient norm and of Adam; the data set lives on the device
    # The last batch is short, so there the metrics take in both it and those that they have held back.
    assert max(*launches[:-1], launches[-1] - 2 * METRICS_LAUNCHES) <= most_launches, launches


OPTIMIZERS = {
    "SGD, clipped": lambda: optim.SGD(lr=0.1, momentum=0.9, clip_global_norm=0.1, clip_norm=0.1, clip_value=0.1),
    "AdamW": lambda: optim.AdamW(lr=0.01, l1=0.01, decay_bias_and_norm=False),
    "AMSGrad": lambda: optim.Adam(lr=0.01, amsgrad=True),
    "RMSprop": lambda: optim.RMSprop(lr=0.01, momentum=0.5, centered=True),
    "Adagrad": lambda: optim.Adagrad(lr=0.01),
    "Adan": lambda: optim.Adan(lr=0.01),
    "Muon": lambda: optim.Muon(lr=0.01),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_no_optimizer_waits_nor_does_the_log_or_accumulation(name, emulated, patient, tmp_path):
    counting, own = Counting(emulated), learner(optimizer=OPTIMIZERS[name](), directory=tmp_path, accumulate=2)
    own.metrics += [metrics.Precision(), metrics.Recall()]
    own.fit(data.Loader(samples(), 2), callbacks=[counting], progress=False)
    assert [waits for _, _, waits in counting.steps()] == [[]] * 3


def test_data_that_does_not_fit_is_prefetched_without_a_wait(emulated, patient):
    x, y = samples()
    emulated.memory = 4000
    counting, loader = Counting(emulated), data.Loader((np.tile(x, (8, 1)), np.tile(y, 8)), 28)
    learner().fit(loader, callbacks=[counting], progress=False)
    assert [waits for _, _, waits in counting.steps()] == [[]] * 3


def test_augmented_batches_come_without_a_wait(emulated, patient):
    counting, augment = Counting(emulated), [data.RandomFlip(), data.RandomShift(1), data.RandomErase(2)]
    learner(cnn).fit(data.Loader(samples(cnn), BATCH, augment=augment), callbacks=[counting], progress=False)
    assert [waits for _, _, waits in counting.steps()] == [[]] * 3


def spoiled(fault):
    x, y = samples()
    if fault == "label":
        y[2 * BATCH + 1] = CLASSES
    else:
        x[2 * BATCH + 1] = np.nan
    return data.Loader((x, y), BATCH)


@pytest.mark.parametrize(
    ("fault", "name", "dtype"),
    [
        *(("loss", name, np.float32) for name in OPTIMIZERS),
        *(("loss", name, np.float64) for name in ("SGD, clipped", "AdamW", "RMSprop")),
        ("label", "AdamW", np.float32),
    ],
)
def test_no_update_counts_from_a_faulty_step_on(fault, name, dtype, gpu, patient):
    stopped, sound = (learner(lambda: tiny().astype(dtype), OPTIMIZERS[name]()) for _ in range(2))
    with pytest.raises(LabelError if fault == "label" else train.DivergenceError, match=r"[Ss]tep 3"):
        stopped.fit(spoiled(fault), progress=False)
    sound.fit(list(spoiled(fault))[:2], progress=False)
    assert_same_weights(stopped.model, sound.model)
    assert faults.read() is None


def test_outside_fit_a_bad_label_or_id_is_an_error_at_once(gpu):
    x, y = map(mg.asarray, samples())
    with pytest.raises(LabelError, match="5"):
        losses.CrossEntropy()(x[:, :CLASSES], y + 1)
    with pytest.raises(LabelError, match="-1"):
        nn.Embedding(CLASSES, 2)(y - 1)
    own = learner()
    own.step(x, y)
    for call in (lambda: own.step(x, y + 1), lambda: own.evaluate([(x, y + 1)])):
        with pytest.raises(LabelError, match="5"):
            call()
        assert faults.read() is None


def test_the_first_fault_stands_until_it_is_read(gpu):
    labels = mg.asarray(np.tile([0, -100, 4], 100))
    with faults.deferred(6):
        assert faults.watch_indices(labels, 5, -100) == 200
        assert faults.watch_indices(labels[:0], 5, -100) == 0
        assert faults.watch_loss(mg.asarray(1e300))
        assert not faults.watch_loss(np.float32("nan"))
    assert faults.read() is None
    with faults.deferred(7):
        assert faults.watch_indices(labels, 5) == 300
    with faults.deferred(8):
        faults.watch_loss(mg.asarray(np.inf, np.float32))
    assert (faults.read(), faults.read()) == (("label", 7, -100, 5), None)
    assert faults.watch_indices(labels, 5) is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize(("loss", "gradient"), [(1, 1e38), (np.nan, 1), (1, np.nan), (1, -np.inf)])
def test_the_loss_and_the_gradients_are_watched_together(loss, gradient, dtype, gpu):
    gradients = [np.ones((3, 2), np.float32).T, np.ones(0, np.float32), np.array([1] * 1100 + [gradient], dtype)]
    with faults.deferred(4):
        assert not faults.watch_loss(mg.asarray(loss, np.float32), gradients)
        assert faults.watch_loss(mg.asarray(loss, np.float32), [mg.asarray(each) for each in gradients])
    assert faults.read() == (None if np.isfinite(loss + gradient) else ("loss", 4, 0, 0))


def test_out_of_memory_names_the_batch_size(emulated):
    own, (x, y) = learner(mlp), samples()
    emulated.memory = 1500
    for call in (
        lambda: own.fit(data.Loader((x, y), ROWS), progress=False),
        lambda: own.step(x, y),
        lambda: own.evaluate([(x, y)]),
        lambda: own.predict(x),
    ):
        with pytest.raises(BackendError, match=f"out of memory with a batch size of {ROWS}"):
            call()


@each_model
def test_one_seed_gives_the_same_start(build, gpu):
    model = learner(build).model
    with mg.use_backend("numpy"):
        assert_same_weights(model, learner(build).model)


@pytest.mark.parametrize("build", [cnn, gpt], ids=lambda build: build.__name__)
@pytest.mark.parametrize("route", [("numpy", "cuda"), ("cuda", "numpy")], ids=" to ".join)
def test_a_run_moves_between_backends_by_file_or_by_to(build, route, gpu, tmp_path):
    (first, second), batch = route, [array[:BATCH] for array in samples(build)]
    with mg.use_backend(first):
        stays, moves = learner(build), learner(build)
        for own in (stays, moves):
            mg.seed(4)
            own.step(*batch)
        mg.save(tmp_path / "run.h5", moves.model, moves.optimizer)
        stream = mg.random.get_state()
        stays.step(*batch)
    with mg.use_backend(second):
        loaded = learner(build)
        mg.load(tmp_path / "run.h5", loaded.model, loaded.optimizer)
        loaded.step(*batch)
    moves.model.to(second)
    mg.random.set_state(stream)
    moves.step(*batch)
    for own in (loaded, moves):
        owned = own.model.parameters() | own.model.buffers()
        assert {isinstance(each.data, np.ndarray) for each in owned.values()} == {second == "numpy"}
        assert_same_weights(own.model, stays.model, 2e-4)
