"""The one flag: which backend is in force."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from minigrad.backend import cpu, cuda
from minigrad.errors import ConfigError

NAMES = ("numpy", "cpu", "cuda", "gpu", "auto")

default: str | None = None  # read from the environment at first use, so that importing never fails
override: ContextVar[str | None] = ContextVar("backend", default=None)


def resolve(name: str) -> str:
    """Turn any spelling into `numpy`, `cpu` or `cuda`, and check that it can run here."""
    spelled = name.strip().lower() if isinstance(name, str) else name
    if spelled not in NAMES:
        raise ConfigError(f"There is no backend {name!r}. Choose one of: {', '.join(NAMES)}.")
    if spelled == "auto" and not cuda.is_usable():
        return cpu.or_numpy()
    if spelled in ("cuda", "gpu", "auto"):
        cuda.require()
        return "cuda"
    if spelled == "cpu":
        cpu.require()
    return spelled


def get_backend() -> str:
    """The backend in force: `numpy`, `cpu` or `cuda`."""
    global default
    name = override.get() or default
    if name is None:
        chosen = os.environ.get("MINIGRAD_BACKEND")
        name = default = resolve(chosen) if chosen else cpu.or_numpy()
    return name


def set_backend(name: str) -> None:
    """Choose where new modules go and which ops run on host arrays. `model.to` moves an existing model."""
    global default
    if override.get() is None:
        default = resolve(name)
    else:
        override.set(resolve(name))


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """`set_backend` for the length of a `with` block, in this thread alone."""
    token = override.set(resolve(name))
    try:
        yield
    finally:
        override.reset(token)
