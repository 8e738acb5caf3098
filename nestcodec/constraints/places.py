"""Measures a number from the centre of its class, where the class leaves it a small part of its spread.

A network that must learn twenty narrow peaks blurs them, and points then fall outside their ward. From a table of
centres it has one shape to learn.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import rankdata

from nestcodec.codecs.formulas import Formula
from nestcodec.codecs.numerical import Marginal
from nestcodec.common.arrays import is_number, valid_rows
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.privacy.holders import MIN_RECORDS, holders
from nestcodec.rules import Rows
from nestcodec.rules.reading import name_of
from nestcodec.schemas.bindings import Binding, LeafBinding
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.bindings.tuples import TupleBinding
from nestcodec.schemas.statistics.interface import Levels
from nestcodec.schemas.statistics.marginals import infer_marginal

_NARROW = 0.2  # the most of its spread that a class may leave a number
_SCREENED = 0.4  # the same, between a few pairs of rows
_PAIRS = 256
_MOST_TRIES = 3  # screened classes that are checked in full, for each number
_MOST_CODES = 256  # of a whole number that serves as a class
_MOST_ATOM_SHARE = 0.2  # frequent values would be lost among the distances from the centres
_LEAST_STEPS = 4  # of a grid, that a class must leave
_SMOOTH = 0.9  # the rank correlation of a code with its centres, from which it is a quantity


class _Number(NamedTuple):
    name: str
    position: str | None  # in a tuple
    values: np.ndarray  # as the device holds them, with NaN for a null
    whole: bool


class _Classes(NamedTuple):
    name: str
    levels: np.ndarray  # as the device holds them, in order
    which: np.ndarray  # each row's place among the levels, or -1


class Place(NamedTuple):
    """A number that a class holds close to its centre."""

    name: str
    position: str | None
    key: str
    table: tuple[np.ndarray, np.ndarray]  # the breaks and the centres, as in a `Formula`
    gaps: Marginal
    are_apart: bool  # whether the classes have room between them


def find(tree: Tree) -> list[Place]:
    """Give each number's, the closest first.

    Where the classes lie apart, the number also determines its class. So that no such rule draws the number first,
    their order is fixed now.
    """
    by_level, found = defaultdict(list), []
    for number in _numbers(tree):
        by_level[tree.sites[number.name].level].append(number)
    for numbers in by_level.values():
        if not (keys := list(_keys(tree, tree.rows_of(numbers[0].name)))):
            continue
        for number, ratios in zip(numbers, _screen(numbers, keys), strict=True):
            likely = (keys[at] for at in np.argsort(ratios, kind="stable") if ratios[at] < _SCREENED)
            usable = islice((key for key in likely if tree.may_read(number.name, [key.name])), _MOST_TRIES)
            places = [place for key in usable if (place := _place(tree, number, key)) is not None]
            if places and places[0].are_apart:
                tree.read(number.name, [places[0].key])
            found += places
    return found


def keep(tree: Tree, places: Sequence[Place]) -> None:
    """Measure the numbers that no rule has tied since."""
    for name, position, key, table, gaps, _ in places:
        site = tree.sites[name]
        leaf = site.leaf if position is None else site.binding.content.parts[position].leaf
        if _is_free(leaf) and tree.may_read(name, [key]):
            start = Formula("table", (Formula("input", value=tree.reference(name, key)),), table)
            ties = replace(leaf.codec.ties, start=start, shows_gap=position is None and tree.may_show(name, [key]))
            note = f"{leaf.codec.note}; {stated(f'measured from the centre of its {key}')}"
            leaf = leaf.with_settings(ties=ties, steps=gaps, steps_from="parent", note=note)
            site.binding = _with_number(site.binding, position, leaf)
            tree.read(name, [key])


def _column(tree: Tree, name: str) -> pa.Array:
    """Give a field's value in each of its `Rows`."""
    route = tree.sites[name].route
    values = tree.sites[name_of(route[:1])].statistics.values
    for step in route[1:]:
        values = (
            pc.struct_field(values, [values.type.get_field_index(step)]) if isinstance(step, str) else values.flatten()
        )
    return values


def _levels(leaf: LeafBinding, values: pa.Array) -> np.ndarray:
    return np.where(valid_rows(values), cast(Levels, leaf.levels).measure(values), np.nan)


def _is_free(leaf: Binding | None) -> bool:
    if not (isinstance(leaf, NumberBinding) and is_number(leaf.type) and leaf.codec.rules):
        return False
    is_tied = leaf.codec.steps is not None or bool(leaf.codec.dependencies.each)
    return not is_tied and np.sum(leaf.marginal.shares) < _MOST_ATOM_SHARE


def _numbers(tree: Tree) -> Iterator[_Number]:
    for name, site in tree.sites.items():
        if isinstance(content := site.binding.content, TupleBinding):
            for position, values in content.split(content.codec, _column(tree, name)).items():
                if _is_free(leaf := content.parts[position].leaf):
                    yield _Number(name, position, _levels(leaf, values), leaf.grid.whole)
        elif _is_free(site.leaf):
            yield _Number(name, None, _levels(site.leaf, _column(tree, name)), site.leaf.grid.whole)


