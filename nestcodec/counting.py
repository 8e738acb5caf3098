"""Counts records, not list items, so that nothing which few records hold is ever stored or shown."""

import numpy as np

MIN_RECORDS = 5


def holders(classes: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    """Count, for each of `size` classes, the distinct records that hold it. `owner` is sorted."""
    if len(owner) > 1 and not np.diff(owner).all():
        classes = np.unique(owner.astype(np.int64) * size + classes) % size
    return np.bincount(classes, minlength=size)


def extremes(values: np.ndarray, owner: np.ndarray, rank: int) -> tuple[float, float]:
    """Give the values that `rank` records reach, downwards and upwards."""
    firsts = np.flatnonzero(np.diff(owner, prepend=-1))
    lows, highs = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
    return np.partition(lows, rank - 1)[rank - 1], np.partition(highs, -rank)[-rank]
