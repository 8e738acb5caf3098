"""Candidate equations: sums and differences, and products and ratios, each with its rounding or its remainder."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, compress, islice

import numpy as np

from nestcodec.expressions import Expression, call
from nestcodec.rules import remainders, shortcuts
from nestcodec.rules.constants import Weighted, exact_product, exact_sum
from nestcodec.rules.expressions import ROUNDINGS, number, summarises
from nestcodec.rules.regression import CLOSE, Design, Fit
from nestcodec.rules.terms import Term, Terms, products, varies

_FIELDS_IN_PRODUCTS = 20  # With more, products are not tried inside sums.
_FIELDS_IN_SUMS = 9  # With more, sums are not tried inside products.
_EXTRA_TERMS = 30
_FEW_TARGETS = 40


def equations(terms: Terms) -> Iterator[Expression]:
    """Give likely equations. One relation may come once for each of its fields."""
    quantities = [term for term in terms.all if term.is_quantity]
    numbers = [term for term in quantities if term.kind == "number"]
    fields = [term for term in numbers if term.is_own or term.expression.function == "field"]
    own = [term.expression for term in fields]
    rates, search = list(islice(_rates(fields), _EXTRA_TERMS)), _Search(terms)

    def made(expressions: Iterable[Expression]) -> list[Term]:
        return [terms.make(expression) for expression in expressions]

    yield from shortcuts.signed_steps(terms)
    yield from shortcuts.around_the_clock(terms)
    factors = numbers + made(islice(_spans(quantities), _EXTRA_TERMS)) + made(rates)
    yield from search.run(factors, is_product=True)
    yield from search.run(quantities)
    if 2 < len(own) <= _FIELDS_IN_PRODUCTS:
        pairs = list(products(own, _FIELDS_IN_PRODUCTS**2))
        # Such as price * quantity * (1 - discount).
        triples = (call("*", pair, rate) for rate in rates for pair in pairs if not pair.fields & rate.fields)
        yield from search.run(numbers + made(pairs) + made(islice(triples, 2 * _EXTRA_TERMS)), is_last_resort=True)
    if 2 < len(own) <= _FIELDS_IN_SUMS:
        sums = made(call(sign, *pair) for pair in combinations(own, 2) for sign in "+-")
        yield from search.run(fields + sums, is_product=True, is_last_resort=True)


def _rates(fields: list[Term]) -> Iterator[Expression]:
    """Give one plus and minus each share, and then each percentage."""
    bounded = [term for term in fields if term.bulk[0] >= 0 and term.bulk[1] <= 100]
    shares = [term.expression for term in bounded if term.bulk[1] <= 1]
    shares += [call("/", term.expression, number(100)) for term in bounded if term.bulk[1] > 1]
    return (call(sign, number(1), share) for share in shares for sign in "-+")


def _spans(quantities: list[Term]) -> Iterator[Expression]:
    """Give the time between two fields, and between their dates."""
    times = [term for term in quantities if term.kind == "time" and term.expression.function == "field"]
    dates = [term for term in quantities if term.is_date and term.expression.function in ("field", "date")]
    for start, end in dict.fromkeys([*islice(combinations(times, 2), _EXTRA_TERMS), *combinations(dates[:8], 2)]):
        if np.nansum(np.sign(end.values - start.values)) < 0:
            start, end = end, start
        yield call("-", end.expression, start.expression)


class _Search:
    """Explains each field by a few terms of a pool, the most promising fields first."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self._solved: set[frozenset[Expression]] = set()  # the terms of each equation so far
        self._used: set[Expression] = set()
        self._subjects: set[Expression] = set()

    def run(self, pool: list[Term], is_product: bool = False, is_last_resort: bool = False) -> Iterator[Expression]:
        """With `is_last_resort`, a field that an equation already gives is left alone."""
        pool = [term for term in pool if varies(term.values)]
        done = self._subjects if is_last_resort else ()
        targets = [at for at, term in enumerate(pool) if term.is_own and term.expression not in done]
        if len(pool) < 2 or not targets:
            return
        values = np.column_stack([term.values for term in pool])
        if is_product:  # which is a sum of logarithms
            values = np.log(np.where(values == 0, np.nan, np.abs(values)))
        design, allowed, is_wide = Design(values), _allowed(pool, targets), len(targets) > _FEW_TARGETS
        patience, failures = 8 if is_wide else 20, 0
        for row, most in design.promising(targets, allowed, 0.7 if is_product else 0.5):
            if failures == patience:
                break
            if not (is_wide and pool[targets[row]].expression in self._used):
                fits, others = design.fits(targets[row], allowed[row], most), list(compress(pool, allowed[row]))
                found = self._explained(pool, fits, pool[targets[row]], others, is_product)
                failures = 0 if found is not None else failures + 1
                yield from found or ()

    def _explained(
        self, pool: list[Term], fits: Iterable[Fit], target: Term, others: list[Term], is_product: bool
    ) -> list[Expression] | None:
        """Give the forms of the first fit that is an equation, or None if there is none, not even an earlier one."""
        terms, forms, first, is_known = self._terms, list[Expression](), None, False
        if any(target.expression in members and len(members) > 5 for members in self._solved):
            return []

        def exact(target: Term, parts: Weighted, others: list[Term]) -> Expression | None:
            return exact_product(terms, target, parts) if is_product else exact_sum(terms, target, parts, others)

        for fit in fits:
            parts = [(pool[column], float(weight)) for column, weight in zip(fit.columns, fit.weights, strict=True)]
            members, first = frozenset([target.expression, *(term.expression for term, _ in parts)]), first or parts
            is_solved, is_known = members in self._solved, is_known or members in self._solved
            if is_solved and len(parts) > 1:
                break
            if not is_solved and fit.spread <= CLOSE and (found := exact(target, parts, others)) is not None:
                new = [found, *filter(None, (exact(*turned, []) for turned in _solved_for_others(target, parts)))]
                forms += new
                if subjects := {form.operands[0] for form in new if form.function == "=="}:
                    self._solved.add(members)
                    self._used |= members
                    self._subjects |= subjects
                # A tax may be a rounded share of the net as well as of the gross.
                if len(parts) > 1 or (found.function == "==" and found.operands[1].function not in ROUNDINGS):
                    break
        if forms or is_known:
            return forms
        found = None if is_product or not first else remainders.search(terms, target, first, others)
        return None if found is None else [found]


def _allowed(pool: list[Term], targets: list[int]) -> np.ndarray:
    """Say which terms may explain each target: those that are not made from it."""
    readers, allowed = defaultdict(list), np.ones((len(targets), len(pool)), bool)
    for index, term in enumerate(pool):
        for name in term.expression.fields if term.expression.function != "previous" else ():
            readers[name].append(index)
    for marks, target in zip(allowed, (pool[at].expression for at in targets), strict=True):
        marks[readers[min(target.fields)]] = False
        if target.function == "length":  # A sum divided by a mean is a length, but that is no rule.
            marks &= [not summarises(term.expression, target.operands[0]) for term in pool]
    return allowed


def _solved_for_others(target: Term, parts: Weighted) -> Iterator[tuple[Term, Weighted]]:
    """Turn a relation round, as another field's form may be plainer. Of a long one, only to lose its minus signs."""
    signs = [weight > 0 for _, weight in parts]
    for term, weight in parts:
        if term.is_own and weight and (len(parts) <= 3 or (weight > 0 and sum(signs) == 1)):
            yield term, [(target, 1 / weight), *((other, -own / weight) for other, own in parts if other is not term)]
