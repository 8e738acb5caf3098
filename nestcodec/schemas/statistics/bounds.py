"""Finds where a number's values end. A bound needs evidence, and survives a few odd records.

Each test is written for the upper end. The lower end is that of the negated values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, pdtr

from nestcodec.privacy.holders import extremes

_CHANCE = 0.01  # below which a tail that had gone on would not have left so few values past a bound
_WINDOW = 20  # the outermost records, whose density is compared with that of the next


class Landmarks(NamedTuple):
    """Numbers at which values often end.

    Attributes:
        zero: a bound if values keep their sign.
        likely: bounds if values come near them too.
        possible: bounds if values also thin out before them, sooner than a normal distribution's would.
    """

    zero: float = 0.0
    likely: Sequence[float] = ()
    possible: Sequence[float] = ()

    def negated(self) -> Landmarks:
        return Landmarks(-self.zero, [-mark for mark in self.likely], [-mark for mark in self.possible])


def infer_bounds(
    values: np.ndarray, owner: np.ndarray, frequent: np.ndarray, landmarks: Landmarks, odd: int
) -> tuple[float, float]:
    """Give the least and greatest possible values, or infinities. Up to `odd` people's may lie past each."""
    (least, most), ordered = extremes(values, owner, odd + 1), np.sort(values)
    # Where the tails of a sample end, whether or not any of it may be taken for dirt.
    inner = ordered[[min(4, len(values) // 4), -1 - min(4, len(values) // 4)]]
    reach = (min(most, inner[1]) - max(least, inner[0])) / 5
    low = _upper_bound(-ordered[::-1], -least, least in frequent, landmarks.negated(), reach)
    return 0.0 - low, _upper_bound(ordered, most, most in frequent, landmarks, reach)


def _upper_bound(ordered: np.ndarray, edge: float, is_frequent: bool, landmarks: Landmarks, reach: float) -> float:
    """`edge` is the greatest value that is no dirt."""
    if is_frequent and _ends_at(ordered, edge, reach):
        return float(edge)
    middle, inner = ordered[len(ordered) // 2], ordered[int(len(ordered) * ndtr(1))]

    def holds(mark: float, needs_evidence: bool) -> bool:
        just_past = _count(ordered, mark, mark + reach)
        expected = len(ordered) * ndtr((middle - mark) / (inner - middle)) if inner > middle else np.inf
        return bool(pdtr(just_past, min(expected, 1e6)) < _CHANCE or not (needs_evidence or just_past))

    marks = [(mark, False) for mark in landmarks.likely] + [(mark, True) for mark in landmarks.possible]
    marks = [(mark, doubtful) for mark, doubtful in marks if landmarks.zero < mark <= edge + reach * (2 - doubtful)]
    bounds = (mark for mark, doubtful in [(landmarks.zero, False), *marks] if mark >= edge and holds(mark, doubtful))
    return min(bounds, default=np.inf)


def _count(ordered: np.ndarray, low: float, high: float) -> int:
    """Count the values above `low`, up to `high`."""
    return int(np.diff(np.searchsorted(ordered, [low, high], side="right"))[0])


def _ends_at(ordered: np.ndarray, edge: float, reach: float) -> bool:
    """Say whether whatever lies past a frequent value is dirt, rather than the last of a tail."""
    inside = int(np.searchsorted(ordered, edge, side="right"))
    before_window = int(np.searchsorted(ordered, ordered[max(inside - _WINDOW, 0)]))
    if not before_window:
        return True
    width = edge - ordered[before_window - 1]
    outer, next_in = inside - before_window, _count(ordered, edge - 2 * width, edge - width)
    just_past = _count(ordered, edge, edge + max(2 * width, reach))
    # Had the tail gone on thinning at its rate, it would be a geometric series.
    return not just_past or outer >= next_in or bool(pdtr(just_past, outer**2 / (next_in - outer)) < _CHANCE / 10)
