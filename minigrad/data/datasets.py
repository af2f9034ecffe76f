"""The named data sets: the digits, which ship with minigrad, and the two MNISTs, which are found or downloaded."""

import os
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minigrad.data.idx import read_idx
from minigrad.errors import DataError, MissingFileError
from minigrad.records.atomic import PathLike, as_path

SYSTEM_FOLDER = Path("/usr/share/datasets")  # where Debian's dataset-* packages install
FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")


class Dataset(NamedTuple):
    """Two pairs of inputs and labels, each ready for a `Loader`, and the name of each class."""

    train: Any
    test: Any
    classes: list[str]


class IdxSource(NamedTuple):
    """Where to find a data set of four IDX files."""

    name: str
    torchvision_name: str
    classes: tuple[str, ...]
    mirrors: tuple[str, ...]
    checksums: tuple[str, ...]  # of the gzipped FILES
    package: str | None = None


FASHION_MNIST = IdxSource(
    "fashion-mnist",
    "FashionMNIST",
    ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
    ),
    (
        "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",  # its authors publish MD5 sums
        "md5:25c81989df183df01b3e8a0aad5dffbe",
        "md5:bef4ecab320f06d8554ea6380940ec79",
        "md5:bb300cfdad3c16e7a12a480ee83cd310",
    ),
    "dataset-fashion-mnist",
)
MNIST = IdxSource(
    "mnist",
    "MNIST",
    tuple("0123456789"),
    ("https://storage.googleapis.com/cvdf-datasets/mnist", "https://ossci-datasets.s3.amazonaws.com/mnist"),
    (
        "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "sha256:3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "sha256:f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    ),
)


def digits() -> Dataset:
    """1,797 handwritten digits as (N, 1, 8, 8) float32 in [0, 1], of which 360 are held out. Needs no network.

    Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (CC BY 4.0): see digits.txt.
    """
    with resources.files("minigrad.data").joinpath("digits.npz").open("rb") as file, np.load(file) as stored:
        x = stored["images"][:, None].astype(np.float32) / 16
        y, held_out = stored["labels"].astype(np.int64), stored["held_out"]
    kept = np.setdiff1d(np.arange(len(y)), held_out)
    return Dataset((x[kept], y[kept]), (x[held_out], y[held_out]), list("0123456789"))


def fashion_mnist(data_dir: PathLike | None = None) -> Dataset:
    """Zalando's 60,000 + 10,000 pictures of clothes (Xiao, Rasul and Vollgraf), as (N, 1, 28, 28) float32 in [0, 1].

    Looked for in `data_dir`, Debian's folder and the user's cache; else downloaded, to `data_dir` or the cache.
    """
    return _load(FASHION_MNIST, data_dir)


def mnist(data_dir: PathLike | None = None) -> Dataset:
    """LeCun, Cortes and Burges's 60,000 + 10,000 handwritten digits, found and shaped like `fashion_mnist`."""
    return _load(MNIST, data_dir)


def cache_folder() -> Path:
    """Where downloaded data sets are kept."""
    return as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "minigrad" / "datasets"


def _load(source: IdxSource, data_dir: PathLike | None) -> Dataset:
    paths = _locate(source, data_dir)
    classes = list(source.classes)
    return Dataset(_pair(paths[0], paths[1], len(classes)), _pair(paths[2], paths[3], len(classes)), classes)


def _pair(images_path: Path, labels_path: Path, classes: int) -> tuple[np.ndarray, np.ndarray]:
    images, labels = read_idx(images_path), read_idx(labels_path)
    if (
        images.ndim != 3
        or not images.size
        or labels.shape != images.shape[:1]
        or {images.dtype.char, labels.dtype.char} != {"B"}
    ):
        raise DataError(
            f"{images_path} and {labels_path} should hold bytes in the shapes (N, H, W) and (N,), "
            f"but have {images.dtype} in {images.shape} and {labels.dtype} in {labels.shape}."
        )
    if labels.max() >= classes:
        raise DataError(f"{labels_path} has label {labels.max()} at place {labels.argmax()}, but {classes} classes.")
    return np.divide(images[:, None], 255, dtype=np.float32), labels.astype(np.int64)


def _files_in(folder: Path) -> dict[str, Path]:
    """Those of the four files that a folder has, gzipped or not."""
    names = {stem: (stem, f"{stem}.gz", stem.replace("-idx", ".idx")) for stem in FILES}
    return {stem: folder / name for stem in FILES for name in reversed(names[stem]) if (folder / name).is_file()}


def _locate(source: IdxSource, data_dir: PathLike | None) -> list[Path]:
    cache = cache_folder() / source.name
    root = None if data_dir is None else as_path(data_dir)
    given = [root / source.name, root / source.torchvision_name / "raw", root] if root else []
    for folder in [*given, SYSTEM_FOLDER / source.name, cache]:
        found = _files_in(folder)
        if len(found) == len(FILES):
            return list(found.values())
        if found and folder == root:  # never fall back from the user's own files to others
            raise MissingFileError(f"{folder} lacks {', '.join(stem for stem in FILES if stem not in found)}.")
    return _download(source, given[0] if given else cache)


def _download(source: IdxSource, folder: Path) -> list[Path]:
    from minigrad.data.download import download

    try:
        folder.mkdir(parents=True, exist_ok=True)
        for stem, checksum in zip(FILES, source.checksums, strict=True):
            if stem not in _files_in(folder):
                download(source.mirrors, folder / f"{stem}.gz", checksum)
    except (DataError, OSError) as error:
        package = f"run `sudo apt install {source.package}`, or " if source.package else ""
        raise MissingFileError(
            f"{source.name} is not on this machine, and downloading it failed ({error}).\n"
            f"To get it, {package}fetch {', '.join(f'{stem}.gz' for stem in FILES)} from {source.mirrors[0]}/ "
            f"and put them in {folder} or in a folder that you pass as --data-dir. `digits` needs no download."
        ) from error
    return list(_files_in(folder).values())
