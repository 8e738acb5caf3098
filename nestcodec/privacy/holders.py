"""Counts people, not rows or list items, so that nothing which few of them hold is ever stored or shown."""

import numpy as np

MIN_RECORDS = 5
_PEOPLE_FOR_EACH_ODD = 25


def most_odd(people: int) -> int:
    """Give how many of so many people may hold something odd and leave no trace. Four of a dozen are no dirt."""
    return min(MIN_RECORDS - 1, people // _PEOPLE_FOR_EACH_ODD)


def people_in(owner: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(owner)))


def holders(classes: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    """Count, for each of `size` classes, the distinct owners that hold it."""
    if (np.diff(owner) <= 0).any():
        classes = np.unique(owner.astype(np.int64) * size + classes) % size
    return np.bincount(classes, minlength=size)


def extremes(values: np.ndarray, owner: np.ndarray, rank: int) -> tuple[float, float]:
    """Give the values that `rank` owners reach, downwards and upwards."""
    order = np.argsort(owner, kind="stable")
    values, firsts = values[order], np.flatnonzero(np.diff(owner[order], prepend=-1))
    lows, highs = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
    return np.partition(lows, rank - 1)[rank - 1], np.partition(highs, -rank)[-rank]


def without_outliers(values: np.ndarray) -> np.ndarray:
    """Drop the up to four numbers on each side that lie far from all the rest, as a stray 99999 does."""
    if len(values) < 4 * MIN_RECORDS:
        return values
    numbers = values.astype(np.float64)
    low, high = extremes(numbers, np.arange(len(numbers)), MIN_RECORDS)
    return values[np.abs(numbers - (low + high) / 2) <= 2.5 * (high - low) + 10]
