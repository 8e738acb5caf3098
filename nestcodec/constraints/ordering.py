"""The order in which a struct prefers to draw its fields. It follows from their names and values, not from the schema.

Axes: N rows of a sample, F fields, T times.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import rankdata

from nestcodec.common.arrays import is_quantity
from nestcodec.common.names import alphabetical
from nestcodec.rules import Field
from nestcodec.rules.rows import is_instant

_ROWS = 1000
_COMPARISONS = 2e7  # of one time with another
_USUALLY = 2 / 3
_CHANCE = 4.5  # standard errors of a correlation, below which it counts as none


def preferred_order(fields: Mapping[str, Field | None], nearest: int | None = None) -> list[str]:
    """Put times first, so that later fields see their durations; then classes and numbers, the few-valued first.

    Statistics are rounded and names break ties, so that a few rows seldom change the order.

    Args:
        fields: with their values, if they are one number or class.
        nearest: how many of the fields before it each reads directly, if that is not all.
    """
    names = sorted(fields, key=alphabetical)
    known = {name: field for name in names if (field := fields[name]) is not None and len(field.values)}
    times = [name for name, field in known.items() if is_instant(field.type)]
    ranks = {name: (is_quantity(field.type), _bits(field.values)) for name, field in known.items()}
    others = sorted((name for name in known if not is_instant(known[name].type)), key=ranks.__getitem__)
    if times:
        rows = int(np.clip(_COMPARISONS / len(times) ** 2, 20, _ROWS))
        times = [times[at] for at in _earliest_first(_sample([known[name] for name in times], rows))]
    if nearest is not None and others:
        others = [others[at] for at in _related_together(_sample([known[name] for name in others], _ROWS), nearest)]
    return [*times, *others, *(name for name in names if name not in known)]


def _spread_rows(values: np.ndarray, rows: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(rows, len(values))).astype(int)]


def _sample(fields: Sequence[Field], rows: int) -> np.ndarray:
    """Give [F, N]."""
    return np.stack([_spread_rows(field.values, rows) for field in fields])


def _bits(values: np.ndarray) -> int:
    """Give the entropy, rounded."""
    counts = np.unique(_spread_rows(values, 4 * _ROWS), return_counts=True)[1]
    return round(np.average(np.log2(counts.sum() / counts), weights=counts))


def _earliest_first(times: np.ndarray) -> np.ndarray:
    """Sort by the number of other times that each usually follows. Their medians would be too close to tell."""
    later = np.stack([np.sum(own > times, axis=1) for own in times])  # [T, T]
    follows = later > _USUALLY * (later + later.T) + 4
    return np.argsort(follows.sum(axis=1), kind="stable")


def _strengths(sample: np.ndarray) -> np.ndarray:
    """Give [F, F]: a coarse logarithm of the information in each rank correlation, or zero if chance explains it."""
    rows, missing = sample.shape[1], np.isnan(sample)
    ranks = rankdata(np.where(missing, np.inf, sample), axis=1) - (np.sum(~missing, axis=1, keepdims=True) + 1) / 2
    ranks = np.where(missing, 0, ranks).astype(np.float32)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1)
    squares = np.minimum((ranks @ ranks.T) ** 2, 0.9999)
    return np.ceil(3 * np.log2(np.maximum(-np.log1p(-squares) * rows / _CHANCE**2, 1)))


def _related_together(sample: np.ndarray, nearest: int) -> list[int]:
    """Take next the field that is most related to the last few, or else to any earlier one, or else the first left."""
    strengths, order = _strengths(sample), [0]
    to_any, is_left = strengths[0], np.arange(len(sample)) > 0
    while is_left.any():
        merit = (to_any.max() + 1) * strengths[order[-nearest:]].max(axis=0) + to_any
        order.append(int(np.where(is_left, merit, -1).argmax()))
        to_any, is_left[order[-1]] = np.maximum(to_any, strengths[order[-1]]), False
    return order
