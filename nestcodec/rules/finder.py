"""Searches a sample of the rows for rules, and keeps those that all the rows confirm and that no others imply."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import networkx as nx
import numpy as np

from nestcodec.expressions import FUNCTIONS, Expression, Reach, call
from nestcodec.expressions.tree import CONSTANTS
from nestcodec.rules import absences, comparisons, dependencies, equations, remainders, sequences
from nestcodec.rules.candidates import Candidate
from nestcodec.rules.constants import EXCEPTIONS
from nestcodec.rules.evidence import FEWEST_RECORDS, count_records, exception_rate, holds
from nestcodec.rules.expressions import ROUNDINGS, evaluate
from nestcodec.rules.implications import Implications, mark_implied
from nestcodec.rules.rows import Rows
from nestcodec.rules.rule import Rule
from nestcodec.rules.summaries import SUMMARIES
from nestcodec.rules.terms import Terms, sample

_JUDGED_ROWS = 8000
_LEEWAY = 1.5  # for the exceptions of all the rows, since the sample may have been lucky


@np.errstate(all="ignore")  # A candidate that overflows simply does not hold.
def find_rules(records: Rows, with_implied: bool = False, people: np.ndarray | None = None) -> list[Rule]:
    """Find the rules of the records and of each list's items. The order of the fields makes no difference.

    `with_implied` adds the dependencies that chains of others imply, for a graph that may lack a link of the chain.
    `people` says whose each record is, if one may have several.
    """
    levels = [(name, rows) for name, rows in records.walk() if count_records(rows, rows.owner >= 0) >= FEWEST_RECORDS]
    inherited: set[str] = set()
    people = records.record if people is None else people
    found = {name: _Level(rows, people, inherited).rules() for name, rows in reversed(levels)}
    rules = [replace(rule, items=name) for name in sorted(found) for rule in found[name]]
    return [rule for rule in rules if with_implied or not rule.is_implied]


class _Level:
    """The search in one level of rows.

    `inherited` names the items' fields that only restate their enclosing rows. A summary of them says nothing new.
    """

    def __init__(self, rows: Rows, people: np.ndarray, inherited: set[str]) -> None:
        self._all, self._people, self._inherited = rows, people, inherited
        self._terms = Terms(sample(rows, _JUDGED_ROWS), inherited)
        # Each field is tried against every term, in a handful of ways.
        self._tries = 5 * len(self._terms.own) * len(self._terms.all)
        self._equations = Implications()

    def rules(self) -> list[Rule]:
        terms, rows = self._terms, self._terms.rows
        equated = list(self._all_equations()) if terms.own else []
        determined = self._dependencies()
        sequenced = [*sequences.no_repeats(terms), *sequences.endings(terms)] if rows.parent is not None else []
        in_lists = [Rule(each) for each in sequenced if self._is_confirmed(Rule(each), sequences.EXCEPTIONS)]
        # It is no news that a flag which ends its list is sorted, or that what the record decides stays the same.
        flags = [rule.condition.fields for rule in in_lists if rule.ending and rule.ending[1].function in CONSTANTS]
        decided = [
            call("==", subject, call("previous", subject))
            for *determinants, subject in (each.rule.condition.operands for each in determined if each.is_brief)
            if not any(term.fields & rows.fields.keys() for term in determinants)
        ]
        orders = [Rule(order) for order in self._orders() if order.fields not in flags]
        dependents = {each.rule.condition.operands[-1] for each in determined}
        absent = map(Rule, absences.absences(terms, self._people, dependents))
        calendars = sorted(comparisons.calendars(terms), key=str)
        return [
            *(Rule(each) for each in equated if each not in decided),
            *(rule for rule in orders if self._is_confirmed(rule, comparisons.EXCEPTIONS)),
            *(each.rule for each in determined),
            *(rule for rule in absent if self._is_confirmed(rule, 0.0)),
            *in_lists,
            *(
                Rule(each)
                for each, chance in calendars
                if holds(each, rows, comparisons.EXCEPTIONS, self._tries, chance)
            ),
        ]

    def _is_confirmed(self, rule: Rule, exceptions: float) -> bool:
        is_whole = len(self._all) == len(self._terms.rows)
        return is_whole or exception_rate(rule.outcomes(self._all), self._all) <= _LEEWAY * exceptions

    def _all_equations(self) -> Iterator[Expression]:
        """Of equal terms only one takes any further part, so that no rule is stated twice."""
        equalities = self._ranked(comparisons.equalities(self._terms))
        doubtful = [each for each in equalities if not each.is_exact]
        rights: dict[Expression, list[Expression]] = defaultdict(list)
        for equality in self._accepted(each for each in equalities if each.is_exact):
            left, right = equality.operands
            if str(right) in self._all.fields or not rights[left]:
                yield equality
            rights[left].append(right)
        for left, (first, *others) in rights.items():
            is_given = first.function == "length" or (first.function == "field" and str(first) not in self._all.fields)
            self._terms.leave_out([left, *others] if is_given else [first] * (first.function == "field") + others)
        nearly = [each for each in doubtful if not rights.get(each.equation.operands[0])]
        yield from self._accepted(sorted([*nearly, *self._ranked(equations.equations(self._terms))]))
        self._terms.leave_out(first for first, *_ in rights.values() if first.function in SUMMARIES)

    def _ranked(self, equations: Iterable[Expression]) -> list[Candidate]:
        return sorted(Candidate.of(equation, self._terms) for equation in set(equations))

    def _accepted(self, candidates: Iterable[Candidate]) -> Iterator[Expression]:
        rows, queue, subjects = self._terms.rows, deque((each, False) for each in candidates), set()
        while queue:
            candidate, has_waited = queue.popleft()
            equation, is_exact = candidate.equation, candidate.is_exact
            # A rounding cannot be solved for another field, so one whose subject is still free goes first.
            if equation.operands[1].function in ROUNDINGS and equation.operands[0] in subjects and not has_waited:
                rivals = [
                    at for at, (other, _) in enumerate(queue, 1) if other.size <= candidate.size and other.is_exact
                ]
                queue.insert(max(rivals, default=0), (candidate, True))
                continue
            if equation.fields <= self._inherited or self._equations.imply_equation(equation, is_exact):
                continue
            if holds(equation, rows, EXCEPTIONS, self._tries) and (found := self._on_all_rows(equation)) is not None:
                self._equations.add(found)
                subjects.add(found.operands[0])
                own = found.fields & rows.fields.keys()
                if rows.parent is not None and len(own) == 1 < len(found.fields) and _is_within_a_row(found):
                    self._inherited |= own
                yield found

    def _on_all_rows(self, equation: Expression) -> Expression | None:
        """Confirm an equation, and list the values of its remainder."""
        people = self._people[self._all.record]
        if equation.function == "in":
            return remainders.listed(equation.operands[0], self._all, people)
        rate = exception_rate(evaluate(equation, self._all), self._all)
        is_sum = equation.function == "==" and self._terms.is_quantity(equation.operands[0])
        if rate and is_sum and (restated := remainders.of_exceptions(equation, self._all, people)) is not None:
            return restated
        return equation if rate <= _LEEWAY * EXCEPTIONS else None

    def _orders(self) -> Iterator[Expression]:
        """Leave out each order that a chain of the others implies."""
        rows, graph = self._terms.rows, nx.DiGraph()
        for order in comparisons.orders(self._terms):
            ends = order.operands[:: -1 if order.function == "<=" else 1]
            is_new = not graph.has_edge(*ends) and not self._equations.relate(*ends)
            if is_new and holds(order, rows, comparisons.EXCEPTIONS, self._tries) and comparisons.is_edge(order, rows):
                graph.add_edge(*ends, order=order, found=graph.number_of_edges())
        for start, end, details in sorted(graph.edges(data=True), key=lambda edge: -edge[2]["found"]):
            graph.remove_edge(start, end)
            if not nx.has_path(graph, start, end):
                graph.add_edge(start, end, **details)
        return (order for _, _, order in graph.edges(data="order"))

    def _dependencies(self) -> list[dependencies.Dependency]:
        found = [
            each
            for each in dependencies.dependencies(self._terms)
            if not self._equations.give(each.rule.condition.operands[:-1], each.rule.condition.operands[-1])
        ]
        # The converse of an exact dependency nearly holds wherever few keys share a value.
        exact = [each.rule.condition.operands for each in found if not each.exceptions]
        converses = {(operands[-1], determinant) for operands in exact for determinant in operands[:-1]}
        found = [each for each in found if not (each.exceptions and each.rule.condition.operands in converses)]
        marked = mark_implied(found, self._terms.rows)
        return [
            each for each in marked if each.rule.is_implied or self._is_confirmed(each.rule, dependencies.EXCEPTIONS)
        ]


def _is_within_a_row(equation: Expression) -> bool:
    reaches = {FUNCTIONS[part.function].reach for part in equation.walk() if part.operands}
    return equation.function == "==" and reaches == {Reach.ROW}
