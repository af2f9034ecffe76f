"""Reading a classifier's outputs and targets, in whichever of the usual layouts they come."""

from typing import Any, NamedTuple

import numpy as np

from minigrad.backend.arrays import Array, xp
from minigrad.errors import LabelError, ShapeError
from minigrad.metrics.base import MergeableMetric


class ScoreRows(NamedTuple):
    """A batch with one row for each sample (or token, or pixel)."""

    scores: Array  # (N, C)
    labels: Array  # (N,) int64, each in range; for several labels a sample, (N, C) bool
    kept: Array | None  # (N,) bool, False where the label is `ignore_index`; None if all count

    def count(self, flags: Array | None = None) -> Any:
        """How many of the rows that count have their flag set, or how many there are."""
        if flags is None:
            return len(self.scores) if self.kept is None else self.kept.sum()
        flags = flags if self.kept is None else flags & self.kept
        return np.count_nonzero(flags) if type(flags) is np.ndarray else flags.sum()


class Classification(MergeableMetric):
    """The base of the metrics of classifiers.

    | Output         | Target                      | Read as                          |
    |----------------|-----------------------------|----------------------------------|
    | (..., C)       | (...) whole numbers         | one of C classes                 |
    | (..., C)       | (..., C)                    | the same, one-hot or soft        |
    | (N,) or (N, 1) | (N,) or (N, 1), 0 or 1      | yes or no                        |
    | (..., C)       | (..., C), with `multilabel` | C separate questions of yes or no|

    A setting left as None follows the Learner's loss. Without one: `ignore_index` is −100, `dim`, the axis of the
    classes, is the last, the outputs are `logits` and not probabilities, and `multilabel` is off.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        ignore_index: int | None = None,
        dim: int | None = None,
        logits: bool | None = None,
        multilabel: bool | None = None,
    ) -> None:
        super().__init__(name=name)
        self._given = ignore_index, dim, logits, multilabel
        self._configure_from(None)

    def _configure_from(self, loss: object) -> None:
        ignore_index, dim, logits, multilabel = self._given
        kinds = {base.__name__ for base in type(loss).__mro__}
        self.ignore_index = getattr(loss, "ignore_index", -100) if ignore_index is None else ignore_index
        self.dim = getattr(loss, "dim", None) if dim is None else dim
        self.logits = "BCE" not in kinds if logits is None else logits
        self.multilabel = bool(kinds & {"BCE", "BCEWithLogits"}) if multilabel is None else multilabel
        self._can_concatenate = self.dim is None

    @property
    def _threshold(self) -> float:
        return 0.0 if self.logits else 0.5

    def _rows(self, output: Array, target: Array) -> ScoreRows:
        if output.ndim == 1 or (output.shape[self.dim or -1 :][:1] == (1,) and output.size == target.size):
            return self._binary(output, target)
        scores = self._classes_last(output)
        if output.ndim > 1 and target.shape == output.shape:
            wanted = self._classes_last(target).reshape(-1, scores.shape[-1])
            return ScoreRows(scores.reshape(wanted.shape), wanted > 0.5 if self.multilabel else wanted.argmax(1), None)
        if output.ndim < 2 or target.shape not in (scores.shape[:-1], (*scores.shape[:-1], 1)):
            raise self._shape_error(output, target)
        return self._checked(scores.reshape(-1, scores.shape[-1]), target.reshape(-1))

    def _classes_last(self, array: Array) -> Array:
        return array if self.dim is None else xp(array).moveaxis(array, self.dim, -1)

    def _binary(self, output: Array, target: Array) -> ScoreRows:
        """One score becomes two, so that `no` wins up to the threshold and `yes` above it."""
        if output.size != target.size:
            raise self._shape_error(output, target)
        library, yes, labels = xp(output), output.reshape(-1).astype(np.float64), target.reshape(-1)
        scores = library.stack([library.zeros_like(yes) if self.logits else 1 - yes, yes], axis=1)
        if labels.dtype.kind == "f":  # a soft target stands for the nearer answer
            labels = library.where((labels >= 0) & (labels <= 1), library.rint(labels), labels)
        return self._checked(scores, labels)

    def _checked(self, scores: Array, given: Array) -> ScoreRows:
        classes, on_host = scores.shape[1], type(given) is np.ndarray
        if on_host and given.dtype.kind not in "biu" and (given.dtype.kind != "f" or not _whole(given)):
            raise LabelError(f"{type(self).__name__} needs whole numbers as class labels, but got {given[:3]}.")
        labels = given.astype(np.int64, copy=False)
        # Viewed as unsigned, a negative label is huge, so one maximum checks both bounds.
        if on_host and not 0 <= self.ignore_index < classes and labels.view(np.uint64).max(initial=0) < classes:
            return ScoreRows(scores, labels, None)
        wanted = labels != self.ignore_index
        kept = wanted & (labels >= 0) & (labels < classes)
        if on_host and (wanted != kept).any():  # on a GPU the loss reports it, which needs no wait
            bad = labels[wanted != kept][0]
            raise LabelError(f"{type(self).__name__} got the label {bad}, but the classes are 0 to {classes - 1}.")
        return ScoreRows(scores, labels * kept, kept)

    def _shape_error(self, output: Array, target: Array) -> ShapeError:
        return ShapeError(
            f"{type(self).__name__} cannot pair an output of shape {output.shape} with a target of shape "
            f"{target.shape}. It needs one label for each row of scores; pass `dim=` if the classes are not last."
        )


def _whole(values: Array) -> bool:
    return bool(np.isfinite(values).all() and (values == np.rint(values)).all())
