"""Refuses a declared rule that the data breaks, that the graph forbids, or that nothing can keep."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.common.names import ROWS, Path
from nestcodec.constraints.algebra import sources
from nestcodec.constraints.declared import ROLE, Promise
from nestcodec.constraints.literals import bounds_a_numeral, numerals
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.errors import NestcodecError
from nestcodec.expressions import Values, call
from nestcodec.expressions.evaluator import Evaluator
from nestcodec.rules import Rows, Rule
from nestcodec.rules.expressions import evaluate, field
from nestcodec.rules.reading import name_of, read_rows
from nestcodec.schemas.forms import Form, with_times
from nestcodec.schemas.paths import Span, names

_ROUNDING = 1.1  # how far the share of exceptions may pass one that was printed with two digits
_FORMS = (
    "Samples can keep an equation that can be solved for a number, an order or a bound on a number or a length, "
    "`x in (...)`, `determines(...)`, a condition among fields with few values or nulls, `unique(list.category)`, and "
    "an end such as `not previous(list.flag)`. Write it as one of those, or leave it out."
)


class Source(NamedTuple):
    """All the training data, as the user gave it.

    Attributes:
        read: gives the records in order, a part at a time, with only these columns.
        row: with `subject=`, gives the table's row from a record's number and a position among its rows.
    """

    read: Callable[[Sequence[str]], Iterable[pa.Array]]
    row: Callable[[int, int], int] | None = None


def check_data(tree: Tree, promise: Promise, source: Source) -> bool:
    """Refuse a rule that the data breaks. Say whether it reads the digits of a number that is a date or a time."""
    paths = [names(field(name).value) for name in promise.rule.condition.fields]
    forms = {names(site.route): site.form for site in tree.sites.values() if site.form and names(site.route) in paths}
    texts = {path: form for path, form in forms.items() if name_of(path) not in numerals(tree, promise.rule)}
    if not bounds_a_numeral(tree, promise.rule):
        try:
            _check(promise, forms, source)
            return False
        except NestcodecError:
            if texts == forms:
                raise
    _check(promise, texts, source)
    return True


def _check(promise: Promise, forms: Mapping[Path, Form], source: Source) -> None:
    rule, allowed = promise
    parts = source.read(sorted({names(field(name).value)[0] for name in rule.condition.fields}))
    if any(part.function == "determines" for part in rule.condition.walk()):
        parts = [pa.concat_arrays(list(parts))]
    cases, broken, before, example = 0, 0, 0, None
    for records in parts:
        values, outcomes = _judged(rule, with_times(records, forms))
        if example is None and (outcomes == 0).any():
            example = _row(values, int(np.argmax(outcomes == 0)), before, source)
        cases, broken, before = (
            cases + int(np.sum(outcomes >= 0)),
            broken + int(np.sum(outcomes == 0)),
            before + len(records),
        )
    if example is not None and broken > _ROUNDING * allowed * cases:
        is_row = rule.items == ("" if source.row is None else name_of((ROWS,)))
        unit = "rows" if is_row else "items" if rule.items else "subjects"
        remedy = f"Mend or remove those, or allow exceptions with {stated(rule, broken / cases)!r}."
        raise NestcodecError(
            f"{ROLE} {stated(rule, allowed)!r} is broken by {broken:,} of {cases:,} {unit}, first in row "
            f"{example + 1}. {remedy if 2 * broken < cases else 'Correct the rule.'}"
        )


def _row(values: Values, at: int, before: int, source: Source) -> int:
    record = int(values.rows_at(0)[at])
    if source.row is None:
        return before + record
    position = values.rows_at(1)[at] - np.searchsorted(values.owners[0], record) if values.level[:1] == (ROWS,) else 0
    return source.row(before + record, int(position))


def _judged(rule: Rule, records: pa.Array) -> tuple[Values, np.ndarray]:
    """Give the rows, and 1, 0 or NaN for each. The finder's arithmetic forgives the rounding errors of floats."""
    rows = read_rows(records, rule.condition.fields.__contains__)
    lenient = _lenient(rule, rows) if _reads_whole_lists(rule) else None
    try:
        values = expressions.evaluate(rule.condition, records, ROLE)
    except NestcodecError:
        # To the finder every time is a number of seconds, so it relates more types than expressions do.
        kinds = (own.type for _, level in rows.walk() for own in level.fields.values())
        if lenient is None or not any(map(pa.types.is_temporal, kinds)):
            raise
        return expressions.evaluate(
            call("true"), records, ROLE, Evaluator(records, ROLE).context(rule.condition)
        ), lenient
    if not pa.types.is_boolean(values.array.type):
        raise NestcodecError(f"{ROLE} {stated(rule)!r} is not true or false. Compare it with something, as in x >= 0.")
    outcomes = np.asarray(values.array.cast(pa.float64()))
    is_forgiven = lenient is not None and lenient == 1
    return values, np.where(is_forgiven, 1.0, outcomes)


def _reads_whole_lists(rule: Rule) -> bool:
    routes = (part.value for part in rule.condition.walk() if part.function == "field")
    return all(isinstance(step, str) or step == Span() for route in routes for step in route)


def _lenient(rule: Rule, records: Rows) -> np.ndarray | None:
    """Give what the finder makes of a rule, or None if it lacks one of its functions or fields."""
    try:
        with np.errstate(all="ignore"):
            return evaluate(rule.condition, dict(records.walk())[rule.items])
    except LookupError:
        return None


def is_usable(tree: Tree, rule: Rule) -> bool:
    """Say whether the steps that keep found rules can read this one."""
    return rule.condition.fields <= tree.sites.keys() and _lenient(rule, tree.rows) is not None


def refusal(tree: Tree, rule: Rule, declared: Sequence[Rule]) -> NestcodecError:
    """`tree` has no rules in it yet, so only the graph forbids an edge."""
    missing = min(_missing_edges(tree, rule), key=len, default=[])
    if not missing:
        others = [repr(stated(one)) for one in declared if one != rule and one.condition.fields & rule.condition.fields]
        beside = f" beside {' and '.join(others)}" if others else ""
        return NestcodecError(
            f"{ROLE} {stated(rule)!r} holds in the data, but no mechanism can keep it{beside}. {_FORMS}"
        )
    edges = " and ".join(stated(f"{cause} -> {effect}") for cause, effect in missing)
    return NestcodecError(
        f"{ROLE} {stated(rule)!r} relates fields that the graph does not: it lacks {edges}. Add "
        f"{'that edge' if len(missing) == 1 else 'those edges'}, or leave the rule out."
    )


def _missing_edges(tree: Tree, rule: Rule) -> Iterator[list[tuple[str, str]]]:
    """Give those that each field would need, to be drawn after the rule's others."""
    condition = rule.condition
    own = condition.operands[::-1] if condition.function == "determines" else [condition]
    last = [str(part) for one in own for part in one.walk() if part.function == "field"]
    for name in last if condition.fields <= tree.sites.keys() else ():
        if tree.sites[name].level == rule.items and tree.sites[name].binding.content.item is None:
            others = (other for other in sources(condition) if other != name and tree.reference(name, other))
            yield [(other, name) for other in others if not tree.may_read(name, [other])]
