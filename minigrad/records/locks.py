"""Locks between processes. One lasts until its process ends, however that happens, and no forked child inherits it."""

from contextlib import ExitStack
from pathlib import Path


def try_lock(path: Path, seconds: float = 0, required: bool = False) -> ExitStack | None:
    """Lock the file `path` until the result is closed. None if someone else holds it for longer than `seconds`.

    Some network file systems have no locks. Work goes on there without one, unless it is `required`.
    """
    import filelock  # slow to import

    held = ExitStack()
    try:
        held.enter_context(filelock.FileLock(path, timeout=seconds, thread_local=False))
    except OSError as error:
        if required or isinstance(error, filelock.Timeout):
            return None
    return held
