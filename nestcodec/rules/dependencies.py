"""Finds the fields that determine a field, or whether it is null. Axes: N rows, K keys, R screened rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from nestcodec.expressions import Expression, call
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.rules.evidence import FEWEST_RECORDS, SURPRISE, exception_rate, significance
from nestcodec.rules.expressions import evaluate, field
from nestcodec.rules.rows import Rows
from nestcodec.rules.rule import Rule
from nestcodec.rules.summaries import ascending, codes, is_in_step, is_usual
from nestcodec.rules.terms import Terms
from nestcodec.schemas.paths import names

EXCEPTIONS = 0.02  # The share of rows that may break a dependency, besides the first with each key.
_SCREENED_ROWS = (32, 400)
_MANY_KEYS = 40  # Fewer are screened in one go.
_PER_FIELD = 6
_COMBINED = {2: 32, 3: 10}  # How many fields are tried in pairs, and in threes.
_COMBINED_DEPENDENTS = 64
_FEW_VALUES = 32  # Fractions with more determine only through thresholds.
_LEAST_REPEATS = 0.1  # Where values hardly repeat, the repeats are mostly duplicated rows.
_THINNING = 4  # Numbers this many times sparser at a step than on its two sides lie in clusters.
_LEAST_GROUP = 3  # Several fields that leave smaller groups on average merely tell the rows apart.


@dataclass(frozen=True, eq=False)
class _Key:
    """Rows grouped by the values of some terms.

    Attributes:
        codes: [N] each row's group, in ascending order of value, and -1 for null.
        partner: [N] another row of its group, or -1. With `is_stepwise`, the row before it in any group.
        parts: the keys that it combines.
    """

    terms: tuple[Expression, ...]
    codes: np.ndarray
    partner: np.ndarray
    size: int
    known: int
    is_stepwise: bool = False
    parts: tuple[_Key, ...] = ()

    @cached_property
    def fields(self) -> frozenset[str]:
        return frozenset().union(*(term.fields for term in self.terms))

    @cached_property
    def uncommon(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's share, and the rows outside the largest, in random order."""
        shares = np.bincount(self.codes[self.codes >= 0]) / self.known
        rows = np.flatnonzero((self.codes >= 0) & (self.codes != shares.argmax()))
        return shares, np.random.default_rng(0).permutation(rows)

    @property
    def is_of_nulls(self) -> bool:
        return self.terms[0].function == "is_null"


class Dependency(NamedTuple):
    rule: Rule
    exceptions: float
    groups: int
    values: int
    is_brief: bool  # whether its groups are so large that few records can lie outside a table of them


