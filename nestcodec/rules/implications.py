"""What equations and dependencies imply, judged by which terms they tie together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from nestcodec.expressions import FUNCTIONS, Expression, Reach
from nestcodec.privacy.holders import MIN_RECORDS
from nestcodec.rules.dependencies import Dependency
from nestcodec.rules.expressions import evaluate, field
from nestcodec.rules.rows import Rows

_OF_TIMES = ("date", "year", "month", "day", "weekday", "hour", "minute", "second", "years")


def _unknowns(expression: Expression) -> Iterator[Expression]:
    """Give the terms between which it does arithmetic."""
    function = expression.function
    if function in ("field", *_OF_TIMES) or (expression.operands and FUNCTIONS[function].reach != Reach.ROW):
        yield expression
    else:
        for operand in expression.operands:
            yield from _unknowns(operand)


class Implications:
    """An equation gives any one of its terms from all the others."""

    def __init__(self) -> None:
        self._equations: list[frozenset[Expression]] = []
        self._loose: list[frozenset[Expression]] = []  # those with a remainder

    def add(self, equation: Expression) -> None:
        (self._loose if equation.function == "in" else self._equations).append(frozenset(_unknowns(equation)))

    def give(self, inputs: Iterable[Expression], result: Expression) -> bool:
        known = set(inputs)

        def is_known(term: Expression) -> bool:
            return term in known or (term.function in _OF_TIMES and known.issuperset(map(field, term.fields)))

        while result not in known:
            missing = ([term for term in terms if not is_known(term)] for terms in self._equations)
            if not (new := {terms[0] for terms in missing if len(terms) == 1}):
                return False
            known |= new
        return True

    def imply_equation(self, equation: Expression, is_exact: bool) -> bool:
        terms = frozenset(_unknowns(equation))
        plain = set(map(field, equation.fields))
        if not is_exact and any(
            terms <= other or (len(plain) > 1 and plain < other) for other in (*self._equations, *self._loose)
        ):
            return True  # The other terms are what it leaves over.
        if equation.function == "in" and any(len(terms & other) > 1 for other in self._loose):
            return True  # the same remainder, in other terms
        # Two terms that are tied already, as a price and its tax are, say nothing of a third that is not.
        tied = {name for other in self._equations for term in other for name in term.fields}
        is_new = any(term.function == "field" and str(term) not in tied for term in terms)
        return not is_new and any(self.give(terms - {term}, term) for term in terms)

    def relate(self, one: Expression, other: Expression) -> bool:
        return self.give([one], other) or self.give([other], one) or {one, other} in self._loose


def mark_implied(found: Sequence[Dependency], rows: Rows) -> list[Dependency]:
    """Mark each dependency that a chain of others implies, or that ties the same three fields as an earlier one."""
    terms = [each.rule.condition.operands for each in found]
    nulls = {term: np.isnan(evaluate(term, rows)) for term in set(chain(*terms))}
    links, seen = defaultdict(list), set()  # by their first determinant
    implied = set()
    for at, own in enumerate(terms):
        links[own[0]].append(at)
        if len(own) > 2 and frozenset(own) in seen:
            implied.add(at)
        seen.add(frozenset(own))

    def follows(at: int) -> bool:
        """A chain breaks at a null, and at a link with more exceptions."""
        known, applies = set(terms[at][:-1]), ~np.any([nulls[term] for term in terms[at]], axis=0)
        while terms[at][-1] not in known:
            usable = (link for term in known for link in links[term] if link != at and link not in implied)
            sure = (terms[link] for link in usable if found[link].exceptions <= found[at].exceptions)
            reached = {link[-1] for link in sure if known.issuperset(link[:-1])} - known
            if not (new := {term for term in reached if np.sum(nulls[term] & applies) < MIN_RECORDS}):
                return False
            known |= new
        return True

    for at in reversed(range(len(found))):
        if follows(at):
            implied.add(at)
    marked = [each._replace(rule=replace(each.rule, is_implied=at in implied)) for at, each in enumerate(found)]
    return sorted(marked, key=lambda each: each.rule.is_implied)
