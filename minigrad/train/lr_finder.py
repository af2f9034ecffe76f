"""Leslie Smith's range test: raise the learning rate step by step, and see where the loss falls and where it climbs."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from minigrad.errors import DataError
from minigrad.train.batches import batches_of, count_rows
from minigrad.train.step.divergence import DivergenceError
from minigrad.train.step.updater import Updater

SMOOTHING = 0.9
LARGEST_RISE = 3  # how far the loss may rise above its least, in multiples of its size at the start


class RateSearch(NamedTuple):
    """What `Learner.find_lr` saw."""

    suggestion: float  # a tenth of the rate at which the smoothed loss was least
    rates: list[float]
    losses: list[float]  # smoothed by a moving average

    def __repr__(self) -> str:
        return f"RateSearch(suggestion={self.suggestion:.2g}, after {len(self.rates)} steps)"


def search(updater: Updater, source: Iterable[Any], start: float, end: float, steps: int) -> RateSearch:
    """Train at rates that grow geometrically, until the loss blows up."""
    rates: list[float] = []
    losses: list[float] = []
    batches, average = _endless(source, updater), 0.0
    for rate in np.geomspace(start, end, steps).tolist():
        try:
            with np.errstate(all="ignore"):
                loss = _update(updater, batches, rate)
        except DivergenceError:
            if not rates:
                raise
            break
        average = SMOOTHING * average + (1 - SMOOTHING) * loss
        rates.append(rate)
        losses.append(average / (1 - SMOOTHING ** len(rates)))
        if losses[-1] > min(losses) + LARGEST_RISE * abs(losses[0]):
            break
    skipped = len(losses) // 10  # skip the first tenth, whose averages are over too few batches
    return RateSearch(rates[skipped + int(np.argmin(losses[skipped:]))] / 10, rates, losses)


def _update(updater: Updater, batches: Iterator[Any], rate: float) -> float:
    updater.optimizer.lr = rate
    while not updater.full:
        batch = next(batches)
        updater.add(batch, count_rows(batch))
    grads, loss = updater.gradients()
    updater.apply(grads)
    updater.check_errors()
    return float(loss)


def _endless(source: Iterable[Any], updater: Updater) -> Iterator[Any]:
    for epoch in count():
        rows = 0
        for batch in batches_of(source, updater.group, epoch):
            rows += count_rows(batch)
            yield batch
        if not updater.group.any(rows > 0):
            raise DataError("The data ran out before the search was over. Pass a Loader or a list of batches.")
