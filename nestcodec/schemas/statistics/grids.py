"""Finds the grid that a field's numbers lie on, whatever a few odd records hold, and a coarser one that most lie on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc

from nestcodec.codecs.numerical import ATOMS
from nestcodec.common.arrays import SECONDS_A_DAY, ticks_a_day
from nestcodec.privacy.holders import MIN_RECORDS, holders, most_odd, people_in
from nestcodec.schemas.grid import WRAPS, Grid, raw
from nestcodec.schemas.statistics.interface import EVIDENCE

_MOST_DECIMALS = 8
_EXACT = 2.0**46  # a pair of 32-bit floats holds whole numbers up to here, with room for sums
_MOST = 0.8  # the share of the values that make a coarser grid the usual one
_WIDEST_STRIDE = SECONDS_A_DAY  # exceptions that are finer than this are rounded
_FURTHER_DECIMALS = 3  # that are kept of exceptions which lie on no grid
_GROUPS = (32, 6)  # of random values, from which grids are guessed


@dataclass(frozen=True)
class _Tally:
    """Sorted distinct values. Each record has the one numbered `which`."""

    values: np.ndarray
    which: np.ndarray
    owner: np.ndarray

    @staticmethod
    def of(values: np.ndarray, owner: np.ndarray) -> _Tally:
        distinct, which = np.unique(values, return_inverse=True)
        return _Tally(distinct, which, owner)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.which, minlength=len(self.values))

    @cached_property
    def uncommon(self) -> np.ndarray:
        """The counts, but for those of the values that could be atoms, which show no grid."""
        counts = self.counts.copy()
        counts[np.argpartition(-counts, min(ATOMS, len(counts) - 1))[:ATOMS]] = 0
        return counts

    def people(self, marked: np.ndarray) -> int:
        return people_in(self.owner[marked[self.which]])

    def are_most(self, marked: np.ndarray) -> bool:
        return bool(self.uncommon[marked].sum() >= max(_MOST * self.uncommon.sum(), EVIDENCE))

    def only(self, marked: np.ndarray) -> _Tally:
        rows = marked[self.which]
        return _Tally(self.values[marked], (np.cumsum(marked) - 1)[self.which[rows]], self.owner[rows])


def infer_grid(array: pa.Array, owner: np.ndarray, continuous: bool = False) -> Grid:
    """Find the grid of finite, non-null values. It rests on no fewer than MIN_RECORDS of the records in `owner`."""
    values, people = raw(array), people_in(owner)
    least_unit = ticks_a_day(array.type) if pa.types.is_date64(array.type) else 1
    if people < MIN_RECORDS:
        return Grid(unit=least_unit)
    tally, odd = _Tally.of(values, owner), most_odd(people)
    if values.dtype.kind != "f":
        return _whole_grid(tally, odd, 0, least_unit)
    for decimals, fits, is_exact in () if continuous else _decimals(tally, array.type, odd):
        kept = tally.only(fits)
        numbers = np.round(kept.values * 10.0**decimals).astype(np.int64)[kept.which]
        grid = _whole_grid(_Tally.of(numbers, kept.owner), max(odd - tally.people(~fits), 0), decimals, least_unit)
        if is_exact or grid.stride > 1:
            return grid
    return _continuous(values)


def _decimals(tally: _Tally, kind: pa.DataType, odd: int) -> Iterator[tuple[int, np.ndarray, bool]]:
    """Give the fewest decimal places that hold all but `odd` people's values, with a mark for the values that fit.

    Failing that, give a few more places than hold most values, to which the others would be rounded.
    """
    values, usual = tally.values, None
    typical = np.median(np.abs(values[tally.which]))

    def in_reach(places: int) -> np.ndarray:
        return np.abs(values) <= 2.0**51 / 10.0**places

    if pa.types.is_decimal(kind):
        if tally.people(~in_reach(kind.scale)) <= odd:
            yield kind.scale, in_reach(kind.scale), True
        return
    dtype = np.dtype(f"float{kind.bit_width}")
    # Sums of decimals, such as 0.1 + 0.2, are off by a few of the last bits.
    slack = 4 * np.finfo(np.float64).eps if kind.bit_width == 64 else 0

    def are_rounded(some: np.ndarray, places: int) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.abs(np.round(some, places).astype(dtype) - some) <= slack * np.abs(some)

    for places in range(_MOST_DECIMALS + 1):
        if typical * np.finfo(dtype).eps * 10**places > 0.3:
            break
        if are_rounded(values[tally.which[:: len(tally.which) // 128 + 1]], places).mean() < _MOST / 2:
            continue
        fits = are_rounded(values, places) & in_reach(places)
        if tally.people(~fits) <= odd:
            yield places, fits, True
            return
        # Once most values fit, further places count only if they hold most of the rest.
        if tally.are_most(fits) and (usual is None or tally.counts[~fits].sum() < usual[1] / 2):
            usual = places, tally.counts[~fits].sum()
    if usual is not None and tally.people(~(fits := in_reach(usual[0] + _FURTHER_DECIMALS))) <= odd:
        yield usual[0] + _FURTHER_DECIMALS, fits, False


def _apart(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Give the distance between 64-bit integers, which may itself need all 64 bits."""
    return np.maximum(one, other).astype(np.uint64) - np.minimum(one, other).astype(np.uint64)


