"""From fitted weights to an exact equation: the simplest constants that suit, and the rounding."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from nestcodec.expressions import Expression, call
from nestcodec.rules.expressions import ROUNDINGS, number
from nestcodec.rules.terms import Term, Terms

EXCEPTIONS = 0.06  # The share of rows that may break an equation.

Weighted = list[tuple[Term, float]]


def exact_sum(terms: Terms, target: Term, parts: Weighted, others: list[Term]) -> Expression | None:
    """`others` are the terms that may be added to those of the fit."""

    def residual(parts: Weighted) -> np.ndarray:
        return target.values - sum(weight * term.values for term, weight in parts)

    def scatter(parts: Weighted) -> float:
        return _reach(residual(parts) - np.nanmedian(residual(parts)))

    noise = 1.5 * scatter(parts) + 1e-9 * _reach(target.values - np.nanmedian(target.values))
    are_units = all(abs(abs(weight) - 1) < 0.02 for _, weight in parts)
    parts = [(term, float(np.sign(weight)) if are_units else weight) for term, weight in parts]
    for at, (term, weight) in enumerate(parts):
        parts[at] = term, _simplest(weight, lambda w: scatter([*parts[:at], (term, w), *parts[at + 1 :]]) <= noise)  # noqa: B023
    parts = [(term, weight) for term, weight in parts if weight]
    if not parts:
        return None
    middle = float(np.nanmedian(residual(parts)))
    constant = _simplest(middle, lambda value: _reach(residual(parts) - value) <= 1.1 * noise)
    # A term that is mostly zero, such as a toll, looks to a robust fit like a few wrong rows.
    while others and (wrong := np.abs(rest := residual(parts) - constant) > 2 * noise).sum() > 1:
        values = np.array([term.values for term in others])
        left = np.sum(~(np.abs(rest - np.array([values, -values])) <= 2 * noise) & ~np.isnan(rest), axis=2)
        if left.min() > wrong.sum() - 2:
            break
        is_negative, at = divmod(int(left.argmin()), len(others))
        parts.append((others[at], -1.0 if is_negative else 1.0))
    # A term too small to move the result would be no more than a curve fitted to a few steps.
    if any(abs(weight) != 1 and abs(weight) * np.nanstd(term.values) < _half_step(target) for term, weight in parts):
        return None
    parts.sort(key=lambda part: (part[1] < 0, part[0].expression.function != "previous", *_place(part[0])))
    sizes = {abs(weight) for _, weight in parts}
    common = min(sizes) if len(sizes) == 1 < len(parts) and not constant else 1.0
    addends = [(scaled(term.expression, abs(weight) / common), weight) for term, weight in parts]
    addends.insert(len(addends) if parts[0][1] > 0 else 0, (number(abs(constant)), constant))
    (first, sign), *later = [addend for addend in addends if addend[1]]
    start = first if sign > 0 else call("-", number(0), first)
    formula = reduce(lambda total, addend: call("+" if addend[1] > 0 else "-", total, addend[0]), later, start)
    input_error = sum(abs(weight) * _half_step(term) for term, weight in parts)
    # With free weights and a loose bound, any good regression would pass for a rule.
    is_plain = len(sizes) == 1 and (len(parts) > 1 or sizes != {1})
    return _rounded(terms, target, scaled(formula, common), input_error if is_plain else np.inf)


def exact_product(terms: Terms, target: Term, parts: Weighted) -> Expression | None:
    powers = [(term, round(weight)) for term, weight in parts if round(weight)]
    if not powers or any(abs(weight - round(weight)) > 0.1 or abs(weight) > 3.5 for _, weight in parts):
        return None
    powers.sort(key=lambda part: (part[1] < 0, *_place(part[0])))
    factors = [(t.expression if abs(p) == 1 else call("**", t.expression, number(abs(p))), p) for t, p in powers]
    start = factors.pop(0)[0] if powers[0][1] > 0 else number(1)
    formula = reduce(lambda total, factor: call("*" if factor[1] > 0 else "/", total, factor[0]), factors, start)
    values = terms.values(formula)
    rows = np.abs(values * target.values) > 0
    if not rows.any():
        return None
    ratios = (target.values[rows] / values[rows])[np.argsort(-np.abs(values[rows]))]
    ratio = float(np.median(ratios[: len(ratios) // 4 + 1]))  # Rounding matters least in the largest values.
    if ratio < 0 and (gap := next((term for term, _ in powers if term.expression.function == "-"), None)):
        turned = terms.make(call("-", *gap.expression.operands[::-1]))
        if np.all([abs(power) == 1 for term, power in powers if term is gap]):
            return exact_product(terms, target, [(turned if term is gap else term, power) for term, power in powers])
    noise = 1.1 * _reach(target.values - ratio * values) + 1e-9 * _reach(target.values)
    shares = sum(abs(p) * _half_step(t) / np.where(t.values == 0, np.nan, np.abs(t.values)) for t, p in powers)
    # Rounding down would pass for a slightly smaller scale, so allow for that first, but only in an exact equation.
    for slack, input_error in ((2 * _half_step(target), np.inf), (0, _reach(np.abs(ratio * values) * shares))):
        scale = _simplest(ratio, lambda scale: _reach(target.values - scale * values) <= max(noise, slack))  # noqa: B023
        # A plain equality is left to the sums, which can add the terms that are mostly zero.
        if (
            scale
            and (scale != 1 or [power for _, power in powers] != [1])
            and (found := _rounded(terms, target, scaled(formula, scale), input_error))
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


def _place(term: Term) -> tuple[bool, str]:
    """Fields come first in a sum or a product, by their names."""
    return term.expression.function != "field", str(term.expression)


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


def scaled(expression: Expression, scale: float) -> Expression:
    if scale == 1:
        return expression
    if scale in (0.01, 0.001) or (scale < 1 and len(f"{1 / scale:.12g}") < len(f"{scale:.12g}") - 3):
        return call("/", expression, number(1 / scale))
    if expression.function in ("*", "/"):
        return replace(expression, operands=(_scaled_left(expression.operands[0], scale), expression.operands[1]))
    return _scaled_left(expression, scale)


def _scaled_left(expression: Expression, scale: float) -> Expression:
    return number(scale) if expression == number(1) else call("*", number(scale), expression)
