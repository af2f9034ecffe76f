"""What the ranks of tests/train/test_mpi.py run: `python mpi_jobs.py JOB FOLDER`."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import minigrad as mg
from minigrad import data, losses, metrics, nn, optim, train
from minigrad.train.run.directory import as_json
from tests.train.problems import At, MeanScore, blobs, learner, loader, mlp, noisy_run, untimed


def plain_runs(folder):
    """Runs that any number of ranks must do alike. 49 rows in batches of 8 leave a rank with no row of the last."""
    results = {}
    x, y = blobs(49)
    y[::5] = -100
    for name, accumulate, reduction in [("loader", 1, "mean"), ("list", 3, "mean"), ("sum", 2, "sum")]:
        mg.seed(train.rank())  # rank 0's weights and shuffling must win
        model = nn.Sequential(nn.Frozen(nn.Linear(5, 5)), nn.LR(mlp(), 0.5))
        measured = [metrics.Accuracy(), metrics.FBeta(), metrics.AUROC(), metrics.ConfusionMatrix(), MeanScore()]
        loss = losses.CrossEntropy([1, 2, 0.5], reduction=reduction)
        run = mg.Learner(model, loss, optim.Adam(lr=0.02, clip_global_norm=1), measured, folder / name, accumulate)
        batches = list(data.Loader((x, y), 8)) if name == "list" else data.Loader((x, y), 8, shuffle=True)
        history = run.fit(batches, loader(21, seed=2), epochs=3, progress=name == "loader").history
        run.restore("best")
        results[name] = {"weights": model.state_dict(), "history": untimed(history), "scores": run.evaluate(loader(9))}

    mg.seed(0)
    run = learner()
    run.step(*(array[train.rank() :: train.ranks()] for array in blobs(9)))
    results["step"] = {"weights": run.model.state_dict(), "rates": run.find_lr(loader(), steps=5).losses}

    normed = learner(nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 3)))
    normed.fit(loader(49, 11), progress=False)
    results["statistics"] = {"mean": normed.model.state_dict()["0.running_mean"]}
    return results


def alike(folder):
    results = plain_runs(folder)
    x, y = blobs(8)
    x[7, 0] = np.nan  # in rank 1's slice
    try:
        learner().fit([(x, y)], progress=False)
    except train.DivergenceError as error:
        results["diverged"] = str(error)
    results["noisy"] = noisy_run(None)[0].state_dict()
    results["threads"] = mg.get_num_threads()
    (folder / f"rank{train.rank()}.json").write_text(json.dumps(as_json(results)))


def failing(folder, action):
    trouble = At(8, lambda progress: progress.rank == 1 and action())
    noisy_run(folder, resume=True, checkpoints=train.Checkpoints(every_steps=1), callbacks=[trouble])


def raises(folder):
    failing(folder, lambda: 1 / 0)


def killed(folder):
    failing(folder, lambda: os.kill(os.getpid(), signal.SIGKILL))


def terminated(folder):
    failing(folder, lambda: os.kill(os.getpid(), signal.SIGTERM))


def resumed(folder):
    """Finish each of the runs that failed, and one that never did."""
    for run in [*sorted(folder.iterdir()), folder / "unbroken"]:
        noisy_run(run, seed=5 * (run.name != "unbroken"), resume=True)


def leaves(folder):
    if os.environ["PMI_RANK"] == "1":  # before this rank has started MPI
        raise FileNotFoundError("no data on this machine")
    print("alone", learner().evaluate(loader())["accuracy"])
    learner().fit(loader())


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
