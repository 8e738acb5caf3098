"""Finds rules between two fields of a struct that hold in every training record.

One field may determine another, or may never exceed it. A rule is kept only along an edge that the struct already has,
so it changes no causal structure. Axes: N rows, F fields. A level is a number or a class, NaN where null or rare.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np

from nestcodec.codecs.categorical import RARE
from nestcodec.codecs.match import ANY, Match
from nestcodec.common.arrays import valid_rows
from nestcodec.privacy.holders import MIN_RECORDS, holders
from nestcodec.schemas.adapter import Adapter
from nestcodec.schemas.column import Column
from nestcodec.schemas.infer_leaves import EVIDENCE, fit_number
from nestcodec.schemas.labelled import TextAdapter
from nestcodec.schemas.leaves import CategoryAdapter, NumberAdapter
from nestcodec.schemas.marginals import MOST_ATOMS, infer_scale

_SCREENING_BUDGET = 2e8  # comparisons
_MOST_TRIES = 3  # screened candidates checked in full, for each field and kind of rule
Linkable = NumberAdapter | CategoryAdapter | TextAdapter


class Leaf(NamedTuple):
    adapter: Linkable
    column: Column
    levels: np.ndarray

    @staticmethod
    def of(adapter: Adapter, column: Column) -> "Leaf | None":
        if isinstance(adapter, NumberAdapter):
            levels = adapter.grid.numbers(column.values)
        elif isinstance(adapter, CategoryAdapter | TextAdapter):
            codes = (adapter.frequent if isinstance(adapter, TextAdapter) else adapter).encode(column.values).number
            levels = np.where(codes == RARE, np.nan, codes)
        else:
            return None
        return Leaf(adapter, column, np.where(valid_rows(column.values), levels, np.nan))

    @property
    def name(self) -> str:
        return self.column.path[-1]


def find_links(
    leaves: Mapping[str, Leaf], parents: Mapping[str, Sequence[str]], reorder: bool
) -> Iterator[tuple[str, str, Adapter]]:
    """Give (field, parent, the field's new adapter), once at most for each field.

    With `reorder`, a field may also take a later one that determines it, which must then be drawn first.
    """
    names = [name for name in parents if name in leaves]
    if len(names) < 2:
        return
    levels = np.stack([leaves[name].levels for name in names], axis=1)
    if not len(levels):  # the struct is the item of lists that are all empty
        return
    count = int(np.clip(_SCREENING_BUDGET / len(names) ** 2, 200, 4000))
    sample = levels[np.linspace(0, len(levels) - 1, min(count, len(levels))).astype(int)]
    determines, exceeds = _screen_functions(sample), _screen_orders(sample)
    place, taken = {name: number for number, name in enumerate(names)}, nx.DiGraph()
    taken.add_nodes_from(names)
    for k, name in enumerate(names):
        if not getattr(leaves[name].adapter.codec, "rules", True):
            continue
        allowed = np.zeros(len(names), bool)
        allowed[[place[parent] for parent in parents[name] if parent in place]] = True
        later = reorder & (np.arange(len(names)) > k) & ~determines[k]
        merits = (
            (_determined, determines[:, k] * (2 * allowed + later)),
            (_refining, 1 * (determines[k] & allowed)),
            (_bounded, (exceeds[k] + exceeds[:, k]) * allowed),
        )
        candidates = [
            (rule, names[j])
            for rule, merit in merits
            for j in np.argsort(-merit, kind="stable")[:_MOST_TRIES]
            if merit[j]
        ]
        for rule, parent in candidates:
            if not nx.has_path(taken, name, parent) and (adapter := rule(leaves[name], leaves[parent])):
                taken.add_edge(parent, name)
                yield name, parent, adapter
                break


def _screen_functions(sample: np.ndarray) -> np.ndarray:
    """Give [F, F]: whether the row's field seems to determine the column's."""
    by_chance = np.mean(np.abs(sample - np.roll(sample, len(sample) // 2, axis=0)) > 0, axis=0)
    found = np.zeros((sample.shape[1],) * 2, bool)
    for j, keys in enumerate(sample.T):
        rows = np.argsort(keys)[: np.count_nonzero(~np.isnan(keys))]
        changes, same_key = np.abs(np.diff(sample[rows], axis=0)) > 0, np.diff(keys[rows]) == 0
        found[j] = ~changes[same_key].any(axis=0) & (2 * changes.sum(axis=0) < by_chance * len(rows))
    return found & ~np.eye(len(found), dtype=bool)


def _screen_orders(sample: np.ndarray) -> np.ndarray:
    """Give [F, F]: if the row's field is never below the column's, how often it would be by chance."""
    shuffled = np.roll(sample, len(sample) // 2, axis=0)
    return np.array([~(own[:, None] < sample).any(axis=0) * (own[:, None] < shuffled).mean(axis=0) for own in sample.T])


def _pairs(keys: Leaf, values: Leaf) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    both = ~np.isnan(keys.levels) & ~np.isnan(values.levels)
    return keys.levels[both], values.levels[both], keys.column.owner[both]


def _function(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """If keys determine values beyond chance, give the distinct keys, each row's key, and the value for each key."""
    distinct, first, which = np.unique(keys, return_index=True, return_inverse=True)
    table = values[first]
    if not len(keys) or (table[which] != values).any():
        return None
    by_chance = 1 - np.sum((np.unique(values, return_counts=True)[1] / len(values)) ** 2)
    return (distinct, which, table) if by_chance * len(keys) > EVIDENCE + 4 * np.count_nonzero(np.diff(table)) else None


def _with_classes(leaf: Leaf) -> tuple[Linkable, np.ndarray] | None:
    """Give an adapter whose codec has a class for each frequent value, and the level of each class."""
    adapter = leaf.adapter
    if not isinstance(adapter, NumberAdapter):
        labels = (adapter.frequent if isinstance(adapter, TextAdapter) else adapter).labels
        return adapter, np.append(np.nan, np.arange(1, len(labels) + 1))
    adapter = fit_number(adapter.codec, leaf.column.where(~np.isnan(leaf.levels)), adapter.grid, every_atom=True)
    return (adapter, np.asarray(adapter.scale.atoms)) if np.sum(adapter.scale.shares) > 0.95 else None


def _matched(adapter: Linkable, match: Match, remark: str) -> Adapter:
    if not isinstance(adapter, TextAdapter):
        return adapter.with_codec(match=match, note=f"{adapter.codec.note}, {remark}")
    frequent = adapter.frequent.with_codec(match=match, note=f"{adapter.frequent.codec.note}, {remark}")
    return adapter.with_parts(frequent, adapter.spelling)


def _lookup(keys: np.ndarray, groups: np.ndarray, is_class: bool) -> tuple[np.ndarray, np.ndarray]:
    """Give the breaks and groups of a step function through sorted keys. Other classes go with any group."""
    if is_class:
        table = np.full(int(keys.max()) + 2, ANY)
        table[keys.astype(int)] = groups
        return np.arange(len(table) - 1) + 0.5, table
    ends = np.flatnonzero(np.diff(groups))
    low, high = keys[ends], keys[ends + 1]
    # The roundest number between two runs, since their midpoint would give both neighbours away.
    step = 2.0 ** np.floor(np.log2((high - low) / 2))
    return (np.floor(low / step) + 1) * step, groups[np.append(ends, -1)]


def _determined(child: Leaf, parent: Leaf) -> Adapter | None:
    keys, values, owner = _pairs(parent, child)
    if (function := _function(keys, values)) is None or (classed := _with_classes(child)) is None:
        return None
    (distinct, which, table), (adapter, classes) = function, classed
    run = np.cumsum(np.diff(table, prepend=table[0]) != 0)
    sound = (holders(run[which], owner, run[-1] + 1) >= MIN_RECORDS)[run] & np.isin(table, classes)
    if not sound.any() or run[-1] > 4 * MOST_ATOMS:
        return None
    known = np.nan_to_num(classes, nan=-np.inf)
    lookup = _lookup(
        distinct[sound], np.searchsorted(known, table[sound]), not isinstance(parent.adapter, NumberAdapter)
    )
    own = np.arange(len(classes))
    is_rare = np.isnan(child.levels) & valid_rows(child.column.values)
    if np.isin(parent.levels[is_rare], distinct[sound]).any():  # or else no stand-in goes with a parent in the table
        own = np.where(np.isnan(classes), ANY, own)
    return _matched(adapter, Match(*lookup, own), f"determined by {parent.name}")


def _refining(child: Leaf, parent: Leaf) -> Adapter | None:
    """The child determines its parent, as a city does its state, so the parent limits the child."""
    if getattr(child.adapter.codec, "steps", None) is not None:
        return None
    keys, values, owner = _pairs(child, parent)
    if (function := _function(keys, values)) is None or (classed := _with_classes(child)) is None:
        return None
    (distinct, _, table), (adapter, classes) = function, classed
    levels, which = np.unique(values, return_inverse=True)
    levels = levels[holders(which, owner, len(levels)) >= MIN_RECORDS]
    if not len(levels):
        return None
    parent_level = table[np.minimum(np.searchsorted(distinct, classes), len(table) - 1)]
    own = np.where(
        np.isin(classes, distinct) & np.isin(parent_level, levels), np.searchsorted(levels, parent_level), ANY
    )
    lookup = _lookup(levels, np.arange(len(levels)), not isinstance(parent.adapter, NumberAdapter))
    return _matched(adapter, Match(*lookup, own), f"agrees with {parent.name}")


def _bounded(child: Leaf, parent: Leaf) -> Adapter | None:
    adapter, other = child.adapter, parent.adapter
    if not (isinstance(adapter, NumberAdapter) and isinstance(other, NumberAdapter) and adapter.grid == other.grid):
        return None
    limits, values, owner = _pairs(parent, child)
    gaps = values - limits
    side = 1 if (gaps >= 0).all() else -1 if (gaps <= 0).all() else 0
    by_chance = np.mean(side * (values - np.roll(limits, len(limits) // 2)) < 0) if side and len(gaps) else 0
    if by_chance * len(np.unique(owner)) < EVIDENCE or by_chance < 0.005:
        return None
    note = f"{adapter.codec.note}, never {'below' if side > 0 else 'above'} {parent.name}"
    if adapter.codec.steps is None and _spread(gaps) < _spread(values) / 2:
        steps = infer_scale(gaps, owner, bool(adapter.codec.whole))
        return adapter.with_codec(side=side, note=note, steps=steps, steps_from="sibling", echo_share=0.0)
    ties = float(np.mean(gaps == 0))
    return adapter.with_codec(side=side, note=note, echo_share=round(ties, 3) if ties > 0.02 else 0.0)


def _spread(values: np.ndarray) -> float:
    return float(np.diff(np.quantile(values, [0.1, 0.9]))[0])
