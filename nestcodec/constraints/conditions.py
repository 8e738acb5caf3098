"""Keeps a declared condition among a few fields by a table, which it fills by trying every kind of value of each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nestcodec import expressions
from nestcodec.codecs.dependency import MOST_INPUTS
from nestcodec.common.arrays import is_number
from nestcodec.constraints import limiting
from nestcodec.constraints.columns import MISSING, MOST_ENTRIES, OTHER, Column, read_column
from nestcodec.constraints.equations import Equation
from nestcodec.constraints.exceptions import exceptions_to
from nestcodec.constraints.tables import Table
from nestcodec.constraints.tree import Tree
from nestcodec.constraints.wording import stated
from nestcodec.expressions import FUNCTIONS, Expression, Reach, call
from nestcodec.expressions.tree import COMPARISONS
from nestcodec.rules import Rule
from nestcodec.rules.expressions import field
from nestcodec.schemas.bindings.number import NumberBinding
from nestcodec.schemas.bindings.optional import OptionalBinding

_MOST_TRIED = 2**21  # combinations of values
_NEAR = 2.0**-21  # how far, relatively, the device may be from a number that is off any grid


class _Kinds(NamedTuple):
    """One value for each of a column's cells, after a null.

    Attributes:
        numbers: as the column has them.
        is_drawn: whether samples can have that kind.
    """

    column: Column
    numbers: np.ndarray
    values: pa.Array
    is_drawn: np.ndarray


def keep(tree: Tree, rules: Sequence[Rule]) -> None:
    for rule in rules:
        if rule.is_declared and rule not in tree.kept and _is_condition(rule.condition) and _keep(tree, rule):
            tree.kept.append(rule)


def _is_condition(condition: Expression) -> bool:
    """Equations and orders have steps of their own."""
    reaches = {FUNCTIONS[part.function].reach for part in condition.walk() if part.operands}
    is_order = condition.function in ("<", "<=", ">", ">=") and Equation.of(condition) is None
    return 2 <= len(condition.fields) <= MOST_INPUTS and reaches <= {Reach.ROW, Reach.FIELD} and not is_order


def _keep(tree: Tree, rule: Rule) -> bool:
    names = sorted(rule.condition.fields)
    each = [kinds for name in names if (kinds := _kinds(tree, rule, name)) is not None]
    shape = [len(kinds.numbers) for kinds in each]
    if len(each) < len(names) or math.prod(shape) > _MOST_TRIED:
        return False
    places = np.indices(shape).reshape(len(shape), -1)
    tried = pa.StructArray.from_arrays([kinds.values.take(at) for kinds, at in zip(each, places, strict=True)], names)
    outcomes = expressions.evaluate(_flat(rule.condition), tried).array
    holds = outcomes.fill_null(True).to_numpy(zero_copy_only=False).reshape(shape)
    # The field that is drawn last anyway is tried first.
    for at in sorted(range(len(names)), key=lambda at: not tree.follows(names[at], set(names) - {names[at]})):
        subject, inputs = each[at], [*each[:at], *each[at + 1 :]]
        allowed = np.moveaxis(holds, at, -1).reshape(-1, shape[at])
        may_limit = limiting.may_limit(tree, subject.column, tuple(one.column for one in inputs), rule.items)
        if may_limit and (table := _table(tree, subject, inputs, allowed)) is not None:
            limiting.limit(tree, table)
            limiting.remark(tree, subject.column, stated(rule, exceptions_to(tree, subject.column.name, rule)[1]))
            return True
    return False


def _flat(expression: Expression) -> Expression:
    if expression.function == "field":
        return expressions.field(str(expression))
    return replace(expression, operands=tuple(map(_flat, expression.operands)))


def _kinds(tree: Tree, rule: Rule, name: str) -> _Kinds | None:
    site, own = tree.sites[name], field(name)
    uses = [part for part in rule.condition.walk() if own in part.operands and part.function != "is_null"]
    if (column := read_column(tree, own if uses else call("is_null", own), rule.items)) is None:
        return None
    if column.is_presence:
        numbers, values, is_drawn = np.zeros(1), pa.array([True]), np.ones(1, bool)
    elif column.is_class:
        present, labels = site.statistics.present().values, site.leaf.labels
        rare = present.filter(site.leaf.is_rare(present))[: int(site.leaf.codec.draws_rare)]
        numbers = np.arange(len(labels) + 1.0)
        values = pa.concat_arrays([rare if len(rare) else pa.nulls(1, labels.type), labels])
        is_drawn = (numbers > 0) | site.leaf.codec.draws_rare
    elif (ranges := _ranges(site.leaf, uses)) is not None:
        column, numbers = replace(column, breaks=ranges[0], is_stepwise=True), ranges[1]
        values, is_drawn = site.leaf.grid.to_arrow(numbers, site.leaf.type), np.ones(len(numbers), bool)
    else:
        return None
    is_drawn = np.append(isinstance(site.binding, OptionalBinding), is_drawn)
    return _Kinds(column, np.append([MISSING], numbers), pa.concat_arrays([pa.nulls(1, values.type), values]), is_drawn)


def _ranges(leaf: NumberBinding, uses: Sequence[Expression]) -> tuple[np.ndarray, np.ndarray] | None:
    """Give the breaks between which a number's value makes no difference, and a number in each range."""
    if leaf.marginal.closed and leaf.codec.steps is None:
        atoms = np.sort(leaf.marginal.atoms).astype(float)
        return (atoms[1:] + atoms[:-1]) / 2, atoms
    others = [operand for use in uses for operand in use.operands if not operand.fields]
    is_plain = all(use.function in COMPARISONS and len(use.fields) == 1 for use in uses)
    if not (is_plain and is_number(leaf.type) and len(others) == sum(len(use.operands) - 1 for use in uses)):
        return None
    nothing = pa.array([{"x": 0}])
    marks = leaf.grid.measure(np.array([float(expressions.evaluate(one, nothing).array[0].as_py()) for one in others]))
    marks = np.unique(np.floor(marks) if leaf.grid.whole else marks)
    reach = 0.5 if leaf.grid.whole else _NEAR * np.abs(marks) + 1e-20
    breaks = np.union1d(marks - reach, marks + reach)
    inside = np.concatenate([breaks[:1] - 1, (breaks[1:] + breaks[:-1]) / 2, breaks[-1:] + 1])
    inside[np.searchsorted(breaks, marks)] = marks
    return breaks, np.floor(inside) if leaf.grid.whole else inside


