"""Metrics that count a classifier's right and wrong answers."""

from typing import Any, Literal

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.core.arguments import real_number, whole_number
from minigrad.errors import ConfigError, ShapeError
from minigrad.metrics.labels import Classification, ScoreRows

Average = Literal["macro", "micro", "binary"] | None


class Accuracy(Classification):
    """The share of samples whose highest score is at the right class. With `multilabel`, all answers must be right."""

    name = "accuracy"

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        rows = self._rows(output, target)
        return {"right": rows.count(self._right(rows)), "count": rows.count()}

    def _right(self, rows: ScoreRows) -> Array:
        if rows.labels.ndim == 2:
            return ((rows.scores > self._threshold) == rows.labels).all(axis=1)
        return rows.scores.argmax(1) == rows.labels

    def _finish(self, right: Array, count: Array) -> float:
        return float(right / count)


class TopKAccuracy(Accuracy):
    """The share of samples whose class is among the `k` highest scores. Of equal scores, the first ranks higher."""

    def __init__(self, k: int = 5, **options: Any) -> None:
        self.k = whole_number(self, "k", k)
        self.name = f"top_{k}_accuracy"
        super().__init__(**options)

    def _right(self, rows: ScoreRows) -> Array:
        scores, labels, library = rows.scores, one_label_each(self, rows)[:, None], xp(rows.scores)
        own = library.take_along_axis(scores, labels, axis=1)
        ahead = ~(scores <= own) | ((scores == own) & (library.arange(scores.shape[1]) < labels))
        return ahead.sum(axis=1) < self.k


class HammingScore(Classification):
    """The share of single yes-or-no answers that are right, where each sample has several labels."""

    name = "hamming_score"

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"multilabel": True, **options})

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        rows = self._rows(output, target)
        if rows.labels.ndim == 1:
            return {"right": rows.count(rows.scores.argmax(1) == rows.labels), "count": rows.count()}
        return {"right": ((rows.scores > self._threshold) == rows.labels).sum(), "count": rows.labels.size}

    def _finish(self, right: Array, count: Array) -> float:
        return float(right / count)


class ConfusionMatrix(Classification):
    """A (C, C) array of counts: row i, column j holds the samples of class i that were taken for class j."""

    name = "confusion_matrix"

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        rows = self._rows(output, target)
        classes = rows.scores.shape[1]
        cells = one_label_each(self, rows) * classes + rows.scores.argmax(1)
        return {"count": _histogram(cells, rows.kept, classes * classes).reshape(classes, classes)}

    def _finish(self, count: Array) -> Array:
        return count.astype(np.int64)


class _FromCounts(Classification):
    """A ratio of three counts for each class: `hits` (TP), `called` (TP + FP) and `actual` (TP + FN).

    `average` is "macro" (the mean over the classes that occur or are predicted), "micro" (the ratio of the summed
    counts), "binary" (class 1 of two) or None (an array with each class's value). 0 / 0 counts as 0.
    """

    def __init__(self, average: Average = "macro", **options: Any) -> None:
        if average not in ("macro", "micro", "binary", None):
            raise ConfigError(f"{type(self).__name__} averages by 'macro', 'micro', 'binary' or None, not {average!r}.")
        self.average = average
        if average != "macro":
            self.name = f"{self.name}_{average or 'by_class'}"
        super().__init__(**options)

    def _denominator(self, called: Array, actual: Array) -> Array:
        raise NotImplementedError

    def _measure(self, output: Array, target: Array) -> dict[str, Any]:
        rows = self._rows(output, target)
        scores, labels, kept = rows
        classes = scores.shape[1]
        if self.average == "binary" and (classes != 2 or labels.ndim == 2):
            raise ShapeError(f"{type(self).__name__}('binary') needs two classes, but the output has {classes} scores.")
        if labels.ndim == 2:
            called = scores > self._threshold
            counts = {"hits": called & labels, "called": called, "actual": labels}
            # `asked` puts every label into the macro average, even one that no sample has.
            return {name: flags.sum(axis=0) for name, flags in counts.items()} | {"count": len(labels), "asked": 1}
        called = scores.argmax(1)
        right = called == labels if kept is None else (called == labels) & kept
        return {
            "hits": _histogram(labels, right, classes),
            "called": _histogram(called, kept, classes),
            "actual": _histogram(labels, kept, classes),
            "count": rows.count(),
        }

    def _finish(self, hits: Array, called: Array, actual: Array, count: Array, asked: Any = 0) -> Any:
        if self.average == "micro":
            return float(self._ratio(hits.sum(), called.sum(), actual.sum()))
        ratios = self._ratio(hits, called, actual)
        if self.average is None:
            return ratios
        return float(ratios[1] if self.average == "binary" else ratios[called + actual + asked > 0].mean())

    def _ratio(self, hits: Array, called: Array, actual: Array) -> Array:
        denominator = self._denominator(called, actual)
        return hits / np.where(denominator > 0, denominator, 1)


class Precision(_FromCounts):
    """Of the samples predicted as a class, the share that belong to it: TP / (TP + FP)."""

    name = "precision"

    def _denominator(self, called: Array, actual: Array) -> Array:
        return called


class Recall(_FromCounts):
    """Of the samples that belong to a class, the share predicted as it: TP / (TP + FN)."""

    name = "recall"

    def _denominator(self, called: Array, actual: Array) -> Array:
        return actual


class FBeta(_FromCounts):
    """(1 + β²) · precision · recall / (β² · precision + recall). β = 1 gives F1; a larger β favours recall."""

    def __init__(self, beta: float = 1.0, average: Average = "macro", **options: Any) -> None:
        self.beta = real_number(self, "beta", beta, least=0)
        self.name = f"f{self.beta:g}"
        super().__init__(average, **options)

    def _denominator(self, called: Array, actual: Array) -> Array:
        return (called + self.beta**2 * actual) / (1 + self.beta**2)


def one_label_each(metric: Classification, rows: ScoreRows) -> Array:
    """The labels, for a metric that has no meaning where a sample has several."""
    if rows.labels.ndim == 2:
        raise ShapeError(f"{type(metric).__name__} needs one label for each sample. For several, use HammingScore.")
    return rows.labels


def _histogram(bins: Array, counted: Array | None, size: int) -> Array:
    """How often each bin occurs. CuPy's `bincount` would wait for the GPU, to learn the largest bin."""
    library = xp(bins)
    counts = library.zeros(size, np.float64)
    library.add.at(counts, bins, 1.0 if counted is None else counted.astype(np.float64))
    return counts
