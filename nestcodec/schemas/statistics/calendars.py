"""Finds a time's `Calendar`, under the five-record rule. Times are in seconds since 1970. Axes: D days, K slots."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import pdtrc

from nestcodec.codecs.calendar import Calendar, Clock
from nestcodec.codecs.calendar.calendar import CYCLE_YEARS, months_of, weekday
from nestcodec.common.arrays import SECONDS_A_DAY
from nestcodec.common.zones import clock_changes
from nestcodec.privacy.holders import MIN_RECORDS, extremes, holders
from nestcodec.schemas.statistics.rates import SIGNIFICANCE, Classing, Sightings, fit_rates

YEAR = 365.25
_MOST_YEARS = 150  # on either side of the median, that are studied
_LEAST_MARGIN = 5  # years past the data that the tables hold
_TREND_DAYS = 91  # the window over which a trend is averaged; beside seasons it is a year
MOST_SPIKES = 96
_MEDIAN_SQUARE = 0.455  # of a standard normal


class Times(NamedTuple):
    """`is_free` marks those that chose a day and an hour, unlike one that came minutes after its start."""

    seconds: np.ndarray
    owner: np.ndarray
    is_free: np.ndarray

    def where(self, keep: np.ndarray) -> Times:
        return Times(*(part[keep] for part in self))


def infer_calendar(
    times: Times, clock: Clock, zone: str | None, allowed: Mapping[str, np.ndarray]
) -> tuple[Calendar, list[str]]:
    """Give it with the names of the patterns that are significant.

    `allowed` may say which values of "weekday", "day", "month" and "hour", counted from zero, are not closed.
    """
    times = times.where(np.abs(times.seconds - np.median(times.seconds)) <= _MOST_YEARS * YEAR * SECONDS_A_DAY)
    earliest, latest = np.array(extremes(times.seconds, times.owner, MIN_RECORDS)) / SECONDS_A_DAY / YEAR
    span = abs(latest - earliest)
    years = CYCLE_YEARS * int(np.ceil((span + 2 * max(_LEAST_MARGIN, span / 4)) / CYCLE_YEARS))
    bounds = (round((earliest + latest) / 2) + np.array([-years, years]) // 2).astype("datetime64[Y]")
    first, last = bounds.astype("datetime64[D]").astype(np.int64).tolist()
    changes, offsets = clock_changes(zone, first - 2, last + 2)
    clock, found = clock._replace(changes=changes, offsets=offsets), list[str]()
    days, cells = clock.local(times.seconds)
    slots, shares = _times_of_day(times, days, cells, clock.cells, allowed, found)
    weights = _weights_of_days(times, days - first, np.arange(first, last), allowed, found)
    return Calendar(clock, first, weights.astype(np.float32), slots, shares), found


def _window_sums(values: np.ndarray, window: int) -> np.ndarray:
    """At each end the window stops moving, so that it still holds whole weeks or a whole year."""
    running, window = np.append([0], np.cumsum(values)), min(window, len(values))
    starts = np.clip(np.arange(len(values)) - window // 2, 0, len(values) - window)
    return running[starts + window] - running[starts]


def _with_trend(counts: np.ndarray, inside: slice, window: int, rates: np.ndarray) -> np.ndarray:
    """Give the counts that the rates and a smooth trend expect. Over a long silence the average goes on."""
    expected, seen, exposure = np.zeros(len(counts)), *(_window_sums(one[inside], window) for one in (counts, rates))
    average = counts[inside].sum() / max(rates[inside].sum(), 1e-9)
    expected[inside] = rates[inside] * np.where(seen > 0, seen / np.maximum(exposure, 1e-9), average)
    return expected * counts[inside].sum() / max(expected.sum(), 1e-9)


def _dispersion(counts: np.ndarray) -> float:
    """Compare each day that has rows with the next such, which no trend or closure disturbs."""
    counts = counts[counts > 0]
    squares = np.diff(counts) ** 2 / (counts[1:] + counts[:-1])
    return max(float(np.median(squares)) / _MEDIAN_SQUARE, 1.0) if len(squares) else 1.0


def _places_in_month(dates: np.ndarray) -> dict[str, np.ndarray]:
    """Count each day from the start of its month and from the end, among all days and among Mondays to Fridays."""
    months, places = months_of(dates)
    days, months = dates.astype("datetime64[D]"), months.astype("datetime64[M]")
    first, after = (month.astype("datetime64[D]") for month in (months, months + np.timedelta64(1, "M")))
    return {
        "day of month": places,
        "days to month's end": (after - days).astype(np.int64),
        "business day of month": np.busday_count(first, days + np.timedelta64(1, "D")) * (weekday(dates) < 5),
        "business days to month's end": np.busday_count(days, after) * (weekday(dates) < 5),
    }


def _weights_of_days(
    times: Times, days: np.ndarray, dates: np.ndarray, allowed: Mapping[str, np.ndarray], found: list[str]
) -> np.ndarray:
    first, last = sorted(np.clip(extremes(days, times.owner, MIN_RECORDS), 0, len(dates) - 1))
    is_inside, inside = (first <= days) & (days <= last), slice(first, last + 1)
    counts = np.bincount(days[is_inside & times.is_free], minlength=len(dates)).astype(np.float64)
    # Rows beyond the ends are too few to count, but still show that a weekday is open.
    is_held = (days >= 0) & (days < len(dates))
    seen = Sightings(days[is_held], times.owner[is_held], counts, _dispersion(counts))
    months, places = months_of(dates)
    rates = np.ones(len(dates))
    for part, values in {"weekday": weekday(dates), "day": places, "month": months % 12}.items():
        rates *= allowed[part][values] if part in allowed else 1
    short, long = (partial(_with_trend, counts, inside, window) for window in (_TREND_DAYS, int(YEAR)))
    classes = {"weekday": weekday(dates)} if last - first >= 14 else {}
    classes |= _places_in_month(dates) if last - first >= 60 else {}
    classings = {name: Classing(own, seen, short) for name, own in classes.items()}
    if last - first >= 2 * YEAR - 31:
        classings["season"] = Classing(months % 12, seen, long)
        classings["day of year"] = Classing(months % 12 * 31 + places, seen, short)
    rates = fit_rates(rates, classings, found)
    # Days that merely vary are no reason for a calendar, but one that exists anyway may as well know them.
    seen = replace(seen, dispersion=1.0) if found else seen
    rates = fit_rates(rates, {"single days": Classing(np.arange(len(dates)), seen, short)}, found)
    return rates / (rates[inside].mean() or rates.mean())


def _spikes(times: Times, days: np.ndarray, cells: np.ndarray, size: int) -> np.ndarray:
    """Give the times of day, such as midnight, that are far commoner than those around them, on several days."""
    distinct, which = np.unique(np.floor(cells), return_inverse=True)
    counts, hours = np.bincount(which, times.is_free), (distinct * 24 // size).astype(np.int64)
    expected = np.maximum(np.bincount(hours, counts)[hours], 1) * 24 / size
    stands_out = (counts > 2 * expected) & (pdtrc(np.maximum(counts - 1, 0), expected) < SIGNIFICANCE / size)
    for groups in (times.owner, days - days.min()):
        stands_out &= holders(which, groups, len(distinct)) >= MIN_RECORDS
    return distinct[stands_out][np.argsort(-counts[stands_out], kind="stable")[:MOST_SPIKES]]


def _times_of_day(
    times: Times, days: np.ndarray, cells: np.ndarray, size: int, allowed: Mapping[str, np.ndarray], found: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Give the edges [K + 1] of the slots, which are hours unless finer ones differ, and their shares [7, K]."""
    if size == 1:
        return np.array([0.0, 1.0]), np.ones((7, 1))
    edges = np.arange(25) * size / 24
    if size > 24 and size % 24 == 0:
        spikes = _spikes(times, days, cells, size)
        edges = np.unique(np.concatenate([np.ceil(np.arange(97) * size / 96), spikes, spikes + 1]))
    widths, hours = np.diff(edges), ((edges[1:] + edges[:-1]) * 12 // size).astype(np.int64)
    cell = weekday(days) * len(widths) + np.searchsorted(edges[1:-1], cells, "right")
    counts = np.bincount(cell[times.is_free], minlength=7 * len(widths)).astype(np.float64)

    def expected(rates: np.ndarray) -> np.ndarray:
        return (_shares(rates.reshape(7, -1)) * counts.reshape(7, -1).sum(axis=1, keepdims=True)).ravel()

    kinds, minutes = np.arange(7)[:, None], np.unique(edges[:-1] - hours * size / 24 + 1j * widths, return_inverse=True)
    classes = {
        "hour": hours,
        "minute": minutes[1],
        "time of day": np.arange(len(widths)),
        "weekend's hours": (kinds > 4) * 24 + hours,
        "weekday's hours": kinds * 24 + hours,
    }
    seen = Sightings(cell, times.owner, counts)
    classings = {
        name: Classing(np.broadcast_to(own, (7, len(widths))).ravel(), seen, expected) for name, own in classes.items()
    }
    start = np.tile(widths * allowed.get("hour", np.ones(24))[hours], 7)
    shares = _shares(fit_rates(start, classings, found).reshape(7, -1))
    rates = shares / widths
    begins = np.flatnonzero(
        np.append(True, (np.diff(hours) > 0) | ~np.isclose(rates[:, 1:], rates[:, :-1], atol=0).all(axis=0))
    )
    return np.append(edges[begins], size), np.add.reduceat(shares, begins, axis=1)


def _shares(rates: np.ndarray) -> np.ndarray:
    return rates / np.maximum(rates.sum(axis=1, keepdims=True), 1e-300)
