"""Columns derived across levels: what a record knows of its lists, and what an item knows of its past."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nestcodec.evaluation.levels import Column, Level

Summary = Callable[[Level, Column], Column | None]


def described(level: Level, summaries: Sequence[Summary]) -> list[Column]:
    """Give a level's own columns, and these summaries of each of its lists."""
    columns = list(level.columns)
    for child in level.children:
        columns += _present(summary(child, column) for summary in summaries for column in child.columns)
        # Every summary of every summary would grow exponentially with depth.
        deeper = described(child, (first, mean))[len(child.columns) :]
        columns += _present((first if column.is_category else mean)(child, column) for column in deeper)
    return columns


def inherited(level: Level) -> list[Column]:
    """Give the leaves of all the enclosing levels, repeated for each item."""
    if level.parent is None:
        return []
    leaves = [column for column in level.parent.columns if column.view != "length"]
    return [column.at(level.owner) for column in leaves + inherited(level.parent)]


def previous(level: Level, column: Column, lag: int = 1) -> Column:
    rows = np.where(level.position >= lag, np.arange(len(level)) - lag, -1)
    return column.at(rows, "previous" if lag == 1 else f"{lag} before")


def step(level: Level, column: Column) -> Column:
    return column.derived("step", column.values - previous(level, column).values)


def earlier_mean(level: Level, column: Column) -> Column:
    """Average the items before each one in its list."""
    values = _amounts(level, column)
    start = np.arange(len(level)) - level.position
    total, count = (np.append([0], np.cumsum(part))[:-1] for part in (np.nan_to_num(values), ~np.isnan(values)))
    return column.derived("earlier mean", _ratio(total - total[start], count - count[start]))


def first(level: Level, column: Column) -> Column:
    lengths = _sums(level, np.ones(len(level))).astype(int)
    return column.at(np.where(lengths > 0, np.cumsum(lengths) - lengths, -1), "first")


def last(level: Level, column: Column) -> Column:
    lengths = _sums(level, np.ones(len(level))).astype(int)
    return column.at(np.where(lengths > 0, np.cumsum(lengths) - 1, -1), "last")


def mean(level: Level, column: Column) -> Column | None:
    return None if column.is_category else column.derived("mean", _means(level, column.values))


def share(level: Level, column: Column) -> Column | None:
    """Give the share of each list's items that hold the commonest category."""
    return column.derived("share", _means(level, _amounts(level, column))) if column.is_category else None


def total(level: Level, column: Column) -> Column:
    return column.derived("total", _sums(level, _amounts(level, column)))


def spread(level: Level, column: Column) -> Column | None:
    if column.is_category:
        return None
    squares = _sums(level, (column.values - _means(level, column.values)[level.owner]) ** 2)
    return column.derived("spread", np.sqrt(_ratio(squares, _sums(level, ~np.isnan(column.values)) - 1)))


def least(level: Level, column: Column) -> Column | None:
    return None if column.is_category else column.derived("least", _extremes(level, column.values, np.fmin))


def most(level: Level, column: Column) -> Column | None:
    return None if column.is_category else column.derived("most", _extremes(level, column.values, np.fmax))


def least_step(level: Level, column: Column) -> Column | None:
    """Give each list's smallest step, which is negative unless the list is sorted by this field."""
    return None if column.is_category else least(level, step(level, column))


def distinct(level: Level, column: Column) -> Column | None:
    if column.labels is None:
        return None
    size = len(column.labels) + 1
    pairs = np.unique(level.owner * size + np.nan_to_num(column.values + 1).astype(np.int64))
    counts = np.bincount(pairs // size, minlength=_lists(level))
    return column.derived("distinct", np.where(counts > 0, counts, np.nan))


def frequency_ranks(values: np.ndarray, reference: np.ndarray | slice, at_least: int, limit: int) -> np.ndarray:
    """Number categories, null included, from the commonest in the reference rows. Those left over get `limit`."""
    codes = np.nan_to_num(values + 1).astype(np.int64)
    counts = np.bincount(codes[reference], minlength=codes.max(initial=0) + 1)
    order = np.argsort(-counts, kind="stable")[:limit]
    ranks = np.full(len(counts), limit)
    ranks[order] = np.where(counts[order] >= at_least, np.arange(len(order)), limit)
    return ranks[codes]


def _amounts(level: Level, column: Column) -> np.ndarray:
    if not column.is_category:
        return column.values
    return (frequency_ranks(column.values, level.source == 0, 1, 1) == 0).astype(float)


def _present(columns: Iterator[Column | None]) -> list[Column]:
    return [column for column in columns if column is not None]


def _lists(level: Level) -> int:
    return 0 if level.parent is None else len(level.parent)


def _sums(level: Level, values: np.ndarray) -> np.ndarray:
    return np.bincount(level.owner, np.nan_to_num(values), _lists(level)).astype(float)


def _means(level: Level, values: np.ndarray) -> np.ndarray:
    return _ratio(_sums(level, values), _sums(level, ~np.isnan(values)))


def _extremes(level: Level, values: np.ndarray, choose: np.ufunc) -> np.ndarray:
    out = np.full(_lists(level), np.nan)
    starts = np.flatnonzero(level.position == 0)
    out[level.owner[starts]] = choose.reduceat(values, starts)
    return out


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)
