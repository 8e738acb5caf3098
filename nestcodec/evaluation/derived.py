"""What a query would compute from a row, and trees find hard to: calendar parts, differences and ratios."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import pyarrow as pa
from scipy.stats import rankdata

from nestcodec.common.arrays import is_number
from nestcodec.evaluation import views
from nestcodec.evaluation.frames import REAL
from nestcodec.evaluation.levels import Column, Level
from nestcodec.rules.rows import Field, calendar_part, calendar_parts, is_instant

_TIMES = 12
_SPANS = 15
_PAIRS = 20
_SCREENED_ROWS = 1_000


def derived_columns(level: Level, rng: np.random.Generator) -> list[Column]:
    """Give the parts of each time, the spans between times, and differences and ratios of related numbers."""
    own = [column for column in level.columns if not column.identifies and column.view in ("", "length")]
    outer = [column for column in views.inherited(level) if not column.identifies and not column.view]
    real = rng.permutation(np.flatnonzero(level.source == REAL))[:_SCREENED_ROWS]
    parts = [
        column.derived(part, calendar_part(Field(column.values, column.type), part))
        for column in [column for column in own if calendar_parts(column.type)][:_TIMES]
        for part in calendar_parts(column.type)
        if part != "year"  # The time itself shows that.
    ]
    times = [column for column in own + outer if is_instant(column.type) or pa.types.is_time(column.type)]
    pairs = (pair for pair in combinations(times, 2) if pair[0] in own and len({is_instant(c.type) for c in pair}) == 1)
    spans = [_difference(one, other, real) for one, other in islice(pairs, _SPANS)]
    own, outer = ([c for c in part if is_number(c.type) or pa.types.is_duration(c.type)] for part in (own, outer))
    totals = [
        views.total(child, column) for child in level.children for column in child.columns if is_number(column.type)
    ]
    return parts + spans + list(_of_related(own + spans, outer + totals, real))


def _of_related(own: list[Column], others: list[Column], real: np.ndarray) -> Iterator[Column]:
    columns = own + others
    if not own or len(columns) < 2:
        return
    ranks = rankdata([column.values[real] for column in columns], axis=1, nan_policy="omit")
    present = (~np.isnan(ranks)).sum(axis=1, keepdims=True)
    centred = np.nan_to_num(ranks - (present + 1) / 2)
    unit = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9)
    correlations = np.triu(unit[: len(own)] @ unit.T, 1)
    # A pair that is related only by the real sample's luck would set that sample apart from any other.
    for flat in np.argsort(-correlations, axis=None)[:_PAIRS]:
        first, second = divmod(int(flat), len(columns))
        if correlations[first, second] < max(0.3, 6 / np.sqrt(max(min(present[[first, second], 0]), 1))):
            continue
        one, other = columns[first], columns[second]
        difference = _difference(one, other, real)
        if np.nanstd(difference.values[real]) < min(np.nanstd(one.values[real]), np.nanstd(other.values[real])):
            yield difference
        if min(np.nanquantile(column.values[real], 0.02) for column in (one, other)) >= 0:
            yield _combined(one, "/", other, one.values / np.where(np.abs(other.values) > 1e-100, other.values, np.nan))


def _difference(one: Column, other: Column, real: np.ndarray) -> Column:
    if np.nansum(np.sign(one.values - other.values)[real]) < 0:
        one, other = other, one
    return _combined(one, "-", other, one.values - other.values)


def _combined(one: Column, sign: str, other: Column, values: np.ndarray) -> Column:
    left, right = (
        f"({column.name})" if column.view == "" and not column.path else column.name for column in (one, other)
    )
    # Rounding to single precision keeps the last bits of a subtraction from telling tables apart.
    rounded = np.clip(values, -1e38, 1e38).astype(np.float32).astype(float)
    scale = np.maximum(np.abs(one.values), np.abs(other.values)) * (sign == "-")
    return Column((), f"{left} {sign} {right}", np.where(np.abs(rounded) < 1e-12 * scale, 0, rounded), pa.float64())
