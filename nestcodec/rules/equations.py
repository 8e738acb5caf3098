"""Candidate equations: sums and differences, and products and ratios, each with its rounding."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import combinations, islice

import numpy as np

from nestcodec.expressions import Expression, call
from nestcodec.rules.expressions import ROUNDINGS, number, summarises
from nestcodec.rules.regression import Design
from nestcodec.rules.terms import Term, Terms, products, varies

EXCEPTIONS = 0.06  # The share of rows that may break an equation.
_FEW_FIELDS = 10  # With more, products are not tried inside sums.
_EXTRA_TERMS = 30
_ATTEMPTS = 4

Weighted = list[tuple[Term, float]]


def equations(terms: Terms) -> Iterator[Expression]:
    """Give the likeliest equation for each field. One relation may come once for each of its fields."""
    quantities = [term for term in terms.all if term.is_quantity]
    numbers = [term for term in quantities if term.kind == "number"]
    own = [term for term in numbers if term.is_own]
    times = [term for term in quantities if term.kind == "time" and term.expression.function == "field"]
    spans = [_span(terms, *pair) for pair in islice(combinations(times, 2), _EXTRA_TERMS)]
    fractions = [term for term in numbers if np.nanmin(term.values) >= 0 and np.nanmax(term.values) <= 1]
    rates = [terms.make(call(sign, number(1), term.expression)) for term in fractions[:_EXTRA_TERMS] for sign in "+-"]
    solved: set[Expression] = set()

    def search(pool: list[Term], is_product: bool) -> Iterator[Expression]:
        pool = [term for term in pool if varies(term.values)]
        if len(pool) > 1:
            yield from _search(terms, pool, is_product, solved)

    # A balance may move by an amount whose sign another field gives.
    steps = [call("abs", call("-", term.expression, call("previous", term.expression))) for term in own[:_EXTRA_TERMS]]
    yield from search(numbers + spans + rates, True)
    yield from search(quantities, False)
    if len(own) <= _FEW_FIELDS:
        yield from search(numbers + [terms.make(pair) for pair in products([term.expression for term in own])], False)
    if terms.rows.parent is not None:
        yield from search(own + [terms.make(step) for step in steps], False)


def _span(terms: Terms, start: Term, end: Term) -> Term:
    if np.nansum(np.sign(end.values - start.values)) < 0:
        start, end = end, start
    return terms.make(call("-", end.expression, start.expression))


def _search(terms: Terms, pool: list[Term], is_product: bool, solved: set[Expression]) -> Iterator[Expression]:
    values = np.column_stack([term.values for term in pool])
    if is_product:  # which is a sum of logarithms
        values = np.log(np.where(values == 0, np.nan, np.abs(values)))
    design = Design(values)
    readers: dict[str, list[int]] = {}
    for index, term in enumerate(pool):
        for name in term.expression.fields if term.expression.function != "previous" else ():
            readers.setdefault(name, []).append(index)
    for index, target in enumerate(pool):
        if not target.is_own or target.expression in solved:
            continue
        allowed = np.ones(len(pool), bool)
        allowed[readers[min(target.expression.fields)]] = False
        if target.expression.function == "length":  # A sum divided by a mean is a length, but that is no rule.
            allowed &= [not summarises(term.expression, target.expression.operands[0]) for term in pool]
        for _ in range(_ATTEMPTS):
            if (fit := design.explain(index, allowed)) is None:
                break
            parts = [(pool[column], float(weight)) for column, weight in zip(fit.columns, fit.weights, strict=True)]
            if found := _product(terms, target, parts) if is_product else _sum(terms, target, parts, pool, allowed):
                solved.add(target.expression)
                yield found
                break
            allowed[fit.columns[0]] = False  # It may only have resembled the true terms.


def _sum(terms: Terms, target: Term, parts: Weighted, pool: list[Term], allowed: np.ndarray) -> Expression | None:
    def residual(parts: Weighted) -> np.ndarray:
        return target.values - sum(weight * term.values for term, weight in parts)

    def scatter(parts: Weighted) -> float:
        return _reach(residual(parts) - np.nanmedian(residual(parts)))

    noise = 1.5 * scatter(parts) + 1e-9 * _reach(target.values - np.nanmedian(target.values))
    if all(abs(abs(weight) - 1) < 0.02 for _, weight in parts):
        parts = [(term, float(np.sign(weight))) for term, weight in parts]
    for at, (term, weight) in enumerate(parts):
        parts[at] = term, _simplest(weight, lambda w: scatter([*parts[:at], (term, w), *parts[at + 1 :]]) <= noise)  # noqa: B023
    parts = [(term, weight) for term, weight in parts if weight]
    if not parts:
        return None
    middle = float(np.nanmedian(residual(parts)))
    constant = _simplest(middle, lambda value: _reach(residual(parts) - value) <= 1.1 * noise)
    # A term that is mostly zero, such as a toll, looks to a robust fit like a few wrong rows.
    while (wrong := np.abs(rest := residual(parts) - constant) > 2 * noise).sum() > 1:
        options = [(pool[column], sign) for column in np.flatnonzero(allowed) for sign in (1.0, -1.0)]
        left = [np.sum(~(np.abs(rest - sign * term.values) <= 2 * noise) & ~np.isnan(rest)) for term, sign in options]
        if min(left) > wrong.sum() - 2:
            break
        parts.append(options[int(np.argmin(left))])
    parts.sort(key=lambda part: (part[1] < 0, part[0].expression.function != "previous", pool.index(part[0])))
    addends = [(_scaled(term.expression, abs(weight)), weight) for term, weight in parts]
    addends.insert(len(addends) if parts[0][1] > 0 else 0, (number(abs(constant)), constant))
    (first, sign), *others = [addend for addend in addends if addend[1]]
    start = first if sign > 0 else call("-", number(0), first)
    formula = reduce(lambda total, addend: call("+" if addend[1] > 0 else "-", total, addend[0]), others, start)
    input_error = sum(abs(weight) * _half_step(term) for term, weight in parts)
    # With free weights and a loose bound, any good regression would pass for a rule.
    sizes = {abs(weight) for _, weight in parts}
    is_plain = len(sizes) == 1 and (len(parts) > 1 or sizes != {1})
    return _rounded(terms, target, formula, input_error if is_plain else np.inf)


def _product(terms: Terms, target: Term, parts: Weighted) -> Expression | None:
    powers = [(term, round(weight)) for term, weight in parts if round(weight)]
    if not powers or any(abs(weight - round(weight)) > 0.1 or abs(weight) > 3.5 for _, weight in parts):
        return None
    powers.sort(key=lambda part: (part[1] < 0, part[0].expression.function != "field"))
    factors = [(t.expression if abs(p) == 1 else call("**", t.expression, number(abs(p))), p) for t, p in powers]
    start = factors.pop(0)[0] if powers[0][1] > 0 else number(1)
    formula = reduce(lambda total, factor: call("*" if factor[1] > 0 else "/", total, factor[0]), factors, start)
    values = terms.values(formula)
    rows = np.abs(values * target.values) > 0
    if not rows.any():
        return None
    ratios = (target.values[rows] / values[rows])[np.argsort(-np.abs(values[rows]))]
    ratio = float(np.median(ratios[: len(ratios) // 4 + 1]))  # Rounding matters least in the largest values.
    noise = 1.1 * _reach(target.values - ratio * values) + 1e-9 * _reach(target.values)
    shares = sum(abs(p) * _half_step(t) / np.where(t.values == 0, np.nan, np.abs(t.values)) for t, p in powers)
    # Rounding down would pass for a slightly smaller scale, so allow for that first, but only in an exact equation.
    for slack, input_error in ((2 * _half_step(target), np.inf), (0, _reach(np.abs(ratio * values) * shares))):
        scale = _simplest(ratio, lambda scale: _reach(target.values - scale * values) <= max(noise, slack))  # noqa: B023
        # A plain equality is left to the sums, which can add the terms that are mostly zero.
        if (
            scale
            and (scale != 1 or formula.function != "field")
            and (found := _rounded(terms, target, _scaled(formula, scale), input_error))
        ):
            return found
    return None


def _rounded(terms: Terms, target: Term, formula: Expression, input_error: float) -> Expression | None:
    """Give the strictest form of the equation that holds about as often as any."""
    left, places = target.expression, target.decimals
    options = [call("==", left, formula)]
    # Coarse rounding would make an equation of any good guess.
    if places is not None and target.kind == "number" and np.nanstd(target.values) > 8 * _half_step(target):
        digits = [number(places)] if places else []
        is_whole = terms.values(call("==", formula, call("round", formula, *digits)))
        if np.sum(is_whole == 0) > 0.02 * np.sum(is_whole >= 0):
            options += [call("==", left, call(function, formula, *digits)) for function in ROUNDINGS]
    # The inputs may have been rounded after the result was computed. So loose a bound must be far below the spread.
    bound = _half_step(target) + input_error
    if 0 < bound < 0.02 * np.subtract(*np.nanquantile(target.values, [0.75, 0.25])):
        unit = 10 ** np.floor(np.log10(bound))
        options.append(call("<=", call("abs", call("-", left, formula)), number(np.ceil(bound / unit - 1e-9) * unit)))
    outcomes = [terms.values(option) for option in options]
    broken = np.array([np.sum(outcome == 0) / max(np.sum(outcome >= 0), 1) for outcome in outcomes])
    return options[int(np.argmax(broken <= broken.min() + 0.004))] if broken.min() <= 1.5 * EXCEPTIONS else None


def _half_step(term: Term) -> float:
    return 0.0 if term.decimals is None or term.expression.function == "length" else 0.5 * 10.0**-term.decimals


def _reach(errors: np.ndarray) -> float:
    """Give the size that nine in ten stay within."""
    sizes = np.abs(errors[~np.isnan(errors)])
    return float(np.partition(sizes, int(0.9 * len(sizes)))[int(0.9 * len(sizes))]) if len(sizes) else np.inf


def _simplest(value: float, suits: Callable[[float], bool]) -> float:
    """Give the number of fewest digits, or whose reciprocal has the fewest, that is near `value` and suits."""
    if not value or suits(0.0):
        return 0.0
    for digits in range(12):
        for candidate in (float(f"{value:.{digits}e}"), 1 / float(f"{1 / value:.{digits}e}")):
            if suits(candidate):
                return candidate
    return value


def _scaled(expression: Expression, scale: float) -> Expression:
    if scale == 1:
        return expression
    if scale < 1 and len(f"{1 / scale:.12g}") < len(f"{scale:.12g}") - 3:
        return call("/", expression, number(1 / scale))
    if expression.function in ("*", "/"):
        return replace(expression, operands=(_scaled_left(expression.operands[0], scale), expression.operands[1]))
    return _scaled_left(expression, scale)


def _scaled_left(expression: Expression, scale: float) -> Expression:
    return number(scale) if expression == number(1) else call("*", number(scale), expression)
