"""Fetching a file whose checksum is known."""

import hashlib
import http.client
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

from minigrad.errors import DataError
from minigrad.records.atomic import atomic_file

TIMEOUT_SECONDS = 20
MAX_BYTES = 256 * 2**20


def download(mirrors: Sequence[str], path: Path, checksum: str) -> None:
    """Fetch `path`'s name from the first mirror that has it with the `checksum`, such as `sha256:44…`.

    The file appears only once it is whole and right.
    """
    failures = []
    for url in (f"{mirror}/{path.name}" for mirror in mirrors):
        try:
            with atomic_file(path) as file:
                _fetch(url, file, checksum)
            return
        except DataError as error:
            failures.append(f"{url}: {error}")
    raise DataError("; ".join(failures))


def _fetch(url: str, file: BinaryIO, checksum: str) -> None:
    algorithm, _, expected = checksum.partition(":")
    digest = hashlib.new(algorithm, usedforsecurity=False)
    columns = "{task.description}", BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            Progress(*columns, console=Console(stderr=True)) as progress,
        ):
            task = progress.add_task(url.rpartition("/")[2], total=response.length)
            while piece := response.read(2**16):
                digest.update(piece)
                file.write(piece)
                progress.advance(task, len(piece))
                if file.tell() > MAX_BYTES:
                    raise OSError("the answer is far larger than the file")
    except (OSError, http.client.HTTPException) as error:
        raise DataError(str(getattr(error, "reason", error))) from error
    if digest.hexdigest() != expected:
        raise DataError(f"the {file.tell():,} bytes that came have the wrong checksum")
