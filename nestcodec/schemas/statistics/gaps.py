"""Tests that say whether, and from what length on, the gaps before a time or its siblings heed its calendar."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from scipy.special import chdtrc
from scipy.stats import rankdata

from nestcodec.codecs.calendar import Calendar
from nestcodec.codecs.calendar.calendar import months_of, weekday
from nestcodec.common.arrays import SECONDS_A_DAY
from nestcodec.schemas.statistics.calendars import YEAR
from nestcodec.schemas.statistics.rates import SIGNIFICANCE

_BANDS = np.array([0.25, 1, 4, 12, np.inf]) * 3600
_WORTH_A_BLUR = 0.1  # nats that a calendar must gain on gaps of hours, since it blurs what is known of their length
_LEAST_RATE = 0.01
_ERRORS = 3.5
_FEWEST_ROWS = 20
_MOST_ROWS = 5000


def shortest_heeding_gap(calendar: Calendar, starts: np.ndarray, ends: np.ndarray) -> float:
    """Give the seconds from which gaps end at busier times than if they were dealt out to the starts at random."""
    gaps, rng = ends - starts, np.random.default_rng(0)
    for shortest, longest in pairwise(_BANDS):
        rows = np.flatnonzero((shortest <= np.abs(gaps)) & (np.abs(gaps) < longest))
        if len(rows) >= _FEWEST_ROWS:
            real, dealt = (calendar.rates(one) for one in (ends[rows], starts[rows] + rng.permutation(gaps[rows])))
            gains = np.log((real + _LEAST_RATE) / (dealt + _LEAST_RATE))
            if gains.mean() > max(_ERRORS * gains.std() / len(rows) ** 0.5, _WORTH_A_BLUR * np.isfinite(longest)):
                return float(shortest)
    return np.inf


def moves_others(calendar: Calendar, seconds: np.ndarray, others: Iterable[np.ndarray]) -> bool:
    """Say whether the ranks of some other field, or its commonest value, follow the hour, weekday, date or season."""
    rows = np.flatnonzero(np.isfinite(seconds))
    rows = rows[:: len(rows) // _MOST_ROWS + 1]
    days, cells = calendar.clock.local(seconds[rows])
    span, hours, dates = np.ptp(np.quantile(days, [0.05, 0.95])), cells / calendar.clock.cells, months_of(days)[1] / 31
    phases = [hours, 2 * hours] * bool(span >= 2) + [dates] * bool(span >= 90)
    phases += [days / YEAR, 2 * days / YEAR] * bool(span >= 1.5 * YEAR)
    terms = [wave(2 * np.pi * phase) for phase in phases for wave in (np.cos, np.sin)]
    terms += [weekday(days) == kind for kind in range(7) if span >= 14]
    if not terms or len(rows) < 4 * len(terms):
        return False
    trend = _basis(np.vander(rankdata(seconds[rows] / SECONDS_A_DAY) / len(rows), 4))
    cycles = np.column_stack(terms).astype(np.float64)
    cycles, chances = _basis(cycles - trend @ (trend.T @ cycles)), []
    for values in others:
        ranks = rankdata(np.nan_to_num(values[rows], nan=-np.inf))
        is_usual = ranks == np.argmax(np.bincount((2 * ranks).astype(np.int64))) / 2
        for outcome in (ranks, is_usual)[: 1 + (is_usual.sum() >= _FEWEST_ROWS)] * int(
            (~is_usual).sum() >= _FEWEST_ROWS
        ):
            rest = outcome - trend @ (trend.T @ outcome)
            explained = np.sum((cycles.T @ rest) ** 2) / (rest @ rest + 1e-3 * len(rows) * np.var(outcome))
            chances.append(chdtrc(cycles.shape[1], len(rows) * explained))
    return bool(np.min(chances, initial=1) * len(chances) < SIGNIFICANCE) and len(chances) > 0


def _basis(columns: np.ndarray) -> np.ndarray:
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > 1e-6 * len(columns) ** 0.5]
