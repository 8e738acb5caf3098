"""Fields as columns of numbers for a regression: nulls are values, and lists are summarised.

Axes: R rows, F features.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nestcodec.common.arrays import is_list, is_quantity, is_text, list_parts, offsets_of, positions, valid_rows
from nestcodec.common.names import Path, dotted
from nestcodec.intervals.study import field_at
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.schemas.bindings import Binding
from nestcodec.schemas.grid import raw
from nestcodec.schemas.statistics.people import value_numbers

_MOST_CLASSES = 100
_MOST_CLASSES_IN_ITEMS = 12


class Feature(NamedTuple):
    name: str
    field: Path
    values: np.ndarray  # [R]

    def derived(self, function: str, values: np.ndarray) -> Feature:
        return Feature(f"{function}({self.name})", self.field, values)

    def at(self, rows: np.ndarray) -> Feature:
        return self._replace(values=self.values[rows])


def matrix(features: Iterable[Feature], rows: int) -> np.ndarray:
    """Give [R, F]."""
    return np.column_stack([np.zeros((rows, 0)), *(feature.values for feature in features)])


def numbers(array: pa.Array) -> np.ndarray:
    """Give a quantity or a boolean as floats, with NaN for a null or an infinity."""
    values = raw(array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array).astype(float)
    return np.where(valid_rows(array) & np.isfinite(values), values, np.nan)


@dataclass(frozen=True)
class Encoder:
    root: Binding

    @cached_property
    def _classes(self) -> set[Path]:
        leaves = (binding.leaf for binding in self.root.walk() if binding.leaf is not None)
        return {leaf.path for leaf in leaves if leaf.levels is not None and leaf.levels.are_classes}

    @cached_property
    def _labels(self) -> dict[Path, pa.Array]:
        return self.root.released_labels()

    def encode(
        self, array: pa.Array, path: Path, admits: Callable[[Path], bool], in_item: bool = False
    ) -> list[Feature]:
        """Give the features of the fields under `path`. `admits` is asked of each list and each single value."""
        kind = array.type
        if pa.types.is_struct(kind):
            parts = (self.encode(field_at(array, (name,)), (*path, name), admits, in_item) for name in kind.names)
            return [feature for part in parts for feature in part]
        if not admits(path):
            return []
        name, is_known = dotted(path), valid_rows(array)
        if is_list(kind):
            lengths, items = list_parts(array)
            found = [Feature(f"length({name})", path, lengths.astype(float))]
            found += _summaries(self.encode(items, path, admits, in_item=True), lengths)
        elif is_text(kind) or (path in self._classes and not pa.types.is_boolean(kind)):
            found = self._indicators(array, path, _MOST_CLASSES_IN_ITEMS if in_item else _MOST_CLASSES)
        elif is_quantity(kind) or pa.types.is_boolean(kind):
            is_known = ~np.isnan(values := numbers(array))
            found = [
                Feature(name, path, np.where(is_known, values, np.median(values[is_known]) if is_known.any() else 0))
            ]
        else:
            found = []
        found.append(Feature(f"is_null({name})", path, 1.0 - is_known))
        return [feature for feature in found if len(array) and np.ptp(feature.values) > 0]

    def _indicators(self, array: pa.Array, path: Path, most: int) -> list[Feature]:
        """Mark the commonest classes. A label is shown only if a model could store it."""
        present = np.flatnonzero(valid_rows(array))
        codes = value_numbers(array)
        common, first, counts = np.unique(codes[present], return_index=True, return_counts=True)
        chosen = np.argsort(-counts, kind="stable")[: min(most, np.sum(counts >= MIN_RECORDS))]
        labels = array.take(present[first[chosen]])
        shown = pc.is_in(labels, self._labels.get(path, labels[:0]).cast(labels.type)).to_pylist()
        features = []
        for rank, (code, label, is_shown) in enumerate(zip(common[chosen], labels.to_pylist(), shown, strict=True)):
            name = f"{dotted(path)} = {label}" if is_shown else f"{dotted(path)} (class {rank + 1})"
            features.append(Feature(name, path, (codes == code).astype(float)))
        return features[len(common) == len(features) == 2 :]  # one of two says it all


def _summaries(items: list[Feature], lengths: np.ndarray) -> list[Feature]:
    owner, offsets = np.repeat(np.arange(len(lengths)), lengths), offsets_of(lengths)
    found = []
    for feature in items:
        values, usual = feature.values, np.median(feature.values)
        total, greatest = np.bincount(owner, values, len(lengths)), np.full(len(lengths), -np.inf)
        np.maximum.at(greatest, owner, values)
        summaries = {"mean": total / np.maximum(lengths, 1), "max": greatest, "last": values[offsets[1:] - 1]}
        found += [feature.derived(name, np.where(lengths > 0, own, usual)) for name, own in summaries.items()]
        found.append(feature.derived("sum", total))
    return found


def earlier_items(items: list[Feature], lengths: np.ndarray) -> list[Feature]:
    """Give each item the last two before it, and the mean of all those before it."""
    place = positions(lengths)
    rows, found = np.arange(len(place)), []
    for feature in items:
        usual = np.median(feature.values)
        values = feature.values - usual
        # Sums run through all the lists, so one wild value must not swamp the digits of the rest.
        reach = 1e3 * (np.quantile(np.abs(values), 0.999) or np.abs(values).max())
        before = np.append([0], np.cumsum(np.clip(values, -reach, reach)))
        previous = feature.derived("previous", usual + np.where(place > 0, values[rows - 1], 0))
        found += [
            previous,
            previous.derived("previous", np.where(place > 0, previous.values[rows - 1], usual)),
            feature.derived("earlier_mean", usual + (before[rows] - before[rows - place]) / np.maximum(place, 1)),
        ]
    return found
