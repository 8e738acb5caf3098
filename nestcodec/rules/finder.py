"""Try candidate rules on the rows, and keep those that hold, that chance does not explain and that no other implies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np
from scipy.special import bdtr

from nestcodec.expressions import Expression, call
from nestcodec.rules import comparisons, equations
from nestcodec.rules.expressions import ROUNDINGS, evaluate
from nestcodec.rules.rows import Field, Rows
from nestcodec.rules.terms import Terms

_FALSE_RULES = 1e-4  # The chance of inventing a rule in a level of independent columns.
_SURPRISE = 0.08  # A rule breaks at most this share as often as it would by chance.
_FEWEST_RECORDS = 20
_DIRTY_RECORDS = 4  # Tolerated in a table of 100 records or more, whatever their share.


@dataclass(frozen=True)
class Rule:
    """A condition that nearly all the records meet, or with `items`, nearly all the items of that list."""

    condition: Expression
    items: str = ""

    def __str__(self) -> str:
        return str(self.condition)

    @property
    def meaning(self) -> str:
        """The rule as a clause, where words are plainer than its expression."""
        function, operands = self.condition.function, self.condition.operands
        if function == "determines":
            return f"{operands[0]} determines {operands[1]}"
        if function == "unique":
            return f"{operands[0]} never repeats within a list"
        if function in ("<=", ">=") and operands[1] == call("previous", operands[0]):
            return f"{operands[0]} never {'falls' if function == '>=' else 'rises'} along its list"
        return str(self)

    def check(self, records: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Give whether the rule holds in each row to which it applies, and the record of that row."""
        rows = dict(records.walk())[self.items]
        outcomes = evaluate(self.condition, rows)
        applies = ~np.isnan(outcomes)
        return outcomes[applies] == 1, rows.record[applies]


@np.errstate(all="ignore")  # A candidate that overflows simply does not hold.
def find_rules(records: Rows) -> list[Rule]:
    """Find the rules of the records and of each list's items. The same rows always give the same rules."""
    return [
        Rule(condition, name)
        for name, rows in records.walk()
        if len(np.unique(rows.record)) >= _FEWEST_RECORDS
        for condition in _conditions(Terms(rows))
    ]


def _conditions(terms: Terms) -> Iterator[Expression]:
    if not terms.own:
        return
    # Each field is tried against every term, in a handful of ways.
    significance = _FALSE_RULES / (5 * len(terms.own) * len(terms.all))

    def holding(candidates: Iterable[Expression], exceptions: float = comparisons.EXCEPTIONS) -> Iterator[Expression]:
        return (each for each in candidates if _holds(each, terms.rows, exceptions, significance))

    def unexplained(candidates: Iterable[Expression]) -> Iterator[Expression]:
        return (each for each in candidates if each.fields not in related)

    related: set[frozenset[str]] = set()  # The fields of each equation so far.
    candidates = sorted(
        [*comparisons.equalities(terms), *equations.equations(terms)], key=lambda each: _drawbacks(each, terms)
    )
    for equation in holding(unexplained(candidates), equations.EXCEPTIONS):
        related.add(equation.fields)
        yield equation

    yield from _without_chains(holding(unexplained(comparisons.orders(terms))))
    yield from _without_chains(holding(unexplained(comparisons.dependencies(terms)), 2 * comparisons.EXCEPTIONS))
    yield from holding(comparisons.no_repeats(terms))
    for condition, chance in sorted(comparisons.calendars(terms), key=str):
        if _holds(condition, terms.rows, comparisons.EXCEPTIONS, significance, chance):
            yield condition


def _holds(
    condition: Expression, rows: Rows, exceptions: float, significance: float, chance: float | None = None
) -> bool:
    """Say whether few rows break a condition, and far fewer than if its first field were shuffled."""
    outcomes = evaluate(condition, rows)
    cases, broken = np.sum(outcomes >= 0), np.sum(outcomes == 0)
    records = len(np.unique(rows.record[outcomes >= 0]))  # The items of one record are no independent evidence.
    if records < _FEWEST_RECORDS or broken > max(exceptions * cases, _DIRTY_RECORDS * (records >= 100)):
        return False
    if chance is None:
        unrelated = _evaluate_shuffled(condition, rows)
        chance = np.sum(unrelated == 0) / max(np.sum(unrelated >= 0), 1)
    rate = broken / cases
    return bool(rate <= _SURPRISE * chance and bdtr(np.ceil(rate * records), records, chance) < significance)


def _evaluate_shuffled(condition: Expression, rows: Rows) -> np.ndarray:
    subject = condition.operands[-1 if condition.function == "determines" else 0]
    while subject.function not in ("field", "length") and subject.operands:
        subject = subject.operands[0]
    values = evaluate(subject, rows)
    # Nulls stay in place, so that the same rows are judged. To a dependency they are values like any other.
    moved = np.flatnonzero(~np.isnan(values) | (condition.function == "determines"))
    shuffled = values.copy()
    shuffled[moved] = np.random.default_rng(0).permutation(values[moved])
    if subject.function == "field":
        stand_in = Field(shuffled, rows.look_up(str(subject)).type)
        return evaluate(condition, replace(rows, fields=rows.fields | {str(subject): stand_in}))
    sizes = np.sort(np.repeat(np.arange(len(rows)), shuffled.astype(int)))  # A list's length.
    return evaluate(condition, replace(rows, lists=rows.lists | {str(subject.operands[0]): Rows(sizes, sizes)}))


def _drawbacks(equation: Expression, terms: Terms) -> tuple[float, ...]:
    """Prefer exact forms, the finest rounding, and `total == price * quantity` to the same solved for the price."""
    text, (left, right) = str(equation), equation.operands
    steps = np.inf
    if right.function in ROUNDINGS:
        subject = terms.make(left)
        steps = np.ptp(np.nanquantile(subject.values, [0.1, 0.9])) * 10.0 ** (subject.decimals or 0)
    return equation.function != "==", -steps, text.count(" - ") + text.count(" / "), text.count("("), len(text)


def _without_chains(conditions: Iterable[Expression]) -> Iterator[Expression]:
    """Leave out each order or dependency that a chain of the others implies, the last found first."""
    graph = nx.DiGraph()
    for condition in conditions:
        ends = condition.operands[:: -1 if condition.function == "<=" else 1]
        if not graph.has_edge(*ends):
            graph.add_edge(*ends, condition=condition, found=graph.number_of_edges())
    for start, end, details in sorted(graph.edges(data=True), key=lambda edge: -edge[2]["found"]):
        graph.remove_edge(start, end)
        if not nx.has_path(graph, start, end):
            graph.add_edge(start, end, **details)
    return (condition for _, _, condition in graph.edges(data="condition"))
