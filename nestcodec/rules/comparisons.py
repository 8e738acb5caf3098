"""Candidate rules that compare: equalities, orders, functional dependencies, calendars and lists without repeats."""

from collections.abc import Iterator

import numpy as np

from nestcodec.common.arrays import SECONDS_A_DAY
from nestcodec.expressions import Expression, call
from nestcodec.rules.expressions import agree, evaluate, field, number, partners, summarises
from nestcodec.rules.rows import calendar_part, calendar_parts
from nestcodec.rules.terms import Term, Terms

EXCEPTIONS = 0.02  # The share of rows that may break one of these rules.
_SCREENED_ROWS = 200
_PER_FIELD = 3
_CYCLES = {"weekday": (7, SECONDS_A_DAY), "hour": (24, 3_600)}  # How many values a part has, and the seconds in each.


def equalities(terms: Terms) -> Iterator[Expression]:
    """Give each field's nearest equal. Equations do not cover categories, or numbers that are mostly one value."""
    screen = _Screen(terms)
    for index, term in enumerate(terms.own):
        counts, cases, chances = screen.compare(index)
        for other in np.flatnonzero(_may_hold(counts.sum(axis=0), cases, chances.sum(axis=0))):
            if other != index and terms.all[other].kind == term.kind and not _is_trivial(term, terms.all[other]):
                yield call("==", term.expression, terms.all[other].expression)
                break


def orders(terms: Terms) -> Iterator[Expression]:
    """Give the nearest terms that each field stays above or below. A list is sorted if that is the previous item."""
    screen = _Screen(terms)
    kinds = np.array([term.kind for term in terms.all])
    plain = np.array([term.expression.function in ("field", "length") for term in terms.all])
    dates = np.array([term.expression.function == "date" for term in terms.all])
    totals = np.array([term.expression.function == "sum" and len(term.expression.fields) == 1 for term in terms.all])
    for index, term in enumerate(terms.own):
        if terms.rows.parent is not None:
            yield from (call(sign, term.expression, call("previous", term.expression)) for sign in (">=", "<="))
        if not term.is_quantity:
            continue
        counts, cases, chances = screen.compare(index)
        is_date = not np.any(term.values % SECONDS_A_DAY > 0)
        for sign, broken, chance in zip((">=", "<="), counts, chances, strict=True):
            able = _may_hold(broken, cases, chance) & (plain | totals | (dates & is_date)) & (kinds == term.kind)
            others = [terms.all[k] for k in np.flatnonzero(able)[np.argsort(-chance[able], kind="stable")]]
            others = [other for other in others[: 2 * _PER_FIELD] if not _is_trivial(term, other)]
            for other in others[:_PER_FIELD]:
                yield call(sign, term.expression, other.expression)


def dependencies(terms: Terms) -> Iterator[Expression]:
    """Give the fields that determine each field, or whether it is null. Those with the fewest values come first."""
    rows = terms.rows
    dependents = [field(name) for name in rows.fields]
    dependents += [call("is_null", field(name)) for name, found in rows.fields.items() if np.isnan(found.values).any()]
    if not dependents:
        return
    values = np.column_stack([evaluate(dependent, rows) for dependent in dependents])  # [row, dependent]
    shuffled = np.random.default_rng(0).integers(len(rows), size=(2, 5 * _SCREENED_ROWS))
    chance = 1 - agree(*values[shuffled]).mean(axis=0)
    determinants = [term.expression for term in terms.all if term.expression.function == "field" and _is_label(term)]
    pairs = {determinant: _some_partners(evaluate(determinant, rows)) for determinant in determinants}
    found = np.zeros(len(dependents), int)
    for determinant, (share, one, other) in sorted(pairs.items(), key=lambda entry: -entry[1][0]):
        if share < 0.1:  # Where values hardly repeat, the repeats are mostly duplicated rows.
            break
        broken = np.sum(~agree(values[one], values[other]), axis=0)
        for index in np.flatnonzero(_may_hold(broken, len(one), chance) & (found < 2 * _PER_FIELD)):
            if determinant.fields != dependents[index].fields:
                found[index] += 1
                yield call("determines", determinant, dependents[index])


def no_repeats(terms: Terms) -> Iterator[Expression]:
    if terms.rows.parent is not None:
        yield from (call("unique", field(name)) for name in terms.rows.fields)


def calendars(terms: Terms) -> Iterator[tuple[Expression, float]]:
    """Give the weekdays and the hours to which times keep, each with the share of the cycle that it leaves out."""
    for name, times in terms.rows.fields.items():
        for part in set(_CYCLES) & set(calendar_parts(times.type)):
            size, seconds = _CYCLES[part]
            parts = calendar_part(times, part)
            known = ~np.isnan(parts)
            shares = np.bincount(parts[known].astype(int), minlength=size) / max(known.sum(), 1)
            used = np.flatnonzero(shares > EXCEPTIONS / size)
            # A short stretch of time leaves out parts of the cycle for no reason.
            if 0 < len(used) < size and len(np.unique(times.values[known] // seconds)) > 4 * size:
                yield (
                    call("in" if len(used) > 1 else "==", call(part, field(name)), *map(number, used.tolist())),
                    1 - len(used) / size,
                )


def _is_label(term: Term) -> bool:
    return term.kind != "number" or term.decimals == 0


class _Screen:
    """A few rows of every term, on which one term is compared with all the others at once."""

    def __init__(self, terms: Terms) -> None:
        self._values = np.array([term.values[:_SCREENED_ROWS] for term in terms.all])  # [term, row]
        present = (~np.isnan(self._values)).astype(np.float32)
        self._cases = [np.roll(present[: len(terms.own)], shift, axis=1) @ present.T for shift in (0, 1)]

    def compare(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Count the rows in which each term is above this one and below it, [side, term], and the rows with both.

        The last result is the share of rows that would be so, were the two unrelated.
        """
        aligned, unrelated = (
            np.array([np.count_nonzero(side(self._values, own), axis=1) for side in (np.greater, np.less)])
            for own in (self._values[index], np.roll(self._values[index], 1))
        )
        return aligned, self._cases[0][index], unrelated / np.maximum(self._cases[1][index], 1)


def _some_partners(values: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    one, other = partners(values)
    chosen = np.random.default_rng(0).permutation(len(one))[:_SCREENED_ROWS]
    return len(one) / max(np.sum(~np.isnan(values)), 1), one[chosen], other[chosen]


def _may_hold(broken: np.ndarray, cases: np.ndarray | int, chance: np.ndarray) -> np.ndarray:
    """Screen candidates leniently. What passes is then counted on all the rows."""
    return (broken <= 5 * EXCEPTIONS * cases) & (broken < 0.3 * chance * cases - 1)


def _is_trivial(term: Term, other: Term) -> bool:
    """Say whether one is made from the other, as a time's date is, or a list's sum from its length."""
    if other.expression.function == "previous":
        return False
    same_list = term.expression.function == "length" and summarises(other.expression, term.expression.operands[0])
    return bool(same_list or term.expression.fields & other.expression.fields)