def _keys(tree: Tree, rows: Rows) -> Iterator[_Classes]:
    """Give the categories, and the whole numbers that may be codes, of these rows and of those around them."""
    if rows.parent is not None:
        yield from (key._replace(which=key.which[rows.owner]) for key in _keys(tree, rows.parent))
    for name in (name for name in rows.fields if name in tree.sites):
        site = tree.sites[name]
        if (leaf := site.leaf) is None or leaf.levels is None or site.form is not None:
            continue
        # A quantity that `do` may shift has no table for the values between.
        may_be_code = pa.types.is_integer(leaf.type) and not site.statistics.declared.in_graph(leaf.path)
        if leaf.levels.are_classes or (may_be_code and site.statistics.distinct <= _MOST_CODES):
            values = _levels(leaf, _column(tree, name))
            levels = np.unique(values[~np.isnan(values)])
            if len(levels) > 1:
                yield _Classes(name, levels, np.where(np.isnan(values), -1, np.searchsorted(levels, values)))


def _screen(numbers: Sequence[_Number], keys: Sequence[_Classes]) -> np.ndarray:
    """Give [numbers, keys]: how far apart two rows of one class are, beside any two rows."""
    values = np.stack([number.values for number in numbers])
    shuffled = np.random.default_rng(0).permutation(values.shape[1])[: 32 * _PAIRS]

    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        gaps = np.sqrt(np.abs(values[:, first] - values[:, second]))  # so that one wide class counts for little
        with np.errstate(invalid="ignore"):
            return (np.nansum(gaps, axis=1) / np.sum(~np.isnan(gaps), axis=1)) ** 2

    def within(key: _Classes) -> np.ndarray:
        rows = shuffled[np.argsort(key.which[shuffled], kind="stable")]
        pairs = np.flatnonzero((np.diff(key.which[rows]) == 0) & (key.which[rows[1:]] >= 0))
        pairs = pairs[:: len(pairs) // _PAIRS + 1]
        return distance(rows[pairs], rows[pairs + 1])

    overall = distance(shuffled[:-1], shuffled[1:])
    return np.column_stack([within(key) for key in keys]) / np.where(overall > 0, overall, np.nan)[:, None]


def _spread(values: np.ndarray, tail: float = 0.1) -> float:
    return float(np.ptp(np.quantile(values, [tail, 1 - tail])))


def _centres(values: np.ndarray, which: np.ndarray, people: np.ndarray, size: int) -> np.ndarray:
    """Give each class's, rounded to about its standard error, and NaN for one that too few people hold."""
    counts, held = np.bincount(which, minlength=size), holders(which, people, size)
    middles = np.minimum(np.cumsum(counts) - (counts + 1) // 2, len(values) - 1)
    medians = values[np.lexsort((values, which))][middles]
    reach = _spread(values - medians[which]) or 1.0
    means = medians + np.bincount(which, np.clip(values - medians[which], -reach, reach), size) / np.maximum(counts, 1)
    step = 2.0 ** np.floor(np.log2(reach / 2 / np.sqrt(np.maximum(held, 1))))
    return np.where(held >= MIN_RECORDS, np.round(means / step) * step, np.nan)


def _place(tree: Tree, number: _Number, key: _Classes) -> Place | None:
    """Give None unless the centres clearly pay."""
    known, rows = np.sum(~np.isnan(number.values)), np.flatnonzero(~np.isnan(number.values) & (key.which >= 0))
    if len(rows) < max(known / 2, 10 * MIN_RECORDS):
        return None
    values, which, people = number.values[rows], key.which[rows], tree.people(tree.rows_of(number.name))[rows]
    centres = _centres(values, which, people, len(key.levels))
    centres = np.round(centres) if number.whole else centres
    is_kept = ~np.isnan(centres)
    if (placed := is_kept[which]).sum() < known / 2 or is_kept.sum() < 2:
        return None
    gaps = (values - centres[which])[placed]
    is_narrow = any(_spread(gaps, tail) < _NARROW * _spread(values[placed], tail) for tail in (0.1, 0.25))
    if not is_narrow or _spread(gaps) <= _LEAST_STEPS * number.whole:
        return None
    if not tree.sites[key.name].leaf.levels.are_classes and _is_smooth(centres[is_kept]):
        return None
    # Between the breaks around each level lies its centre, and elsewhere nothing.
    breaks = np.union1d(key.levels[is_kept] - 0.5, key.levels[is_kept] + 0.5)
    table = np.full(len(breaks) + 1, np.nan)
    table[np.searchsorted(breaks, key.levels[is_kept])] = centres[is_kept]
    are_apart = bool(np.median(np.diff(np.sort(centres[is_kept]))) > 2 * _spread(gaps))
    marginal = infer_marginal(gaps, people[placed], number.whole)
    return Place(number.name, number.position, key.name, (breaks, table), marginal, are_apart)


def _is_smooth(centres: np.ndarray) -> bool:
    """A few centres may be in order by chance."""
    return len(centres) > 5 and bool(
        abs(np.corrcoef(rankdata(centres, "ordinal"), np.arange(len(centres)))[0, 1]) > _SMOOTH
    )


def _with_number(binding: Binding, position: str | None, leaf: Binding) -> Binding:
    if position is None:
        return binding.with_leaf(leaf)
    if binding.content is not binding:
        [(name, inner)] = binding.parts.items()
        return binding.with_part(name, _with_number(inner, position, leaf))
    return binding.with_part(position, binding.parts[position].with_leaf(leaf))
