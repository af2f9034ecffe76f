"""The files that make a run directory usable by itself, beside those that the Learner writes.

    model.json   the format's version, the network's name, how inputs and targets are encoded, and the settings
    model.h5     the weights, once training has finished
    example.npy  a few encoded inputs
    code/        the user's file and its neighbours, for `--model file.py:function`

The format is permanent: a new version adds a reader and removes none.
"""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigrad import checkpoint, random
from minigrad.cli import networks
from minigrad.cli.options import print_notes
from minigrad.core.module import Module
from minigrad.data.tables.features import width
from minigrad.data.targets import output_count
from minigrad.errors import FileError, MissingFileError
from minigrad.records.atomic import PathLike, as_path, atomic_file, replace, write_atomic
from minigrad.records.files import reading
from minigrad.train.run import reader, replaced

FORMAT, VERSION = "minigrad-model", 1
CONFIG, WEIGHTS, EXAMPLE, CODE = "model.json", "model.h5", "example.npy", "code"
EXAMPLE_ROWS = 8


class TrainedModel(NamedTuple):
    """A trained model with all that is needed to use it."""

    model: Module
    example: np.ndarray  # up to 8 rows, as the model takes them
    classes: list[str] | None  # None for a regression
    config: dict[str, Any]


def with_checksum(config: dict[str, Any]) -> dict[str, Any]:
    """`config` with its format, its version and a checksum."""
    tagged = {"format": FORMAT, "version": VERSION, **config}
    return tagged | {"checksum": _checksum(tagged)}


def _checksum(config: dict[str, Any]) -> str:
    """Of the content, so that other line ends or indentation do no harm."""
    content = {key: value for key, value in config.items() if key != "checksum"}
    return f"{zlib.crc32(json.dumps(content, sort_keys=True).encode()):08x}"


def input_shape(inputs: dict[str, Any]) -> tuple[int, ...]:
    """The shape of one sample as the model takes it."""
    return (sum(map(width, inputs["columns"])),) if inputs["kind"] == "table" else tuple(inputs["shape"])


def refuse_to_replace(directory: Path, code: dict[str, bytes], resume: bool) -> None:
    """Raise if a new run would replace a file that does not belong to a run, such as an imported model.h5."""
    if (directory / reader.SETTINGS).exists():  # the Learner refuses a run, or resumes one that was killed at its start
        needed = [directory / WEIGHTS] if resume else []
        if resume and reader.step_files(directory / reader.CHECKPOINTS):
            print_notes([f"{directory} has no {CONFIG}, so the data and the options cannot be checked against it."])
    else:
        needed = [directory / name for name in (WEIGHTS, CONFIG, EXAMPLE)]
        copies = {directory / CODE / name: source for name, source in code.items()}
        if not replaced.waiting(directory):  # else they are of a run that --overwrite has set aside
            needed += [path for path, source in copies.items() if path.is_file() and path.read_bytes() != source]
    for path in filter(Path.exists, needed):
        raise FileError(f"{path} exists, and training would replace it. Choose another --out, or pass --overwrite.")


def write_description(directory: Path, config: dict[str, Any], example: np.ndarray, code: dict[str, bytes]) -> None:
    """Write all but the weights, at the start of training."""
    for name, source in code.items():
        (directory / CODE / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomic(directory / CODE / name, source)
    with atomic_file(directory / EXAMPLE) as file:
        np.save(file, example[:EXAMPLE_ROWS])
    write_atomic(
        directory / CONFIG,
        json.dumps(with_checksum(config), indent=1, ensure_ascii=False).encode(errors="backslashreplace") + b"\n",
    )


def load_finished(directory: Path, model: Module) -> bool:
    """Load the final weights, if the run has them. Damaged ones are renamed, in case they can be repaired."""
    try:
        checkpoint.load(directory / WEIGHTS, model)
    except MissingFileError:
        return False
    except FileError as error:
        if not reader.step_files(directory / reader.CHECKPOINTS):
            raise
        replace(directory / WEIGHTS, (directory / WEIGHTS).with_suffix(".unreadable"))
        print_notes([f"{error} It is made again from the checkpoints."])
        return False
    return True


def _overwritten(directory: Path) -> str:
    """For a run that cannot be used: where the one before it is."""
    if (directory / replaced.MOVING).exists():
        return " An --overwrite was killed as it began: `minigrad train --resume` brings the run back."
    return "".join(f" The run that it was to replace is whole, in {path}." for path in replaced.waiting(directory))


def read_config(directory: PathLike) -> dict[str, Any]:
    """The checked contents of a run's model.json."""
    path = as_path(directory) / CONFIG
    if not path.is_file():
        cause = f"it has no {CONFIG}" if path.parent.is_dir() else "there is no such folder"
        raise MissingFileError(
            f"{directory} is not a run of `minigrad train --out DIR`: {cause}.{_overwritten(path.parent)}"
        )
    with reading(path, "a run's description", ValueError, RecursionError) as file:
        config = json.load(file)
    if not isinstance(config, dict) or config.get("format") != FORMAT:
        raise FileError(f"{path} was not written by `minigrad train`.")
    if config.get("version") != VERSION:
        raise FileError(f"{path} has version {config.get('version')!r}, but this minigrad reads {VERSION}. Upgrade it.")
    if config.get("checksum") != _checksum(config):
        raise FileError(f"{path} is damaged or was edited: its checksum does not match.")
    return config


def load_run(directory: PathLike) -> TrainedModel:
    """Rebuild a run's model, with its weights, on the backend in force. Runs the code in `code/`, if there is any."""
    config, folder = read_config(directory), as_path(directory)
    with random.replay(random.get_state()):  # the weights that it draws are replaced at once
        shape, outputs = input_shape(config["inputs"]), output_count(config["target"])
        model = networks.build(config["settings"]["model"], shape, outputs, folder / CODE).model
    checkpoint.load(weights_of(folder), model)
    with reading(folder / EXAMPLE, "an array", ValueError, EOFError) as file:
        example = np.load(file)
    return TrainedModel(model, example, config["target"].get("classes"), config)


def weights_of(folder: Path) -> Path:
    """The file of a run's final weights, or else its last checkpoint."""
    if (folder / WEIGHTS).exists():
        return folder / WEIGHTS
    latest = reader.read_run(folder).last_checkpoint if (folder / reader.SETTINGS).exists() else None
    is_ours = (folder / CONFIG).exists()  # and not a Learner's, which never gets final weights
    if latest is None:
        remedy = " Finish it with `minigrad train --resume`." if is_ours else ""
        raise MissingFileError(f"{folder} has no {WEIGHTS} and no checkpoint.{remedy}{_overwritten(folder)}")
    if is_ours:
        note = f"The training in {folder} has not finished: these are the weights of {latest.name}."
        print_notes([note + _overwritten(folder)])
    return latest
