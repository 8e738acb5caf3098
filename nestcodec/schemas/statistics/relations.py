"""Finds rules between two fields of a struct that hold in every training record. Axes: N rows, F fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nestcodec.codecs.dependency import ANY, FunctionalDependency
from nestcodec.privacy.holders import MIN_RECORDS, holders
from nestcodec.schemas.statistics.interface import EVIDENCE, Inequality, Relations, Screening
from nestcodec.schemas.statistics.marginals import MOST_ATOMS, infer_marginal

_SCREENING_BUDGET = 2e8  # comparisons, which take about a second
_SCREENED_ROWS = (200, 4000)
_MOST_BREAKS = 4 * MOST_ATOMS
_LEAST_CHANCE = 0.005  # an order that shuffled values break less often says only that the two ranges differ


class Measured(NamedTuple):
    levels: np.ndarray
    valid: np.ndarray  # false where it is null
    owner: np.ndarray
    are_classes: bool


class Pairs(NamedTuple):
    """The rows in which two fields both have a level."""

    keys: np.ndarray
    values: np.ndarray
    owner: np.ndarray


class Lookup(NamedTuple):
    keys: np.ndarray  # distinct and sorted
    values: np.ndarray  # for each key
    rows: np.ndarray  # the number of each row's key


@dataclass(frozen=True)
class SampleRelations(Relations):
    fields: Mapping[str, Measured]

    def screen(self) -> Screening:
        levels = np.stack([field.levels for field in self.fields.values()], axis=1)
        count = min(int(np.clip(_SCREENING_BUDGET / len(self.fields) ** 2, *_SCREENED_ROWS)), len(levels))
        sample = levels[np.linspace(0, len(levels) - 1, count).astype(int)]
        return Screening(_screen_functions(sample), _screen_orders(sample))

    def _pairs(self, key: str, value: str) -> Pairs:
        keys, values = self.fields[key], self.fields[value]
        both = ~np.isnan(keys.levels) & ~np.isnan(values.levels)
        return Pairs(keys.levels[both], values.levels[both], keys.owner[both])

    def determines(self, key: str, value: str) -> bool:
        """Each change of value along the sorted keys is a free choice, which could explain a few agreements."""
        pairs = self._pairs(key, value)
        function = _tabulated(pairs)
        if not len(pairs.keys) or (function.values[function.rows] != pairs.values).any():
            return False
        _, counts = np.unique(pairs.values, return_counts=True)
        chance_of_differing = 1 - np.sum((counts / counts.sum()) ** 2)
        return bool(chance_of_differing * counts.sum() > EVIDENCE + 4 * np.count_nonzero(np.diff(function.values)))

    def dependency(self, child: str, parent: str, classes: np.ndarray) -> FunctionalDependency | None:
        pairs, own = self._pairs(parent, child), self.fields[child]
        function = _tabulated(pairs)
        # Keys in a row that give one value are a run, which is kept if enough people hold it.
        run = np.cumsum(np.diff(function.values, prepend=function.values[0]) != 0)
        held = holders(run[function.rows], pairs.owner, run[-1] + 1) >= MIN_RECORDS
        kept = held[run] & np.isin(function.values, classes)
        if not kept.any() or run[-1] > _MOST_BREAKS:
            return None
        groups = np.searchsorted(np.nan_to_num(classes, nan=-np.inf), function.values[kept])
        own_groups = np.arange(len(classes))
        parents_of_rare = self.fields[parent].levels[own.valid & np.isnan(own.levels)]
        if np.isin(parents_of_rare, function.keys[kept]).any():  # or else no stand-in goes with a parent in the table
            own_groups = np.where(np.isnan(classes), ANY, own_groups)
        return _table(function.keys[kept], groups, self.fields[parent].are_classes, own_groups)

    def refinement(self, child: str, parent: str, classes: np.ndarray) -> FunctionalDependency | None:
        pairs = self._pairs(child, parent)
        function = _tabulated(pairs)
        levels, which = np.unique(pairs.values, return_inverse=True)
        levels = levels[holders(which, pairs.owner, len(levels)) >= MIN_RECORDS]
        if not len(levels):
            return None
        parent_level = function.values[np.minimum(np.searchsorted(function.keys, classes), len(function.keys) - 1)]
        is_known = np.isin(classes, function.keys) & np.isin(parent_level, levels)
        own_groups = np.where(is_known, np.searchsorted(levels, parent_level), ANY)
        return _table(levels, np.arange(len(levels)), self.fields[parent].are_classes, own_groups)

    def order(self, child: str, parent: str, whole: bool) -> Inequality | None:
        limits, values, owner = self._pairs(parent, child)
        gaps = values - limits
        if not len(gaps) or (gaps.min() < 0 < gaps.max()):
            return None
        side = 1 if gaps.min() >= 0 else -1
        broken_by_chance = np.mean(side * (values - _shuffled(limits)) < 0)
        if broken_by_chance * len(np.unique(owner)) < EVIDENCE or broken_by_chance < _LEAST_CHANCE:
            return None
        is_narrow = _spread(gaps) < _spread(values) / 2
        return Inequality(side, infer_marginal(gaps, owner, whole) if is_narrow else None, float(np.mean(gaps == 0)))


def _shuffled(rows: np.ndarray) -> np.ndarray:
    """Pair each row with a distant one."""
    return np.roll(rows, len(rows) // 2, axis=0)


def _screen_functions(sample: np.ndarray) -> np.ndarray:
    """Sorted by a field that determines it, a field never changes within a key, and seldom changes at all."""
    changes_by_chance = np.mean(np.abs(sample - _shuffled(sample)) > 0, axis=0)
    found = np.zeros((sample.shape[1],) * 2, bool)
    for field, keys in enumerate(sample.T):
        rows = np.argsort(keys)[: np.count_nonzero(~np.isnan(keys))]
        changes, same_key = np.abs(np.diff(sample[rows], axis=0)) > 0, np.diff(keys[rows]) == 0
        is_function = ~changes[same_key].any(axis=0)
        found[field] = is_function & (changes.sum(axis=0) < changes_by_chance * len(rows) / 2)
    np.fill_diagonal(found, False)
    return found


def _screen_orders(sample: np.ndarray) -> np.ndarray:
    shuffled, found = _shuffled(sample), np.zeros((sample.shape[1],) * 2)
    for field, own in enumerate(sample.T):
        is_never_below = ~(own[:, None] < sample).any(axis=0)
        found[field] = is_never_below * (own[:, None] < shuffled).mean(axis=0)
    return found


def _tabulated(pairs: Pairs) -> Lookup:
    """Give each key the value of its first row."""
    keys, first, rows = np.unique(pairs.keys, return_index=True, return_inverse=True)
    return Lookup(keys, pairs.values[first], rows)


def _table(keys: np.ndarray, groups: np.ndarray, are_classes: bool, own_groups: np.ndarray) -> FunctionalDependency:
    """Give a step function through the parent's sorted keys. Its other classes go with any group."""
    if are_classes:
        table = np.full(int(keys.max()) + 2, ANY)
        table[keys.astype(int)] = groups
        return FunctionalDependency(np.arange(len(table) - 1) + 0.5, table, own_groups)
    ends = np.flatnonzero(np.diff(groups))
    low, high = keys[ends], keys[ends + 1]
    # The roundest number between two runs, since their midpoint would give both neighbours away.
    step = 2.0 ** np.floor(np.log2((high - low) / 2))
    return FunctionalDependency((np.floor(low / step) + 1) * step, groups[np.append(ends, -1)], own_groups)


def _spread(values: np.ndarray) -> float:
    low, high = np.quantile(values, [0.1, 0.9])
    return float(high - low)
