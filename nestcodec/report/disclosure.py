"""What a page may show of the real data: nothing that identifies, or that fewer than `MIN_RECORDS` people hold.

A person is a record, or all the records with one person's key. Rows are never counted, since one record's list may
repeat a value many times.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from matplotlib.ticker import MaxNLocator

from nestcodec.common.arrays import is_string
from nestcodec.evaluation.frames import REAL, SYNTHETIC
from nestcodec.evaluation.levels import Column, Level, tick_seconds
from nestcodec.evaluation.people import count_holders
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.privacy.identifiers import is_contact


@dataclass(frozen=True)
class Cells:
    """A column cut into cells that are safe to show: named ones, or intervals between round `edges`."""

    index: np.ndarray  # Each row's cell, or -1 for none.
    names: list[str]
    edges: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.names) if self.edges is None else len(self.edges) - 1


def cells_of(level: Level, column: Column, count: int) -> Cells:
    """Cut a column into about `count` cells. Nulls have a cell among categories, and none among intervals."""
    common = common_values(level, column)
    real = column.values[(level.source == REAL) & ~np.isnan(column.values)]
    span = None if column.is_category else inner_range(level, column, 0.005)
    if span is not None and (len(common) > min(count, 12) or np.isin(real, common).mean() < 0.95):
        whole = bool(np.all(real == np.round(real)))
        edges = np.asarray(MaxNLocator(count, steps=[1, 2, 5, 10], integer=whole).tick_values(*span))
        if whole and len(edges) > 1 and edges[1] - edges[0] == 1:
            edges = np.append(edges, edges[-1] + 1) - 0.5
        index = np.clip(np.searchsorted(edges, column.values, side="right") - 1, 0, len(edges) - 2)
        return Cells(np.where(np.isnan(column.values), -1, index), [], edges)
    shown = common[: min(count, 12)] if column.is_category else np.sort(common[:12])
    names = [label(column, value) for value in shown]
    index = np.full(len(level), -1)
    for cell, value in enumerate(shown):
        index[column.values == value] = cell
    for name, rows in (("(other)", (index < 0) & ~np.isnan(column.values)), ("(null)", np.isnan(column.values))):
        if rows.any():
            index[rows] = len(names)
            names.append(name)
    return Cells(index, names)


def shares(level: Level, index: np.ndarray, size: int, is_public: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Give the real and the synthetic percentage of rows in each cell. Cells of too few people show as empty."""
    out = []
    for source in (REAL, SYNTHETIC):  # A synthetic record may be a copy of a real one.
        rows = (level.source == source) & (index >= 0)
        counts = np.bincount(index[rows], minlength=size)
        safe = is_public or _holders(level, rows, index[rows], size) >= MIN_RECORDS
        out.append(100 * counts * safe / max(np.sum(level.source == source), 1))
    return out[0], out[1]


def common_values(level: Level, column: Column) -> np.ndarray:
    """Give the values that enough real people hold and that identify nobody, the commonest first."""
    rows = (level.source == REAL) & ~np.isnan(column.values) & (column.identifies is None)
    values, index = np.unique(column.values[rows], return_inverse=True)
    held = _holders(level, rows, index, len(values))
    if column.labels is not None and is_string(column.type) and not column.is_public:
        held[np.asarray(is_contact(column.labels.take(values.astype(int)).cast(pa.large_string())))] = 0
    return values[np.argsort(-held, kind="stable")][: np.sum(held >= (1 if column.is_public else MIN_RECORDS))]


def inner_range(level: Level, column: Column, tail: float) -> tuple[float, float] | None:
    """Give the real range without its tails, such that enough people reach each end, or None if none is left."""
    rows = np.flatnonzero((level.source == REAL) & ~np.isnan(column.values) & (column.identifies is None))
    rows = rows[np.argsort(column.values[rows])]
    ends = []
    for ordered in (rows, rows[::-1]):
        arrivals = [np.sort(np.unique(owner[ordered], return_index=True)[1]) for owner in (level.record, *level.people)]
        if min(map(len, arrivals)) < MIN_RECORDS:
            return None
        depth = max(int(tail * len(rows)), *(firsts[MIN_RECORDS - 1] for firsts in arrivals))
        ends.append(float(column.values[ordered[depth]]))
    return (ends[0], ends[1]) if ends[0] < ends[1] else None


def _holders(level: Level, rows: np.ndarray, cells: np.ndarray, size: int) -> np.ndarray:
    return count_holders(cells, size, (owner[rows] for owner in (level.record, *level.people)))


def python_value(column: Column, value: float) -> object:
    """Turn a column's number or code back into a value of its field."""
    kind = column.type
    if column.labels is not None:
        coded = column.labels[int(value)]
        if pa.types.is_boolean(kind):
            return coded.as_py() == b"true"
        return coded.as_py() if "binary" in str(kind) else coded.as_py().decode()
    if pa.types.is_temporal(kind):
        if getattr(kind, "unit", "") == "ns":  # Python's times stop at microseconds.
            value = round(value * 1e6) * 1_000
        else:
            value = round(value / tick_seconds(kind))
        return pa.scalar(value, kind).as_py()
    return round(value) if pa.types.is_integer(kind) else float(value)


def label(column: Column, value: float) -> str:
    if not column.is_category and not pa.types.is_temporal(column.type):
        return f"{value:.10g}"
    try:
        return str(python_value(column, value))
    except OverflowError:  # A round edge may lie outside Python's calendar.
        return ""
