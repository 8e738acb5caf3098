"""Reads a rule as a claim that some columns determine another."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nestcodec.codecs.dependency import MOST_INPUTS
from nestcodec.constraints import limiting
from nestcodec.constraints.columns import Column, read_column
from nestcodec.constraints.tree import Tree
from nestcodec.expressions import Expression
from nestcodec.rules import Rule
from nestcodec.rules.expressions import evaluate


class Claim(NamedTuple):
    rule: Rule
    determinants: tuple[Column, ...]
    dependent: Column
    premise: np.ndarray | bool = True  # the rows of which it speaks

    @property
    def is_partial(self) -> bool:
        return self.premise is not True

    def rank(self) -> tuple[bool, ...]:
        """Rules of nulls mostly hold both ways, so they leave the order of drawing to those of values."""
        return not self.rule.is_declared, self.dependent.is_presence, self.is_partial, self.rule.is_implied

    def drawbacks(self, tree: Tree) -> tuple[bool, bool]:
        """Of two that are each other's converse, prefer the one from classes, and then the one in today's order."""
        is_of_numbers = not all(own.is_class or own.is_presence for own in self.determinants)
        return is_of_numbers, not tree.follows(self.dependent.name, limiting.sources(tree, self.determinants))


@dataclass
class Columns:
    tree: Tree
    known: dict[tuple[Expression, str], Column | None] = field(default_factory=dict)

    def read(self, term: Expression, level: str) -> Column | None:
        if (term, level) not in self.known:
            self.known[term, level] = read_column(self.tree, term, level)
        return self.known[term, level]


def claims_of(rule: Rule, columns: Columns) -> list[Claim]:
    """Each of two equal categories determines the other."""
    function, terms = rule.condition.function, rule.condition.operands
    if function == "or" and not rule.is_declared:
        return _of_absence(rule, columns)
    if function not in ("determines", "==") or not 2 <= len(terms) <= MOST_INPUTS:
        return []
    read = [column for term in terms if (column := columns.read(term, rule.items)) is not None]
    if len(read) < len(terms):
        return []
    if function == "determines":
        return [Claim(rule, tuple(read[:-1]), read[-1])]
    is_of_classes = all(column.is_class or column.is_presence for column in read)
    return [Claim(rule, (read[1 - at],), read[at]) for at in (0, 1) if is_of_classes]


def _of_absence(rule: Rule, columns: Columns) -> list[Claim]:
    """Read `kind != "x" or is_null(y)` as a dependency among the rows of that kind."""
    terms = (
        next(part for part in side.walk() if part.function in ("field", "is_null")) for side in rule.condition.operands
    )
    determinant, dependent = (columns.read(term, rule.items) for term in terms)
    if determinant is None or dependent is None:
        return []
    return [
        Claim(
            rule,
            (determinant,),
            dependent,
            evaluate(rule.condition.operands[0], columns.tree.rows_of(dependent.name)) == 0,
        )
    ]