def _table(tree: Tree, subject: _Kinds, inputs: Sequence[_Kinds], allowed: np.ndarray) -> Table | None:
    """`allowed` has a row for each combination of the inputs' kinds, and a column for each of the subject's."""
    places = np.indices([len(one.numbers) for one in inputs]).reshape(len(inputs), -1)
    is_drawn = np.all([one.is_drawn[at] for one, at in zip(inputs, places, strict=True)], axis=0)
    limits = is_drawn & ~allowed[:, subject.is_drawn].all(axis=1)
    cells = np.stack([one.column.cells_of(one.numbers[at[limits]]) for one, at in zip(inputs, places, strict=True)])
    allowed, numbers, may_be = allowed[limits], subject.numbers, subject.is_drawn
    other = allowed[:, 1:].all(axis=1)
    if not (subject.column.is_class or subject.column.is_presence):
        # Only atoms can be picked out, so whatever a number is limited to must be atoms.
        leaf = tree.sites[subject.column.name].leaf
        atoms, widths = (
            np.sort(leaf.marginal.atoms),
            np.diff(np.asarray(subject.column.breaks), prepend=-np.inf, append=np.inf),
        )
        is_single = widths <= (1 if leaf.grid.whole else 3 * _NEAR * abs(numbers[1:]) + 1e-19)
        if not leaf.marginal.closed and (allowed[~other, 1:] & ~(is_single & np.isin(numbers[1:], atoms))).any():
            return None
        allowed = allowed[:, np.append([0], 1 + subject.column.cells_of(atoms))]
        numbers, may_be = np.append([MISSING], atoms), np.append(may_be[0], np.ones(len(atoms), bool))
    if len(allowed) > MOST_ENTRIES or not ((allowed & may_be).any(axis=1) | other).all():
        return None
    allowed = np.vstack([np.column_stack([allowed, other]), np.ones(len(numbers) + 1, bool)])
    return Table(tuple(one.column for one in inputs), subject.column, cells, np.append(numbers, [OTHER]), allowed)
