"""Equations that no regression finds: steps whose sign a class gives, and times of day that pass midnight."""

from collections.abc import Iterator
from itertools import groupby, permutations

import numpy as np

from nestcodec.common.arrays import SECONDS_A_DAY
from nestcodec.expressions import Expression, call
from nestcodec.rules.constants import EXCEPTIONS, scaled
from nestcodec.rules.expressions import evaluate, number
from nestcodec.rules.terms import Term, Terms

_MOST_FIELDS = 30
_MOST_CLOCKS = 8


def _matching(terms: list[Term], values: np.ndarray, wanted: np.ndarray) -> Iterator[Term]:
    """Give the terms whose `values`, [term, row], are nearly always the wanted ones."""
    gaps = np.abs(values - wanted)
    matches = np.sum(gaps <= 1e-3 * np.abs(wanted), axis=1)
    return (terms[at] for at in np.flatnonzero(matches > (1 - 2 * EXCEPTIONS) * np.sum(gaps >= 0, axis=1)))


def _numbers(terms: Terms) -> list[Term]:
    return [term for term in terms.own if term.kind == "number" and term.expression.function == "field"]


def signed_steps(terms: Terms) -> Iterator[Expression]:
    """Give the balances that move by an amount, up or down."""
    numbers = _numbers(terms)[:_MOST_FIELDS] if terms.rows.parent is not None else []
    for balance in (term.expression for term in numbers):
        step = call("-", balance, before := call("previous", balance))
        steps = terms.values(step)
        if min(np.sum(steps > 0), np.sum(steps < 0)) < 0.02 * np.sum(np.abs(steps) > 0):
            continue
        for term in _matching(numbers, np.array([term.values for term in numbers]), np.abs(steps)):
            amount, rises = term.expression, _when_positive(terms, evaluate(step, terms.rows))
            if rises is None:
                yield call("==", amount, call("abs", step))
            else:
                yield call("==", balance, call("+", before, call("if", amount, rises, call("negate", amount))))


def _when_positive(terms: Terms, steps: np.ndarray) -> Expression | None:
    """Give a condition on one class that tells the steps up from the steps down."""
    for subject, classes in groupby(terms.classes(terms.rows, numbers=True), key=lambda each: each[0]):
        counts = {literal: (np.sum(steps[marks] > 0), np.sum(steps[marks] < 0)) for _, literal, marks in classes}
        rising = [literal for literal, (up, down) in counts.items() if up > down]
        wrong, rarer = sum(map(min, counts.values())), min(np.sum(steps > 0), np.sum(steps < 0))
        if rising and wrong < 0.15 * rarer:
            if rising[0].function in ("true", "false"):
                return subject if rising[0].function == "true" else call("not", subject)
            return call("in" if len(rising) > 1 else "==", subject, *rising)
    return None


def around_the_clock(terms: Terms) -> Iterator[Expression]:
    """Give the times of day that are another plus a number of seconds, minutes or hours."""
    clocks = [term for term in terms.own if terms.is_clock(term.expression)]
    numbers = _numbers(terms)
    for start, end in permutations(clocks[:_MOST_CLOCKS], 2) if numbers else ():
        for unit in (1, 60, 3600):
            waits = np.array([term.values for term in numbers]) * unit % SECONDS_A_DAY
            for wait in _matching(numbers, waits, (end.values - start.values) % SECONDS_A_DAY):
                later = call("+", start.expression, scaled(wait.expression, unit))
                yield call("==", end.expression, call("%", later, number(SECONDS_A_DAY)))