def _guesses(tally: _Tally, weights: np.ndarray, sure: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Give the units of grids that hold the `sure` values and most records, coarsest first, and mark their values.

    Some small random group has no exception in it, and the common divisor of its differences is the unit.
    """
    rng, values = np.random.default_rng(0), tally.values
    groups = values[rng.choice(len(values), _GROUPS, p=weights / weights.sum())]
    anchors = np.full(len(groups), sure[0]) if len(sure) else groups[:, 0]
    common = np.gcd.reduce(_apart(sure, sure[:1]))
    units = np.gcd(np.gcd.accumulate(_apart(groups, anchors[:, None]), axis=1), common).ravel()
    units, anchors = np.append(units, common), np.append(np.repeat(anchors, _GROUPS[1]), anchors[0])
    probes = _apart(values[tally.which[rng.integers(len(tally.which), size=64)]], anchors[:, None])
    is_likely = (units > 0) & (np.mean(probes % np.maximum(units, 1)[:, None] == 0, axis=1) > _MOST * 0.75)
    found = {
        (int(unit), int(at) % int(unit)): at for unit, at in zip(units[is_likely], anchors[is_likely], strict=True)
    }
    for (unit, _), anchor in sorted(found.items(), reverse=True):
        yield unit, _apart(values, anchor) % np.uint64(unit) == 0


def _unit(tally: _Tally) -> int:
    return int(np.gcd.reduce(_apart(tally.values, tally.values[:1])))


def _without_dirt(tally: _Tally, odd: int) -> _Tally:
    """Leave out the values of up to `odd` people, if beyond chance all the others lie on a coarser grid."""
    is_frequent, fine = holders(tally.which, tally.owner, len(tally.values)) >= MIN_RECORDS, _unit(tally)
    if not odd or is_frequent.all():
        return tally
    varies = np.arange(len(tally.values)) != tally.counts.argmax()
    for unit, fits in _guesses(tally, tally.counts * ~is_frequent, tally.values[is_frequent]):
        if unit > fine and (misses := tally.people(~fits)) <= odd:
            hits = tally.people(fits & varies)
            if hits >= MIN_RECORDS and bdtrc(hits - 1, hits + misses, fine / unit) < 1e-3:
                return tally.only(fits)
    return tally


def _usual_grid(tally: _Tally, fine: int) -> tuple[int, np.ndarray]:
    """Give the unit of the grid that most values lie on, and mark them. A finer one must explain most exceptions."""
    usual, on_it = fine, np.ones(len(tally.values), bool)
    for unit, fits in _guesses(tally, tally.uncommon, tally.values[:0]) if tally.uncommon.any() else ():
        is_usual = unit > fine and tally.are_most(fits) and tally.people(~fits) >= MIN_RECORDS
        if is_usual and (usual == fine or np.average(fits, weights=tally.counts * ~on_it) > (1 + fine / unit) / 2):
            usual, on_it = unit, fits
    return usual, on_it


def _whole_grid(tally: _Tally, odd: int, decimals: int, least_unit: int) -> Grid:
    tally = _without_dirt(tally, odd)
    unit = _unit(tally)
    if unit >= WRAPS or tally.people(np.arange(len(tally.values)) != tally.counts.argmax()) < MIN_RECORDS:
        unit = usual = least_unit
    else:
        usual, on_it = _usual_grid(tally, unit)
        tally = tally.only(on_it)
    while usual // unit > _WIDEST_STRIDE:
        unit *= next((factor for factor in (10, 5, 3, 2) if usual // unit % factor == 0), usual // unit)
    middle = int(tally.values[np.searchsorted(np.cumsum(tally.counts), len(tally.which) // 2, side="right")])
    reach = int(_EXACT) * unit // usual * usual
    return Grid((middle + reach // 2) // reach * reach + middle % usual, unit, decimals, stride=usual // unit)


def _continuous(values: np.ndarray) -> Grid:
    """Choose a power of two as the unit, which brings any magnitude within reach of 32 bits and rounds nothing."""
    distinct = np.unique(values)
    lower, upper = (
        np.quantile(distinct / 2, [0.25, 0.75]) if len(distinct) >= 2 * MIN_RECORDS else (0, np.median(values) / 2)
    )
    exponent = np.round(np.log2(abs(upper - lower) or 0.5) / 4) * 4
    return Grid(0, float(2.0 ** np.clip(exponent, -1000, 1000)), whole=False)
