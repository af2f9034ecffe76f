"""The strong Wolfe line search: algorithms 3.5 and 3.6 of Nocedal and Wright, with the safeguards that PyTorch uses.

Along a direction, the loss is a function f(t) of the step length. A length is good enough when

    f(t) ≤ f(0) + c₁ · t · f'(0)        the loss has fallen in proportion to the step, and
    |f'(t)| ≤ c₂ · |f'(0)|              the slope has flattened.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from minigrad.backend.arrays import Array

_C1, _C2 = 1e-4, 0.9
_SMALLEST_MOVE = 1e-9  # of any weight, across a bracket that is still worth narrowing


class Point(NamedTuple):
    t: float
    loss: float
    slope: float  # f'(t) = gradient · direction
    gradient: Array


def strong_wolfe(probe: Callable[[float], Point], start: Point, t: float, reach: float, budget: int) -> Point:
    """Try the length `t`, and at most `budget` others. `reach` is the largest entry of the direction."""
    previous, point = start, probe(t)
    for tried in range(budget):
        if not _has_fallen(start, point) or (tried > 1 and point.loss >= previous.loss):
            return _narrow(probe, start, previous, point, reach, budget - tried)
        if _is_flat(start, point):
            return point
        if point.slope >= 0:
            return _narrow(probe, start, previous, point, reach, budget - tried)
        further = _cubic_minimum(previous, point, point.t + 0.01 * (point.t - previous.t), 10 * point.t)
        previous, point = point, probe(further)
    return _by_loss(start, point)[0]


def _narrow(probe: Callable[[float], Point], start: Point, a: Point, b: Point, reach: float, budget: int) -> Point:
    """Close in on a good length that is known to lie between two points."""
    low, high = _by_loss(a, b)
    crept = False
    for _ in range(budget):
        left, right = sorted((low.t, high.t))
        if (right - left) * reach < _SMALLEST_MOVE:
            break
        t = _cubic_minimum(low, high, left, right)
        # A trial near one end hardly narrows the bracket. Allow that once, but not twice in a row.
        margin = 0.1 * (right - left)
        near_an_end = min(right - t, t - left) < margin
        if near_an_end and (crept or not left < t < right):
            t, near_an_end = right - margin if right - t < t - left else left + margin, False
        crept = near_an_end

        point = probe(t)
        if not _has_fallen(start, point) or point.loss >= low.loss:
            low, high = _by_loss(low, point)
        elif _is_flat(start, point):
            return point
        else:
            low, high = point, low if point.slope * (high.t - low.t) >= 0 else high
    return low


def _has_fallen(start: Point, point: Point) -> bool:
    return point.loss <= start.loss + _C1 * point.t * start.slope  # never true of NaN


def _is_flat(start: Point, point: Point) -> bool:
    return abs(point.slope) <= -_C2 * start.slope


def _by_loss(a: Point, b: Point) -> tuple[Point, Point]:
    return (b, a) if b.loss < a.loss else (a, b)


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Where, within bounds, the cubic with the losses and slopes of two points is least. Without one, the middle."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    try:
        d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        d2 = math.sqrt(d1 * d1 - a.slope * b.slope)
        numerator, denominator = b.slope + d2 - d1, b.slope - a.slope + 2 * d2
        t = b.t - (b.t - a.t) * (numerator / denominator if denominator else numerator * math.inf)
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (least + most) / 2 if math.isnan(t) else min(max(t, least), most)
