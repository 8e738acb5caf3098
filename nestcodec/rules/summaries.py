"""Functions of groups of rows, on floats with NaN for null: of a list's items, or of the rows that share a key."""

from collections.abc import Callable
from functools import partial

import numpy as np


def codes(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of values from zero, and give -1 to the rows with a null."""
    known = ~np.isnan(columns).any(axis=0)
    numbers = np.unique(columns[0][known], return_inverse=True)[1]
    for column in columns[1:]:
        distinct, own = np.unique(column[known], return_inverse=True)
        numbers = np.unique(numbers * len(distinct) + own, return_inverse=True)[1]
    out = np.full(len(columns[0]), -1)
    out[known] = numbers
    return out


def is_usual(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Say of `codes` whether each value is the commonest of its key. A row that is alone with its key gives NaN."""
    out, known = np.full(len(keys), np.nan), (keys >= 0) & (values >= 0)
    if known.any():
        keys, size = keys[known], int(values.max()) + 1
        cases, case, counts = np.unique(keys.astype(np.int64) * size + values[known], False, True, True)
        commonest_first = np.argsort(-counts, kind="stable")
        usual = np.zeros(len(cases))
        usual[commonest_first[np.unique(cases[commonest_first] // size, return_index=True)[1]]] = 1
        out[known] = np.where(np.bincount(keys)[keys] > 1, usual[case], np.nan)
    return out


def ascending(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give the known rows in the order of their keys. Equal keys come at random, as neighbours agree too often."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(known))
    return rows[np.argsort(keys[rows])]


def is_in_step(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Say of `codes` whether each value is also that of a neighbour, in the order of the keys."""
    order, out = ascending(keys, (keys >= 0) & (values >= 0)), np.full(len(keys), np.nan)
    if len(order) > 1:
        same = np.diff(values[order]) == 0
        out[order] = np.append(same, False) | np.append(False, same)
    return out


def total(values: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(owner, np.where(np.isnan(values), 0, values), size).astype(float)


def _count(values: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    return total(~np.isnan(values), owner, size)


def _mean(values: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    counts = _count(values, owner, size)
    return total(values, owner, size) / np.where(counts > 0, counts, np.nan)


def _extreme(choose: np.ufunc, values: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    out = np.full(size, np.nan)
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    out[owner[starts]] = choose.reduceat(values, starts)
    return out


def _end(is_first: bool, values: np.ndarray, owner: np.ndarray, size: int) -> np.ndarray:
    out = np.full(size, np.nan)
    ends = np.flatnonzero(np.diff(owner, prepend=-1) if is_first else np.diff(owner, append=size))
    out[owner[ends]] = values[ends]
    return out


SUMMARIES: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "sum": total,
    "count": _count,
    "mean": _mean,
    "any": lambda values, owner, size: np.sign(total(values, owner, size)),
    "all": lambda values, owner, size: 1 - np.sign(total(1 - values, owner, size)),
    "min": partial(_extreme, np.fmin),
    "max": partial(_extreme, np.fmax),
    "first": partial(_end, True),
    "last": partial(_end, False),
}
