"""Counts people, not rows or list items, so that nothing which few of them hold is ever stored or shown."""

import numpy as np

MIN_RECORDS = 5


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
