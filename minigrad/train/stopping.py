"""Three reasons to stop before the last epoch: no more improvement, a request from another thread, and a signal."""

import math
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from minigrad.core.arguments import whole_number


def best_epoch(history: Sequence[Mapping[str, Any]], metric: str, higher_is_better: bool) -> Mapping[str, Any] | None:
    """The first epoch to reach the best value of a metric. NaN is never best."""
    scored = [
        epoch for epoch in history if isinstance(epoch.get(metric), int | float) and not math.isnan(epoch[metric])
    ]
    return (max if higher_is_better else min)(scored, key=lambda epoch: epoch[metric], default=None)


@dataclass(frozen=True)
class EarlyStopping:
    """Stop once epoch − best epoch ≥ `patience`, but not within the first `warmup` epochs. A tie is no improvement.

    `metric` names an entry of the history, such as "valid_accuracy". The default is "valid_loss", or "loss" where
    there is no validation data. The decision follows from the history alone, so a resumed run decides alike.
    """

    patience: int
    metric: str | None = None
    warmup: int = 0

    def __post_init__(self) -> None:
        whole_number(self, "patience", self.patience)
        whole_number(self, "warmup", self.warmup, least=0)

    def _is_due(self, history: Sequence[Mapping[str, Any]], metric: str, higher_is_better: bool) -> bool:
        best = best_epoch(history, metric, higher_is_better)
        return len(history) > self.warmup and len(history) - (best["epoch"] if best else 0) >= self.patience


class Interrupter:
    """Lets any thread stop a `fit`: it finishes its step, saves a checkpoint, clears the request and returns."""

    def __init__(self) -> None:
        self.requested = False

    def stop(self) -> None:
        """Ask the run to stop."""
        self.requested = True


class DeferredSignals:
    """Defers Ctrl-C and SIGTERM until the run has been saved. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.received = 0
        self._handlers: dict[int, Any] = {}

    @contextmanager
    def deferred(self) -> Iterator[None]:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._receive)
        try:
            yield
        finally:
            for handled, handler in self._handlers.items():
                signal.signal(handled, handler)

    def _receive(self, number: int, _frame: object) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number

    def deliver(self, number: int) -> None:
        """Act on a deferred signal, so that a script does not go on as if training had finished."""
        handler = self._handlers.get(number)
        if callable(handler) and handler is not signal.default_int_handler:
            handler(number, None)
        elif number != signal.SIGINT or not (hasattr(sys, "ps1") or "ipykernel" in sys.modules):
            raise SystemExit(128 + number)
