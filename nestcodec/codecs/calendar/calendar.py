"""How busy each day and each time of day is, and the tables in which the device looks that up.

A cell is one step of the field's grid, and a slot is a stretch of the day with one rate. Time of no weight is closed.
Axes: D days, M months, K slots, P patterns of slots, E open stretches.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestcodec.codecs.numerical import FAR
from nestcodec.codecs.values import Number
from nestcodec.common.arrays import SECONDS_A_DAY

CYCLE_YEARS = 28  # after which dates fall on the same weekdays again
HARMONICS = 3  # of the time of day
_MONTH_PRECISION = 64  # a month's weight is a multiple of one over this, so that sums of months are exact in 32 bits


def weekday(days: np.ndarray) -> np.ndarray:
    """Monday is 0. 1970 began on a Thursday."""
    return (days + 3) % 7


def months_of(days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each day's month since 1970, and its place in that month from zero."""
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    return months.astype(np.int64), days - months.astype("datetime64[D]").astype(np.int64)


class Clock(NamedTuple):
    """Where a grid's numbers lie in local time.

    Attributes:
        cells: in a day.
        zero_day, zero_cells: the number zero is this many days and cells after 1970 began, in UTC.
        changes, offsets: the seconds since 1970 at which the zone's clocks change, and one more offset from UTC.
    """

    cells: int
    zero_day: int
    zero_cells: float
    changes: np.ndarray
    offsets: np.ndarray

    def local(self, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn seconds since 1970 into local days, and the cells since their midnights."""
        days, rest = np.divmod(seconds + self.offsets[np.searchsorted(self.changes, seconds, "right")], SECONDS_A_DAY)
        return days.astype(np.int64), np.round(rest * (self.cells / SECONDS_A_DAY), 5)

    def numbers(self, seconds: np.ndarray) -> np.ndarray:
        return np.round((seconds - self.zero_day * SECONDS_A_DAY) * (self.cells / SECONDS_A_DAY) - self.zero_cells)

    def first_numbers(self, days: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Give the first number at which the local clock has reached each time."""
        rate = self.cells / SECONDS_A_DAY
        period = np.searchsorted(self.changes + self.offsets[:-1], days * SECONDS_A_DAY + cells / rate, "right")
        began = (np.append([-np.inf], self.changes)[period] - days * SECONDS_A_DAY) * rate  # clocks skip some times
        within = np.maximum(cells - self.offsets[period] * rate, began) - self.zero_cells
        return (days - self.zero_day) * float(self.cells) + np.ceil(np.round(within, 5))


class Extent(NamedTuple):
    """D, M, K, P and E."""

    days: int = 0
    months: int = 0
    slots: int = 0
    patterns: int = 0
    stretches: int = 0


@dataclass(frozen=True, eq=False)
class Calendar:
    """It spans whole cycles of years, and repeats itself beyond them.

    Attributes:
        first_day: a first of January, in days since 1970.
        days: [D], the weight of each, which is about one on average.
        slots: [K + 1], their edges in cells since midnight.
        shares: [7, K], each slot's part of each weekday.
    """

    clock: Clock
    first_day: int
    days: np.ndarray
    slots: np.ndarray
    shares: np.ndarray

    def _place(self, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        days, cells = self.clock.local(seconds)
        slot = np.searchsorted(self.slots[1:-1], cells, "right")
        return np.clip(days - self.first_day, 0, len(self.days) - 1), weekday(days), slot, cells

    def rates(self, seconds: np.ndarray) -> np.ndarray:
        """Give the weight of a whole day at the rate of each moment."""
        day, kind, slot, _ = self._place(seconds)
        return self.days[day] * self.shares[kind, slot] * self.clock.cells / np.diff(self.slots)[slot]

    def elapsed(self, seconds: np.ndarray, part: np.ndarray | float) -> np.ndarray:
        """Give the weight of all time before this `part` of each moment's cell."""
        day, kind, slot, cells = self._place(seconds)
        within = (np.floor(cells) + part - self.slots[slot]) / np.diff(self.slots)[slot]
        of_day = np.cumsum(self.shares, axis=1)[kind, slot] - self.shares[kind, slot] * (1 - np.clip(within, 0, 1))
        return np.cumsum(self.days, dtype=np.float64)[day] - self.days[day] * (1 - of_day)

    def open_cells(self, seconds: np.ndarray) -> np.ndarray:
        """Count the open cells up to and including each moment's."""
        (opens, closes), numbers = self._stretches, self.clock.numbers(seconds)
        stretch = np.maximum(np.searchsorted(opens, numbers, "right") - 1, 0)
        return np.cumsum(closes - opens)[stretch] - np.maximum(closes[stretch] - 1 - numbers, 0)

    @property
    def _dates(self) -> np.ndarray:
        return self.first_day + np.arange(len(self.days))

    @property
    def _period(self) -> float:
        return float(len(self.days) * self.clock.cells)

    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the first number [D, K + 1] of each slot, and whether [D, K] it has open cells."""
        edges = self.clock.first_numbers(self._dates[:, None], self.slots[None])
        return edges, (np.diff(edges) > 0) & (self.shares[weekday(self._dates)] > 0) & (self.days > 0)[:, None]

    @cached_property
    def _stretches(self) -> tuple[np.ndarray, np.ndarray]:
        """The first number of each, and the first after it, with one more from the cycles on either side."""
        edges, is_open = self._edges()
        opens, closes = edges[:, :-1][is_open], edges[:, 1:][is_open]
        is_apart = opens[1:] > closes[:-1]
        opens, closes = (
            np.concatenate([ends[-1:] - self._period, ends, ends[:1] + self._period])
            for ends in (opens[np.append(True, is_apart)], closes[np.append(is_apart, True)])
        )
        return opens, closes

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each day's first number, weight and pattern, and the patterns [P, K + 1], which differ as clocks change."""
        edges, is_open = self._edges()
        within = edges - edges[:, :1]
        fingerprints = np.sum(within * np.sqrt(np.arange(len(self.slots)) + np.pi), axis=1)
        _, first, pattern = np.unique(fingerprints, return_index=True, return_inverse=True)
        return edges[:, 0].copy(), self.days * is_open.any(axis=1), pattern, within[first]

    @property
    def extent(self) -> Extent:
        months = round(len(self.days) / 365.25) * 12
        return Extent(len(self.days), months, len(self.slots) - 1, len(self._layout[3]), len(self._stretches[0]))

    def tables(self, extent: Extent) -> dict[str, np.ndarray]:
        """Numbers are pairs, along the first axis."""
        (starts, weights, pattern, patterns), (opens, closes) = self._layout, self._stretches
        months, dates = months_of(self._dates)
        months, count = months - months[0], self.extent.months
        by_month, by_season = np.zeros((extent.months, 31)), np.zeros((extent.months + 1, 12))
        by_month[months, dates] = weights
        totals = np.ceil(by_month.sum(axis=1) * _MONTH_PRECISION) / _MONTH_PRECISION
        by_season[np.arange(extent.months) + 1, np.arange(extent.months) % 12] = totals
        log_weights = np.log(np.where(weights > 0, weights, 1))
        shares = self.shares[None] * (np.diff(patterns) > 0)[:, None]
        hours = (self.slots[1:] + self.slots[:-1]) / 2 / self.clock.cells
        angles = 2 * np.pi * hours[:, None] * np.arange(1, HARMONICS + 1)
        basis = np.hstack([np.cos(angles), np.sin(angles), np.eye(24)[(24 * hours).astype(int)]])
        numbers = {
            "period": np.array(self._period),
            "days": _padded(starts, extent.days + 1, fill=FAR),
            "slots": _padded(patterns, extent.patterns, extent.slots + 1),
            "opens": _padded(opens, extent.stretches),
            "closes": _padded(closes - 1, extent.stretches),
            "open_before": _padded(np.cumsum(closes - opens) - (closes - opens), extent.stretches),
        }
        reals = {
            "cells": self.clock.cells,
            "log_weights": _padded(log_weights - np.average(log_weights, weights=weights), extent.days),
            "by_month": by_month,
            "months_before": np.cumsum(by_season, axis=0),
            "shares": _padded(shares, extent.patterns, 7, extent.slots, fill=0),
            "hours": _padded(self.slots / self.clock.cells, extent.slots + 1),
            "basis": _padded(basis * (len(hours) > 1), extent.slots, basis.shape[1], fill=0),
        }
        integers = {
            "pattern": _padded(pattern, extent.days),
            "month": _padded(months, extent.days),
            "month_starts": _padded(np.append(np.flatnonzero(dates == 0), [len(dates)]), extent.months + 1),
            "months": count,
            "first_weekday": weekday(self._dates)[0],
        }
        return (
            {name: np.stack(Number.split(table)) for name, table in numbers.items()}
            | {name: np.array(table, np.float32) for name, table in reals.items()}
            | {name: np.array(table, np.int32) for name, table in integers.items()}
        )


def _padded(table: np.ndarray, *shape: int, fill: float | None = None) -> np.ndarray:
    widths = [(0, size - own) for size, own in zip(shape, table.shape, strict=True)]
    return np.pad(table, widths, "edge") if fill is None else np.pad(table, widths, constant_values=fill)