class _Search:
    def __init__(self, rows: Rows, dependents: int) -> None:
        self.rows, self._dependents = rows, dependents
        self._shuffled = np.random.default_rng(0).permutation(len(rows))  # Neighbouring rows would agree too often.
        self.promise: dict[_Key, float] = defaultdict(float)  # How much a key tells of a field that it does not fix.
        self.explained: dict[_Key, float] = defaultdict(float)  # How much such keys tell of a dependent.
        self.found: dict[_Key, list[tuple[_Key, Dependency]]] = defaultdict(list)

    def keys(self, terms: tuple[Expression, ...], values: np.ndarray, parts: Sequence[_Key] = ()) -> tuple[_Key, _Key]:
        """Group the rows by these values, and give that key both plain and stepwise."""
        order = self._shuffled[~np.isnan(values[self._shuffled])]
        order = order[np.argsort(values[order])]
        is_new = np.diff(values[order], prepend=-np.inf) != 0
        groups, partner, neighbour = np.full((3, len(values)), -1, np.int32)
        groups[order], neighbour[order[1:]] = np.cumsum(is_new) - 1, order[:-1]
        partner[order[1:]] = np.where(is_new[1:], -1, order[:-1])
        counts = int(is_new.sum()), len(order)
        return _Key(terms, groups, partner, *counts, False, tuple(parts)), _Key(terms, groups, neighbour, *counts, True)

    def combined(self, parts: Sequence[_Key]) -> _Key:
        values = np.zeros(len(self.rows))
        for part in parts:
            values = values * part.size + np.where(part.codes < 0, np.nan, part.codes)
        return self.keys(tuple(part.terms[0] for part in parts), values, parts)[0]

    def run(self, keys: Sequence[_Key], dependents: Sequence[_Key]) -> None:
        keys = sorted(keys, key=lambda key: (key.is_stepwise, key.size))
        if not keys:
            return
        partners, promise = np.stack([key.partner for key in keys], axis=1), np.zeros(len(keys))  # [N, K]
        for dependent in dependents:
            likely = np.arange(len(keys))
            for count in _SCREENED_ROWS[len(keys) < _MANY_KEYS :]:
                scores, is_near = self._screened(partners, likely, dependent, count)
                promise[likely] = np.maximum(promise[likely], scores * ~is_near)
                self.explained[dependent] = max(self.explained[dependent], np.max(scores * ~is_near, initial=0))
                best = np.sort(np.argsort(-scores * is_near, kind="stable")[:_MANY_KEYS])
                likely, scores = (each[best[is_near[best] & (scores[best] > 1.5)]] for each in (likely, scores))
            for key in (keys[at] for at in likely[scores > 2.5][: 4 * _PER_FIELD]):
                if self._is_new(key, dependent) and (found := self._tested(key, dependent, len(keys))):
                    self.found[dependent].append((key, found))
        self.promise.update(zip(keys, promise, strict=True))

    def _screened(
        self, partners: np.ndarray, keys: np.ndarray, dependent: _Key, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compare some rows that lack the dependent's commonest value with their partners under each key.

        Give by how many standard errors they agree more often than by chance, and whether they nearly always do.
        """
        own, (shares, telling) = dependent.codes, dependent.uncommon
        rows = telling[:count]
        chosen = partners[rows] if len(keys) == partners.shape[1] else partners[np.ix_(rows, keys)]
        theirs = np.append(own, np.int32(-1)).take(chosen)  # [R, K]
        cases, agreed = (marks.sum(axis=0, dtype=np.int16) for marks in (theirs >= 0, theirs == own[rows, None]))
        chance, dirty = shares[own[rows]].mean(), 2 * MIN_RECORDS * len(rows) / len(telling)
        scores = (agreed - chance * cases) / np.sqrt(chance * (1 - chance) * cases + 1)
        return scores, cases - agreed <= 0.1 * cases + 0.8 * np.sqrt(cases) + dirty

    def _is_new(self, key: _Key, dependent: _Key) -> bool:
        if key.fields & dependent.fields or (key.is_of_nulls and not dependent.is_of_nulls):
            return False
        earlier = self.found[dependent]
        if key.parts:  # Several fields must say it far more briefly than anything so far.
            return not any(
                other.parts or (other.size < 2 * key.size and not found.exceptions) or other.fields <= key.fields
                for other, found in earlier
                if other.size > dependent.size or other.parts or other.fields <= key.fields
            )
        return len(earlier) < _PER_FIELD and all(other.terms != key.terms for other, _ in earlier)

    def _tested(self, key: _Key, dependent: _Key, tries: int) -> Dependency | None:
        values = dependent.codes
        outcomes = (is_in_step if key.is_stepwise else is_usual)(key.codes, values)
        applies, rate = outcomes >= 0, exception_rate(outcomes, self.rows)
        groups_seen = len(np.unique(key.codes[applies]))
        free = 0 if key.is_stepwise else groups_seen  # One row of each group cannot be wrong.
        if rate * applies.sum() > EXCEPTIONS * (applies.sum() - free) or applies.sum() < FEWEST_RECORDS:
            return None
        if key.is_stepwise:
            order = ascending(key.codes, applies)
            numbers = evaluate(key.terms[0], self.rows)[order]
            if not _has_sharp_steps(values[order], groups_seen) or _are_clusters(numbers, values[order]):
                return None
        # It must do far better than any fewer of its fields.
        fewer = [self.combined(parts).codes for parts in combinations(key.parts, len(key.terms) - 1) if parts]
        for groups in fewer or [np.zeros(len(values), np.int32)]:
            by_chance = np.sum(is_usual(np.where(applies, groups, -1), values) == 0) / applies.sum()
            least = -np.log(significance(tries * self._dependents))
            if rate > SURPRISE * by_chance or self._evidence(key, values, groups, applies) < least:
                return None
        rule = Rule(call("determines", *key.terms, *dependent.terms), is_stepwise=key.is_stepwise)
        return Dependency(rule, rate, key.size, dependent.size, 10 * key.size < len(self.rows.root))

    def _evidence(self, key: _Key, values: np.ndarray, groups: np.ndarray, applies: np.ndarray) -> float:
        """Give the log-likelihood ratio of copying a partner's value, against drawing one from the row's group."""
        if self.rows.parent is not None:  # The items of one record are no independent evidence.
            identities = self.rows.record * (key.size + 1) + key.codes
            firsts = np.unique(np.where(applies, identities, -1), return_index=True)[1]
            applies = applies & np.isin(np.arange(len(values)), firsts)
        order = ascending(key.codes, applies)
        own, group = values[order], groups[order]
        cells = codes(group * (own.max() + 1.0) + own)
        chances = np.bincount(cells)[cells] / np.bincount(group)[group]
        are_partners = (key.is_stepwise | (np.diff(key.codes[order]) == 0)) & (np.diff(self.rows.record[order]) != 0)
        ratios = (1 - EXCEPTIONS) * (np.diff(own) == 0) / chances[1:] + EXCEPTIONS
        return float(np.log(ratios[are_partners]).sum())


def _has_sharp_steps(values: np.ndarray, keys: int) -> bool:
    """Say whether values, in the order of so many distinct keys, change at a few thresholds and only there."""
    run = np.cumsum(np.diff(values, prepend=values[0]) != 0)
    lengths = np.bincount(run)[run]
    are_stray = (lengths < MIN_RECORDS) & (2 * lengths <= np.bincount(values)[values])
    rest = np.flatnonzero(~are_stray)
    changes = np.flatnonzero(np.diff(values[rest]))
    if not 0 < len(changes) <= min(2 * len(np.unique(values[rest])), keys / 3):
        return False
    # Wrong records lie anywhere, but the strays of a blurred threshold lie around it.
    places, reach = np.arange(len(values)), MIN_RECORDS + len(values) // (50 * len(changes))
    passed, reached = np.searchsorted(rest[changes + 1], places - reach), np.searchsorted(rest[changes], places + reach)
    are_near = reached > passed
    elsewhere = np.sum(are_stray & ~are_near) / max(np.sum(~are_near), 1)
    return bool(np.sum(are_stray & are_near) < 2 + 3 * elsewhere * are_near.sum() + len(changes) // 4)


def _are_clusters(numbers: np.ndarray, values: np.ndarray) -> bool:
    """Say whether sorted numbers thin out between the runs of values, as a strong effect leaves them.

    A threshold cuts through the thick of them.
    """
    starts, counts = np.flatnonzero(np.diff(values, prepend=-1)), np.bincount(values)
    each = zip(np.split(numbers, starts[1:]), counts[values[starts]], strict=True)
    runs = [run for run, count in each if len(run) >= max(MIN_RECORDS, count / 10)]
    step, are_thin = np.min(np.diff(np.unique(numbers))), []
    for below, above in pairwise(runs):
        rows = max(MIN_RECORDS, min(len(below), len(above)) // 50)
        spacing = max(2 * np.ptp(np.quantile(run, [0.25, 0.75])) / len(run) for run in (below, above))
        are_thin.append(above[rows - 1] - below[-rows] - step > _THINNING * 2 * rows * spacing)
    return bool(2 * sum(are_thin) >= max(len(are_thin), 1))


def dependencies(terms: Terms) -> list[Dependency]:
    """Give the dependencies that hold beyond chance: exact ones first, and then those with the fewest groups."""
    rows = terms.rows
    search = _Search(rows, 2 * len(rows.fields) + len(rows.nulls))
    keys, dependents = [], []
    for term in (term for term in terms.fields if term.expression.function == "field"):
        plain, stepwise = search.keys((term.expression,), evaluate(term.expression, rows))
        if plain.size > 1 and plain.size < (1 - _LEAST_REPEATS) * plain.known:
            dependents += [plain] * term.is_own
            keys += [plain] * (term.kind != "number" or plain.size <= _FEW_VALUES or term.decimals == 0)
        keys += [stepwise] * (term.is_quantity and plain.size > _FEW_VALUES / 4)
    for name, values, is_own in null_marks(rows):
        plain, _ = search.keys((call("is_null", field(name)),), values)
        keys.append(plain)
        dependents += [plain] * is_own
    if not dependents:
        return []
    search.run(keys, dependents)
    labels = [key for key in keys if not (key.is_stepwise or key.is_of_nulls) and key.size * _LEAST_GROUP < key.known]
    labels.sort(key=lambda key: -search.promise[key])
    dependents = sorted(dependents, key=lambda key: -search.explained[key])[:_COMBINED_DEPENDENTS]
    for size, most in _COMBINED.items():
        tried = sorted(labels[:most], key=lambda key: str(key.terms[0]))
        combined = map(search.combined, combinations(tried, size))
        search.run([key for key in combined if key.size * _LEAST_GROUP <= key.known], dependents)
    found = [dependency for each in search.found.values() for _, dependency in each]
    return sorted(
        found, key=lambda each: (each.exceptions, len(each.rule.condition.operands), each.groups, -each.values)
    )


def null_marks(rows: Rows, is_own: bool = True) -> Iterator[tuple[str, np.ndarray, bool]]:
    """Give whether each part is null, where that varies. It is unknown inside a struct that is null."""
    structs = {names(field(name).value): marks for name, marks in rows.nulls.items() if name not in rows.lists}
    for name in sorted({*rows.fields, *rows.nulls}):
        if (marks := rows.is_null(name)).any():
            values, path = marks.astype(float), names(field(name).value)
            for outer in (path[:end] for end in range(len(path)) if path[:end] in structs):
                values[structs[outer]] = np.nan
            if (values == 0).any() and (values == 1).any():
                yield name, values, is_own
    if rows.parent is not None:
        outside = ((name, values[rows.owner]) for name, values, _ in null_marks(rows.parent))
        yield from ((name, values, False) for name, values in outside if (values == 0).any() and (values == 1).any())
