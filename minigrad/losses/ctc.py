"""Connectionist temporal classification: the loss for a transcript whose alignment in time is not known."""

from typing import Any

import numpy as np

from minigrad.backend.arrays import Array, as_features, beside, to_numpy
from minigrad.core.arguments import whole_number
from minigrad.errors import InputTypeError, LabelError, ShapeError
from minigrad.losses.base import Loss, required
from minigrad.ops.indexing import getitem_backward

NEVER = -1e30  # the logarithm of 0. It is finite, so that the difference of two is no NaN.


class CTC(Loss):
    """The surprise at a transcript, over all the ways in which it can be spread over the steps.

    y is (B, T, C) and holds log-probabilities: put `nn.LogSoftmax` before it. A path gives each step a class, and
    spells what is left when repeats are merged and then the `blank`s are dropped.

        loss = −log Σ exp Σ y[t, path[t]], over the paths that spell the labels
        dy[t, c] = −(the share of that sum from the paths that have c at step t)

    The target is integer labels (B, S), padded at the end with negative numbers, or the tuple (labels, input_lengths,
    target_lengths), where None stands for all. The mean first divides each loss by its number of labels. Labels that
    need more steps than there are have no gradient, and cost infinity, or 0 with `zero_infinity`.
    """

    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(reduction)
        self.blank = whole_number(self, "blank", blank, least=0)
        self.zero_infinity = bool(zero_infinity)

    def unreduced(self, y: Array, target: Any) -> tuple[Array, Array]:
        labels, steps, lengths = self._target(y, target)
        batch, time, _ = y.shape

        # A path goes through the states blank, label 0, blank, label 1, ..., blank. It may skip a blank between two
        # labels that differ, and ends in one of the last two states.
        classes = np.full((batch, 2 * labels.shape[1] + 1), self.blank)
        classes[:, 1::2] = labels
        state = np.arange(classes.shape[1])
        may_skip = (classes != np.roll(classes, 2, 1)) & (state >= 2)
        is_last = (state == 2 * lengths[:, None]) | (state == 2 * lengths[:, None] - 1)
        is_first = np.broadcast_to(state == 0, classes.shape)
        skip, first, last = (as_features(np.where(each, 0, NEVER), y) for each in (may_skip, is_first, is_last))
        real = beside(np.arange(time)[:, None, None] < steps[:, None], y)  # (T, B, 1)
        index = [beside(each, y) for each in (np.arange(batch)[:, None], np.arange(time)[:, None, None], classes)]
        emitted = np.maximum(np.where(real, y[tuple(index)], 0), NEVER)  # (T, B, states)

        # alpha[t + 1] sums the paths up to and with step t, and beta[t + 1] their ways to go on after it.
        alpha, beta = [first], [last]
        for t in range(time):
            before = alpha[-1]
            reached = _log_sum(before, _shifted(before, 1), _shifted(before, 2) + skip)
            alpha.append(np.where(real[t], reached + emitted[t], before))
        for t in reversed(range(time)):
            after = beta[-1] + emitted[t]
            beta.append(np.where(real[t], _log_sum(after, _shifted(after, -1), _shifted(after + skip, -2)), beta[-1]))
        beta.reverse()

        total = beta[0][:, :1]  # (B, 1): the logarithm of the sum over all paths
        impossible = total < NEVER / 2
        shares = np.exp(np.where(real & ~impossible, np.stack(alpha)[1:] + np.stack(beta)[1:] - total, NEVER))
        losses = np.where(impossible, 0 if self.zero_infinity else np.inf, -total)
        weights = as_features(1 / np.maximum(lengths[:, None], 1) if self.reduction == "mean" else 1, y)
        return (losses * weights)[:, 0], getitem_backward(-shares * weights, y.shape, *index)

    def denominator(self, y: Array, target: Any) -> int:
        return len(y)

    def _target(self, y: Any, target: Any) -> tuple[Array, Array, Array]:
        """The labels with blanks for padding, and each row's number of steps and of labels: checked, on the host."""
        parts = target if isinstance(required(self, target), tuple) else (target, None, None)
        if len(parts) != 3 or isinstance(y, tuple):
            raise InputTypeError("CTC takes one array y, and labels or (labels, input_lengths, target_lengths).")
        labels = _integers("labels", parts[0])
        if y.ndim != 3 or labels.ndim != 2 or len(labels) != len(y):
            raise ShapeError(
                f"CTC needs y (batch, time, classes) and labels (batch, length), but got {y.shape} and {labels.shape}."
            )
        steps = _lengths("input_lengths", parts[1], np.full(len(y), y.shape[1]), y.shape[1])
        lengths = _lengths("target_lengths", parts[2], (labels >= 0).sum(1), labels.shape[1])
        used = np.arange(labels.shape[1]) < lengths[:, None]
        wrong = labels[used & ((labels < 0) | (labels >= y.shape[2]) | (labels == self.blank))]
        if wrong.size or self.blank >= y.shape[2]:
            got = f"the label {wrong[0]}" if wrong.size else f"blank={self.blank}"
            raise LabelError(
                f"CTC has {y.shape[2]} classes, of which {self.blank} is the blank and no label, but got {got}. "
                "Pad the labels at the end with -1, or give target_lengths."
            )
        return np.where(used, labels, self.blank)[:, : lengths.max(initial=0)], steps, lengths


def _log_sum(a: Array, b: Array, c: Array) -> Array:
    return np.logaddexp(np.logaddexp(a, b), c)


def _shifted(a: Array, by: int) -> Array:
    """Each state's value, moved `by` states on."""
    gap = np.full_like(a[:, : abs(by)], NEVER)
    return np.concatenate([gap, a[:, :-by]] if by > 0 else [a[:, -by:], gap], 1)


def _integers(name: str, values: Any) -> Array:
    try:
        array = to_numpy(values)
    except ValueError:
        raise ShapeError(f"CTC needs rows of {name} of one length. Pad them at the end with -1.") from None
    if array.dtype.kind not in "iu" and array.size:
        raise InputTypeError(f"CTC needs {name} to be integers, not {array.dtype}.")
    return array.astype(np.int64)


def _lengths(name: str, given: Any, default: Array, most: int) -> Array:
    lengths = default if given is None else _integers(name, given)
    if lengths.shape != default.shape or ((lengths < 0) | (lengths > most)).any():
        raise ShapeError(f"CTC needs {name} to be {len(default)} numbers from 0 to {most}, but got {lengths}.")
    return lengths
