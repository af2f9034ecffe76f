"""The benchmarks run and report. Nothing here depends on how long anything took."""

import json
import shutil

import numpy as np
import pytest

from bench import contest, large, with_minigrad
from bench.__main__ import main
from bench.functions import FUNCTIONS
from bench.hot_ops import HOT_OPS
from bench.workloads import STEPS, SWEEP

BRIEFLY = ["--rounds", "1", "--seconds", "0.01"]


def test_a_run_is_written_drawn_and_compared(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    results, chart = tmp_path / "run.json", tmp_path / "run.png"
    command = ["steps", "tiny", "--backend", "numpy", *BRIEFLY, "--peers"]
    assert main([*command, "--json", str(results), "--chart", str(chart)]) == 0
    assert json.loads(results.read_text())["seconds"]["tiny"].keys() == {"numpy"}
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert main([*command, "--compare", str(results)]) == 0
    assert "earlier / now" in capsys.readouterr().out


def test_an_op_gets_a_rate_and_an_absent_peer_a_note(monkeypatch, capsys):
    monkeypatch.setitem(contest.CONTESTANTS, "torch", ("absent", "eager"))
    assert main(["ops", "relu forward", *BRIEFLY]) == 0
    shown = capsys.readouterr().out
    assert "GB/s" in shown
    assert "torch was skipped" in shown


def test_a_function_is_timed_with_its_first_call(capsys):
    assert main(["functions", "rosenbrock", "--backend", "numpy", *BRIEFLY, "--peers"]) == 0
    assert "the first call of rosenbrock" in capsys.readouterr().out


def test_another_checkout_runs_its_own_code_on_the_cases_that_it_has(tmp_path, capsys):
    shutil.copytree(contest.ROOT / "bench", tmp_path / "bench", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in ("minigrad", "kernels"):
        shutil.copytree(contest.ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.nb?", "*.npz"))
    with (tmp_path / "bench" / "functions.py").open("a") as file:
        file.write("del FUNCTIONS['pendulum']\n")
    with (tmp_path / "minigrad" / "__init__.py").open("a") as file:
        file.write(
            "import atexit, pathlib\natexit.register(lambda: pathlib.Path('backend').write_text(get_backend()))\n"
        )
    options = ["--backend", "numpy", "--beside", str(tmp_path), *BRIEFLY, "--peers"]
    assert main(["functions", "rosenbrock", "pendulum", *options]) == 0
    shown = capsys.readouterr().out
    assert "beside / numpy" in shown and "pendulum was skipped" in shown
    assert (tmp_path / "backend").read_text() == "numpy"
    assert main(["functions", "pendulum", *options]) == 2
    assert "has none of these cases" in capsys.readouterr().err


@pytest.mark.peers
def test_the_peers_agree_on_a_function():
    pytest.importorskip("jax")
    with contest.started(["numpy", "torch", "jax"], []) as contestants:
        assert contest.race("per_sample", contestants, 0, 0).keys() == {"numpy", "torch", "jax"}


@pytest.mark.peers
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_three_engines_give_the_same_gradients(name):
    jax, _ = pytest.importorskip("jax"), pytest.importorskip("torch")
    from bench import with_jax, with_torch

    work = with_minigrad.function(name)
    work()
    replayed, was_x64 = work(), jax.config.jax_enable_x64
    try:
        for peer in (with_torch, with_jax):
            with jax.disable_jit(name == "pendulum"):  # XLA needs minutes to compile its unrolled loop
                gradients = peer.function(name)()
            for ours, theirs in zip(replayed, map(peer.to_numpy, gradients), strict=True):
                scale = abs(theirs).max()
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * scale, err_msg=peer.__name__, strict=True)
    finally:
        jax.config.update("jax_enable_x64", was_x64)


def test_contestants_that_disagree_are_not_timed():
    class Liar:
        def __init__(self, name, loss):
            self.name, self.ask = name, lambda method, *args: [loss] if method == "prepare" else pytest.fail("timed")

    with pytest.raises(contest.BenchError, match="disagree on tiny"):
        contest.race("tiny", [Liar("cpu", 2.3), Liar("torch", 2.4)], 1, 0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["steps", "nothing"], "No case matches"),
        (["steps", "--json", "no/such/folder.json"], "folder does not exist"),
        (["steps", "--compare", "README.md"], "not a file that --json wrote"),
        (["footprint", "nothing"], "no part 'nothing'"),
    ],
)
def test_bad_arguments_are_refused_before_any_timing(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


@pytest.mark.peers
@pytest.mark.parametrize("name", [*STEPS, *(name for name in SWEEP if "1000" not in name)])
def test_pytorch_computes_the_same_losses(name):
    pytest.importorskip("torch")
    from bench import with_torch

    weights = with_minigrad.starting_weights(name)
    ours, theirs = (library.training_step(name, weights) for library in (with_minigrad, with_torch))
    for _ in range(2):
        assert ours() == pytest.approx(theirs(), rel=contest.TOLERANCE)


@pytest.mark.peers
def test_the_peers_agree_on_every_op_and_jax_on_a_step(capsys):
    pytest.importorskip("jax")
    assert main(["steps", "tiny", *BRIEFLY, "--peers", "jax"]) == 0
    assert "skipped" not in capsys.readouterr().out
    with contest.started(["cpu", "torch"], []) as contestants:
        for name in HOT_OPS:
            assert contest.race(name, contestants, 0, 0).keys() == {"cpu", "torch"}


@pytest.mark.peers
def test_the_large_suite_reports_both_precisions_and_the_rate_of_products(monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.setattr(large, "LARGE", {"tiny": STEPS["tiny"]})
    monkeypatch.setattr(large, "PRODUCT", 64)
    monkeypatch.setattr(large, "describe", lambda: {"bfloat16_products": "native"})
    assert main(["large", "--rounds", "1"]) == 0
    shown = capsys.readouterr().out
    assert "torch / ours" in shown and "torch-autocast / ours" in shown and "NumPy" in shown
