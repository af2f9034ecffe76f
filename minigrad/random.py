"""The seeded random stream. Its whole state is a seed and a count of draws, which is what checkpoints hold."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, asarray, xp
from minigrad.errors import ConfigError
from minigrad.ops import random as ops

__all__ = ["State", "generator", "get_state", "normal", "seed", "set_state", "uniform"]

_MASK = 2**64 - 1


class State(NamedTuple):
    """Where the stream stands. Both numbers are in [0, 2⁶⁴)."""

    seed: int
    draws: int


@dataclass
class _Stream:
    state: State
    follow: Callable[[State, int], Any] | None = None  # gives what stands for a key while a program is recorded
    was_set: bool = False


_shared = _Stream(State(secrets.randbits(63), 0))
_private: ContextVar[_Stream] = ContextVar("stream")
_lock = threading.Lock()


def get_state() -> State:
    """Where the stream stands now."""
    return _private.get(_shared).state


def set_state(state: State) -> None:
    """Put the stream back where `get_state` found it."""
    stream = _private.get(_shared)
    stream.state, stream.was_set = State(*map(int, state)), True


def seed(value: int) -> None:
    """Start the stream afresh. It draws the weights of new modules, dropout masks and the order of batches."""
    if not isinstance(value, int | np.integer) or not 0 <= value <= _MASK:
        raise ConfigError(f"A seed is a whole number from 0 to 2**64 - 1, not {value!r}.")
    set_state(State(int(value), 0))


@contextmanager
def replay(state: State) -> Iterator[None]:
    """Inside the block, this thread draws from `state` onwards. The real stream does not move."""
    token = _private.set(_Stream(state, _private.get(_shared).follow))
    try:
        yield
    finally:
        _private.reset(token)


@contextmanager
def followed(follow: Callable[[State, int], Any]) -> Iterator[_Stream]:
    """`replay` from here on, in which `next_key` returns what `follow` makes of the state and the key."""
    token = _private.set(_Stream(get_state(), follow))
    try:
        yield _private.get()
    finally:
        _private.reset(token)


def _mix(bits: int) -> int:
    """The output function of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9 & _MASK
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB & _MASK
    return bits ^ (bits >> 31)


def next_key() -> int:
    """Advance the stream by one draw, and return that draw's 64-bit key."""
    stream = _private.get(_shared)
    with _lock:
        start, draws = stream.state = State(stream.state.seed, stream.state.draws + 1)
    key = _mix((_mix(start) + draws * 0x9E3779B97F4A7C15) & _MASK)
    return key if stream.follow is None else stream.follow(State(start, draws), key)


def generator() -> np.random.Generator:
    """A NumPy generator on the host, seeded by one draw."""
    return np.random.default_rng(next_key())


def uniform(shape: int | tuple[int, ...], like: Array | None = None) -> Array:
    """Numbers in [0, 1), on the device and with the float dtype of `like`."""
    like = _template(like)
    return ops.uniform(like, _sizes(shape), next_key()).astype(like.dtype, copy=False)


def normal(shape: int | tuple[int, ...], like: Array | None = None) -> Array:
    """Standard normal numbers (Box and Muller's transform), on the device and with the float dtype of `like`."""
    like = _template(like)
    radius = np.sqrt(-2 * np.log1p(-ops.uniform(like, _sizes(shape), next_key())))
    angle = 2 * np.pi * ops.uniform(like, _sizes(shape), next_key())
    return (radius * np.cos(angle)).astype(like.dtype, copy=False)


def _sizes(shape: int | tuple[int, ...]) -> tuple[int, ...]:
    return (int(shape),) if isinstance(shape, int | np.integer) else tuple(shape)


def _template(like: Array | None) -> Array:
    if like is None:
        return asarray((), np.float32)
    return xp(like).empty(0, like.dtype if like.dtype.kind == "f" else np.float32)
