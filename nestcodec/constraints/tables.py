"""Reads off the training rows which values of one field go with those of others. It stores only what enough hold.

Axes: I inputs, R entries, O outcomes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nestcodec.codecs.dependency import NULL, key_of
from nestcodec.constraints.columns import MISSING, MOST_ENTRIES, OTHER, Column, are_held, is_shown
from nestcodec.privacy.holders import MIN_RECORDS

_MOST_STEPS = 1024
_BLURRED = 0.05  # the exceptions that thresholds may have, where single values are mostly too rare to store
_RIVAL = 0.25  # an outcome with this share of an entry's rows is no exception


@dataclass(frozen=True, eq=False)
class Table:
    """Attributes:
    cells: [I, R].
    outcomes: [O], increasing numbers of the subject, from MISSING to OTHER.
    allowed: [R + 1, O]. The last is for inputs that have no entry.
    exceptions: the share of the rows with an entry that break the rule.
    coverage: the share of the rows that have an entry, of those whose inputs are not null.
    """

    inputs: tuple[Column, ...]
    subject: Column
    cells: np.ndarray
    outcomes: np.ndarray
    allowed: np.ndarray
    exceptions: float = 0.0
    coverage: float = 1.0

    def entries(self, cells: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """Give the entry of these cells of the inputs, or else of each training row."""
        keys, wanted = key_of(self.cells), key_of([own.cells for own in self.inputs] if cells is None else cells)
        order = np.append(np.argsort(keys), [len(keys)])
        found = order[np.searchsorted(keys[order[:-1]], wanted)]
        return np.where(np.append(keys, [0])[found] == wanted, found, len(keys))

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """Give the outcome that each of the subject's numbers counts as."""
        found = np.searchsorted(self.outcomes, numbers)
        return np.where(self.outcomes[found] == numbers, found, len(self.outcomes) - 1)

    @property
    def is_pooled(self) -> np.ndarray:
        """[R]."""
        return _are_pooled(self.inputs, self.cells)

    def keeping(self, entries: np.ndarray) -> Table:
        return replace(self, cells=self.cells[:, entries], allowed=self.allowed[np.append(entries, True)])


def _are_pooled(inputs: Sequence[Column], cells: np.ndarray) -> np.ndarray:
    return np.any([column.is_pooled(own) for column, own in zip(inputs, cells, strict=True)], axis=0)


class _Pairs(NamedTuple):
    """The distinct pairs of a key and a value, by key and with the commonest first."""

    keys: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    of_row: np.ndarray

    @staticmethod
    def of(keys: np.ndarray, values: np.ndarray) -> _Pairs:
        distinct, value = np.unique(values, return_inverse=True)
        pairs, which, counts = np.unique(keys * len(distinct) + value, return_inverse=True, return_counts=True)
        keys, value = np.divmod(pairs, max(len(distinct), 1))
        order = np.lexsort([-counts, keys])
        return _Pairs(keys[order], distinct[value[order]], counts[order], np.argsort(order)[which])

    @property
    def is_usual(self) -> np.ndarray:
        return np.diff(self.keys, prepend=-1) > 0


