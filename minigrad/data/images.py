"""Images in folders, one folder a class. Needs Pillow."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minigrad.core.arguments import whole_number
from minigrad.errors import ConfigError, DataError, MissingFileError, import_extra
from minigrad.records.atomic import PathLike, as_path
from minigrad.records.files import reading

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
MAX_PIXELS = 80_000_000
SAMPLED = 64  # how many images are looked at to decide between grey and colour


class ImageFolder:
    """The images under `root/CLASS/`, read when asked for: `folder[i]` is a (C, H, W) uint8 image and its label.

    Args:
        root: Holds one folder for each class. The classes are numbered in the order of their names.
        size: Height and width, or one number for both, that each image is resized to. By default the first one's.
        channels: 1 for grey or 3 for colour. By default grey if the images are.
    """

    def __init__(self, root: PathLike, size: int | tuple[int, int] | None = None, channels: int | None = None) -> None:
        if not as_path(root).is_dir():
            raise MissingFileError(f"There is no folder {root}.")
        found = class_folders(as_path(root))
        if not found:
            raise DataError(f"{root} has no folders with images in them. Put each class in its own: {root}/cat/1.png.")
        self.classes = list(found)
        self.paths = [path for paths in found.values() for path in paths]
        self.labels = np.repeat(np.arange(len(found)), [len(paths) for paths in found.values()])

        if channels not in (None, 1, 3):
            raise ConfigError(f"ImageFolder needs channels to be 1 or 3, not {channels!r}.")
        if channels is None:
            sample = self.paths[:: max(1, len(self.paths) // SAMPLED)]
            channels = 1 if all(_is_grey(_open(path, (SAMPLED, SAMPLED))) for path in sample) else 3
        sides = (
            _open(self.paths[0]).size[::-1] if size is None else size if isinstance(size, Sequence) else (size, size)
        )
        self.image_shape = (channels, *(whole_number(self, "size", side) for side in sides))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return read_image(self.paths[index], self.image_shape), int(self.labels[index])


def class_folders(root: Path) -> dict[str, list[Path]]:
    """The images of each folder in `root` that has some, by the folder's name."""
    found: dict[str, list[Path]] = {}
    for folder in root.iterdir():
        if folder.is_dir() and not _hidden(folder.name) and (paths := image_files(folder)):
            found.setdefault(unicodedata.normalize("NFC", folder.name), []).extend(paths)
    return dict(sorted(found.items()))


def image_files(folder: Path) -> list[Path]:
    """The images at any depth in a folder, in order of name, without those that operating systems hide there."""
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and not path.is_dir())
    return sorted(path for path in paths if not any(map(_hidden, path.relative_to(folder).parts)))


def read_image(path: Path, shape: Sequence[int]) -> np.ndarray:
    """An image file as uint8 of shape (C, H, W), turned upright, with white behind what is transparent."""
    channels, height, width = shape
    image = _open(path, (max(height, width),) * 2).convert("L" if channels == 1 else "RGB").resize((width, height))
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _is_grey(image: Any) -> bool:
    return image.mode == "L" or not np.ptp(np.asarray(image), axis=2).any()


def _open(path: Path, enough: tuple[int, int] | None = None) -> Any:
    """A Pillow image in mode L or RGB. A JPEG is decoded at a smaller scale where that still has `enough` pixels."""
    pillow = import_extra("PIL.Image", "images", "Reading images")
    with reading(path, "an image", pillow.DecompressionBombError, ValueError, SyntaxError) as file:
        try:
            image = pillow.open(file)
        except pillow.UnidentifiedImageError as error:
            raise OSError("its format is unknown") from error
        if image.width * image.height > MAX_PIXELS:
            raise DataError(f"{path} has {image.width} × {image.height} pixels, past the limit of {MAX_PIXELS:,}.")
        image.draft(None, enough)
        image = import_extra("PIL.ImageOps", "images", "Reading images").exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which Pillow would clip at 255
        return pillow.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")
