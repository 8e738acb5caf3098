"""Candidate rules that compare: equalities, orders and calendars. Axes: R screened rows, O own terms, T terms."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nestcodec.common.arrays import SECONDS_A_DAY
from nestcodec.expressions import Expression, call
from nestcodec.privacy.holders import holders
from nestcodec.rules.evidence import FEWEST_RECORDS, count_records, dirty_records, exception_rate, shuffled
from nestcodec.rules.expressions import evaluate, field, number, summarises
from nestcodec.rules.rows import Rows, calendar_part, calendar_parts
from nestcodec.rules.terms import Term, Terms

EXCEPTIONS = 0.02  # The share of rows that may break one of these rules.
_WIDE = 200
_COMPARISONS = 1e8  # that a screening may take
_FEWEST_SCREENED = 150
_PER_FIELD = 3
_OVERLAP = 0.2  # Chance breaks an order less often where the two scales differ.
_MANY_BREAKS = 100
_CYCLES = {"weekday": (7, SECONDS_A_DAY), "hour": (24, 3_600)}  # How many values a part has, and the seconds in each.


class _Counts(NamedTuple):
    marked: np.ndarray  # [O, T] the rows in which a comparison is true
    cases: np.ndarray  # [O, T] the rows with both terms
    chance: np.ndarray  # [O, T] the share of rows in which it would be true, were the two unrelated


def _screen(own: list[Term], others: list[Term], comparison: np.ufunc) -> _Counts:
    """Compare each other term with each own term, on a few rows."""
    size = max(int(_COMPARISONS / (len(own) * len(others))), _FEWEST_SCREENED)
    kind = np.float32 if len(own) > _WIDE else np.float64  # Rounding makes some values equal, but reverses none.
    values = np.column_stack([term.values[:size] for term in others]).astype(kind)  # [R, T]
    present, counts = (~np.isnan(values)).astype(np.float32), []
    for shift in (0, 1):
        subjects = np.roll([term.values[:size] for term in own], shift, axis=1).astype(kind)  # [O, R]
        marked = [comparison(values, subject[:, None]).sum(axis=0, dtype=np.int16) for subject in subjects]
        counts.append((np.array(marked), (~np.isnan(subjects)).astype(np.float32) @ present))
    return _Counts(*counts[0], counts[1][0] / np.maximum(counts[1][1], 1))


def _may_hold(broken: np.ndarray, cases: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Screen candidates leniently. What passes is then counted on all the rows."""
    return (broken <= 5 * EXCEPTIONS * cases) & (broken < 0.3 * chance * cases - 1)


def equalities(terms: Terms) -> Iterator[Expression]:
    """Give each field's nearest equals. Equations do not cover categories, or numbers that are mostly one value."""
    equal, cases, chance = _screen(terms.own, terms.all, np.equal)
    able = _may_hold(cases - equal, cases, 1 - chance)
    for index, term in enumerate(terms.own):
        others = [terms.all[at] for at in np.flatnonzero(able[index]) if at > index]
        others = [other for other in others if other.kind == term.kind and not _is_trivial(term, other)]
        yield from (call("==", term.expression, other.expression) for other in others[:_PER_FIELD])


def orders(terms: Terms) -> Iterator[Expression]:
    """Give the nearest terms that each field stays above or below. A list is sorted if that is the previous item."""
    if terms.rows.parent is not None:
        for term in terms.own:
            yield from (call(sign, term.expression, call("previous", term.expression)) for sign in (">=", "<="))
    own, others = ([term for term in some if _is_ordered(term)] for some in (terms.own, terms.all))
    if not own:
        return
    kinds = np.array([term.kind for term in others])
    dates = np.array([term.expression.function == "date" for term in others])
    for sign, comparison in (("<=", np.less), (">=", np.greater)):
        broken, cases, chance = _screen(own, others, comparison)
        for term, able, chances in zip(own, _may_hold(broken, cases, chance), chance, strict=True):
            able &= (kinds == term.kind) & (~dates | term.is_date)
            nearest = [others[at] for at in np.flatnonzero(able)[np.argsort(-chances[able], kind="stable")]]
            for other in [other for other in nearest[: 2 * _PER_FIELD] if not _is_trivial(term, other)][:_PER_FIELD]:
                if sign == ">=" and other.is_own:
                    yield call("<=", other.expression, term.expression)
                else:
                    yield call(sign, term.expression, other.expression)


def _is_ordered(term: Term) -> bool:
    function, operands = term.expression.function, term.expression.operands
    is_total = function == "sum" and len(term.expression.fields) == 1 and operands[0].function != "=="
    return term.is_quantity and (is_total or function in ("field", "length", "date"))


def is_edge(order: Expression, rows: Rows) -> bool:
    """Say whether an order is a limit, and not the thin tail of two quantities that merely differ in size."""
    outcomes = evaluate(order, rows)
    if order.operands[1].function == "previous":  # A value that mostly stays put must also move one way.
        moves = np.sum(evaluate(call("!=", *order.operands), rows) == 1)
        return bool(np.sum(outcomes == 0) <= 0.2 * moves and moves >= FEWEST_RECORDS)

    def gaps(rows: Rows) -> np.ndarray:
        """Give how far each row is on the right side. A zero is below most things for no reason."""
        left, right = (evaluate(side, rows) for side in order.operands)
        return ((right - left) * (1 if order.function == "<=" else -1))[(np.abs(left) > 0) & (np.abs(right) > 0)]

    def rows_inside(outside: np.ndarray) -> int:
        """Count the rows that are as near the limit as half of these exceptions are."""
        return int(np.sum((own >= 0) & (own <= -np.median(outside)))) if len(outside) else len(own)

    own, unrelated = gaps(rows), gaps(shuffled(order, rows, outcomes))
    by_chance = unrelated[unrelated < 0]
    has_exceptions = exception_rate(outcomes, rows) > 0
    # In a tail, the rows thin out smoothly across the limit.
    if has_exceptions and rows_inside(own[own < 0]) < 4 * np.sum(own < 0):
        return False
    if len(by_chance) >= _OVERLAP * np.sum(outcomes >= 0) or rows_inside(by_chance) >= len(by_chance):
        return True
    return not has_exceptions and len(by_chance) >= _MANY_BREAKS


def calendars(terms: Terms) -> Iterator[tuple[Expression, float]]:
    """Give the weekdays and the hours to which times keep, each with the share of the cycle that it leaves out."""
    for name, times in terms.rows.fields.items():
        for part in set(_CYCLES) & set(calendar_parts(times.type)):
            size, seconds = _CYCLES[part]
            parts = calendar_part(times, part)
            known = ~np.isnan(parts)
            counts = np.bincount(parts[known].astype(int), minlength=size)
            held = holders(parts[known].astype(int), terms.rows.record[known], size)
            is_dirt = held <= dirty_records(count_records(terms.rows, known))
            used = np.flatnonzero((counts > EXCEPTIONS / size * known.sum()) & ~is_dirt)
            # A short stretch of time leaves out parts of the cycle for no reason.
            if 0 < len(used) < size and len(np.unique(times.values[known] // seconds)) > 4 * size:
                yield (
                    call("in" if len(used) > 1 else "==", call(part, field(name)), *map(number, used.tolist())),
                    1 - len(used) / size,
                )


def _is_trivial(term: Term, other: Term) -> bool:
    """Say whether one is made from the other, as a time's date is, or a list's sum from its length."""
    if other.expression.function == "previous":
        return False
    same_list = term.expression.function == "length" and summarises(other.expression, term.expression.operands[0])
    return bool(same_list or term.expression.fields & other.expression.fields)