def _grouped(inputs: Sequence[Column], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the distinct cells [I, R] of these rows, and which each row has."""
    cells = np.stack([own.cells[rows] for own in inputs])
    _, first, which = np.unique(key_of(cells), return_index=True, return_inverse=True)
    return cells[:, first], which


def _allowing(inputs: Sequence[Column], subject: Column, cells: np.ndarray, pairs: _Pairs, chosen: np.ndarray) -> Table:
    """Give an entry to each key of the `chosen` pairs, but for the rarest if they are too many."""
    is_stray = np.any([column.is_stray(own) for column, own in zip(inputs, cells, strict=True)], axis=0)
    counts = np.bincount(pairs.keys, pairs.counts * chosen, cells.shape[1]) * ~is_stray
    keys = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_ENTRIES)])
    chosen = chosen & np.isin(pairs.keys, keys)
    outcomes = np.unique([MISSING, *pairs.values[chosen], OTHER])
    allowed = np.zeros((len(keys) + 1, len(outcomes)), bool)
    allowed[np.searchsorted(keys, pairs.keys[chosen]), np.searchsorted(outcomes, pairs.values[chosen])] = True
    allowed[-1] = True
    has_null = np.any(
        [own == NULL for column, own in zip(inputs, cells, strict=True) if not column.is_presence], axis=0
    )
    sizes = np.bincount(pairs.keys, pairs.counts, cells.shape[1]) * ~has_null
    coverage = sizes[keys].sum() / max(sizes.sum(), 1)
    return Table(tuple(inputs), subject, cells[:, keys], outcomes, allowed, coverage=float(coverage))


def function(inputs: Sequence[Column], subject: Column, among: np.ndarray) -> Table:
    """Give each key its usual value. A dependency of values says nothing of nulls.

    A key that is pooled must be all but unanimous.
    """
    rows, columns = np.flatnonzero(among & ((subject.numbers != MISSING) | subject.is_presence)), [*inputs, subject]
    cells, key = _grouped(inputs, rows)
    pairs = _Pairs.of(key, subject.numbers[rows])
    is_held, is_odd = are_held(columns, rows, pairs.of_row, len(pairs.keys)), ~pairs.is_usual[pairs.of_row]
    sizes, odd = np.bincount(key), np.bincount(key, is_odd)
    strict = [replace(own, least_holders=MIN_RECORDS) for own in columns]
    is_divided = are_held(strict, rows[is_odd], key[is_odd], len(sizes)) | (odd >= _RIVAL * sizes)
    is_free = is_divided & _are_pooled(inputs, cells)
    is_rival = (pairs.counts >= np.maximum(_RIVAL * sizes[pairs.keys], MIN_RECORDS)) & is_held
    table = _allowing(inputs, subject, cells, pairs, (pairs.is_usual & is_held | is_rival) & ~is_free[pairs.keys])
    table.allowed[:, 0] |= not subject.is_presence
    is_listed = table.entries()[rows] < table.cells.shape[1]
    shows = is_shown(columns, rows[is_odd & is_listed], MIN_RECORDS)
    return replace(table, exceptions=float(is_odd[is_listed].mean()) if shows else 0.0)


def equality(table: Table, classes: np.ndarray) -> Table:
    """Give every class of a function's one input an entry: the subject's class of the same value, in `classes`."""
    outcomes = np.unique([MISSING, *classes, OTHER])
    allowed = np.vstack([(classes[:, None] == outcomes) | (outcomes == MISSING), np.ones(len(outcomes), bool)])
    return replace(table, cells=np.arange(len(classes))[None], outcomes=outcomes, allowed=allowed, coverage=1.0)


def combinations(inputs: Sequence[Column], subject: Column, among: np.ndarray) -> Table:
    """Allow each value beside the keys with which enough rows have it."""
    rows = np.flatnonzero(among)
    cells, key = _grouped(inputs, rows)
    pairs = _Pairs.of(key, subject.numbers[rows])
    table = _allowing(inputs, subject, cells, pairs, are_held([*inputs, subject], rows, pairs.of_row, len(pairs.keys)))
    table.allowed[:, 0] = True
    return table.keeping(~table.is_pooled)


def inverse(table: Table, options: np.ndarray) -> Table:
    """Turn a function of one input round. `options` are those numbers of the input that it can be limited to."""
    [determinant], dependent = table.inputs, table.subject
    outcomes = np.unique([MISSING, *options, OTHER])
    allowed = table.allowed[table.entries([determinant.cells_of(outcomes)])].T
    cells, which = np.unique(dependent.cells_of(table.outcomes[:-1]), return_inverse=True)
    merged = np.zeros((len(cells) + 1, len(outcomes)), bool)
    np.logical_or.at(merged, np.append(which, [len(cells)]), allowed)
    # A number that is no atom could fall on one. So those are kept for dependents that nothing else explains.
    merged[:-1, -1] &= ~merged[:-1, 1:-1].any(axis=1) | merged[:-1, 1:-1].all(axis=1)
    return Table((dependent,), determinant, cells[None], outcomes, merged)


def stepwise(exact: Table, among: np.ndarray, step: float, zero: float) -> Table | None:
    """Give the same function through thresholds of its one number, if they describe it as well.

    A number n is `zero + step * n` in natural units, in which thresholds tend to be round.
    """
    [number], subject = exact.inputs, exact.subject
    rows = np.flatnonzero(among & (number.numbers != MISSING) & ((subject.numbers != MISSING) | subject.is_presence))
    values, key = np.unique(number.numbers[rows], return_inverse=True)
    pairs = _Pairs.of(key, subject.numbers[rows])
    usual, counts = pairs.values[pairs.is_usual], pairs.counts[pairs.is_usual]
    run = np.cumsum(np.append(False, usual[1:] != usual[:-1]))
    kept = np.flatnonzero(are_held([number, subject], rows, run[key], run[-1] + 1)[run]) if len(rows) else rows
    changes = np.flatnonzero(usual[kept][1:] != usual[kept][:-1])
    if not 0 < len(changes) <= min(_MOST_STEPS, len(values) / 2):
        return None
    breaks = []
    for first, last in zip(kept[changes], kept[changes + 1], strict=True):
        # Odd rows cut a run into pieces too short to keep, so the threshold goes where most rows agree.
        gains = counts[first:last] * (1 * (usual[first:last] == usual[first]) - (usual[first:last] == usual[last]))
        end = first + int(np.argmax(np.cumsum(gains)))
        breaks.append(_threshold(values[end], values[end + 1], step, zero))
    table = function([replace(number, breaks=np.array(breaks), is_stepwise=True)], subject, among)
    return table if table.exceptions <= max(exact.exceptions, _BLURRED * (exact.coverage < 0.9)) else None


def _threshold(low: float, high: float, step: float, zero: float) -> float:
    """Part two numbers at the roundest one between them. Their midpoint would give both away."""
    units = 10.0 ** np.arange(18, -19, -1)
    marks = (np.ceil((zero + step * low) / units - 1e-9) * units - zero) / step
    margin = min(0.5, (high - low) / 4) if low % 1 == high % 1 == 0 else 0.0
    is_between = (low - margin < marks) & (marks <= high + margin)
    mark = marks[is_between.argmax()] if is_between.any() else high
    return float(
        np.clip(np.ceil(mark - 1e-6) - 0.5, low + 0.5, high - 0.5) if margin else min(mark, high - 1e-7 * abs(high))
    )
