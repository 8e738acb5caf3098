"""Sums that leave one of a few values, as a fare leaves its surcharges."""

from functools import reduce

import numpy as np

from nestcodec.expressions import Expression, call
from nestcodec.privacy.holders import MIN_RECORDS, holders
from nestcodec.rules.constants import EXCEPTIONS, Weighted
from nestcodec.rules.evidence import dirty_records
from nestcodec.rules.expressions import error_bound, evaluate, number
from nestcodec.rules.rows import Rows
from nestcodec.rules.terms import Term, Terms

_MOST_VALUES = 48
_HANDFUL = 4  # More values than this must lie far apart, or else they are only noise on a grid.
_MOST_OPTIONS = 40
_MOST_CHANGES = 6
_CYCLIC = ("month", "day", "weekday", "hour", "minute", "second")


def search(terms: Terms, target: Term, fitted: Weighted, others: list[Term]) -> Expression | None:
    """Start from the terms whose fitted weights are near one, and change one at a time while the rest gathers."""
    signs = {term: np.sign(weight) for term, weight in fitted if abs(abs(weight) - 1) < 0.3}
    if not signs or _concentration(target.values[None])[0] > 0.1:
        return None
    places = target.decimals if target.decimals is not None else 8 - int(np.log10(np.abs(target.bulk).max() + 1e-30))
    # Regression is least sure of the terms that are mostly zero.
    likely = sorted(others, key=lambda term: term.bulk[0] != 0)[:_MOST_OPTIONS]
    # A part of a clock leaves a multiple of its cycle, whatever the other terms are.
    options = [term for term in dict.fromkeys([*dict(fitted), *likely]) if term.expression.function not in _CYCLIC]
    if not options:
        return None
    values = np.array([term.values for term in options])
    weights = np.array([signs.get(term, 0.0) for term in options])
    for _ in range(_MOST_CHANGES):
        rest = target.values - weights[weights != 0] @ values[weights != 0]
        scores = _concentration(np.round(np.vstack([rest, rest - values, rest + values]), places))
        scores[1:] *= np.abs(np.append(weights + 1, weights - 1)) <= 1
        best = int(scores.argmax())
        if scores[best] < 1.02 * scores[0] + 1e-3:
            break
        weights[(best - 1) % len(options)] += 1 if best <= len(options) else -1
    parts = [(term.expression, weight) for term, weight in zip(options, weights, strict=True) if weight]
    if not parts or scores[0] < 1 / _MOST_VALUES:
        return None
    parts.sort(key=lambda part: (part[1] < 0, str(part[0])))
    found = listed(_less(target.expression, parts), terms.rows)
    if found is None and target.decimals is not None and any(term.function == "*" for term, _ in parts):
        rounded = [(call("round", term, number(places)) if term.function == "*" else term, w) for term, w in parts]
        return listed(_less(target.expression, rounded), terms.rows)
    return found


def of_exceptions(equation: Expression, rows: Rows, people: np.ndarray) -> Expression | None:
    """Restate an equation with a remainder, if a few values make up nearly all of its exceptions."""

    def addends(expression: Expression, sign: float) -> list[tuple[Expression, float]]:
        if expression.function not in ("+", "-"):
            return [(expression, sign)] if expression.fields else []
        left, right = expression.operands
        return addends(left, sign) + addends(right, sign if expression.function == "+" else -sign)

    found = listed(_less(equation.operands[0], addends(equation.operands[1], 1)), rows, people)
    broken = [np.sum(evaluate(each, rows) == 0) for each in (found, equation) if each is not None]
    return found if found is not None and broken[0] < 0.2 * broken[1] else None


def listed(difference: Expression, rows: Rows, people: np.ndarray | None = None) -> Expression | None:
    """Give `difference in (...)` with the values that five people hold, if those are few and cover nearly all rows."""
    rest = evaluate(difference, rows)
    known = ~np.isnan(rest)
    if not known.any():
        return None
    error = np.quantile(np.nan_to_num(error_bound(difference, rows)[known]), 0.75, method="lower")
    places = int(np.clip(-np.log10(8 * error + 1e-30), 0, 12))
    values, which, counts = np.unique(np.round(rest[known], places) + 0.0, False, True, True)
    counts *= holders(which, (rows.record if people is None else people)[known], len(values)) >= MIN_RECORDS
    usual = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_VALUES)])
    if len(usual) < 2 or known.sum() - counts[usual].sum() > max(EXCEPTIONS * known.sum(), dirty_records(known.sum())):
        return None
    subject = evaluate(next(part for part in difference.walk() if part.function not in ("+", "-")), rows)
    steps = np.diff(np.unique(subject[known]))
    is_noise = len(usual) > _HANDFUL and np.median(np.diff(values[usual])) < 2.9 * np.quantile(steps, 0.1)
    return None if len(steps) < 3 * len(usual) or is_noise else call("in", difference, *map(number, values[usual]))


def _less(subject: Expression, parts: list[tuple[Expression, float]]) -> Expression:
    return reduce(lambda rest, part: call("-" if part[1] > 0 else "+", rest, part[0]), parts, subject)


def _concentration(rests: np.ndarray) -> np.ndarray:
    """Give for each [option, row] the chance that two rows have the same value, or zero if few have any."""
    ordered = np.sort(rests, axis=1)
    places = np.arange(ordered.shape[1])
    starts = np.maximum.accumulate(np.where(np.diff(ordered, prepend=np.nan) == 0, 0, places), axis=1)
    known = np.sum(~np.isnan(ordered), axis=1)
    return (places - starts).sum(axis=1) / np.maximum(known * (known - 1) / 2, 1) * (known >= 0.5 * known[0])
