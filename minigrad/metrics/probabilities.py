"""Metrics of a classifier's scores, and not only of the class that it chooses."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, to_numpy, xp
from minigrad.metrics.classification import one_label_each
from minigrad.metrics.labels import Classification
from minigrad.ops.softmax import log_softmax


class Perplexity(Classification):
    """exp(mean of −log p(label)): among how many equally likely tokens the model is, in effect, guessing."""

    name = "perplexity"
    higher_is_better = False

    def _configure_from(self, loss: object) -> None:
        super()._configure_from(loss)
        self._can_concatenate = False

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        rows, library = self._rows(output, target), xp(output)
        scores = log_softmax(_floats(rows.scores), 1) if self.logits else rows.scores
        own = library.take_along_axis(scores, one_label_each(self, rows)[:, None], axis=1)[:, 0].astype(np.float64)
        logs = own if self.logits else library.log(library.maximum(own, np.finfo(np.float64).tiny))
        logs = logs if rows.kept is None else library.where(rows.kept, logs, 0)
        return {"surprise": -logs.sum(), "count": rows.count()}

    def _finish(self, surprise: Array, count: Array) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(surprise / count))


class AUROC(Classification):
    """The area under the ROC curve: the chance that a sample of a class scores above a sample of another.

    With more than two classes, or several labels, it is the mean over those that have samples of both kinds, each
    against the rest. Ranks cannot be summed batch by batch, so this metric keeps the scores of the whole epoch.
    """

    name = "auroc"
    _is_cheap = False

    def reset(self) -> None:
        self._batches: list[Mapping[str, Array]] = []

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        (scores, labels, kept), library = self._rows(output, target), xp(output)
        if labels.ndim == 1:
            labels = labels[:, None] == library.arange(scores.shape[1])
            if scores.shape[1] == 2:  # one class's curve mirrors the other's
                scores, labels = scores[:, 1:] - scores[:, :1] if self.logits else scores[:, 1:], labels[:, 1:]
            elif self.logits:
                scores = log_softmax(scores.astype(np.float64), 1)
        kept = library.ones(len(scores), bool) if kept is None else kept
        return {"scores": scores.copy(), "members": labels, "count": kept}

    def _merge(self, sums: Mapping[str, Any]) -> None:
        if sums:
            self._batches.append(sums)

    def _export(self) -> dict[str, Array]:
        if not self._batches:
            return {}
        whole = {name: np.concatenate([to_numpy(part[name]) for part in self._batches]) for name in self._batches[0]}
        self._batches = [whole]
        return whole

    def _finish(self, scores: Array, members: Array, count: Array) -> float:
        columns = zip(scores[count].T, members[count].T, strict=True)
        areas = [_area(column[member], column[~member]) for column, member in columns if 0 < member.sum() < len(member)]
        return float(np.mean(areas)) if areas and not np.isnan(scores[count]).any() else float("nan")


def _area(inside: Array, outside: Array) -> float:
    """The share of (inside, outside) pairs that are in the right order. A tie counts half."""
    outside = np.sort(outside)
    below, not_above = np.searchsorted(outside, inside, "left"), np.searchsorted(outside, inside, "right")
    return float((below + not_above).sum() / (2 * len(inside) * len(outside)))


def _floats(scores: Array) -> Array:
    return scores if scores.dtype.kind == "f" else scores.astype(np.float64)
