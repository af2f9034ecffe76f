"""Reading ahead on a thread."""

import contextvars
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_END = object()


def prefetched(items: Iterator[Any], ahead: int) -> Generator[Any, None, None]:
    """The same items in the same order, made up to `ahead` early. An error arrives where its item would have."""
    context = contextvars.copy_context()  # holds the backend in force

    def advance() -> Any:
        return context.run(lambda: next(items, _END))

    worker = ThreadPoolExecutor(1, thread_name_prefix="minigrad-prefetch")
    try:
        coming = deque(worker.submit(advance) for _ in range(ahead))
        while (item := coming.popleft().result()) is not _END:
            coming.append(worker.submit(advance))
            yield item
    finally:
        worker.shutdown(cancel_futures=True)
