"""OneCycle, WarmRestarts and Plateau: against PyTorch, in records, and under a Learner."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import losses, nn, optim, schedule
from minigrad.errors import ConfigError

VALUES = [5, 4, 4, 4.5, 3.9999, 3, 3, np.nan, 3, 3, 6, 6, 6, 6, 1, 1, 1, 1, 1, 1]
PAIRS = [
    (lambda: schedule.OneCycle(0.5, 20), "OneCycleLR", {"max_lr": 0.5, "total_steps": 20, "cycle_momentum": False}),
    (
        lambda: schedule.OneCycle(0.5, 20, 0.22, "linear", three_phase=True),
        "OneCycleLR",
        {"max_lr": 0.5, "total_steps": 20, "pct_start": 0.22, "anneal_strategy": "linear", "three_phase": True},
    ),
    (lambda: schedule.WarmRestarts(0.5, 3), "CosineAnnealingWarmRestarts", {"T_0": 3}),
    (
        lambda: schedule.WarmRestarts(0.5, 2, 2, 0.1),
        "CosineAnnealingWarmRestarts",
        {"T_0": 2, "T_mult": 2, "eta_min": 0.1},
    ),
    *(
        (lambda settings=settings: schedule.Plateau(0.5, **settings), "ReduceLROnPlateau", settings)
        for settings in (
            {"factor": 0.5, "patience": 1},
            {"patience": 0, "cooldown": 2, "min_lr": 1e-3},
            {"factor": 0.5, "patience": 2, "mode": "max", "threshold": 1.5, "threshold_mode": "abs"},
        )
    ),
]


def rates(ours, values):
    found = []
    for value in values:
        found.append(ours.step())
        if isinstance(ours, schedule.Plateau):
            ours.observe(value)
    return found


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@pytest.mark.parametrize(("build", "name", "settings"), PAIRS)
def test_the_rates_are_pytorchs(build, name, settings):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.5)
    theirs = getattr(torch.optim.lr_scheduler, name)(optimizer, **settings)
    for rate, value in zip(rates(build(), VALUES), VALUES, strict=True):
        assert rate == pytest.approx(optimizer.param_groups[0]["lr"])
        theirs.step(*[value] * (name == "ReduceLROnPlateau"))


@pytest.mark.parametrize("build", [pair[0] for pair in PAIRS])
@pytest.mark.parametrize("stop", [0, 4, 9])
def test_a_config_and_a_record_resume_it(build, stop):
    first = build()
    rates(first, VALUES[:stop])
    second = schedule.from_config(first.to_config())
    second.load_bytes(first.to_bytes())
    assert rates(second, VALUES[stop:]) == rates(build(), VALUES)[stop:]


def fit(directory, epochs, resume=False, **settings):
    mg.seed(0)
    x = np.random.default_rng(0).standard_normal((8, 3)).astype(np.float32)
    plateau = schedule.Plateau(0.01, 0.5, 1, threshold=0.9, **settings)
    learner = mg.Learner(nn.Linear(3, 3), losses.MSE(), optim.SGD(schedule.warmup(plateau, 1)), directory=directory)
    return [epoch["lr"] for epoch in learner.fit([(x, x)], epochs=epochs, resume=resume).history]


def test_a_learner_drives_a_plateau_and_resumes_it(tmp_path):
    fit(tmp_path, 4)
    assert fit(tmp_path, 8, resume=True) == fit(None, 8) == [0.01 / n for n in (1, 1, 1, 2, 2, 4, 4, 8)]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: fit(None, 1, metric="valid_loss"), "'valid_loss'.*only: loss"),
        (lambda: schedule.Plateau(0.1, factor=1), "factor"),
        (lambda: schedule.Plateau(0.1, mode="lowest"), "mode"),
        (lambda: schedule.OneCycle(0.1, 10, 0.6, three_phase=True), "pct_start"),
        (lambda: schedule.WarmRestarts(0.1, 10, 1.5), "multiplier"),
    ],
)
def test_impossible_settings_are_refused_by_name(attempt, message):
    with pytest.raises(ConfigError, match=message):
        attempt()
