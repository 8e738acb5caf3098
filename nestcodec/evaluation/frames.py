"""The columns on which each level is scored."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from nestcodec.evaluation import views
from nestcodec.evaluation.levels import Column, Level

REAL, SYNTHETIC, HOLDOUT = range(3)
CATEGORIES = 200  # Rarer ones share a code, as do those that the real data holds only once.
BINS = 11  # Ten and null, or the ten commonest categories and the rest.

_SUMMARIES = (views.first, views.last, views.mean, views.spread, views.least_step, views.distinct)


@dataclass(frozen=True, eq=False)
class Frame:
    """Rows of one level from all the tables. `values` is [column, row], with categories as frequency ranks."""

    level: Level
    columns: list[Column]
    values: np.ndarray
    is_category: np.ndarray
    rows: tuple[np.ndarray, ...]  # The rows of REAL, SYNTHETIC and HOLDOUT.
    own: int  # The columns after these repeat a previous item or an enclosing level.

    def binned(self, index: int) -> np.ndarray:
        """Cut a column into `BINS` cells, at the real data's deciles."""
        values = self.values[index]
        if self.is_category[index]:
            return np.minimum(values, BINS - 1).astype(np.uint8)
        real = values[self.rows[REAL]]
        real = real[~np.isnan(real)]
        edges = np.unique(np.quantile(real, np.linspace(0.1, 0.9, 9))) if len(real) else real
        return np.where(np.isnan(values), BINS - 1, np.searchsorted(edges, values)).astype(np.uint8)


def frame_of(level: Level, extra: Sequence[Column] = ()) -> Frame:
    """Describe a row by `extra`, its fields and its lists, and an item also by the one before and its parents."""
    own = [*extra, *views.described(level, _SUMMARIES)]
    own += [_text_length(column) for column in level.columns if _is_text(level, column)]
    context = views.inherited(level)
    if level.parent is not None:
        own += [views.step(level, column) for column in level.columns if not column.is_category]
        context += [views.previous(level, column) for column in level.columns]
    columns = own + context
    rows = tuple(np.flatnonzero(level.source == source) for source in (REAL, SYNTHETIC, HOLDOUT))
    values = np.empty((len(columns), len(level)))
    for out, column in zip(values, columns, strict=True):
        out[:] = (
            views.frequency_ranks(column.values, rows[REAL], 2, CATEGORIES) if column.is_category else column.values
        )
    return Frame(level, columns, values, np.array([column.is_category for column in columns], bool), rows, len(own))


def without(level: Level, names: Collection[str], parent: Level | None = None) -> Level:
    """Give the same levels without the columns of these names."""
    kept = replace(level, parent=parent, columns=[column for column in level.columns if column.name not in names])
    kept.children = [without(child, names, kept) for child in level.children]
    return kept


def _is_text(level: Level, column: Column) -> bool:
    if not column.is_category:
        return False
    real = column.values[(level.source == REAL) & ~np.isnan(column.values)]
    return len(np.unique(real)) > max(20, len(real) / 2)


def _text_length(column: Column) -> Column:
    lengths = np.append(pc.binary_length(column.labels).to_numpy(), [np.nan])
    return column.derived("bytes", lengths[np.nan_to_num(column.values, nan=-1).astype(int)])
