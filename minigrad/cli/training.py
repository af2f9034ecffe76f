"""`minigrad train`: read the data, build the network, fit it, and leave a directory that can predict."""

import argparse
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import minigrad
from minigrad import checkpoint, metrics, optim, random, schedule
from minigrad import train as loop
from minigrad.backend.arrays import to_numpy
from minigrad.backend.choice import get_backend
from minigrad.cli import networks, run_directory, settings
from minigrad.cli.datasets.problem import TrainingProblem, load_problem
from minigrad.cli.options import print_json, print_notes
from minigrad.cli.scoring import BATCH_SIZE, baseline, format_scores, loss_for, score
from minigrad.data.augment import RandomFlip, RandomShift
from minigrad.data.targets import output_count
from minigrad.errors import ConfigError, ShapeError, StateError
from minigrad.records.atomic import atomic_file
from minigrad.train.distributed import default_group
from minigrad.train.run import reader, replaced
from minigrad.train.run.checkpoints import load_weights
from minigrad.train.run.directory import RunFiles, claim
from minigrad.viz.plots.film import Film
from minigrad.viz.plots.movies import check_film_file

SNAPSHOTS = 12  # after the one at the start; they are for the slider of `minigrad report`
LARGEST_SNAPSHOT = 5_000_000  # parameters


@dataclass
class Setup(RunFiles):
    """What a training starts from. As a callback, it writes the model's files while the Learner holds the lock."""

    problem: TrainingProblem
    network: networks.Network
    config: dict[str, Any]
    example: np.ndarray
    keeps_best: bool  # and not the last epoch
    finished: bool = False  # the run had its final weights before this command

    def files(self, directory: Path) -> tuple[list[Path], list[Path]]:
        names, code = (run_directory.CONFIG, run_directory.WEIGHTS, run_directory.EXAMPLE), run_directory.CODE
        sources = {directory / code / name for name in self.network.code}
        if (directory / run_directory.CONFIG).exists():
            sources.update(directory.glob(f"{code}/**/*.py"))
        return [directory / name for name in names], sorted(sources)

    def on_start(self, progress: loop.Progress) -> None:
        if progress.rank == 0 and progress.directory:
            run_directory.write_description(progress.directory, self.config, self.example, self.network.code)

    def on_end(self, progress: loop.Progress) -> None:
        if progress.rank == 0 and progress.directory and progress.status in ("finished", "stopped early"):
            self._add_cells_to_mistakes(progress.directory)
            if self.finished and run_directory.load_finished(progress.directory, progress.model):
                return
            if self.keeps_best:
                load_weights(progress.directory, progress.model, "best")
            checkpoint.save(progress.directory / run_directory.WEIGHTS, progress.model)

    def _add_cells_to_mistakes(self, directory: Path) -> None:
        """The Learner saw a table only as encoded numbers, which tell a reader nothing."""
        if self.problem.held_out_rows and (found := reader.read_mistakes(directory / reader.MISTAKES)):
            found |= self.problem.held_out_rows.as_written(found["row"])
            with atomic_file(directory / reader.MISTAKES) as file:
                np.savez_compressed(file, **found)  # type: ignore[arg-type]


def train(args: argparse.Namespace) -> None:
    """Run the command. Under MPI every rank does, and rank 0 alone prints and writes."""
    started, group = time.perf_counter(), default_group()
    with group.abort_on_error():
        if args.film is not None and group.rank == 0:
            check_film_file(args.film)
        name = group.broadcast_json(str(settings.given_directory(args) or ""))
        if name and group.rank == 0 and (Path(name) / replaced.MOVING).exists():
            claim(Path(name)).close()  # which makes the run whole again, before its settings are read
        setup = _prepare(args, Path(name) if group.broadcast_json(name) else None)
        if not name:  # only now, so that bad input leaves no folder behind
            name = group.broadcast_json("" if group.rank else str(settings.new_directory(args)))
        directory = Path(name)
        setup.finished = group.broadcast_json(args.resume and not group.rank and _has_finished(directory, setup))
    if group.rank == 0:
        print_notes(setup.problem.notes)
    # The film is saved only after the model, so that a failure to write it cannot lose the model.
    film = Film(input_shape=setup.example.shape[1:]) if args.film is not None and group.rank == 0 else None
    if not setup.finished or args.film is not None:
        if group.rank == 0:
            _announce(args, setup, group.size)
        _fit(args, setup, directory, film)
    if group.rank == 0:
        _report(args, setup, directory, film, started)


def _has_finished(directory: Path, setup: Setup) -> bool:
    """Whether a resumed run has its final weights, which are then loaded. Nothing may take their place."""
    if not (directory / run_directory.WEIGHTS).exists():
        return False
    with claim(directory):
        if finished := run_directory.load_finished(directory, setup.network.model):
            run_directory.write_description(directory, setup.config, setup.example, setup.network.code)
            replaced.discard(directory)
            print(f"The run in {directory} has finished already.")
    return finished


