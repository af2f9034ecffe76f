"""Undoing a function's side effects. A recording that is thrown away must leave no Tensor or advanced count behind."""

import random
from collections.abc import MutableMapping, MutableSet
from typing import Any

import numpy as np


def generator_state(generator: Any) -> Any:
    """Where a generator of NumPy's or of Python's stands."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(legacy=False)


def has_drawn(generator: Any, state: Any) -> bool:
    with np.printoptions(threshold=1000):  # a Mersenne Twister has 624 numbers
        return repr(generator_state(generator)) != repr(state)


def rewind(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if isinstance(generator, random.Random) else generator.set_state)(state)


def refill(container: Any, old: Any) -> None:
    """Give a list, set, dict or array its old contents. Those of an array on the host are bytes."""
    if isinstance(container, MutableMapping):
        for key in container.keys() - old.keys():
            del container[key]
        for key, item in old.items():
            container[key] = item
    elif isinstance(container, MutableSet):
        container.clear()
        container |= set(old)
    elif hasattr(container, "extend"):
        container.clear()
        container.extend(old)
    elif hasattr(container, "dtype") and not container.dtype.hasobject:
        is_bytes = type(old) is bytes
        container[...] = np.frombuffer(old, container.dtype).reshape(container.shape) if is_bytes else old
