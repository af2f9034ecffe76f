"""Reading ahead on a thread."""

import contextvars
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

_END = object()


def prefetched(items: Iterator[Any], ahead: int) -> Generator[Any, None, None]:
    """The same items in the same order, computed up to `ahead` in advance. An error is raised in its turn."""
    context = contextvars.copy_context()  # holds the current backend
    advance = partial(next, items, _END)
    worker = ThreadPoolExecutor(1, thread_name_prefix="minigrad-prefetch")
    try:
        pending = deque(worker.submit(context.run, advance) for _ in range(ahead))
        while (item := pending.popleft().result()) is not _END:
            pending.append(worker.submit(context.run, advance))
            yield item
    finally:
        worker.shutdown(cancel_futures=True)