def _prepare(args: argparse.Namespace, directory: Path | None) -> Setup:
    resumed = directory if directory and args.resume and (directory / run_directory.CONFIG).exists() else None
    saved = run_directory.read_config(resumed) if resumed else None
    typed_model = args.model
    settings.apply_defaults(args, saved["settings"] if saved else None)
    # A resumed run keeps the code that it began with.
    model = saved["settings"]["model"] if saved else args.model
    folder = resumed / run_directory.CODE if resumed else Path()
    random.seed(args.seed)

    problem = load_problem(args)
    settings.choose_epochs_and_batch_size(args, problem.train.rows)
    config = {
        "minigrad": minigrad.__version__,
        "data": {
            "name": Path(args.data).absolute().name,
            "train": problem.train.rows,
            "held_out": problem.held_out.rows,
        },
        "settings": settings.to_save(args),
        "inputs": problem.inputs,
        "target": problem.target,
    }
    if saved and not _same_data(saved, config):
        raise StateError(f"{args.data} is not the data that the run in {directory} began with, so it cannot go on.")

    shape, outputs = run_directory.input_shape(problem.inputs), output_count(problem.target)
    if args.augment and len(shape) != 3:
        raise ConfigError(f"--augment changes images, but a sample of {args.data} has shape {shape}.")
    network = networks.build(model, shape, outputs, folder)
    if directory is not None and default_group().rank == 0:
        if saved is not None:
            problem.notes.extend(_edited_since(typed_model, network.code))
        elif not args.overwrite:
            run_directory.refuse_to_replace(directory, network.code, args.resume)
        else:
            stale = filter(Path.exists, (directory / "model.onnx", directory / "report.html"))
            problem.notes.extend(f"{path} is left from the run that this one replaces." for path in stale)
    example = to_numpy(next(iter(problem.held_out.loader(run_directory.EXAMPLE_ROWS, seed=0, prefetch=0)))[0])
    if (found := getattr(network.try_on(example), "shape", None)) != (len(example), outputs):
        raise ShapeError(f"{model} must give shape {(len(example), outputs)} for inputs {example.shape}, not {found}.")
    # A test set that came with the data must not choose the weights that it then scores.
    return Setup(problem, network, config, example, keeps_best=bool(problem.own_split or args.patience))


def _edited_since(model: str | None, code: dict[str, bytes]) -> list[str]:
    """A note for each of the user's files that differs from the resumed run's copy."""
    folder = Path((model or "").rpartition(":")[0]).expanduser().parent
    edited = [name for name in code if (folder / name).is_file() and (folder / name).read_bytes() != code[name]]
    return [f"{folder / name} has changed, but the run goes on with the copy that it began with." for name in edited]


def _same_data(saved: dict[str, Any], config: dict[str, Any]) -> bool:
    same_size = all(saved["data"][part] == config["data"][part] for part in ("train", "held_out"))
    return same_size and saved["inputs"] == config["inputs"] and saved["target"] == config["target"]


def _announce(args: argparse.Namespace, setup: Setup, ranks: int) -> None:
    problem = setup.problem
    print(f"{args.data}: {problem.train.rows:,} samples to train on, {problem.held_out.rows:,} held out.")
    for line in problem.description:
        print(line)
    size = sum(parameter.size for parameter in setup.network.model.parameters().values())
    where = f"the {get_backend()} backend" + (f" in {ranks} processes" if ranks > 1 else "")
    print(f"Training {args.model} ({size:,} parameters) on {where}, in batches of {args.batch_size}.", flush=True)


def _fit(args: argparse.Namespace, setup: Setup, directory: Path, film: Film | None) -> None:
    problem, classes = setup.problem, setup.problem.target.get("classes")
    changes = {"flip": RandomFlip(), "shift": RandomShift(max(1, setup.example.shape[-1] // 12))}
    batches = problem.train.loader(args.batch_size, shuffle=True, augment=[changes[name] for name in args.augment])
    steps = args.epochs * len(batches)
    learner = loop.Learner(
        setup.network.model,
        loss_for(problem.target),
        optim.Adam(lr=schedule.Cosine(args.lr, num_iters=steps)),
        metrics=[metrics.Accuracy() if classes else metrics.R2()],
        directory=directory,
    )
    callbacks = [setup, *([film] if film else []), *([loop.TensorBoard()] if args.tensorboard else [])]
    if sum(parameter.size for parameter in learner.model.parameters().values()) <= LARGEST_SNAPSHOT:
        callbacks.append(loop.Snapshots(every=math.ceil(steps / SNAPSHOTS)))
    about = {"data": setup.config["data"]["name"], "model": networks.short_name(args.model), "seed": args.seed}
    about |= {"classes": classes} if classes else {f"target_{name}": problem.target[name] for name in ("mean", "std")}
    learner.fit(
        batches,
        problem.held_out.loader(BATCH_SIZE),
        args.epochs,
        args.resume,
        overwrite=args.overwrite,
        early_stopping=loop.EarlyStopping(args.patience) if args.patience else None,
        checkpoints=loop.Checkpoints(every_seconds=args.checkpoint_every),
        callbacks=callbacks,
        about=about,
    )


def _report(args: argparse.Namespace, setup: Setup, directory: Path, film: Film | None, started: float) -> None:
    problem = setup.problem
    scores = score(setup.network.model, problem.held_out, problem.target)
    chosen = "of the epoch with the lowest held-out loss" if setup.keeps_best else "of the last epoch"
    answer, trivial = baseline(problem.train, problem.held_out, problem.target)
    print(f"Held out: {format_scores(scores)}.\nBaseline, {answer}: {format_scores(trivial)}.")
    print(f"The model {chosen} is in {directory}.")
    seconds = round(time.perf_counter() - started, 3)
    if film is not None:
        film.save(args.film)
        print(f"The film is in {args.film}.")
    if args.json:
        epochs = sum(record["kind"] == "epoch" for record in reader.read_log(directory))
        facts = {"task": problem.target["task"], "epochs": epochs, "directory": str(directory)}
        print_json({**scores, "baseline": trivial, "seconds": seconds, "backend": get_backend(), **facts})
