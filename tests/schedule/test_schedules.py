import json
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import schedule
from tests.optim.models import Harmonic

CASES = json.loads((Path(__file__).parent / "cases.json").read_text())
good = pytest.mark.parametrize("case", [case for case in CASES if "lrs" in case], ids=lambda case: case["name"])
bad = pytest.mark.parametrize("case", [case for case in CASES if "error" in case], ids=lambda case: case["name"])


def rates(s, count):
    return [s.step() for _ in range(count)]


@good
def test_rates(case):
    np.testing.assert_allclose(rates(schedule.from_config(case["config"]), len(case["lrs"])), case["lrs"], 0, 1e-10)


@bad
def test_a_bad_config_is_refused(case):
    with pytest.raises(mg.errors.ConfigError):
        schedule.from_config(case["config"])


@good
def test_nan_is_never_valid(case):
    for name in schedule.from_config(case["config"]).to_config():
        with pytest.raises(mg.errors.ConfigError):
            schedule.from_config(case["config"] | {name: float("nan")})


@good
def test_a_schedule_goes_on_from_a_copy_a_record_bytes_or_a_file(case, tmp_path):
    running = schedule.from_config(case["config"])
    rates(running, 3)
    config = json.loads(json.dumps(running.to_config()))
    fresh = [schedule.from_config(config) for _ in range(3)]
    fresh[0].load_record(running.to_record())
    fresh[1].load_bytes(running.to_bytes())
    running.save(tmp_path / "schedule.h5")
    fresh[2].load(tmp_path / "schedule.h5")
    resumed = [rates(s, 6) for s in [running.copy(), *fresh]]
    assert resumed == [rates(running, 6)] * 4


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"kind": "cosin"}, "cosine"),
        ({"lr": 0.1}, "'kind'"),
        ({"kind": "cosine", "initial_lr": 0.1}, "num_iters"),
        ({"kind": "constant", "lr": 0.1, "gamma": 1}, "gamma"),
        ({"kind": "composed", "schedulers": []}, "at least one"),
        ({"kind": "composed", "schedulers": [0.1], "reduction": "max"}, "prod"),
        ({"kind": "linear", "initial_lr": 0.1, "final_lr": 0.1, "num_iters": 2.5}, "whole number"),
    ],
)
def test_a_refusal_names_the_cause(config, message):
    with pytest.raises(mg.MinigradError, match=message):
        schedule.from_config(config)


def test_cosine_can_hold_its_minimum():
    assert rates(schedule.Cosine(0.5, 2, min_lr=0.1, hold=True), 5) == pytest.approx([0.5, 0.3, 0.1, 0.1, 0.1])


def test_warmup_rises_to_the_first_rate_and_then_hands_over():
    warmed = schedule.warmup(schedule.Exponential(0.8, 0.5), 4)
    assert rates(schedule.from_config(warmed.to_config()), 7) == pytest.approx([0.2, 0.4, 0.6, 0.8, 0.8, 0.4, 0.2])
    assert rates(schedule.warmup(3.0, 2), 3) == [1.5, 3, 3]
    assert rates(schedule.warmup(3.0, 1), 2) == rates(schedule.warmup(3.0, 0), 2) == [3, 3]


def test_a_record_is_flat_with_each_child_under_its_number():
    child = Harmonic()
    s = schedule.Sequential([child, schedule.Composed([child, 0.5]), 0.1], [2, 9])
    assert rates(s, 5) == [0.1, 0.05, 0.05, 0.025, 0.05 / 3]
    record = s.to_record()
    assert all(isinstance(item, int | str) for item in record.values())
    steps = {name: item for name, item in record.items() if name.endswith("steps")}
    assert steps == {"steps": 5, "0.steps": 2, "1.steps": 3, "1.0.steps": 3, "1.1.steps": 3, "2.steps": 0}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "sequential"}, "'sequential'.*'composed'"),
        ({"1.kind": "cosine"}, "'cosine'.*'constant'"),
        ({"2.kind": "constant"}, "3 children"),
        ({"version": 2}, "version 2"),
        ({"steps": -1}, "steps"),
        ({"steps": 1.5}, "steps"),
    ],
)
def test_a_record_that_does_not_fit_is_refused(change, message):
    s = schedule.Composed([Harmonic(), 0.5])
    ahead = s.copy()
    ahead.step()
    before = s.to_record()
    with pytest.raises(mg.MinigradError, match=message):
        s.load_record(ahead.to_record() | change)
    assert s.to_record() == before and s.schedulers[0].steps == 0


def test_a_schedule_of_ones_own_has_a_record_and_a_config():
    s = Harmonic(0.6)
    s.step()
    fresh = schedule.from_config(s.to_config())
    fresh.load_bytes(s.to_bytes())
    assert fresh.step() == 0.3
    assert repr(fresh) == "Harmonic(start=0.6)"


def test_a_rate_that_overflows_is_an_error():
    s = schedule.Step(1.0, 1, gamma=10.0)
    s.steps = 400
    with pytest.raises(mg.MinigradError, match="inf at step 400"):
        s.step()
